"""Columns computed from others as they are read: checked, stacked and reshaped."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core.dtypes import INT64, Buffer
from lamella.core.errors import FormatError, ShapeError
from lamella.data.columns import Box, Column, Joined, SampleShape, cells_in_pieces
from lamella.data.ragged import Ragged, Values, cells, joined, mapped, row_of

#: The cells of a list that is null. It is a NaN, and one that arithmetic does not make.
NULL_LIST = np.uint64(0x7FFC << 48).view(np.float64)


class RowError(Exception):
    """Raised by a `Derived` column's function, which knows a row only by its position."""

    def __init__(self, position: Any, message: str) -> None:
        self.position, self.message = int(position), message

    def at(self, place: str) -> FormatError:
        return FormatError(f"{place}{self.message}")


class Derived(Column):
    """`function` of the same rows of each part. A trial on no rows finds its shape and type.

    `inner_box` gives the box of the parts from which a box of the result follows. With
    `same_lengths`, sequences are as long as the first part's, and need not be read to find out.
    """

    def __init__(
        self,
        parts: Sequence[Column],
        function: Callable[..., Values],
        *,
        inner_box: Callable[[Box], Box] | None = None,
        same_lengths: bool = False,
    ) -> None:
        trial = function(*(part.read(np.arange(0)) for part in parts))
        super().__init__(len(parts[0]), trial.shape[1:], trial.dtype)
        self._parts, self._function = parts, function
        self._inner_box, self._same_lengths = inner_box, same_lengths

    @cached_property
    def edges(self) -> Buffer:
        return min((part.edges for part in self._parts), key=len)

    @cached_property
    def lengths(self) -> Buffer:
        return self._parts[0].lengths if self._same_lengths else super().lengths

    @cached_property
    def piece_edges(self) -> Buffer:
        # A sum over an image is small, but the images that it reads are not.
        return max(super().piece_edges, *(part.piece_edges for part in self._parts[:1]), key=len)

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        inner = self._inner_box(box) if self._inner_box else ()
        try:
            values = self._function(*(part.take(rows, inner) for part in self._parts))
        except RowError as error:
            raise error.at(self.place(int(rows[error.position]))) from None
        return values if self._inner_box or isinstance(values, Ragged) else values[:, *box]

    def place(self, row: int) -> str:
        return self._parts[0].place(row)


def cell_by_cell(column: Column, function: Callable[[Values], Values]) -> Column:
    """For a function that keeps the shape, so that boxes and lengths pass through it."""
    return Derived([column], function, inner_box=lambda box: box, same_lengths=True)


def as_type(column: Column, dtype: Any) -> Column:
    return Derived([column], lambda x: mapped(x, lambda y: y.astype(dtype)), same_lengths=True)


def are_unsigned(parts: Sequence[Buffer | Column]) -> bool:
    """Whether they are int64 and uint64, which NumPy would join as floats, with none negative."""
    if {part.dtype for part in parts} != {INT64, np.dtype(np.uint64)}:
        return False
    return not any((piece < 0).any() for part in parts for piece in cells_in_pieces(part))


def finite(column: Column, name: str | None, missing: bool = False) -> Column:
    """Refuses infinities and, unless they may be `missing`, NaN, in the rows that are read."""

    def check(values: Values) -> Values:
        numbers = cells(values)
        if np.isfinite(numbers).all():
            return values
        if missing and isinstance(values, Ragged):
            check_no_null_list(values)  # Or it would pass for a list of one missing value.
        if not (wrong := np.isinf(numbers) if missing else ~np.isfinite(numbers)).any():
            return values
        cell = np.argwhere(wrong)[0]
        value, row, inside = numbers[*cell], row_of(values, cell[0]), cell[1:].tolist()
        if isinstance(values, Ragged):
            inside = [int(cell[0] - values.starts[row])]
        found = "missing or nan" if np.isnan(value) else value
        remedy = "" if name is None else "; drop such rows with a cut on isfinite(), or use fill()"
        where = "" if name is None else f", column {name!r}"
        raise RowError(
            row, f"{where}: the value{f' at {inside}' * bool(inside)} is {found}{remedy}"
        )

    return cell_by_cell(column, check) if column.dtype.kind == "f" else column


def may_have_gaps(targets: Column) -> bool:
    """Whether each sample is a grid, whose cells the loss leaves out where they are NaN."""
    return not targets.ragged and len(targets.sample_shape) > 1


