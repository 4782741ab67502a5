"""Sums, means, spreads, norms and extremes over axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lamella import ops
from lamella.aten.converters.arithmetic import power
from lamella.aten.converters.comparisons import masked_fill
from lamella.aten.converters.joining import joined
from lamella.aten.converters.views import reshaped, sliced
from lamella.aten.formulas import evaluated, sloped
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import (
    Dims,
    axes_of,
    axis_of,
    detached,
    dtype_named,
    real,
    require_floats,
    typed,
)
from lamella.autograd.variable import Variable, apply
from lamella.core.dtypes import BOOL, INT64, UINT8
from lamella.primitives import expression as ex
from lamella.primitives.elementwise import NormRoot
from lamella.primitives.expression import Term

# A product takes a pass for each halving of an axis.
_MOST_FACTORS = 64


def _reduced(
    function: Callable[..., Variable], x: Variable, dims: Dims = None, keepdim: bool = False
) -> Variable:
    """`function` is a method of Variable, or like one. It is never given a tensor with no axes."""
    if not x.ndim:
        return function(x.reshape(1), (0,), False)
    return function(x, axes_of(dims, x.ndim), keepdim)


def _accumulated(
    function: Callable[..., Variable], x: Variable, dims: Dims, keepdim: bool, dtype: str | None
) -> Variable:
    """Integers and booleans add up in int64, unless a type is given."""
    chosen = dtype_named(dtype) if dtype else x.dtype if x.dtype.kind == "f" else INT64
    return typed(_reduced(function, typed(x, chosen), dims, keepdim), chosen)


def _mean(x: Variable, axes: tuple[int, ...], keepdim: bool) -> Variable:
    require_floats(x)
    return x.mean(axes, keepdim)


def _product(x: Variable, axes: tuple[int, ...], keepdim: bool) -> Variable:
    prefer(math.prod(x.shape[axis] for axis in axes) <= _MOST_FACTORS, "long products are slow")
    return x.prod(axes, keepdim)


def _over_all(function: Callable[..., Variable], x: Variable, dtype: str | None) -> Variable:
    return _accumulated(function, x, None, False, dtype)


_ACCUMULATING: dict[str, Callable[..., Variable]] = {
    "sum.dim_IntList": Variable.sum,
    "mean.dim": _mean,
    "prod.dim_int": _product,
}
for _name, _function in _ACCUMULATING.items():
    converts(_name)(partial(_accumulated, _function))
    converts(_name.partition(".")[0])(partial(_over_all, _function))
converts("amax", "max")(partial(_reduced, Variable.max))
converts("amin", "min")(partial(_reduced, Variable.min))


@converts("nansum")
def _sum_of_numbers(x: Variable, dims: Dims, keepdim: bool, dtype: str | None) -> Variable:
    return _accumulated(Variable.sum, masked_fill(x, x != x, 0), dims, keepdim, dtype)


@converts("count_nonzero", "count_nonzero.dim_IntList")
def _count(x: Variable, dims: Dims) -> Variable:
    return _accumulated(Variable.sum, typed(x, BOOL), dims, False, None)


converts("trace")(lambda x: _over_all(Variable.sum, x.diagonal(), None))


def _truth(
    function: Callable[..., Variable], x: Variable, dims: Dims = None, keepdim: bool = False
) -> Variable:
    """Here an empty list of axes means none."""
    found = typed(x, BOOL) if dims == () else _reduced(function, x, dims, keepdim)
    return typed(found, UINT8 if x.dtype == UINT8 else BOOL)


converts("any", "any.dim", "any.dims")(partial(_truth, Variable.any))
converts("all", "all.dim", "all.dims")(partial(_truth, Variable.all))


@converts("cumsum")
def _running_sum(x: Variable, dim: int, dtype: str | None) -> Variable:
    def running(x: Variable, axes: tuple[int, ...], keepdim: bool) -> Variable:
        return ops.cumsum(x, axes[0])

    return reshaped(_accumulated(running, x, axis_of(dim, x.ndim), False, dtype), x.shape)


@converts("cumprod")
def _running_product(x: Variable, dim: int, dtype: str | None) -> Variable:
    def running(x: Variable, axes: tuple[int, ...], keepdim: bool) -> Variable:
        """Each round doubles the number of factors, and no gradient divides by one."""
        axis, reach = axes[0], 1
        prefer(x.shape[axis] <= _MOST_FACTORS, "long products are slow")
        while reach < x.shape[axis]:
            later = sliced(x, axis, reach, None) * sliced(x, axis, 0, -reach)
            x, reach = joined([sliced(x, axis, 0, reach), later], axis), 2 * reach
        return x

    return reshaped(_accumulated(running, x, axis_of(dim, x.ndim), False, dtype), x.shape)


def _log_sum_exp(x: Variable, axes: tuple[int, ...], keepdim: bool) -> Variable:
    shifted: Any = 0.0
    if x.size:
        largest = detached(x).max(axes, keepdims=True)
        shifted = masked_fill(largest, abs(largest) == math.inf, 0)
    total: Variable = ops.log(ops.exp(x - shifted).sum(axes, keepdims=True)) + shifted
    return total if keepdim else total.squeeze(axes)


converts("logsumexp")(lambda x, dims, keepdim: _reduced(_log_sum_exp, real(x), dims, keepdim))


def _spread(
    root: bool, x: Variable, dims: Dims, correction: float | None, keepdim: bool = False
) -> tuple[Variable, Any]:
    """The variance or its root, and the mean."""
    require_floats(x)
    count = math.prod(x.shape[axis] for axis in axes_of(dims, x.ndim))
    freedom = count - (1 if correction is None else correction)
    require(freedom > 0, "there are too few values for a variance")
    centre = _reduced(_mean, x, dims, True)
    squares = _reduced(Variable.sum, power(x - centre, 2), dims, keepdim) / freedom
    return apply(NormRoot(), squares) if root else squares, lambda: centre.reshape(squares.shape)


def _spread_of_all(root: bool, x: Variable, unbiased: bool) -> tuple[Variable, Any]:
    return _spread(root, x, None, unbiased)


for _name in ("var", "std", "var_mean", "std_mean"):
    converts(f"{_name}.correction", f"{_name}.dim")(partial(_spread, "std" in _name))
    converts(_name)(partial(_spread_of_all, "std" in _name))


def _power_of_size(x: Term, exponent: float) -> Term:
    """Flat at zero, as all norms are in PyTorch."""

    def changed(change: Term, y: Term, x: Term) -> Term:
        return ex.where(x == 0, 0, change * (y / x * exponent))

    return sloped(abs(x) ** exponent, x, changed)


def vector_norm(degree: float, x: Variable, axes: tuple[int, ...], keepdim: bool) -> Variable:
    if degree == 2:
        return apply(NormRoot(), power(x, 2).sum(axes, keepdim))
    if degree == 1:
        return abs(x).sum(axes, keepdim)
    if degree == 0:
        return typed(x != 0, x.dtype).sum(axes, keepdim)
    if math.isinf(degree):
        return (Variable.max if degree > 0 else Variable.min)(abs(x), axes, keepdim)
    total = evaluated(_power_of_size, x, degree).sum(axes, keepdim)
    return evaluated(_power_of_size, total, 1 / degree)


@converts("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype")
def _norm(
    x: Variable, degree: float | None, dims: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Variable:
    require_floats(x)
    return _accumulated(
        partial(vector_norm, 2 if degree is None else degree), x, dims, keepdim, dtype
    )
