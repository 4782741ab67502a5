"""Activation functions. All are finite for finite inputs."""

import math
from numbers import Integral
from typing import Any

from lamella.autograd.variable import Variable, apply, elementwise
from lamella.core import checks
from lamella.core.errors import ArgumentError
from lamella.ops.arrays import as_float, maximum, minimum
from lamella.primitives import activation
from lamella.primitives.softmax import LogSoftmax, Softmax

_SELU = activation.ELU(alpha=1.6732632423543772, scale=1.0507009873554805)


def relu(x: Any) -> Variable:
    """max(x, 0). NaN stays NaN, and the slope at 0 is 0."""
    return elementwise(activation.ReLU(), x)


def leaky_relu(x: Any, slope: float = 0.01) -> Variable:
    """x where it is positive, and slope * x elsewhere."""
    return apply(activation.LeakyReLU(checks.number("slope", slope, -math.inf)), as_float(x))


def prelu(x: Any, slope: Any) -> Variable:
    """A leaky ReLU whose slopes are an array that broadcasts against x, and can be trained."""
    return elementwise(activation.PReLU(), as_float(x), slope)


def elu(x: Any, alpha: float = 1.0) -> Variable:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return apply(activation.ELU(checks.number("alpha", alpha, 0)), as_float(x))


def selu(x: Any) -> Variable:
    """1.0507 * elu(x, 1.6733), which keeps a mean of 0 and a variance of 1."""
    return apply(_SELU, as_float(x))


def gelu(x: Any, approximate: bool = False) -> Variable:
    """x times the normal distribution function of x, or times its approximation by a tanh."""
    by_tanh = checks.flag("approximate", approximate)
    return apply(activation.TanhGELU() if by_tanh else activation.GELU(), as_float(x))


def silu(x: Any) -> Variable:
    """x * sigmoid(x), also called swish."""
    return apply(activation.SiLU(), as_float(x))


def mish(x: Any) -> Variable:
    """x * tanh(softplus(x))."""
    return apply(activation.Mish(), as_float(x))


def tanh(x: Any) -> Variable:
    """The hyperbolic tangent."""
    return elementwise(activation.Tanh(), x)


def sigmoid(x: Any) -> Variable:
    """1 / (1 + exp(-x))."""
    return elementwise(activation.Sigmoid(), x)


def softmax(x: Any, axis: int = 1) -> Variable:
    """exp(x) / sum(exp(x)) along `axis`: the channels, by default."""
    x = as_float(x)
    return apply(Softmax(checks.axis(axis, x.ndim)), x)


def log_softmax(x: Any, axis: int = 1) -> Variable:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    x = as_float(x)
    return apply(LogSoftmax(checks.axis(axis, x.ndim)), x)


def softplus(x: Any) -> Variable:
    """log(1 + exp(x))."""
    return apply(activation.Softplus(), as_float(x))


def softsign(x: Any) -> Variable:
    """x / (1 + |x|)."""
    return apply(activation.SoftSign(), as_float(x))


def gauss(x: Any) -> Variable:
    """exp(-x**2)."""
    return apply(activation.Gauss(), as_float(x))


def hard_sigmoid(x: Any, slope: float = 1 / 6, offset: float = 0.5) -> Variable:
    """slope * x + offset, clipped to [0, 1]."""
    line = checks.number("slope", slope, -math.inf), checks.number("offset", offset, -math.inf)
    return apply(activation.HardSigmoid(*line), as_float(x))


def hard_swish(x: Any) -> Variable:
    """x * hard_sigmoid(x)."""
    return apply(activation.HardSwish(), as_float(x))


def clip(x: Any, low: float | None = None, high: float | None = None) -> Variable:
    """x limited to [low, high], where None is no limit. The slope at both bounds is 1.

    An integer Variable stays one between integer bounds.
    """
    bounds = clip_bounds(low, high)
    whole = all(bound is None or isinstance(bound, Integral) for bound in (low, high))
    if whole and isinstance(x, Variable) and x.dtype.kind in "iu":
        raised = +x if low is None else maximum(x, int(low))
        return raised if high is None else minimum(raised, int(high))
    return apply(activation.Clip(*bounds), as_float(x))


def clip_bounds(low: Any, high: Any) -> tuple[float, float]:
    lower = -math.inf if low is None else checks.real("low", low)
    upper = math.inf if high is None else checks.real("high", high)
    if not lower <= upper:
        raise ArgumentError(f"low must be at most high, got low={low} and high={high}")
    return lower, upper
