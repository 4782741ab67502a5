"""One series, and which of its rows can follow each other in a window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.columns import PIECE_BYTES, Column, read_rows
from lamella.data.provenance import Rows
from lamella.data.series.times import Times


@dataclass(frozen=True, eq=False)
class Series:
    #: (rows, columns), with NaN where a value is missing.
    values: Buffer | Column
    #: Which of those columns each of `Settings.columns` is.
    channels: list[int]
    times: Times | None
    rows: Rows
    #: The user's own array of the values, by which two slices of it are known to overlap.
    memory: Buffer | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Buffer, columns: list[int]) -> Buffer:
        """(*rows.shape, columns), for places among `Settings.columns`."""
        values, channels = self.values, [self.channels[column] for column in columns]
        if isinstance(values, Column):
            found = np.asarray(values[rows.ravel()]).reshape(*rows.shape, -1)
        else:
            found = values[rows]
        return found if channels == list(range(found.shape[-1])) else found[..., channels]

    @cached_property
    def complete(self) -> Buffer:
        """For each row, whether it has all values."""
        step, count = max(PIECE_BYTES // (8 * (self.values.shape[1] or 1)), 1), len(self)
        spans = ((start, min(start + step, count)) for start in range(0, count, step))
        pieces = (read_rows(self.values, *span, ())[:, self.channels] for span in spans)
        return np.concatenate([np.ones(0, bool), *(np.isfinite(x).all(axis=1) for x in pieces)])

    @cached_property
    def _entries(self) -> Buffer:
        return self.rows.array()

    @cached_property
    def _ends(self) -> dict[float, Buffer]:
        """By step, the rows after each gap and after the last. Each batch asks for them."""
        return {}

    def follows(self, step: float | None) -> Buffer:
        """For each row but the first, whether there is no gap before it."""
        if self.times is None or step is None:
            return np.asarray(np.diff(self.rows.array()) == 1)  # A cut leaves gaps too.
        return self.times.are_regular(step)

    def runs(self, step: float | None) -> tuple[Buffer, Buffer]:
        """The starts and the ends of the stretches with no gap and no missing value."""
        complete = self.complete
        joined = self.follows(step) & complete[1:] & complete[:-1]
        firsts, lasts = complete.copy(), complete.copy()
        firsts[1:] &= ~joined
        lasts[:-1] &= ~joined
        return np.flatnonzero(firsts), np.flatnonzero(lasts) + 1

    def clock(self, rows: Buffer) -> Buffer:
        """What puts rows of several series in order: their time, or else their share of the way."""
        return rows / max(len(self), 1) if self.times is None else self.times.values[rows]

    def times_from(self, rows: Buffer, count: int, step: float | None) -> Buffer:
        """Those of `count` steps from each of these rows on. Without times, the rows' numbers."""
        ahead = np.arange(count)
        if self.times is None or step is None:
            return np.asarray(self._entries[rows - 1, None] + 1 + ahead)
        # The data's own times, as far as they go on without a gap.
        if step not in self._ends:
            self._ends[step] = np.append(np.flatnonzero(~self.follows(step)) + 1, len(self))
        ends = self._ends[step][np.searchsorted(self._ends[step], rows)]
        wanted, last = rows[:, None] + ahead, ends[:, None] - 1
        distinct, which = np.unique(ends - 1, return_inverse=True)
        later = self.times.after(distinct, count, step)[which[:, None], (wanted - last - 1).clip(0)]
        own = self.times.values[np.minimum(wanted, last)]
        return np.asarray(np.where(wanted <= last, own, later))
