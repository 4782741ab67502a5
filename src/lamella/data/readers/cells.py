"""From NumPy's types to those of a column: text, times, missing values and fields of records."""

import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.data.columns import Box, Column
from lamella.data.derived import Derived, RowError
from lamella.data.formulas.integers import EXACT_IN_FLOAT64
from lamella.data.ragged import Values, cells, mapped, row_of
from lamella.data.table import refuse

# The frequencies of pandas, old and new, that NumPy spells otherwise.
_UNITS = {"Y-DEC": "Y", "A-DEC": "Y", "Q-DEC": "3M", "H": "h", "min": "m", "T": "m", "S": "s"}


class Seconds(Derived):
    """Of the dates or durations in `times`."""

    def __init__(self, times: Column) -> None:
        super().__init__([times], _seconds, inner_box=lambda box: box, same_lengths=True)
        self.times = times


def decoded(column: Column) -> Column:
    """Bytes become text, and dates, times and durations become seconds."""
    if column.dtype.kind in "Mm":
        return Seconds(column)
    if column.dtype.kind != "S":
        return column
    widest = f"U{4 * column.dtype.itemsize}"
    return Derived([column], lambda values: mapped(values, lambda x: as_text(x).astype(widest)))


def as_text(values: Buffer, encoding: str = "utf-8") -> Buffer:
    """A byte that is no character is spelt out, so that different labels stay different."""
    return np.char.decode(values.astype("S"), encoding, "backslashreplace").astype("U")


def _seconds(values: Values) -> Values:
    """Since 1970 for a date, so that files agree whichever unit each counts in."""
    times = cells(values)
    kind, ticks = times.dtype.kind, times.astype(np.int64)
    if kind == "m" and np.datetime_data(times.dtype)[0] in ("Y", "M"):
        refuse("counts months or years, which have no fixed length; store them as numbers")
    microseconds = times.astype(f"{kind}8[us]")
    finer = (microseconds != times) & ~np.isnat(times)
    if len(rounded := np.argwhere(finer & (np.abs(ticks) > int(EXACT_IN_FLOAT64) // 2))):
        raise RowError(
            row_of(values, rounded[0, 0]),
            f": the time {times[*rounded[0]]} has more digits than a double holds; "
            "round such times to microseconds, or store them as integers",
        )
    seconds = np.where(np.isnat(times), np.nan, microseconds.astype(np.int64) / 1e6)
    if finer.any():
        unit: Any = np.datetime_data(times.dtype)
        seconds[finer] = ticks[finer] / (np.timedelta64(1, "s") / np.timedelta64(1, unit))
    return mapped(values, lambda _: seconds)


def period_dtype(frequency: str) -> DType:
    """pandas counts periods from 1970, as NumPy counts dates. A period stands for its start."""
    if frequency not in (*_UNITS, "M", "D", "h", "s", "ms", "us", "ns"):
        refuse(f"holds periods of the frequency {frequency}; store their start_time")
    return np.dtype(f"M8[{_UNITS.get(frequency, frequency)}]")


def with_missing(values: Buffer, missing: Buffer) -> Buffer:
    """NaN where `missing`, in the narrowest type that holds the other values."""
    if (large := too_large(values[~missing])) is not None:
        refuse_rounding(large)
    return np.where(missing, np.nan, values.astype(np.result_type(values.dtype, np.float32)))


def too_large(values: Buffer) -> int | None:
    """An integer that no double equals, if there is one."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return None
    large = values[np.abs(values.astype(np.float64)) >= EXACT_IN_FLOAT64].tolist()
    return next((value for value in large if float(value) != value), None)


def refuse_rounding(value: int) -> None:
    refuse(
        f"has missing values, which only floats can mark, and as a float {value} would be "
        "rounded; fill the gaps in the file"
    )


def field_paths(dtype: DType) -> Iterator[tuple[str, ...]]:
    """The way to each field of records, which may nest. Plain values have one, which is empty."""
    if not dtype.base.names:
        yield ()
    for name in dtype.base.names or ():
        yield from ((name, *rest) for rest in field_paths(dtype.base[name]))


class SharedRecords:
    """A column that holds many, as records do. Rows are read once for all that are taken."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self._nothing = np.empty((0, *map(int, column.sample_shape)), column.dtype)  # type: ignore[arg-type]
        self._latest: tuple[Buffer, weakref.ref[Buffer]] | None = None

    def part(self, *keys: Any) -> Column:
        """The column that indexing the rows with each key in turn gives."""
        return _Part(self, keys, _indexed(self._nothing, keys)) if keys else self.column

    def take(self, rows: Buffer) -> Buffer:
        latest = self._latest
        if latest and (values := latest[1]()) is not None and np.array_equal(latest[0], rows):
            return values
        # The parts are views, which keep their owner for as long as one of them is in use.
        values = np.require(cells(self.column.take(rows)), requirements="O")
        self._latest = (rows, weakref.ref(values, self._forget))
        return values

    def _forget(self, _: object) -> None:
        self._latest = None


class _Part(Column):
    def __init__(self, whole: SharedRecords, keys: tuple[Any, ...], nothing: Buffer) -> None:
        super().__init__(len(whole.column), nothing.shape[1:], nothing.dtype)
        self._whole, self._keys = whole, keys

    @cached_property
    def edges(self) -> Buffer:
        return self._whole.column.edges

    @cached_property
    def piece_edges(self) -> Buffer:
        return self._whole.column.piece_edges

    def take(self, rows: Buffer, box: Box = ()) -> Buffer:
        return _indexed(self._whole.take(rows), self._keys)[:, *box]

    def place(self, row: int) -> str:
        return self._whole.column.place(row)


def _indexed(values: Buffer, keys: tuple[Any, ...]) -> Buffer:
    for key in keys:
        values = values[key]
    return values
