"""Copies, changes of type, and copies in which a piece is replaced. Layout is Lamella's affair."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.converters.comparisons import where
from lamella.aten.converters.views import position_in, slice_of, sliced, unsqueezed
from lamella.aten.recipes import Patched, made_by, recipe_of
from lamella.aten.table import converts
from lamella.aten.values import (
    Operand,
    constant,
    copied,
    dtype_named,
    filled,
    require_cpu,
    typed,
    with_extents,
)
from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.dtypes import BOOL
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
    piece = filled(with_extents(x.shape, axis, len(line)), piece, x.dtype)
    if len(line) in (0, x.shape[axis]):
        return piece if line else x
    # A loop that fills an array piece by piece then costs one copy, and not one for each piece.
    recipe, earlier = recipe_of(x), {}
    if isinstance(recipe, Patched) and recipe.axis == axis:
        others = {own: value for own, value in recipe.pieces.items() if own != line}
        if all(map(set(line).isdisjoint, others)):
            x, earlier = recipe.source, others
    patched = Patched(x, axis, earlier | {line: piece})
    return made_by(patched, _assembled(*patched))


def _assembled(x: Variable, axis: int, pieces: Mapping[range, Variable]) -> Variable:
    if all(line.step == 1 for line in pieces):
        parts, end = list[Variable](), 0
        for line in sorted(pieces, key=lambda line: line.start):
            parts += [sliced(x, axis, end, line.start)] if end < line.start else []
            parts.append(pieces[line])
            end = line.stop
        parts += [sliced(x, axis, end, None)] if end < x.shape[axis] else []
        return ops.concat(parts, axis)
    places = tuple(slice_of(x.shape, axis, line) for line in pieces)
    covered = np.isin(np.arange(x.shape[axis]), [at for line in pieces for at in line])
    result = apply(SliceGradient(places, x.shape), *pieces.values())
    if covered.all():
        return result
    return where(constant(covered.reshape(-1, *[1] * (x.ndim - axis - 1)), BOOL), result, x)


@converts("select_scatter")
def _with_selection(x: Variable, piece: Variable, dim: int, index: int) -> Variable:
    axis = checks.axis(dim, x.ndim)
    at = position_in(x.shape[axis], index)
    return with_slice(x, unsqueezed(piece, axis), axis, at, at + 1)
