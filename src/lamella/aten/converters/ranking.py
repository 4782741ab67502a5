"""The largest and the smallest values along an axis, and where they are. The first wins a tie."""

import math
from functools import partial
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.converters.views import reshaped
from lamella.aten.formulas import evaluated
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import axis_of, detached, typed, with_extents
from lamella.autograd.variable import Variable, apply
from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.ranking import TopPositions
from lamella.primitives.reduce import ArgExtremum

# The kernel keeps its best in order as it goes, which for many is slower than a sort.
_MOST_RANKED = 256


def _comparable(x: Variable) -> Variable:
    """With an axis, and as floats if those hold its values exactly, since they have kernels."""
    return reshaped(
        typed(detached(x), FLOAT32) if x.dtype.itemsize < 4 else detached(x), x.shape or (1,)
    )


def _extreme(largest: bool, x: Variable, dim: int, keepdim: bool) -> tuple[Any, Any]:
    axis, lines = axis_of(dim, x.ndim), reshaped(x, x.shape or (1,))
    shape = with_extents(x.shape, axis, *[1] * (keepdim and x.ndim > 0))
    places = apply(ArgExtremum(axis, largest), _comparable(x))

    def values() -> Variable:
        if x.requires_grad:  # The first of a tie gets the whole gradient.
            return reshaped(ops.take_along_axis(lines, places, axis), shape)
        return reshaped((Variable.max if largest else Variable.min)(lines, axis), shape)

    return values, reshaped(places, shape)


def _place(largest: bool, x: Variable, dim: int | None, keepdim: bool) -> Any:
    if dim is not None:
        return _extreme(largest, x, dim, keepdim)[1]
    return _extreme(largest, reshaped(x, [x.size]), 0, False)[1].reshape((1,) * x.ndim * keepdim)


for _name in ("max", "min"):
    converts(f"{_name}.dim")(partial(_extreme, _name == "max"))
    converts(f"arg{_name}")(partial(_place, _name == "max"))


def _reversed_order(x: Term) -> Term:
    """NaN is the largest value in PyTorch, so it becomes the least."""
    if x.dtype.kind != "f":
        return -1 - x
    return ex.where(x != x, -math.inf, ex.maximum(-x, float(np.finfo(x.dtype).min)))


@converts("topk")
def _top(x: Variable, k: int, dim: int, largest: bool, ordered: bool = True) -> tuple[Any, Any]:
    axis, keys = axis_of(dim, x.ndim), _comparable(x)
    require(0 <= k <= keys.shape[axis], f"cannot take {k} values from {keys.shape[axis]}")
    prefer(k <= _MOST_RANKED, f"ranking over {_MOST_RANKED} values is slow")
    places = apply(TopPositions(axis, k), keys if largest else evaluated(_reversed_order, keys))
    if not x.ndim:
        return x, places.reshape(())
    return lambda: ops.take_along_axis(x, places, axis), places


@converts("sort")
def _sorted(x: Variable, dim: int, descending: bool) -> tuple[Any, Any]:
    return _top(x, (x.shape or (1,))[axis_of(dim, x.ndim)], dim, descending)


converts("sort.stable")(lambda x, stable, dim, descending: _sorted(x, dim, descending))
converts("argsort")(lambda x, dim, descending: _sorted(x, dim, descending)[1])
