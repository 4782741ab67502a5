"""Matrix products. Each is followed at once by its bias, which then becomes its last stage."""

from collections.abc import Sequence
from typing import Any

from lamella import ops
from lamella.aten.converters.arithmetic import scaled
from lamella.aten.converters.views import reshaped
from lamella.aten.table import converts
from lamella.aten.values import require_floats
from lamella.autograd.variable import Variable, apply
from lamella.primitives.matmul import MatMul


@converts("matmul", "mm", "bmm", "mv", "dot", "vdot")
def _product(a: Variable, b: Variable) -> Variable:
    require_floats(a, b)
    return a @ b


@converts("linear")
def linear(x: Variable, weight: Variable, bias: Variable | None) -> Variable:
    require_floats(x, weight, bias)
    if weight.ndim == 1:
        y = x @ weight
    else:
        y = apply(MatMul(transpose_b=True), x if x.ndim > 1 else x.reshape(1, x.size), weight)
        y = reshaped(y, (*x.shape[:-1], weight.shape[0]))
    return y if bias is None else y + bias


@converts("addmm", "baddbmm", "addmv")
def _product_added(x: Variable, a: Variable, b: Variable, beta: float, alpha: float) -> Variable:
    require_floats(x, a, b)
    product = scaled(a @ b, alpha)
    # With a beta of 0, x may hold anything, and still has a gradient.
    return product + (scaled(x, beta) if beta else ops.where(False, x, 0))


@converts("einsum")
def _einsum(equation: str, tensors: Sequence[Variable], path: Any) -> Variable:
    require_floats(*tensors)
    return ops.einsum(equation, *tensors)


@converts("bilinear")
def _bilinear(a: Variable, b: Variable, weight: Variable, bias: Variable | None) -> Variable:
    require_floats(a, b, weight, bias)
    y = ops.einsum("...i,oij,...j->...o", a, weight, b)
    return y if bias is None else y + bias
