"""What `x[key]` does, by NumPy's rules: a strided slice, a reshape, and then a gather."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.core.array import Array
from lamella.core.dtypes import BOOL, INT64, Shape, as_numbers
from lamella.core.errors import ArgumentTypeError, IndexingError
from lamella.primitives.gather import Gather, Role
from lamella.primitives.movement import Slice

_WHOLE = slice(None)
_MOST_AXES = 64  # NumPy's limit.


class Key(NamedTuple):
    """A key, worked out for one shape."""

    piece: Slice
    #: The shape of the piece, less the axes that integers drop and with those that None adds.
    shape: Shape
    gather: Gather | None
    indices: list[Array]
    #: What is taken along each axis of x: an integer, a slice or an Array.
    parts: list[Any]
    #: Where each axis of x is in `shape`, if anywhere.
    places: list[int | None]

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        """As `Op.kept_axis`, for x and then the indices."""
        if self.gather is None:
            return self.places[axis]
        if operand:
            return self.gather.kept_axis(operand, axis, before, after)
        if isinstance(self.parts[axis], slice):
            return self.gather.axes[self.places[axis] or 0]
        return axis if self.gather.along and len(after) == len(before) else None

    def mixes(self, axis: int) -> bool:
        return False


def parse(parts: Sequence[Any], shape: Shape) -> Key:
    """The key of these parts, in which a Variable is given by its Array."""
    given = [_checked(part) for part in parts]
    sliced: list[range] = []
    extents: list[int] = []
    picks: dict[int, Array] = {}  # By the axis in `extents`.
    taken: list[Any] = []
    places: list[int | None] = []
    for part in _one_for_each_axis(given, shape):
        if part is None or type(part) is bool:
            if part is not None:  # True takes the one position of a new axis, and False none.
                picks[len(extents)] = Array.owning(np.zeros(int(part), INT64))
            extents.append(1)
            continue
        extent = shape[len(taken)]
        taken.append(part)
        if type(part) is int:
            if not -extent <= part < extent:
                raise Role.INDEX.refusal(part, extent, 0)
            sliced.append(range(part % extent, part % extent + 1))
            places.append(None)
            continue
        if isinstance(part, Array):
            picks[len(extents)], part = part, _WHOLE
        try:
            sliced.append(range(extent)[part])
        except (TypeError, ValueError) as error:
            raise IndexingError(f"cannot index shape {shape}: {error}") from None
        places.append(len(extents))
        extents.append(len(sliced[-1]))
    gather = _gather(given, len(extents), picks) if picks else None
    if max(len(extents), gather.ndim if gather else 0) > _MOST_AXES:
        raise IndexingError(f"cannot index shape {shape}: the result has over {_MOST_AXES} axes")
    return Key(Slice.of(sliced), tuple(extents), gather, list(picks.values()), taken, places)


def _checked(part: Any) -> Any:
    """None, Ellipsis, a slice, an int, a bool, an Array of integers, or NumPy's booleans."""
    if part is None or part is Ellipsis or type(part) in (int, slice):
        return part
    if isinstance(part, Array):
        if part.dtype.kind == "f":
            raise ArgumentTypeError(
                "an index must be integer or boolean; "
                "pass a NumPy array or Variable(..., dtype=int)"
            )
        if part.dtype != BOOL:
            return part
        part = part.read()  # The result's shape depends on it.
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return operator.index(part)
    values = as_numbers(part, "an index")
    if values.dtype == BOOL:
        return values if values.ndim else bool(values)
    if values.size and values.dtype.kind == "f":
        raise IndexingError(f"an index must be integer or boolean, got dtype {values.dtype}")
    # A copy, so that changing the array later cannot redirect the gradient.
    dtype = INT64 if values.dtype.kind == "f" else values.dtype.newbyteorder("=")
    return Array.owning(np.array(values, dtype, order="C"))


def _one_for_each_axis(parts: Sequence[Any], shape: Shape) -> list[Any]:
    """With whole slices for the axes that are left out, and positions for arrays of booleans."""
    used = gaps = 0
    for part in parts:
        if part is Ellipsis:
            gaps += 1
        elif part is not None and type(part) is not bool:
            used += part.ndim if isinstance(part, np.ndarray) else 1
    if gaps > 1 or used > len(shape):
        problem = "a key can have only one '...'" if gaps > 1 else f"the key is for {used} axes"
        raise IndexingError(f"cannot index shape {shape}: {problem}")
    result: list[Any] = []
    added = 0
    for part in parts if gaps else (*parts, Ellipsis):
        if part is Ellipsis:
            result += [_WHOLE] * (len(shape) - used)
        elif isinstance(part, np.ndarray):
            axis = len(result) - added
            if part.size and part.shape != shape[axis : axis + part.ndim]:
                raise IndexingError(
                    f"cannot index shape {shape}: booleans of shape {part.shape} "
                    f"do not fit it at axis {axis}"
                )
            result += [Array.owning(np.array(line, INT64)) for line in part.nonzero()]
        else:
            added += part is None or type(part) is bool
            result.append(part)
    return result


def _gather(parts: Sequence[Any], ndim: int, picks: dict[int, Array]) -> Gather:
    """The indices' axes replace those that they pick on if these adjoin, else come first."""
    # Beside an array, an integer counts as one.
    picking = [n for n, part in enumerate(parts) if isinstance(part, int | Array | np.ndarray)]
    first = min(picks) if picking[-1] - picking[0] < len(picking) else 0
    count = max(index.ndim for index in picks.values())
    others = iter([*range(first), *range(first + count, ndim + count)])
    axes = tuple(None if axis in picks else next(others) for axis in range(ndim))
    return Gather(axes, tuple(range(first, first + count)))
