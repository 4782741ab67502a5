"""NumPy's functions for Variables, with NumPy's arguments, in terms of our ops. None reads a value.

`np.sum`, `np.reshape`, `np.moveaxis`, `np.flip` and others that only call methods need no entry.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamella.autograd.numpy_protocol import FUNCTIONS
from lamella.autograd.variable import Variable, apply, as_variable, converted
from lamella.core import checks
from lamella.core.dtypes import FLOAT32, INT64, Shape
from lamella.core.errors import ArgumentTypeError, ShapeError
from lamella.ops import arrays
from lamella.ops.einsums import einsum
from lamella.ops.indexing import roll, take_along_axis
from lamella.ops.scans import cumsum
from lamella.primitives.elementwise import NormRoot
from lamella.primitives.movement import Concat
from lamella.primitives.reduce import Broadcast

_REPEATING_MODES = ("edge", "reflect", "symmetric", "wrap")


def _typed(value: Any) -> Variable:
    """Arrays and lists of integers or booleans stay so."""
    if isinstance(value, Variable):
        return value
    items = value if isinstance(value, list | tuple) else ()
    if any(isinstance(item, Variable) for item in items):
        return _stack(items)
    dtype = np.asarray(value).dtype
    return as_variable(value, dtype if dtype.kind in "biu" else None)


def _of_one_type(values: Sequence[Any]) -> list[Variable]:
    """Python numbers take the type of the others, if that holds them."""
    numbers = [value for value in values if type(value) in (int, float, bool)]
    typed = {n: _typed(x) for n, x in enumerate(values) if type(x) not in (int, float, bool)}
    floats = [x.dtype for x in typed.values() if x.dtype.kind == "f"]
    dtype = np.result_type(*(floats or [x.dtype for x in typed.values()]), *numbers)
    if dtype.kind == "f" and not floats:
        dtype = FLOAT32
    elif dtype.kind in "iu" and not all(
        np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in numbers
    ):
        dtype = INT64
    return [
        converted(typed[n], dtype) if n in typed else Variable(np.array(x, dtype), dtype=dtype)
        for n, x in enumerate(values)
    ]


def _along(x: Variable, axis: int, part: Any) -> Variable:
    return x[(*[slice(None)] * axis, part)]


def _with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _flat_or(a: Any, axis: int | None) -> tuple[Variable, int]:
    x = _typed(a)
    return (_ravel(x), 0) if axis is None else (x, checks.axis(axis, x.ndim))


# Shapes.


def _ravel(a: Any, order: str = "C") -> Any:
    x = _typed(a)
    return x.reshape(x.size) if order == "C" else NotImplemented


def _squeeze(a: Variable, axis: checks.Ints | None = None) -> Variable:
    axes = checks.axes(axis, a.ndim)
    if axis is not None and any(a.shape[n] != 1 for n in axes):
        raise ShapeError(f"cannot squeeze axis {axis} of shape {a.shape}, whose extent is not 1")
    return a.reshape([extent for n, extent in enumerate(a.shape) if extent != 1 or n not in axes])


def _expand_dims(a: Variable, axis: checks.Ints) -> Variable:
    ndim = a.ndim + len(checks.integers("axis", axis))
    new, extents = checks.axes(axis, ndim), iter(a.shape)
    return a.reshape([1 if n in new else next(extents) for n in range(ndim)])


def _at_least(ndim: int, value: Any) -> Variable:
    x = _typed(value)
    if ndim == 3 and x.ndim < 3:  # NumPy takes these for images of one channel.
        return _expand_dims(_at_least(2, x), 2)
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


def _each_at_least(ndim: int, /, *values: Any) -> Any:
    results = tuple(_at_least(ndim, value) for value in values)
    return results[0] if len(results) == 1 else results


def _swapaxes(a: Variable, axis1: int, axis2: int) -> Variable:
    order = list(range(a.ndim))
    first, second = checks.axis(axis1, a.ndim), checks.axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return a.transpose(order)


def _matrix_transpose(x: Variable, /) -> Variable:
    if x.ndim < 2:
        raise ShapeError(f"a matrix transpose needs at least 2 axes, got shape {x.shape}")
    return _swapaxes(x, -1, -2)


def _broadcast_to(array: Variable, shape: checks.Ints) -> Variable:
    return apply(Broadcast(checks.shape(shape)), array)


def _like(make: Callable[..., Any], /, a: Variable, dtype: Any = None, *, shape: Any = None) -> Any:
    """A NumPy array, which can be written into."""
    return make(a.shape if shape is None else shape, dtype=a.dtype if dtype is None else dtype)


def _full_like(a: Variable, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if not isinstance(fill_value, Variable):
        return _like(functools.partial(np.full, fill_value=fill_value), a, dtype, shape=shape)
    fill = fill_value.astype(a.dtype if dtype is None else dtype)
    return _broadcast_to(fill, a.shape if shape is None else shape)


# Joining and cutting.


def _concatenate(parts: Sequence[Any], /, axis: int | None = 0) -> Variable:
    variables = _of_one_type(list(parts))
    if axis is None:
        variables, axis = [_ravel(x) for x in variables], 0
    if not variables or not variables[0].ndim:
        raise ShapeError("concatenate needs arrays with at least one axis; np.stack joins scalars")
    op = Concat(checks.axis(axis, variables[0].ndim))
    filled = [x for x in variables if x.size]
    if 0 < len(filled) < len(variables):  # The kernel takes no empty parts.
        op.infer(*(x.data.spec for x in variables))
        variables = filled
    return apply(op, *variables)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Variable:
    parts = _of_one_type(list(arrays))
    if any(part.shape != parts[0].shape for part in parts):
        raise ShapeError(f"stack needs equal shapes, got {[part.shape for part in parts]}")
    return _concatenate([_expand_dims(part, axis) for part in parts], axis)


def _hstack(tup: Sequence[Any]) -> Variable:
    parts = [_at_least(1, part) for part in _of_one_type(list(tup))]
    return _concatenate(parts, min(parts[0].ndim - 1, 1))


def _vstack(tup: Sequence[Any]) -> Variable:
    return _concatenate([_at_least(2, part) for part in tup])


def _dstack(tup: Sequence[Any]) -> Variable:
    return _concatenate([_at_least(3, part) for part in tup], 2)


def _column_stack(tup: Sequence[Any]) -> Variable:
    return _concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in map(_typed, tup)], 1)


def _append(arr: Any, values: Any, axis: int | None = None) -> Variable:
    return _concatenate([arr, values], axis)


def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(indices_or_sections, Variable):
        return NotImplemented
    axis = checks.axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        edges = list(checks.integers("each index", list(indices_or_sections)))
    else:
        count = checks.integer("the number of sections", indices_or_sections, 1)
        size, longer = divmod(ary.shape[axis], count)
        edges = [n * size + min(n, longer) for n in range(1, count)]
    return [_along(ary, axis, slice(*ends)) for ends in itertools.pairwise([0, *edges, None])]


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    parts = _array_split(ary, indices_or_sections, axis)
    by_count = parts is not NotImplemented and not np.ndim(indices_or_sections)
    if by_count and parts[0].shape != parts[-1].shape:
        raise ShapeError(f"cannot split axis {axis} of {ary.shape} into {len(parts)} equal parts")
    return parts


def _unstack(x: Variable, /, *, axis: int = 0) -> tuple[Variable, ...]:
    axis = checks.axis(axis, x.ndim)
    return tuple(_along(x, axis, n) for n in range(x.shape[axis]))


# Picking and repeating.


def _take(a: Any, indices: Any, axis: int | None = None) -> Variable:
    x, axis = _flat_or(a, axis)
    places = indices if isinstance(indices, Variable) else np.asarray(indices)
    return _along(x, axis, places.astype(INT64) if places.dtype.kind == "b" else places)


def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    return take_along_axis(_typed(arr), indices, axis)


def _roll(a: Variable, shift: checks.Ints, axis: checks.Ints | None = None) -> Variable:
    return roll(a, shift, axis)


def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Variable:
    x, axis = _flat_or(a, axis)
    extent = x.shape[axis]
    if isinstance(repeats, Variable):  # The result's shape depends on its values.
        repeats = repeats.numpy()
    counts = checks.integers("repeats", np.ravel(repeats).tolist(), 0)
    if len(counts) == 1:
        wide = _broadcast_to(
            _expand_dims(x, axis + 1), _with_extent(x.shape, axis, extent, *counts)
        )
        return wide.reshape(_with_extent(x.shape, axis, extent * counts[0]))
    if len(counts) != extent:
        raise ShapeError(f"repeat wants one count or {extent}, got {len(counts)}")
    return _along(x, axis, np.arange(extent).repeat(counts))


def _tile(A: Any, reps: Any) -> Variable:  # noqa: N803
    x, counts = _typed(A), checks.integers("reps", np.ravel(reps).tolist(), 0)
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spaced = x.reshape([n for _, extent in pairs for n in (1, extent)])
    wide = _broadcast_to(spaced, [n for pair in pairs for n in pair])
    return wide.reshape([count * extent for count, extent in pairs])


def _pad(
    array: Variable, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Any:
    known = mode == "constant" or (mode in _REPEATING_MODES and np.all(constant_values == 0))
    if not known or isinstance(pad_width, dict) or isinstance(constant_values, Variable):
        return NotImplemented
    x, fills = array, _for_both_ends("constant_values", constant_values, array.ndim)
    for axis, pair in enumerate(_for_both_ends("pad_width", pad_width, x.ndim)):
        widths = checks.integers("pad_width", pair, 0)
        if not any(widths):
            continue
        if mode == "constant":
            ends = [
                _broadcast_to(Variable(fill, dtype=x.dtype), _with_extent(x.shape, axis, width))
                for fill, width in zip(np.array(fills[axis]).astype(x.dtype), widths, strict=True)
            ]
            x = _concatenate([ends[0], x, ends[1]], axis)
        elif x.shape[axis]:
            x = _along(x, axis, np.pad(np.arange(x.shape[axis]), widths, mode))
        else:
            raise ShapeError(f"{mode!r} padding has no cells to repeat in shape {x.shape}")
    return x.copy() if x is array else x


def _for_both_ends(name: str, given: Any, ndim: int) -> Any:
    try:
        return np.broadcast_to(given, (ndim, 2)).tolist()
    except ValueError:
        raise ShapeError(
            f"{name} must be a number, a pair, or a pair for each of {ndim} axes; got {given!r}"
        ) from None


def _diagonal(a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    axes = checks.axes((axis1, axis2), a.ndim)
    x = a.transpose([*(n for n in range(a.ndim) if n not in axes), *axes])
    row, column = max(-checks.integer("offset", offset), 0), max(offset, 0)
    line = np.arange(min(x.shape[-2] - row, x.shape[-1] - column))
    return x[..., row + line, column + line]


def _trace(a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return _diagonal(a, offset, axis1, axis2).sum(-1)


def _diag(v: Variable, k: int = 0) -> Variable:
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, got shape {v.shape}")
    if v.ndim == 2:
        return _diagonal(v, k)
    by_column = _pad(v, (max(checks.integer("k", k), 0), max(-k, 0)))
    return _or_zero(np.eye(len(by_column), k=k, dtype=bool), by_column)


def _tril(m: Variable, k: int = 0) -> Variable:
    return _or_zero(_below(m, k), m)


def _triu(m: Variable, k: int = 0) -> Variable:
    return _or_zero(~_below(m, k - 1), m)


def _below(m: Variable, k: int) -> Any:
    if not m.ndim:
        raise ShapeError("a scalar has no triangle")
    return np.tri(m.shape[-2:][0], m.shape[-1], checks.integer("k", k), bool)


def _or_zero(kept: Any, x: Variable) -> Variable:
    return _where(kept, x, False)


# Arithmetic.


def _where(condition: Any, x: Any, y: Any, /) -> Variable:
    return arrays.where(condition, *_of_one_type([x, y]))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    """The slope is 1 at both bounds, where `maximum` and `minimum` alone would halve it."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ArgumentTypeError("give clip either a_min and a_max, or min and max")
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    x, *bounds = _of_one_type([a, *(bound for bound in (low, high) if bound is not None)])
    if low is not None:
        x = _where((x < bounds[0]) | (bounds[0] != bounds[0]), bounds[0], x)
    if high is not None:
        x = _where((x > bounds[-1]) | (bounds[-1] != bounds[-1]), bounds[-1], x)
    return x if bounds else x.copy()