def stacked(columns: Sequence[Column], names: Sequence[str], origin: str) -> Column:
    """Numbers go side by side, and images of one shape, or sequences, become channels."""
    shapes = [column.sample_shape for column in columns]
    if len(columns) == 1 and shapes[0]:
        return columns[0]
    if all(column.ragged and len(column.sample_shape) == 2 for column in columns):

        def channels(*parts: Ragged) -> Ragged:
            check_lengths(dict(zip(names, parts, strict=True)))
            return Ragged(np.concatenate([part.values for part in parts], 1), parts[0].lengths)

        return Derived(columns, channels, same_lengths=True)
    if all(len(shape) <= 1 for shape in shapes):
        return Derived(columns, lambda *parts: np.column_stack(parts))
    if len(set(shapes)) == 1 and not columns[0].ragged:
        return Derived(columns, lambda *parts: np.stack(parts, axis=1))
    raise ShapeError(
        f"{origin}: features of shapes {dict(zip(names, shapes, strict=True))} cannot form one "
        "input; give `features` as a dict with a list for each input"
    )


def check_lengths(sequences: Mapping[str, Ragged]) -> None:
    (first, leading), *others = sequences.items()
    for name, other in others:
        if len(wrong := np.flatnonzero(other.lengths != leading.lengths)):
            row = wrong[0]
            raise RowError(
                row,
                f": {first!r} has {leading.lengths[row]} values but {name!r} has "
                f"{other.lengths[row]}; sequences that are used together must be equally long",
            )


def are_null_lists(flat: Buffer) -> Buffer:
    """For each row of floats, whether it stands for one."""
    first = flat.reshape(len(flat), math.prod(flat.shape[1:]))[:, 0].astype(np.float64)
    null: Buffer = first.view(np.uint64) == NULL_LIST.view(np.uint64)
    return null


def check_no_null_list(values: Values) -> None:
    """For a function of each row's length, which a null list does not have."""
    flat = cells(values)
    if flat.dtype.kind != "f" or not flat.size:
        return
    null = are_null_lists(flat)
    if not isinstance(values, Ragged) and values.ndim > 1:
        null &= np.isnan(flat.reshape(len(flat), -1)).all(1)
    if null.any():
        remedy = "drop such rows with a cut on all(isfinite())"
        raise RowError(row_of(values, null.argmax()), f": a null list has no length; {remedy}")


def reshaped(column: Column, shape: SampleShape, origin: str) -> Column:
    """Row-major. None stands for the free length of a sequence."""
    have = column.sample_shape
    if shape == have:
        return column
    refusal = ShapeError(f"{origin}: samples of shape {have} cannot take the shape {shape}")
    if None in shape:
        sequences = as_sequences(column) if have else column
        if sequences.sample_shape != shape:
            raise refusal
        return sequences
    extents: Any = shape
    size, known = math.prod(extents), math.prod(extent for extent in have if extent is not None)
    if column.ragged and known and not size % known:
        column = _of_one_length(column, size // known, shape)
    elif size != known:
        raise refusal
    if shape == (1, *column.sample_shape):
        return Derived([column], lambda values: values[:, None], inner_box=lambda box: box[1:])
    return Derived([column], lambda values: values.reshape(len(values), *extents))


def _of_one_length(column: Column, length: int, shape: SampleShape) -> Column:
    def dense(sequences: Ragged) -> Buffer:
        if len(wrong := np.flatnonzero(sequences.lengths != length)):
            found = sequences.lengths[wrong[0]]
            raise RowError(wrong[0], f": the shape {shape} needs {length} values, got {found}")
        return sequences.padded(length)[0]

    return Derived([column], dense)


def as_sequences(column: Column) -> Column:
    return column if column.ragged else Derived([column], sequences_of)


def sequences_of(values: Buffer) -> Ragged:
    """From (batch, time) or (batch, features, time, ...)."""
    steps = values if values.ndim == 2 else values.swapaxes(1, 2)
    count, length, *rest = steps.shape
    return Ragged(steps.reshape(count * length, *rest), np.full(count, length, np.int32))


def concatenated(parts: Sequence[Column], *, free_length: bool = False) -> Column:
    """End to end. With `free_length`, parts that differ only in length become sequences."""
    parts = [part for part in parts if len(part)] or parts[:1]
    differ = len({part.sample_shape for part in parts}) > 1
    if differ and (free_length or any(part.ragged for part in parts)):
        parts = [as_sequences(part) if part.sample_shape else part for part in parts]
    for part in parts[1:]:
        first = parts[0]
        if part.sample_shape != first.sample_shape:
            raise ShapeError(
                f"all samples must have one shape, but {first.place(0)} has {first.sample_shape} "
                f"and {part.place(0)} has {part.sample_shape}"
            )
    return parts[0] if len(parts) == 1 else Joined(parts)


def gathered(samples: Sequence[Buffer]) -> Values:
    """Single samples as one block: an array, or sequences if their lengths differ."""
    if len({sample.shape for sample in samples}) == 1:
        return np.stack(samples)
    return joined([sequences_of(sample[None]) for sample in samples])
