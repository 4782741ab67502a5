"""The ops that the planner makes of several others.

Each is defined by the ops that it replaces. That is its shape rule, its fallback and its test.
A `bend` takes the place of the ReLU that follows a norm.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.composite import Composite
from lamella.core.dtypes import Buffer
from lamella.core.execute import call_all
from lamella.core.op import Op, Outputs
from lamella.primitives.activation import ReLUGradient
from lamella.primitives.conv import Conv, ConvTranspose, ConvWeightGradient
from lamella.primitives.elementwise import Add
from lamella.primitives.loss import Formula, LossGradient, LossSum
from lamella.primitives.norm import Moments, Normalize, NormalizeGradient, NormalizeSums
from lamella.primitives.pool import AtWinners, MaxPool, MaxPoolGradient
from lamella.primitives.rectified import RELU, Bend
from lamella.primitives.reduce import Sum
from lamella.primitives.window import Window

CHANNELS = (1,)
#: The operands from which a batch norm's result is computed.
NORM = ("x", "statistics", "scale", "shift")
#: Those from which its input's gradient is, besides that of its result.
NORM_GRADIENT = ("x", "statistics", "scale", "scale_gradient", "shift_gradient")


class Fused(Composite):
    @abstractmethod
    def unfused(self, *args: Any, **kwargs: Any) -> Sequence[Array]:
        """`unfused(**operands)`: its expansion, for which the inputs go by their names."""

    def expand(self, *inputs: Array | None) -> Sequence[Array]:
        return self.unfused(**self.named(inputs))


def _run(op: Op, *inputs: Array | None, **named: Array | None) -> list[Array]:
    return call_all(op, *(inputs or op.ordered(**named)))


def _finish(y: Any, addend: Any, relu: bool, bend: Bend = RELU) -> Any:
    if addend is not None:
        (y,) = _run(Add(), y, addend)
    return _run(bend.function, y)[0] if relu else y


def _normalized(axes: tuple[int, ...], given: dict[str, Any]) -> Any:
    """A fused op has no gradient, so `from_batch` is moot."""
    return _run(Normalize(axes, from_batch=False), **{name: given[name] for name in NORM})[0]


def _activated(norm: dict[str, Any], bend: Bend = RELU) -> Any:
    """x itself or, given statistics, relu(normalised x)."""
    if norm["statistics"] is None:
        return norm["x"]
    return _run(bend.function, _normalized(CHANNELS, norm))[0]


@dataclass(frozen=True)
class FusedConv(Fused):
    """A convolution with an add and a ReLU, or with its moments.

    Given statistics, it reads relu(normalised x).
    """

    operands = (*NORM, "weight", "bias", "addend")
    conv: Conv | ConvTranspose
    relu: bool = False
    moments: bool = False
    bend: Bend = RELU

    def unfused(self, weight: Any, bias: Any, addend: Any, **norm: Any) -> Sequence[Array]:
        (y,) = _run(self.conv, _activated(norm, self.bend), weight, bias)
        y = _finish(y, addend, self.relu)
        return [y, *_run(Moments(CHANNELS), x=y)] if self.moments else [y]


@dataclass(frozen=True)
class Separable(Fused):
    """A depthwise convolution, which has the inner weight and bias, and then a pointwise one."""

    operands = ("x", "inner_weight", "inner_bias", "weight", "bias", "addend")
    depthwise: FusedConv
    pointwise: FusedConv

    def unfused(self, x: Any, inner_weight: Any, inner_bias: Any, **outer: Any) -> Sequence[Array]:
        (between,) = _run(self.depthwise, x=x, weight=inner_weight, bias=inner_bias)
        return _run(self.pointwise, x=between, **outer)


@dataclass(frozen=True)
class FusedWeightGradient(Fused):
    """The weight gradient of a convolution of relu(normalised x)."""

    operands = (*NORM, "grad")
    conv: ConvWeightGradient
    bend: Bend = RELU

    def unfused(self, grad: Any, **norm: Any) -> Sequence[Array]:
        return _run(self.conv, _activated(norm, self.bend), grad)


@dataclass(frozen=True)
class GatedConv(Fused):
    """An input gradient that goes on through a ReLU. Given x, it goes on as in `GatedSums`."""

    operands = ("grad", "weight", "addend", *NORM, "activation")
    conv: Conv | ConvTranspose
    #: Whether the first output is the gradient that passed. If not, it is that before the ReLU.
    keep: bool = True
    bend: Bend = RELU

    def unfused(self, grad: Any, weight: Any, addend: Any, **gate: Any) -> Sequence[Array]:
        grad = _finish(_run(self.conv, x=grad, weight=weight)[0], addend, relu=False)
        if gate["x"] is None:
            return _run(ReLUGradient(), grad, gate["activation"])
        outputs = _run(GatedSums(CHANNELS, self.keep, self.bend), grad=grad, **gate)
        return outputs if self.keep else [grad, *outputs]


@dataclass(frozen=True)
class FusedNormalize(Fused):
    """Normalised, added to and rectified."""

    operands = (*NORM, "addend")
    axes: tuple[int, ...]
    relu: bool
    #: The addend comes after the ReLU.
    add_last: bool = False
    bend: Bend = RELU

    def unfused(self, addend: Any, **norm: Any) -> Sequence[Array]:
        y = _normalized(self.axes, norm)
        if self.add_last:
            return [_finish(_finish(y, None, self.relu, self.bend), addend, relu=False)]
        return [_finish(y, addend, self.relu, self.bend)]


@dataclass(frozen=True)
class FusedMaxPool(Fused):
    """Max pooling; given statistics, of relu(normalised x).

    It gives the first `outputs` of: the maxima, their taps, and x at those taps.
    """

    operands = NORM
    window: Window
    outputs: int

    def unfused(self, **norm: Any) -> Sequence[Array]:
        maxima, winners = _run(MaxPool(self.window), _activated(norm))
        return [maxima, winners, *_run(AtWinners(self.window), norm["x"], winners)][: self.outputs]


@dataclass(frozen=True)
class GatedSums(Fused):
    """`NormalizeSums` behind a ReLU's gradient.

    Without the ReLU's `activation`, it is computed again from x. With `keep`, the gradient that
    passed is the first output.
    """

    operands = ("grad", *NORM, "activation")
    axes: tuple[int, ...]
    keep: bool
    bend: Bend = RELU

    def unfused(self, grad: Any, activation: Any, **norm: Any) -> Sequence[Array]:
        if activation is None:
            activation = _normalized(self.axes, norm)
        gated = self.bend.passed(grad, activation)
        sums = _run(
            NormalizeSums(self.axes), grad=gated, x=norm["x"], statistics=norm["statistics"]
        )
        return [gated, *sums] if self.keep else sums


@dataclass(frozen=True)
class GatedNormalizeGradient(Fused):
    """`NormalizeGradient` behind the gradient of a ReLU that is computed again from x."""

    operands = ("grad", *NORM_GRADIENT, "shift")
    axes: tuple[int, ...]
    bend: Bend = RELU

    def unfused(self, grad: Any, shift: Any, **norm: Any) -> Sequence[Array]:
        activation = _normalized(self.axes, norm | {"shift": shift})
        gated = self.bend.passed(grad, activation)
        return _run(NormalizeGradient(self.axes), grad=gated, **norm)


@dataclass(frozen=True)
class SummedGradient(Fused):
    """A norm's gradient, and its sum over all axes but the kept ones: the gradient of a bias.

    Given the shift, it is a `GatedNormalizeGradient`.
    """

    operands = (*GatedNormalizeGradient.operands, "mask")
    norm: NormalizeGradient | GatedNormalizeGradient
    total: Sum

    def unfused(self, **given: Any) -> Sequence[Array]:
        (result,) = _run(self.norm, **{name: x for name, x in given.items() if x is not None})
        return [result, *_run(self.total, result)]


@dataclass(frozen=True)
class PooledNormalizeGradient(Fused):
    """The gradient through a max pool and the norm before it."""

    operands = ("grad", "winners", *NORM_GRADIENT)
    window: Window

    def unfused(self, grad: Any, winners: Any, **norm: Any) -> Sequence[Array]:
        (spread,) = _run(MaxPoolGradient(self.window), grad, winners)
        return _run(NormalizeGradient(CHANNELS), grad=spread, **norm)


@dataclass(frozen=True)
class LossWithGradient(Fused):
    """The gradient, and the sum."""

    operands = LossGradient.operands
    results = ("dx", "sum")
    kind: Formula

    def unfused(self, grad: Any, **loss: Any) -> Sequence[Array]:
        return [
            *_run(LossGradient(self.kind), grad=grad, **loss),
            *_run(LossSum(self.kind), **loss),
        ]


@dataclass(frozen=True)
class FoldNorm(Op):
    """A weight and a bias that normalise as well."""

    operands = ("weight", "bias", "statistics", "scale", "shift")
    # Not the convolution itself, so that plans for all sizes of image share the result.
    transposed: bool
    groups: int

    def infer(self, weight: Spec, bias: Spec | None, *norm: Spec) -> Sequence[Spec]:
        return [weight, norm[1]]

    def compute(self, out: Outputs, weight: Buffer, bias: Buffer | None, *norm: Buffer) -> None:
        (_, mean, _, inverse_deviation), scale, shift = norm
        gain = inverse_deviation * scale
        out[1][...] = ((0 if bias is None else bias) - mean) * gain + shift
        if self.transposed:
            gain = gain.reshape(self.groups, -1).repeat(len(weight) // self.groups, axis=0)
        np.multiply(weight, gain.reshape(gain.shape + (1,) * (weight.ndim - gain.ndim)), out=out[0])
