"""Data that is in Python already: arrays, data frames, dicts of columns, and any iterable."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core import frames, loaders
from lamella.core.dtypes import Buffer, on_disk
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.data.columns import (
    PIECE_BYTES,
    Column,
    Joined,
    Nested,
    Sliced,
    cells_in_pieces,
    is_hdf5,
    rows_of,
)
from lamella.data.derived import are_unsigned, as_type, concatenated, gathered
from lamella.data.formulas.integers import EXACT_IN_FLOAT64, magnitude
from lamella.data.readers import arrays, arrow, awkward_arrays, hdf5, root
from lamella.data.readers.cells import decoded
from lamella.data.table import Content, Resources, Table, UnreadableError

#: The names of the parts of a sample that is a tuple.
_PARTS = ("x", "y", "weight")
_SAMPLES_AT_ONCE = 4096


def adopt(source: Any, resources: Resources) -> Content:
    if is_hdf5(source):
        return hdf5.adopt(source, resources)
    if root.is_branch(source):
        source = source.array()
    if root.is_open(source):
        return root.adopt(source, resources)
    if awkward_arrays.is_awkward(source):
        if source.fields:
            return awkward_arrays.Records(source)
        if not awkward_arrays.is_nested(source):  # That is samples of (features, time).
            return column_of(source, "the array", resources)
    if hasattr(type(source), "column_names") and hasattr(source, "column"):
        return arrow.adopt(source, resources)
    # Records on disk are read a row at a time, and not a field at a time.
    if frames.is_frame(source) and not on_disk(source):
        return _Columns("the data frame", frames.columns_of(source), resources)
    if isinstance(source, Mapping):
        return _Columns("the dict of columns", awkward_arrays.by_field(source), resources)
    if is_tuple_of_arrays(source):
        return TupleTable(_named(source), resources)
    if loaders.derives_from(source, "DataLoader") or loaders.derives_from(source, "Dataset"):
        return _from_samples(_samples_of(source), resources)
    if hasattr(source, "shape"):
        column = column_of(source, "the array", resources)
        return arrays.records("the array", column) if column.dtype.names else column
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise ArgumentTypeError(f"expected a path, arrays or samples, got {type(source).__name__}")
    return _from_samples(source, resources)


def is_tuple_of_arrays(source: Any) -> bool:
    """Whether it is (x, y) or (x, y, weights) of all samples."""
    return _is_tuple_of_parts(source) and hasattr(next(iter(_named(source).values())), "shape")


def is_nameless(table: Table, texts: Sequence[str]) -> bool:
    """Whether these are just places in a tuple, which say nothing of what they hold."""
    return isinstance(table, TupleTable) and len(texts) == 1 and texts[0] in table.names


def column_of(values: Any, origin: str, resources: Resources) -> Column:
    if isinstance(values, Column):
        return values
    if is_hdf5(values) and hasattr(values, "shape"):
        return hdf5.column(values, resources)
    if root.is_branch(values):
        values = values.array()
    if awkward_arrays.is_awkward(values):
        try:
            return awkward_arrays.column(values, origin)
        except UnreadableError as error:
            raise ArgumentTypeError(f"{origin} {error}") from None
    if on_disk(values) and values.shape and values.dtype.kind != "O":
        return decoded(Sliced(values, origin))
    single = isinstance(values, str) or getattr(values, "shape", None) == ()
    if single or not isinstance(values, Iterable):
        raise ShapeError(f"{origin} must have one row per sample, but is a single value")
    whole = hasattr(values, "shape") or frames.is_series(values)
    declared = str(getattr(values, "dtype", getattr(values, "type", ""))).lower()
    array = _array(values) if whole else None
    if array is not None and array.dtype.kind != "O":
        if "int" in declared and array.dtype.kind == "f" and magnitude(array) > EXACT_IN_FLOAT64:
            raise ArgumentError(
                f"{origin} has missing values, which only floats can mark, and as floats its "
                "integers would be rounded; fill the gaps first"
            )
        return decoded(Sliced(array, origin))
    collector = _ColumnBuilder(origin, resources)
    for value in values if array is None else array:
        collector.add(value)
    return collector.column()


class _Columns(Table):
    def __init__(self, origin: str, columns: Mapping[Any, Any], resources: Resources) -> None:
        self._given, self._resources = {str(name): columns[name] for name in columns}, resources
        super().__init__(origin, list(self._given))

    def verbatim(self, names: Collection[str]) -> dict[str, Column]:
        """Dates keep their nanoseconds, and a gap in text is empty, as in a file."""
        columns = {}
        for name in names:
            given = self._given[name]
            plain = frames.is_series(given) and isinstance(getattr(given, "dtype", None), np.dtype)
            values = given.to_numpy() if plain else given
            if frames.is_series(given) and (cells := frames.plain_array(given)).dtype.kind == "O":
                texts = ["" if frames.is_gap(cell) else cell for cell in cells.tolist()]
                if any(isinstance(cell, str) for cell in cells) and set(map(type, texts)) == {str}:
                    values = np.array(texts, str)
            columns[name] = column_of(values, f"{name!r} of {self.origin}", self._resources)
        return columns

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        columns = {
            name: column_of(self._given[name], f"{name!r} of {self.origin}", self._resources)
            for name in names
        }
        return {
            name: column if isinstance(column, Nested) else Joined([column], rows_of(self.origin))
            for name, column in columns.items()
        }


class TupleTable(_Columns):
    """The parts of a tuple (x, y, weights), where `x` and `y` may be dicts."""

    def __init__(self, parts: Mapping[str, Any], resources: Resources) -> None:
        super().__init__("the samples", parts, resources)
        inputs = {name[2:]: [name] for name in parts if name.startswith("x.")}
        self.chosen = inputs or ["x"]
        self.outputs = {name[2:]: [name] for name in parts if name.startswith("y.")}
        self.weight = "weight" if "weight" in parts else None


def _samples_of(loader: Any) -> Iterator[Any]:
    """Those of PyTorch's data set or loader. Its lists are (x, y), and no arrays."""
    batched = getattr(loader, "batch_sampler", None) is not None
    for item in loaders.items_of(loader):
        for crop in loaders.crops(item, loaders.Slots()):
            parts = isinstance(crop, list | tuple) and loaders.is_array(crop[0])
            if parts and type(crop) in (list, tuple):
                crop = tuple(crop) if len(crop) > 1 else crop[0]
            yield from _unbatched(crop) if batched else [crop]


