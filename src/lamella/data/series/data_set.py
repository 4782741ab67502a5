"""A data set of windows, which are cut from their series as they are read."""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from threading import Event
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.data import order, provenance
from lamella.data.columns import Box, Column
from lamella.data.dataset import Dataset
from lamella.data.fields import Key, Samples
from lamella.data.fingerprint import fingerprint
from lamella.data.series import overlap, periods
from lamella.data.series.series import Series
from lamella.data.series.settings import WINDOWS, Name, Settings

# For the windows that are cut ahead of the batches.
_MEMORY = 2**23
_MOST_AT_ONCE = 1024


class _Places:
    """For each window, its series and the first row after its history. Both ascend."""

    def __init__(self, series: Sequence[Series], which: Buffer, rows: Buffer) -> None:
        self.series, self.which, self.rows = series, which, rows

    def some(self, windows: Buffer) -> "_Places":
        return _Places(self.series, self.which[windows], self.rows[windows])

    def __iter__(self) -> Iterator[tuple[Series, Buffer]]:
        starts = np.flatnonzero(np.diff(self.which, prepend=-1))
        for start, rows in zip(starts, np.split(self.rows, starts[1:]), strict=False):
            yield self.series[self.which[start]], rows


class _Cut(Column):
    """(columns, steps) around each place. If `flat`, the one column has no axis."""

    def __init__(self, places: _Places, columns: list[int], steps: Buffer, flat: bool) -> None:
        dtype = np.result_type(*{series.values.dtype for series in places.series})
        shape = (len(steps),) if flat else (len(columns), len(steps))
        super().__init__(len(places.rows), shape, dtype)
        self.places, self._columns, self._steps = places, columns, steps

    def take(self, rows: Buffer, box: Box = ()) -> Buffer:
        values, start = np.empty((len(rows), len(self._columns), len(self._steps)), self.dtype), 0
        for series, own in self.places.some(rows):
            found = series.take(own[:, None] + self._steps, self._columns)
            values[start : start + len(own)] = found.swapaxes(1, 2)
            start += len(own)
        return values.reshape(len(rows), *self.shape[1:])[:, *box]

    def read(self, rows: Buffer, box: Box = (), cancelled: Event | None = None) -> Buffer:
        return self.take(rows, box)  # Pieces would be of one row each, after a shuffle.

    def place(self, row: int) -> str:
        series = self.places.series[self.places.which[row]]
        last = series.rows.array()[self.places.rows[row] - 1]
        return f"{series.rows.origin}, the window whose history ends at row {last}"

    def __getitem__(self, key: Any) -> Any:
        rows, *within = key if isinstance(key, tuple) else (key,)
        if isinstance(rows, int | np.integer):
            return self.take(np.array([range(len(self))[rows]]))[0, *within]
        return np.asarray(super().__getitem__(rows))[:, *within]


