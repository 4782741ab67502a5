"""Reductions."""

from lamella.aten.table import converts
from lamella.aten.values import Dims, axes_of
from lamella.autograd.variable import Variable


@converts("sum.dim_IntList")
def _sum(x: Variable, dims: Dims, keepdim: bool, dtype: str | None) -> Variable:
    return x.sum(axes_of(dims, x.ndim), keepdim)


converts("sum")(lambda x, dtype: _sum(x, None, False, dtype))