def _unbatched(batch: Any) -> Iterator[Any]:
    if hasattr(batch, "_asdict"):
        batch = batch._asdict()
    if isinstance(batch, Mapping):
        arrays = {name: part for name, part in batch.items() if loaders.is_array(part)}
        return (dict(zip(arrays, row, strict=True)) for row in _unbatched(tuple(arrays.values())))
    if isinstance(batch, tuple):
        return zip(*map(_unbatched, batch), strict=True)
    if isinstance(batch, list) and all(isinstance(text, str) for text in batch):
        return iter(batch)
    return iter(loaders.array_of(batch, "a batch"))


def _from_samples(source: Any, resources: Resources) -> Content:
    """Samples that are arrays, tuples (x, y) or (x, y, weight), or dicts."""
    indexed = not isinstance(source, Iterable) and hasattr(source, "__len__")
    samples: Iterator[Any] = (source[i] for i in range(len(source))) if indexed else iter(source)
    if not (first := list(itertools.islice(samples, 1))):
        raise ArgumentError("there are no samples")
    if awkward_arrays.is_records(first[0]):
        raise ArgumentTypeError(
            "the items are tables, as uproot.iterate gives, and not samples; give the files or the "
            "trees themselves, which stream, or a list of the tables"
        )
    if isinstance(first[0], list) and any(hasattr(x, "is_cuda") and x.ndim for x in first[0]):
        raise ArgumentTypeError(
            "the items are lists of tensors, as a DataLoader's batches are; hand them to fit as "
            "they are, or make each sample a tuple (x, y) or one tensor"
        )
    collectors = {name: _ColumnBuilder("the samples", resources) for name in _named(first[0])}
    for row, sample in enumerate(itertools.chain(first, samples)):
        if (parts := _named(sample)).keys() != collectors.keys():
            raise ArgumentError(f"sample {row} holds {list(parts)}, the first {list(collectors)}")
        for name, value in parts.items():
            collectors[name].add(value)
    columns = {name: collector.column() for name, collector in collectors.items()}
    if "" in columns:
        return columns[""]
    if type(first[0]) is tuple:
        return TupleTable(columns, resources)
    return _Columns("the samples", columns, resources)


