"""Activation functions and softmax."""

import math
from collections.abc import Callable
from functools import partial

from lamella import ops
from lamella.aten.converters.comparisons import clamp, masked_fill
from lamella.aten.converters.views import chunk
from lamella.aten.formulas import evaluated
from lamella.aten.table import converts
from lamella.aten.values import axis_of, dtype_named, require_floats, typed
from lamella.autograd.variable import Variable, apply
from lamella.primitives import activation
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term


def _on_floats(function: Callable[..., Variable], x: Variable, *settings: object) -> Variable:
    require_floats(x)
    return function(x, *settings)


def _exponential(x: Term, alpha: float, scale: float, input_scale: float) -> Term:
    return ex.where(x > 0, x * scale, ex.expm1(x * input_scale) * (alpha * scale))


def _elu(x: Variable, alpha: float, scale: float, input_scale: float) -> Variable:
    if alpha >= 0 and scale > 0 and input_scale == 1:
        return apply(activation.ELU(float(alpha), float(scale)), x)
    return evaluated(_exponential, x, alpha, scale, input_scale)


def _softplus(x: Term, beta: float, threshold: float) -> Term:
    return ex.where(x * beta > threshold, x, activation.Softplus()(x * beta) * (1 / beta))


def _log_sigmoid(x: Term) -> Term:
    return -activation.Softplus()(-x)


def _hard_tanh(x: Variable, low: float, high: float) -> Variable:
    return apply(activation.HardTanh(float(low), float(high)), x)


def _hard_shrink(x: Term, width: float) -> Term:
    return ex.where(abs(x) <= width, 0, x)


def _soft_shrink(x: Term, width: float) -> Term:
    return ex.where(abs(x) <= width, 0, ex.where(x > 0, x - width, x + width))


_FUNCTIONS: dict[str, Callable[..., Variable]] = {
    "leaky_relu": ops.leaky_relu,
    "silu": ops.silu,
    "mish": ops.mish,
    "selu": ops.selu,
    "hardsigmoid": ops.hard_sigmoid,
    "hardswish": ops.hard_swish,
    "elu": _elu,
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "gelu": lambda x, approximate: ops.gelu(x, approximate == "tanh"),
    "softplus": partial(evaluated, _softplus),
    "log_sigmoid": partial(evaluated, _log_sigmoid),
    "log_sigmoid_forward": partial(evaluated, _log_sigmoid),
    "hardtanh": _hard_tanh,
    "relu6": lambda x: _hard_tanh(x, 0, 6),
    "hardshrink": partial(evaluated, _hard_shrink),
    "softshrink": partial(evaluated, _soft_shrink),
    "threshold": lambda x, threshold, value: masked_fill(x, x <= float(threshold), value),
    "_prelu_kernel": ops.prelu,
}
for _name, _function in _FUNCTIONS.items():
    converts(_name)(partial(_on_floats, _function))


@converts("relu")
def _relu(x: Variable) -> Variable:
    return ops.relu(x) if x.dtype.kind == "f" else clamp(x, 0, None)


@converts("prelu")
def _prelu(x: Variable, slopes: Variable) -> Variable:
    require_floats(x, slopes)
    return ops.prelu(x, slopes.reshape((-1, *[1] * (x.ndim - 2)) if slopes.size > 1 else ()))


@converts("glu")
def _gated(x: Variable, dim: int) -> Variable:
    require_floats(x)
    value, gate = chunk(x, 2, dim)
    return value() * ops.sigmoid(gate())


def _along(function: Callable[..., Variable], x: Variable, dim: int, dtype: object) -> Variable:
    """Some ops have a flag for half precision in the place of a type."""
    x = typed(x, dtype_named(dtype)) if isinstance(dtype, str) else x
    require_floats(x)
    return function(x, axis_of(dim, x.ndim)) if x.ndim else function(x.reshape(1), 0).reshape(())


def _safe_softmax(x: Variable, axis: int) -> Variable:
    """Zero, and not NaN, for a line of nothing but -inf."""
    hidden = (x == -math.inf).all(axis, keepdims=True)
    return masked_fill(ops.softmax(masked_fill(x, hidden, 0), axis), hidden, 0)


converts("softmax.int", "_softmax")(partial(_along, ops.softmax))
converts("log_softmax.int", "_log_softmax")(partial(_along, ops.log_softmax))
converts("_safe_softmax")(partial(_along, _safe_softmax))