def _cumsum(a: Variable, axis: int | None = None) -> Variable:
    return cumsum(a, axis)


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    x = _typed(a)
    axis = checks.axis(axis, x.ndim)
    if checks.integer("n", n, 0) and (prepend is not None or append is not None):
        parts = _of_one_type([part for part in (prepend, x, append) if part is not None])
        edge = _with_extent(x.shape, axis, 1)
        x = _concatenate([part if part.ndim else _broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = _along(x, axis, slice(1, None)), _along(x, axis, slice(-1))
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


def _prod(a: Variable, axis: checks.Ints | None = None, *, keepdims: bool = False) -> Variable:
    """By halves, so that its derivatives divide by nothing and hold where a factor is 0."""
    axes = checks.axes(axis, a.ndim)
    x = a if a.dtype.kind == "f" else a.astype(np.uint64 if a.dtype.kind == "u" else INT64)
    for position in axes:
        while (extent := x.shape[position]) != 1:
            if extent % 2 or not extent:
                widths = [(0, int(n == position)) for n in range(x.ndim)]
                x = _pad(x, widths, constant_values=1)
            else:
                first, second = _split(x, 2, position)
                x = first * second
    x = x.copy() if x is a else x
    return x if checks.flag("keepdims", keepdims) else _squeeze(x, axes)


def _average(
    a: Any, axis: checks.Ints | None = None, weights: Any = None, *, keepdims: bool = False
) -> Variable:
    x = _typed(a)
    if weights is None:
        return x.mean(axis, keepdims)
    w = as_variable(weights)
    if w.shape != x.shape:
        axes = checks.axes(axis, x.ndim)
        if axis is None or w.shape != tuple(x.shape[n] for n in axes):
            raise ShapeError(f"weights of shape {w.shape} do not fit axis {axis} of {x.shape}")
        others = [n for n in range(x.ndim) if n not in axes]
        w = _expand_dims(w.transpose(np.argsort(axes).tolist()), others)
    return (x * w).sum(axis, keepdims) / w.sum(axis, keepdims)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    x, y = _of_one_type([a, b])
    if isinstance(axes, int | np.integer):
        axes = list(range(-checks.integer("axes", axes, 0), 0)), list(range(axes))
    summed = checks.axes(axes[0], x.ndim), checks.axes(axes[1], y.ndim)
    if [x.shape[n] for n in summed[0]] != [y.shape[n] for n in summed[1]]:
        raise ShapeError(
            f"axes {summed[0]} of shape {x.shape} do not match axes {summed[1]} of shape {y.shape}"
        )
    shared = dict(zip(summed[1], summed[0], strict=True))
    left, right = list(range(x.ndim)), [shared.get(n, x.ndim + n) for n in range(y.ndim)]
    return einsum(x, left, y, right, [n for n in (*left, *right) if n not in summed[0]])


def _dot(a: Any, b: Any) -> Variable:
    x, y = _of_one_type([a, b])
    return _tensordot(x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else x * y


def _einsum(*operands: Any, optimize: Any = False) -> Variable:
    """The order of the products is always chosen for their cost."""
    return einsum(*operands)


def _inner(a: Any, b: Any, /) -> Variable:
    x, y = _of_one_type([a, b])
    return _tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def _outer(a: Any, b: Any) -> Variable:
    return _expand_dims(_ravel(a), 1) * _ravel(b)  # type: ignore[no-any-return]


def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    operands: list[Any] = _of_one_type([a, b])
    x, y = (np.moveaxis(z, axis, -1) for z in operands)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        return NotImplemented
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(x[..., ahead] * y[..., behind] - x[..., behind] * y[..., ahead], -1, axis)


def _norm(x: Variable, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """At zero the slope is 0."""
    x, axes = arrays.as_float(x), checks.axes(axis, x.ndim)
    if (ord is None and (axis is None or len(axes) <= 2)) or (ord == "fro" and len(axes) == 2):
        return _root((x * x).sum(axes, keepdims), 2)
    if len(axes) != 1 or isinstance(ord, str) or ord is None or -math.inf < ord <= 0:
        return NotImplemented
    if math.isinf(ord):
        return abs(x).max(axes, keepdims) if ord > 0 else abs(x).min(axes, keepdims)
    if ord == 1:
        return abs(x).sum(axes, keepdims)
    return _root((x * x if ord == 2 else abs(x) ** ord).sum(axes, keepdims), ord)


def _root(total: Variable, degree: float) -> Variable:
    if degree == 2:
        return apply(NormRoot(), total)
    zero = total == 0
    return arrays.where(zero, 0, arrays.where(zero, 1, total) ** (1 / degree))


FUNCTIONS.update(
    {
        np.append: _append,
        np.array_split: _array_split,
        np.atleast_1d: functools.partial(_each_at_least, 1),
        np.atleast_2d: functools.partial(_each_at_least, 2),
        np.atleast_3d: functools.partial(_each_at_least, 3),
        np.average: _average,
        np.broadcast_to: _broadcast_to,
        np.clip: _clip,
        np.column_stack: _column_stack,
        np.concatenate: _concatenate,
        np.cross: _cross,
        np.cumsum: _cumsum,
        np.diag: _diag,
        np.diagonal: _diagonal,
        np.diff: _diff,
        np.dot: _dot,
        np.dstack: _dstack,
        np.einsum: _einsum,
        np.empty_like: functools.partial(_like, np.empty),
        np.expand_dims: _expand_dims,
        np.full_like: _full_like,
        np.hstack: _hstack,
        np.inner: _inner,
        np.linalg.norm: _norm,
        np.matrix_transpose: _matrix_transpose,
        np.ones_like: functools.partial(_like, np.ones),
        np.outer: _outer,
        np.pad: _pad,
        np.prod: _prod,
        np.ravel: _ravel,
        np.repeat: _repeat,
        np.roll: _roll,
        np.split: _split,
        np.squeeze: _squeeze,
        np.stack: _stack,
        np.swapaxes: _swapaxes,
        np.take: _take,
        np.take_along_axis: _take_along_axis,
        np.tensordot: _tensordot,
        np.tile: _tile,
        np.trace: _trace,
        np.tril: _tril,
        np.triu: _triu,
        np.unstack: _unstack,
        np.vstack: _vstack,
        np.where: _where,
        np.zeros_like: functools.partial(_like, np.zeros),
    }
)
