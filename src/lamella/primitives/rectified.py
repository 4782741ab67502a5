"""The ReLU and its kin as a setting of other ops, and the group norms that are fused with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lamella.core.array import Array
from lamella.core.composite import Composite
from lamella.core.execute import call, call_all
from lamella.core.op import Op
from lamella.primitives.activation import HardTanh, LeakyReLU, PReLU, ReLU
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Sum
from lamella.primitives.sample_norm import GroupNorm, SampleNormGradient


class Bend(NamedTuple):
    """A ReLU, which may have a slope below zero, or else a limit above."""

    slope: float = 0.0
    high: float = math.inf

    @classmethod
    def of(cls, op: Op) -> "Bend | None":
        if isinstance(op, LeakyReLU) and op.slope > 0:
            return cls(op.slope)
        if isinstance(op, HardTanh) and op.low == 0 < op.high:
            return cls(high=op.high)
        return cls() if isinstance(op, ReLU) else None

    @property
    def function(self) -> Pointwise:
        if self.slope:
            return LeakyReLU(self.slope)
        return ReLU() if self.high == math.inf else HardTanh(0, self.high)

    def passed(self, grad: Array, z: Array) -> Array:
        """The gradient before it. Its input and its output tell that alike."""
        return call(self.function.gradient_op(0), grad, z)


RELU = Bend()


@dataclass(frozen=True)
class _Rectified(Composite):
    """Given a `slope` for all channels or for each, the activation is `PReLU` instead."""

    norm: GroupNorm
    bend: Bend


class RectifiedNorm(_Rectified):
    operands = ("x", "scale", "shift", "slope")

    def expand(self, x: Array, scale: Array, shift: Array, slope: Array | None) -> Sequence[Array]:
        z, statistics = call_all(self.norm, x, scale, shift, None)
        return [
            call(self.bend.function, z) if slope is None else call(PReLU(), z, slope),
            statistics,
        ]


class RectifiedGradient(_Rectified):
    """The gradients of x, of the scale, of the shift, and of each channel's slope if it has one."""

    operands = ("grad", "x", "statistics", "scale", "shift", "slope")

    def expand(self, *inputs: Array) -> Sequence[Array]:
        grad, x, statistics, scale, shift, slope = inputs
        z, slopes = call_all(self.norm, x, scale, shift, None)[0], []
        if slope is None:
            passed = self.bend.passed(grad, z)
        else:
            passed = call(PReLU().gradient_op(0), grad, z, slope)
            total = Sum(self.norm.shared_axes(x.ndim))
            slopes = [call(total, call(PReLU().gradient_op(1), grad, z)).reshaped(scale.shape)]
        gradient = SampleNormGradient(self.norm)
        return [*call_all(gradient, passed, x, statistics, scale, None), *slopes]
