"""Picking elements by tensors of indices."""

from collections.abc import Sequence

from lamella.aten.converters.views import narrowed, reshaped, unsqueezed
from lamella.aten.recipes import unexpanded
from lamella.aten.table import converts, require
from lamella.aten.values import axis_of, broadcast, positions, typed
from lamella.autograd.variable import Variable, apply
from lamella.core.dtypes import INT32, INT64
from lamella.primitives.gather import Gather, Role
from lamella.primitives.ranges import InRange


def picking(ndim: int, indices: Sequence[Variable | None]) -> tuple[Gather, list[Variable]]:
    """For `x[indices]`. Their axes replace those they pick on if these adjoin, else come first."""
    picks = {axis: index for axis, index in enumerate(indices) if index is not None}
    given = list(picks.values())
    whole = all(index.dtype in (INT32, INT64) for index in given)
    require(whole, "with a mask as an index, the shape depends on the values")
    first = min(picks) if max(picks) - min(picks) < len(picks) else 0
    count = max(index.ndim for index in given)
    others = iter([*range(first), *range(first + count, ndim + count)])
    axes = tuple(None if axis in picks else next(others) for axis in range(ndim))
    return Gather(axes, tuple(range(first, first + count))), given


def picking_along(ndim: int, axis: int) -> Gather:
    """For a vector of positions on one axis."""
    return Gather(tuple(None if n == axis else n for n in range(ndim)), (axis,), Role.POSITION)


def corner(x: Variable, shape: Sequence[int], but: int | None = None) -> Variable:
    """Its first elements, in this shape along all axes but one."""
    for axis, extent in enumerate(shape):
        x = x if axis == but else narrowed(x, axis, 0, extent)
    return x


def checked_positions(index: Variable, extent: int, what: str) -> Variable:
    return apply(InRange(0, extent - 1, False, f"{what} must be from 0 to {extent - 1}"), index)


@converts("index.Tensor", "_unsafe_index.Tensor")
def _indexed(x: Variable, indices: Sequence[Variable | None]) -> Variable:
    op, given = picking(x.ndim, indices)
    return apply(op, x, *given)


@converts("index_select")
def _selected(x: Variable, dim: int, index: Variable) -> Variable:
    lines = reshaped(x, x.shape or (1,))
    op = picking_along(lines.ndim, axis_of(dim, x.ndim))
    result = apply(op, lines, reshaped(index, [index.size]))
    return result if x.ndim else result.reshape(())


@converts("gather")
def _gathered(x: Variable, dim: int, index: Variable, sparse_gradient: bool) -> Variable:
    require(not sparse_gradient, "Lamella has no sparse gradients")
    axis, lines = axis_of(dim, x.ndim), reshaped(x, x.shape or (1,))
    places = reshaped(index, index.shape or (1,))
    require(places.ndim == lines.ndim, "the index has another number of axes")
    # Indices that were expanded along the features pick whole rows, which is much faster.
    op = Gather.along_axis(lines.ndim, axis, Role.POSITION)
    result = apply(op, corner(lines, places.shape, but=axis), unexpanded(places))
    return reshaped(broadcast(result, places.shape), index.shape)


@converts("take")
def _taken(x: Variable, index: Variable) -> Variable:
    return _indexed(reshaped(x, [x.size]), [index])


@converts("one_hot")
def _one_hot(labels: Variable, classes: int) -> Variable:
    require(classes >= 0, "without num_classes, the shape depends on the values")
    labels = unsqueezed(checked_positions(labels, classes, "a class"), -1)
    return typed(labels == positions(classes, 0, 1), INT64)
