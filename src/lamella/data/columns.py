"""Columns: arrays with one row per sample that are read only when rows are asked for."""

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from threading import Event
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ArgumentTypeError, IndexingError
from lamella.core.paths import reading
from lamella.data.ragged import Ragged, Values, cells, joined, mapped, starts_of

#: A part of each sample: slices of its first axes. () is the whole sample.
Box = tuple[slice, ...]
#: None stands for the time axis of sequences that differ in length.
SampleShape = tuple[int | None, ...]
Place = Callable[[int], str]

#: How much is read or converted at once.
PIECE_BYTES = 2**21
#: Skipping less than this is not worth another read.
SMALLEST_READ = 2**15
_MOST_EDGES = 2**18
_SEQUENCES_AT_ONCE = 1024


class Column(ABC):
    """Indexing it by a slice or by row numbers reads those rows."""

    def __init__(self, count: int, sample_shape: SampleShape, dtype: DType) -> None:
        self.shape = (count, *sample_shape)
        self.sample_shape = sample_shape
        self.dtype = dtype.newbyteorder("=") if not dtype.isnative else dtype
        self._count = count

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def take(self, rows: Buffer, box: Box = ()) -> Values:
        """Reads one or more rows, which come in ascending order and may repeat."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a row comes from, for messages: "a.csv, line 7"."""

    @cached_property
    def edges(self) -> Buffer:
        """The rows between the chunks in which it is stored, from 0 to its length."""
        step = max(SMALLEST_READ // self.row_bytes, len(self) // _MOST_EDGES, 1)
        return evenly(len(self), step)

    @cached_property
    def lengths(self) -> Buffer:
        """The number of steps of each sequence."""
        spans = itertools.pairwise(coarsened(self.edges, _SEQUENCES_AT_ONCE))
        parts: Iterator[Any] = (self.take(np.arange(start, stop)) for start, stop in spans)
        return np.concatenate([np.empty(0, np.int32), *(part.lengths for part in parts)])

    @property
    def ragged(self) -> bool:
        return None in self.sample_shape

    @cached_property
    def row_bytes(self) -> int:
        steps = self.lengths.mean() if self.ragged and len(self) else 1
        cells = math.prod(extent for extent in self.sample_shape if extent is not None)
        return max(math.ceil(cells * steps * self.dtype.itemsize), 1)

    @cached_property
    def piece_edges(self) -> Buffer:
        return coarsened(self.edges, PIECE_BYTES // self.row_bytes)

    def pieces(self) -> Iterator[Values]:
        """All rows in order, a few chunks at a time."""
        for start, stop in itertools.pairwise(self.piece_edges):
            yield self.take(np.arange(start, stop))

    def read(self, rows: Buffer, box: Box = (), cancelled: Event | None = None) -> Values:
        """`take` for any number of rows, with little memory beside the result."""
        cuts = np.unique(np.searchsorted(rows, self.piece_edges)) if len(rows) else rows
        spans = itertools.takewhile(
            lambda _: not (cancelled and cancelled.is_set()), itertools.pairwise(cuts)
        )
        extents = [extent for extent in self.sample_shape if extent is not None]
        if self.ragged:
            nothing = Ragged(np.empty((0, *extents), self.dtype), np.empty(0, np.int32))
            return joined([nothing, *(self.take(rows[start:stop]) for start, stop in spans)])
        boxed = np.empty((0, *extents), self.dtype)[:, *box].shape[1:]
        values = np.empty((len(rows), *boxed), self.dtype)
        for start, stop in spans:
            values[start:stop] = self.take(rows[start:stop], box)
        return values

    def __getitem__(self, rows: slice | Buffer) -> Values:
        if isinstance(rows, slice) and rows.step is None:
            return self.read(np.arange(*rows.indices(len(self))))
        wanted = np.arange(len(self))[rows] if isinstance(rows, slice) else np.asarray(rows)
        if wanted.ndim != 1 or wanted.dtype.kind not in "iu" or (wanted // len(self)).any():
            raise IndexingError(f"expected a slice, or an array of rows from 0 to {len(self) - 1}")
        distinct, positions = np.unique(wanted, return_inverse=True)
        return self.read(distinct)[positions]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        if self.ragged:
            raise ArgumentTypeError("streaming sequences are no array; read them with batches()")
        return np.asarray(self[:], dtype)

    def __iter__(self) -> Iterator[Buffer]:
        raise ArgumentTypeError("this data streams; read it with batches(), or take a slice")

    def __repr__(self) -> str:
        return f"<{self.dtype} values of shape {self.shape}, read on demand>"


class Stored(Column):
    """A column that reads runs of consecutive rows from `origin`, which names it in messages."""

    def __init__(self, origin: str, count: int, sample_shape: SampleShape, dtype: DType) -> None:
        super().__init__(count, sample_shape, dtype)
        self.origin = origin

    @abstractmethod
    def span(self, start: int, stop: int, box: Box) -> Values: ...

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        if _is_run(rows):
            return self.span(int(rows[0]), int(rows[-1]) + 1, box)
        chunks = np.searchsorted(self.edges, rows, "right")
        parts = []
        for run in np.split(rows, np.flatnonzero(np.diff(chunks) > 1) + 1):
            values = self.span(int(run[0]), int(run[-1]) + 1, box)
            parts.append(values if _is_run(run) else values[run - run[0]])
        return joined(parts)

    def place(self, row: int) -> str:
        return rows_of(self.origin)(row)


class Sliced(Stored):
    """Anything that is sliced like an array: an array itself, a memory map, an HDF5 data set."""

    def __init__(self, array: Any, origin: str) -> None:
        super().__init__(origin, array.shape[0], tuple(array.shape[1:]), np.dtype(array.dtype))
        self.array = array
        chunks = getattr(array, "chunks", None)
        if isinstance(chunks, tuple) and isinstance(chunks[0], int):
            self.edges = evenly(len(self), chunks[0])
        if isinstance(array, Ragged):
            self.lengths = array.lengths

    def span(self, start: int, stop: int, box: Box) -> Values:
        with reading(self.origin):
            values: Values = self.array[(slice(start, stop), *box) if box else slice(start, stop)]
        return values


class RowSubset(Column):
    """Some rows of another column, in ascending order."""

    def __init__(self, column: Column, rows: Buffer) -> None:
        super().__init__(len(rows), column.sample_shape, column.dtype)
        self._column, self._rows = column, rows
        self.edges = np.unique(np.searchsorted(rows, column.edges))

    @cached_property
    def lengths(self) -> Buffer:
        lengths: Buffer = self._column.lengths[self._rows]
        return lengths

    @cached_property
    def piece_edges(self) -> Buffer:
        # After a tight cut, a piece's worth of these rows would span much more of the file.
        return np.unique(np.searchsorted(self._rows, self._column.piece_edges))

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        return self._column.take(self._rows[rows], box)

    def place(self, row: int) -> str:
        return self._column.place(int(self._rows[row]))


class Joined(Column):
    """Columns of one sample shape, end to end. `place` replaces what they say of their rows."""

    def __init__(self, parts: Sequence[Column], place: Place | None = None) -> None:
        counts = np.array([len(part) for part in parts])
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(int(counts.sum()), parts[0].sample_shape, dtype)
        self._parts, self._starts, self._place = parts, starts_of(counts).tolist(), place

    @cached_property
    def edges(self) -> Buffer:
        if len(self._parts) == 1:
            return self._parts[0].edges
        shifted = (
            part.edges + start for part, start in zip(self._parts, self._starts, strict=True)
        )
        return np.unique(np.concatenate(list(shifted)))

    @cached_property
    def lengths(self) -> Buffer:
        return np.concatenate([part.lengths for part in self._parts])

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        parts = []
        while len(rows):
            index = bisect.bisect_right(self._starts, rows[0]) - 1
            start, part = self._starts[index], self._parts[index]
            count = rows.searchsorted(start + len(part))
            parts.append(part.take(rows[:count] - start, box))
            rows = rows[count:]
        return mapped(joined(parts), lambda values: values.astype(self.dtype, copy=False))

    def place(self, row: int) -> str:
        if self._place is not None:
            return self._place(row)
        index = bisect.bisect_right(self._starts, row) - 1
        return self._parts[index].place(row - self._starts[index])


class Nested(Column):
    """A list for each of a row's objects. It gives those of a row end to end."""

    def __init__(self, flat: Column, inner_lengths: Column) -> None:
        super().__init__(len(flat), flat.sample_shape, flat.dtype)
        self._flat, self.inner_lengths, self.edges = flat, inner_lengths, flat.edges

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        return self._flat.take(rows, box)

    def place(self, row: int) -> str:
        return self._flat.place(row)


class RowNumbers(Column):
    """Those of another column."""

    def __init__(self, column: Column) -> None:
        super().__init__(len(column), (), np.dtype(np.int64))
        self._column = column

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        return rows.astype(np.int64)

    def place(self, row: int) -> str:
        return self._column.place(row)


def _is_run(rows: Buffer) -> bool:
    return bool(rows[-1] - rows[0] + 1 == len(rows) and (rows[1:] != rows[:-1]).all())


def is_hdf5(source: object) -> bool:
    return type(source).__module__.startswith("h5py")


def rows_of(origin: str) -> Place:
    return lambda row: f"{origin}, row {row}"


def read_rows(values: Any, start: int, stop: int, box: Box) -> Any:
    """Of a column, an array or sequences."""
    if isinstance(values, Column):
        return values.read(np.arange(start, stop), box)
    return values[start:stop, *box] if box else values[start:stop]


def cells_in_pieces(values: Values | Column) -> Iterator[Buffer]:
    return map(cells, values.pieces() if isinstance(values, Column) else [values])


def evenly(count: int, step: int) -> Buffer:
    """The edges of `count` rows in chunks of `step`."""
    return np.append(np.arange(0, count, step), count)


def coarsened(edges: Buffer, rows: int) -> Buffer:
    """Some of the edges, the first and last among them, about `rows` apart."""
    marks = edges // max(rows, 1)
    kept = np.diff(marks, prepend=-1) > 0
    kept[-1] = True
    chosen: Buffer = edges[kept]
    return chosen