def _named(sample: Any) -> Mapping[str, Any]:
    if hasattr(sample, "_asdict"):
        sample = sample._asdict()
    if isinstance(sample, Mapping):
        return sample
    if _is_tuple_of_parts(sample):
        parts: dict[str, Any] = {}
        for role, value in zip(_PARTS, sample, strict=False):
            several = isinstance(value, Mapping)
            parts |= {f"{role}.{name}": value[name] for name in value} if several else {role: value}
        return parts
    return {"": sample}


def _is_tuple_of_parts(value: object) -> bool:
    return type(value) is tuple and len(value) in (2, 3) and not np.isscalar(value[0])


class _ColumnBuilder:
    """Gathers one value of each sample into a column, a block at a time."""

    def __init__(self, origin: str, resources: Resources) -> None:
        self._origin, self._scratch = origin, resources.scratch
        self._blocks: list[Column] = []
        self._waiting: list[Buffer] = []
        self._size = self._count = 0
        self._has_empty_lists = False
        self._first: Buffer | None = None
        self._names: list[str] | None = None

    def add(self, value: Any) -> None:
        try:
            # A copy, since a generator may fill one buffer again and again.
            array = (
                np.array(np.nan) if frames.is_null(value) else frames.seconds(_array(value)).copy()
            )
            array = array.astype(float) if array.dtype.kind == "O" else array
        except (TypeError, ValueError) as error:
            place = rows_of(self._origin)(self._count)
            raise ArgumentTypeError(f"{place} is not an array of numbers: {error}") from None
        if not array.size and isinstance(value, list | tuple):  # This type gives way to any other.
            array, self._has_empty_lists = array.astype(bool), True
        if self._first is None:
            self._first, self._names = array, _names(value)
        if _names(value) != self._names:
            raise ArgumentError(
                f"{rows_of(self._origin)(self._count)} holds {_names(value)}, but the first holds "
                f"{self._names}; give every sample the same names in the same order"
            )
        first = self._first
        if array.ndim != first.ndim or _fixed_extents(array) != _fixed_extents(first):
            raise ShapeError(
                f"{rows_of(self._origin)(self._count)} has the shape {array.shape}, but the first "
                f"has {first.shape}; only the time axis of (features, time) may differ"
            )
        self._waiting.append(array)
        self._size, self._count = self._size + array.nbytes, self._count + 1
        if self._size >= PIECE_BYTES or len(self._waiting) >= _SAMPLES_AT_ONCE:
            self._flush()

    def column(self) -> Column:
        self._flush()
        blocks = self._blocks or [Sliced(np.empty(0), self._origin)]
        if are_unsigned(blocks):
            blocks = [as_type(block, np.uint64) for block in blocks]
        column = concatenated(blocks, free_length=True)
        # NumPy takes [] for floats, which would spoil only truth values and the largest integers.
        if self._has_empty_lists and column.dtype.kind in "iuf":
            sizes = map(magnitude, cells_in_pieces(column)) if column.dtype.kind != "f" else ()
            column = as_type(column, float) if max(sizes, default=0) < EXACT_IN_FLOAT64 else column
        return Joined([column], rows_of(self._origin))

    def _flush(self) -> None:
        if are_unsigned(self._waiting):
            self._waiting = [array.astype(np.uint64) for array in self._waiting]
        if self._waiting:
            self._blocks.append(self._scratch.keep(gathered(self._waiting), self._origin))
        self._waiting, self._size = [], 0


def _fixed_extents(sample: Buffer) -> tuple[int, ...]:
    """An image of another size is a mistake, and must not pass for a sequence."""
    return sample.shape if sample.ndim > 2 else sample.shape[:-1]


def _names(sample: Any) -> list[str] | None:
    """Those of a sample that is a data frame, or a row of one."""
    if not hasattr(sample, "to_numpy"):
        return None
    keys = list(sample.keys()) if frames.is_series(sample) and hasattr(sample, "keys") else []
    if keys and all(isinstance(key, str) for key in keys):
        return keys
    return frames.names_of(sample) if frames.is_frame(sample) else None


def _array(values: Any) -> Buffer:
    several = hasattr(values, "columns") and frames.is_frame(values)
    return frames.plain_array(frames.named_array(values, "the frame")[0] if several else values)
