"""The ops that PyTorch does as views: new shapes, new orders of axes, and pieces."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.aten.recipes import Patched, Repeated, made_by, recipe_of, unexpanded
from lamella.aten.table import CONVERTERS, converts, require
from lamella.aten.values import (
    Dims,
    axis_of,
    broadcast,
    detached,
    with_extents,
)
from lamella.autograd.variable import Variable, apply, resolve_shape
from lamella.core import checks
from lamella.core.errors import ShapeError
from lamella.primitives.gather import Role
from lamella.primitives.movement import Slice, Transpose

#: The parts of a split, each made only if it is read.
Pieces = list[Callable[[], Variable]]

_view = partial(converts, view=True)


@_view("view", "reshape", "_unsafe_view")
def reshaped(x: Variable, shape: Sequence[int]) -> Variable:
    extents = resolve_shape(shape, x.size)
    return x if extents == x.shape else x.reshape(extents)


_view("view_as", "reshape_as")(lambda x, other: reshaped(x, other.shape))
_view("alias", "contiguous", "lift_fresh", "resolve_conj", "resolve_neg")(lambda x, *_: x)
_view("detach")(detached)


@_view("flatten.using_ints")
def flattened(x: Variable, start: int, end: int) -> Variable:
    first, stop = axis_of(start, x.ndim), axis_of(end, x.ndim) + 1
    return reshaped(x, (*x.shape[:first], math.prod(x.shape[first:stop]), *x.shape[stop:]))


@_view("unflatten.int")
def unflattened(x: Variable, dim: int, sizes: Sequence[int]) -> Variable:
    axis = checks.axis(dim, x.ndim)
    return reshaped(x, with_extents(x.shape, axis, *resolve_shape(sizes, x.shape[axis])))


@_view("squeeze", "squeeze.dim", "squeeze.dims")
def squeezed(x: Variable, dims: Dims = None) -> Variable:
    axes = checks.axes(dims, max(x.ndim, 1))
    return reshaped(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes])


@_view("unsqueeze")
def unsqueezed(x: Variable, dim: int) -> Variable:
    axis = checks.axis(dim, x.ndim + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@_view("expand", "broadcast_to")
def expanded_to(x: Variable, size: Sequence[int], implicit: bool = False) -> Variable:
    own = (1,) * (len(size) - x.ndim) + x.shape
    shape = checks.shape([old if new == -1 else new for old, new in zip(own, size, strict=True)])
    if math.prod(shape) == x.size > 0:
        return reshaped(x, np.broadcast_shapes(own, shape))
    source = unexpanded(x)
    return made_by(Repeated(source), broadcast(source, shape))


_view("expand_as")(lambda x, other: expanded_to(x, other.shape))


@_view("permute")
def permuted(x: Variable, dims: Sequence[int]) -> Variable:
    axes = checks.axes(dims, x.ndim)
    return x if axes == tuple(range(x.ndim)) else apply(Transpose(axes), x)


@_view("transpose.int")
def swapped(x: Variable, first: int, second: int) -> Variable:
    a, b = axis_of(first, x.ndim), axis_of(second, x.ndim)
    return permuted(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@_view("movedim.int", "movedim.intlist")
def moved(x: Variable, sources: checks.Ints, targets: checks.Ints) -> Variable:
    if not x.ndim:
        return x
    places = dict(zip(checks.axes(targets, x.ndim), checks.axes(sources, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in places.values())
    return permuted(x, [places[n] if n in places else next(others) for n in range(x.ndim)])


_view("t", "numpy_T")(lambda x: permuted(x, range(x.ndim)[::-1]))
_view("mT")(lambda x: swapped(x, -2, -1) if x.ndim else x)


def slice_of(shape: Sequence[int], axis: int, line: range) -> Slice:
    return Slice.of([line if n == axis else range(extent) for n, extent in enumerate(shape)])


@_view("slice.Tensor")
def sliced(x: Variable, dim: int, start: int | None, end: int | None, step: int = 1) -> Variable:
    require(step > 0, "the step of a slice must be positive")
    axis = checks.axis(dim, x.ndim)
    line = range(x.shape[axis])[start:end:step]
    recipe = recipe_of(x)
    if isinstance(recipe, Patched) and recipe.axis == axis and line in recipe.pieces:
        return recipe.pieces[line]
    return x if len(line) == x.shape[axis] else apply(slice_of(x.shape, axis, line), x)


@_view("narrow")
def narrowed(x: Variable, dim: int, start: int, length: int) -> Variable:
    extent = x.shape[checks.axis(dim, x.ndim)]
    first = start + extent if start < 0 else start
    if not 0 <= first <= first + length <= extent:
        raise ShapeError(f"cannot take {length} from {start} on, along an axis of extent {extent}")
    return sliced(x, dim, first, first + length)


def position_in(extent: int, index: int) -> int:
    if not -extent <= index < extent:
        raise Role.INDEX.refusal(index, extent, 0)
    return index % extent


@_view("select.int")
def selected(x: Variable, dim: int, index: int) -> Variable:
    axis = checks.axis(dim, x.ndim)
    at = position_in(x.shape[axis], index)
    return sliced(x, axis, at, at + 1).reshape(with_extents(x.shape, axis))


@_view("unbind.int")
def _unbound(x: Variable, dim: int) -> Pieces:
    return [partial(selected, x, dim, at) for at in range(x.shape[checks.axis(dim, x.ndim)])]


@_view("split_with_sizes", "split.sizes")
def _split_into(x: Variable, sizes: Sequence[int], dim: int) -> Pieces:
    if sum(sizes) != (extent := x.shape[checks.axis(dim, x.ndim)]):
        raise ShapeError(f"cannot split an axis of extent {extent} into {sizes}")
    edges = itertools.accumulate(sizes, initial=0)
    return [partial(sliced, x, dim, *ends) for ends in itertools.pairwise(edges)]


@_view("split.Tensor", "unsafe_split.Tensor")
def _split(x: Variable, size: int, dim: int) -> Pieces:
    starts = range(0, x.shape[checks.axis(dim, x.ndim)] or 1, size or 1)
    return [partial(sliced, x, dim, start, start + size) for start in starts]


@_view("chunk")
def chunk(x: Variable, count: int, dim: int) -> Pieces:
    extent = x.shape[checks.axis(dim, x.ndim)]
    return _split(x, -(-extent // count), dim) if extent else _split_into(x, [0] * count, dim)


@_view("diagonal")
def _diagonal(x: Variable, offset: int, first: int, second: int) -> Variable:
    return x.diagonal(offset, first, second)


@converts("flip")
def _flipped(x: Variable, dims: Sequence[int]) -> Variable:
    axes = checks.axes(dims, max(x.ndim, 1))
    lines = [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(x.shape)]
    return apply(Slice.of(lines), x) if x.ndim else x


# Functional graphs have a second name for a view.
_COPIED: Any = (
    *("view.default", "alias.default", "detach.default", "expand.default", "permute.default"),
    *("squeeze.default", "squeeze.dim", "squeeze.dims", "unsqueeze.default", "t.default"),
    *("transpose.int", "slice.Tensor", "select.int", "unbind.int", "split.Tensor"),
    *("split_with_sizes.default", "diagonal.default", "narrow.default"),
)
for _name in _COPIED:
    _view(_name.replace(".", "_copy."))(CONVERTERS[_name])