class Windows(Dataset):
    """What `windows` gives. It splits in time order, and no row is then on both sides."""

    def __init__(
        self, series: Sequence[Series], rows: Sequence[Buffer], settings: Settings, labelled: bool
    ) -> None:
        self.settings, self._labelled = settings, labelled
        which = np.repeat(np.arange(len(series), dtype=np.int32), list(map(len, rows)))
        fields = self._cuts(_Places(series, which, np.concatenate(rows)))
        named = isinstance(settings.features[0], str)
        features, labels = (list(map(str, x)) for x in (settings.features, settings.labels))
        super().__init__(
            fields["x", None],
            fields.get(("y", None)),
            feature_names=features if named else None,
            label_names=labels if named and labelled else None,
        )
        self.provenance = [each.rows.some(own - 1) for each, own in self._places]

    @property
    def times(self) -> Buffer:
        """(windows, horizon): the time of each target, or its row's number if there are none."""
        return self.times_of(np.arange(len(self)))

    def times_of(self, windows: Buffer) -> Buffer:
        """`times[windows]`, without the memory for all others."""
        horizon, step = self.settings.horizon, self.settings.step
        found = [each.times_from(rows, horizon, step) for each, rows in self._places.some(windows)]
        values = np.concatenate(found) if found else np.empty((0, horizon), np.int64)
        times = self._places.series[0].times
        return values if times is None else times.shown(values)

    def period(self) -> tuple[Any, Any]:
        """The least and the greatest of the `times`."""
        horizon, step = self.settings.horizon, self.settings.step
        ends = [series.times_from(rows[[0, -1]], horizon, step) for series, rows in self._places]
        values, times = np.array([np.min(ends), np.max(ends)]), self._places.series[0].times
        first, last = values if times is None else times.shown(values)
        return first, last

    def last_values(self) -> Buffer:
        """The forecast that repeats the last value of each target, in the shape of `y`."""
        if not self._labelled:
            raise ArgumentError("these windows were cut without their labels")
        last = self._cut(self._places, self.settings.labels, np.array([-1]), True)[:]
        return np.broadcast_to(last, (*last.shape[:-1], self.settings.horizon))

    def in_pieces(self) -> Iterator[Samples]:
        """Batches in order, each of a size that takes little memory."""
        size = sum(field.row_bytes for field in self._cuts(self._places).values())
        return self.batches(min(max(_MEMORY // size, 1), _MOST_AT_ONCE))

    def split(
        self,
        fraction: float = 0.8,
        *,
        shuffle: bool = True,
        stratify: bool = True,
        seed: int | None = None,
    ) -> tuple["Windows", "Windows"]:
        """The earlier `fraction`, and the later rest, less the windows between. Never at random."""
        if checks.number("the fraction", fraction, 0, 1) in (0, 1):
            raise ArgumentError(f"a split of {len(self)} samples at {fraction} leaves a part empty")
        return self._sides(periods.split(*self._spans(), fraction))

    def folds(
        self,
        number: int = 5,
        *,
        by: str | None = None,
        stratify: bool = True,
        seed: int | None = None,
    ) -> Iterator[tuple["Windows", "Windows"]]:
        """Each fold holds out a later period than the one before, and trains on its past."""
        if by is not None:
            raise ArgumentError("the folds of windows are periods of time, so leave `by` out")
        number = checks.integer("the number of folds", number, 2, max(len(self), 2))
        return map(self._sides, periods.folds(*self._spans(), number))

    def shared_rows(self, other: Dataset) -> str | None:
        """The rows that lie in a window of each, as history or as targets, in words, or None."""
        if isinstance(other, Windows):
            return overlap.shared(*map(Windows._covered, (self, other)))
        if isinstance(other, Dataset):
            return provenance.shared(overlap.in_files(self._covered()), other.provenance)
        return super().shared_rows(other)

    def mixing(self) -> order.Mixing:
        """All windows are shuffled together, whatever the memory."""
        return order.mixing(len(self), [], 0)

    def digest(self, **options: Any) -> str:
        """Of the series, so that each value is read once and not once for each window."""
        places = self._places
        arrays = [places.which, places.rows, *(series.values for series in places.series)]
        fields = {("x", str(index)): values for index, values in enumerate(arrays)}
        weights = {key: field for key, field in self.fields.items() if key[0] == "weights"}
        described = (asdict(self.settings), self._labelled, self.augmentation)
        return fingerprint(repr(described), fields | weights, **options)

    def model_metadata(self) -> dict[str, Any]:
        return {WINDOWS: json.loads(json.dumps(asdict(self.settings)))}

    @property
    def _places(self) -> _Places:
        inputs = self.fields["x", None]
        assert isinstance(inputs, _Cut)
        return inputs.places

    def _cuts(self, places: _Places) -> dict[Key, _Cut]:
        settings = self.settings
        x = self._cut(places, settings.features, np.arange(-settings.history, 0), False)
        if not self._labelled:
            return {("x", None): x}
        y = self._cut(places, settings.labels, np.arange(settings.horizon), True)
        return {("x", None): x, ("y", None): y}

    def _cut(self, places: _Places, names: Sequence[Name], steps: Buffer, targets: bool) -> _Cut:
        columns = list(map(self.settings.columns.index, names))
        return _Cut(places, columns, steps, targets and len(columns) == 1)

    def _reach(self) -> tuple[int, int]:
        """How many rows a window has before its place, and from there on."""
        return self.settings.history, self.settings.horizon * self._labelled

    def _spans(self) -> tuple[Buffer, Buffer]:
        """The times of each window's first and last row."""
        before, after = self._reach()
        starts, ends = (
            np.concatenate([np.empty(0, int), *(s.clock(rows + by) for s, rows in self._places)])
            for by in (-before, after - 1)
        )
        return starts, ends

    def _covered(self) -> list[overlap.Covered]:
        (before, after), covered = self._reach(), []
        columns = self.settings.columns if self._labelled else list(self.settings.features)
        for series, rows in self._places:
            opened, closed = (
                np.bincount(rows + by, minlength=len(series) + 1) for by in (-before, after)
            )
            covered += [
                overlap.Covered(series, np.flatnonzero((opened - closed).cumsum()), columns)
            ]
        return covered

    def _sides(self, sides: periods.Sides) -> tuple["Windows", "Windows"]:
        return self._subset(np.flatnonzero(sides[0])), self._subset(np.flatnonzero(sides[1]))

    def _subset(self, rows: Buffer) -> "Windows":
        cuts, result = self._cuts(self._places.some(rows)), copy.copy(self)
        result.fields = {
            key: cuts[key] if isinstance(x, _Cut) else x[rows] for key, x in self.fields.items()
        }
        result.provenance = provenance.subset(self.provenance, rows)
        return result

    def _kind(self, key: Key) -> str:
        return "number"

    def _memory(self) -> int:
        return _MEMORY

    def __repr__(self) -> str:
        count = len(self._places.series)
        return f"Windows({len(self):,} of shape {self.shapes} from {count:,} series)"
