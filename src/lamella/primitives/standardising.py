"""The norms' meaning in simpler ops, from which their higher derivatives come."""

import math
from dataclasses import dataclass

from lamella.core.array import Array
from lamella.core.execute import call, cast
from lamella.primitives import expression as ex
from lamella.primitives.elementwise import Add, Multiply, Subtract, like
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Sum, reduced_shape
from lamella.primitives.steps import masked


@dataclass(frozen=True)
class _Mean(Pointwise):
    """(sum, the true flags of a mask), of which each stands for so many elements."""

    span: float

    def formula(self, total: Term, flags: Term) -> Term:
        return total / ex.maximum(flags * self.span, 1)


@dataclass(frozen=True)
class _InverseDeviation(Pointwise):
    eps: float

    def formula(self, variance: Term) -> Term:
        return 1 / ex.sqrt(variance + self.eps)


def standardised(x: Array, mask: Array | None, axes: tuple[int, ...], eps: float) -> Array:
    """To mean 0 and variance 1 along these axes. A mask has as many axes as x."""
    flags = like(x, 1) if mask is None else call(Sum(axes), cast(mask, x.dtype))
    span = math.prod(x.shape[axis] for axis in axes if mask is None or mask.shape[axis] == 1)

    def mean(values: Array) -> Array:
        return call(_Mean(span), call(Sum(axes), values), flags)

    centred = masked(x, mask)
    for _ in range(2):  # The second time takes off the rounding error of a large mean.
        centred = masked(call(Subtract(), centred, mean(centred)), mask)
    variance = mean(call(Multiply(), centred, centred))
    return call(Multiply(), centred, call(_InverseDeviation(eps), variance))


def spread_over(weights: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """One value for each position along these axes, shaped to broadcast against x."""
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    return weights.reshaped(reduced_shape(x.shape, others))


def scaled_and_shifted(
    x: Array, scale: Array, shift: Array, mask: Array | None, axes: tuple[int, ...]
) -> Array:
    scaled = call(Multiply(), x, spread_over(scale, x, axes))
    return masked(call(Add(), scaled, spread_over(shift, x, axes)), mask)
