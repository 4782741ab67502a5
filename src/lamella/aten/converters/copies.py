"""Copies, changes of type, and copies in which a piece is replaced. Layout is Lamella's affair."""

from typing import Any

from lamella import ops
from lamella.aten.converters.comparisons import where
from lamella.aten.converters.views import position_in, slice_of, sliced, unsqueezed
from lamella.aten.table import converts
from lamella.aten.values import (
    Operand,
    copied,
    dtype_named,
    filled,
    positions,
    require_cpu,
    typed,
)
from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.primitives.movement import SliceGradient

# The interpreter makes the copy, where it can matter.
converts("clone")(lambda x, memory_format: x)
converts("lift_fresh_copy")(copied)
converts("type_as")(lambda x, other: typed(x, other.dtype))


@converts("to.dtype")
def _to(x: Variable, dtype: str | None, non_blocking: bool, copy: bool, *_: Any) -> Variable:
    result = x if dtype is None else typed(x, dtype_named(dtype))
    return copied(x) if copy and result is x else result


@converts("to.other")
def _to_other(x: Variable, other: Variable, *rest: Any) -> Variable:
    return _to(x, other.dtype.name, *rest)


@converts("to.device")
def _to_device(x: Variable, device: str, *rest: Any) -> Variable:
    require_cpu(None, device)
    return _to(x, *rest)


@converts("to.dtype_layout")
def _to_layout(
    x: Variable, dtype: str | None, layout: Any, device: Any, pinned: Any, *rest: Any
) -> Variable:
    require_cpu(layout, device, pinned)
    return _to(x, dtype, *rest)


@converts("_to_copy")
def _to_copy(x: Variable, *options: Any) -> Variable:
    return _to_layout(x, *options[:5], True)


@converts("copy", "fill.Scalar", "fill.Tensor")
def replaced(x: Variable, source: Operand, non_blocking: bool = False) -> Variable:
    if isinstance(source, Variable) and source.ndim > x.ndim:
        source = source.reshape(source.shape[source.ndim - x.ndim :])
    return filled(x.shape, source, x.dtype)


converts("zero")(lambda x: replaced(x, 0))


@converts("copy_", writes=(0,))
def _overwrite(x: Variable, source: Variable, non_blocking: bool) -> Variable:
    result = replaced(x, source)
    x.assign(result)
    return result


@converts("slice_scatter")
def with_slice(
    x: Variable, piece: Variable, dim: int, start: int | None, end: int | None, step: int = 1
) -> Variable:
    axis = checks.axis(dim, x.ndim)
    line = range(x.shape[axis])[start:end:step]
    place = slice_of(x.shape, axis, line)
    piece = filled(place.shape, piece, x.dtype)
    if len(line) == x.shape[axis]:
        return piece
    if step == 1 and line:
        parts = [sliced(x, axis, 0, line.start), piece, sliced(x, axis, line.stop, None)]
        return ops.concat([part for part in parts if part.shape[axis]], axis)
    at = positions(x.shape[axis], axis, x.ndim)
    inside = (at >= line.start) & (at < line.stop) & ((at - line.start) % step == 0)
    return where(inside, apply(SliceGradient((place,), x.shape), piece), x)


@converts("select_scatter")
def _with_selection(x: Variable, piece: Variable, dim: int, index: int) -> Variable:
    axis = checks.axis(dim, x.ndim)
    at = position_in(x.shape[axis], index)
    return with_slice(x, unsqueezed(piece, axis), axis, at, at + 1)
