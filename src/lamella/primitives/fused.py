"""The ops that the planner makes of several others.

Each is defined by the ops that it replaces. That is its shape rule, its fallback and its test.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.op import Op, Outputs
from lamella.primitives.activation import ReLU, ReLUGradient
from lamella.primitives.conv import Conv, ConvTranspose, ConvWeightGradient
from lamella.primitives.elementwise import Add
from lamella.primitives.loss import Formula, LossGradient, LossSum
from lamella.primitives.norm import Moments, Normalize, NormalizeGradient, NormalizeSums
from lamella.primitives.pool import AtWinners, MaxPool, MaxPoolGradient
from lamella.primitives.reduce import Sum
from lamella.primitives.window import Window

#: `run(op, *inputs)` or `run(op, **operands)` gives an op's outputs: as specs, or as values.
Run = Callable[..., Sequence[Any]]
CHANNELS = (1,)
#: The operands from which a batch norm's result is computed.
NORM = ("x", "statistics", "scale", "shift")
#: Those from which its input's gradient is, besides that of its result.
NORM_GRADIENT = ("x", "statistics", "scale", "scale_gradient", "shift_gradient")


class Fused(Op):
    @abstractmethod
    def expand(self, *args: Any, **kwargs: Any) -> Sequence[Any]:
        """`expand(run, **operands)`: the outputs, in terms of other ops."""

    def infer(self, *specs: Spec | None) -> Sequence[Spec]:
        return self.expand(_infer, **self.named(specs))

    def compute(self, out: Outputs, *inputs: Buffer | None) -> None:
        for target, result in zip(out, self.expand(_compute, **self.named(inputs)), strict=True):
            target[...] = result


def _infer(op: Op, *specs: Spec | None, **named: Spec | None) -> Sequence[Spec]:
    return op.infer(*(specs or op.ordered(**named)))


def _compute(op: Op, *inputs: Buffer | None, **named: Buffer | None) -> list[Buffer]:
    given = inputs or op.ordered(**named)
    specs = op.infer(*(None if x is None else Spec(x.shape, x.dtype) for x in given))
    outputs = [np.empty(*spec) for spec in specs]
    op.compute(outputs, *given)
    return outputs


def _finish(run: Run, y: Any, addend: Any, relu: bool) -> Any:
    if addend is not None:
        (y,) = run(Add(), y, addend)
    return run(ReLU(), y)[0] if relu else y


def _normalized(run: Run, axes: tuple[int, ...], given: dict[str, Any]) -> Any:
    """A fused op has no gradient, so `from_batch` is moot."""
    return run(Normalize(axes, from_batch=False), **{name: given[name] for name in NORM})[0]


def _activated(run: Run, norm: dict[str, Any]) -> Any:
    """x itself or, given statistics, relu(normalised x)."""
    if norm["statistics"] is None:
        return norm["x"]
    return run(ReLU(), _normalized(run, CHANNELS, norm))[0]


@dataclass(frozen=True)
class FusedConv(Fused):
    """A convolution with an add and a ReLU, or with its moments.

    Given statistics, it reads relu(normalised x).
    """

    operands = (*NORM, "weight", "bias", "addend")
    conv: Conv | ConvTranspose
    relu: bool = False
    moments: bool = False

    def expand(self, run: Run, weight: Any, bias: Any, addend: Any, **norm: Any) -> Sequence[Any]:
        (y,) = run(self.conv, _activated(run, norm), weight, bias)
        y = _finish(run, y, addend, self.relu)
        return [y, *run(Moments(CHANNELS), x=y)] if self.moments else [y]


@dataclass(frozen=True)
class Separable(Fused):
    """A depthwise convolution, which has the inner weight and bias, and then a pointwise one."""

    operands = ("x", "inner_weight", "inner_bias", "weight", "bias", "addend")
    depthwise: FusedConv
    pointwise: FusedConv

    def expand(
        self, run: Run, x: Any, inner_weight: Any, inner_bias: Any, **outer: Any
    ) -> Sequence[Any]:
        (between,) = run(self.depthwise, x=x, weight=inner_weight, bias=inner_bias)
        return run(self.pointwise, x=between, **outer)


@dataclass(frozen=True)
class FusedWeightGradient(Fused):
    """The weight gradient of a convolution of relu(normalised x)."""

    operands = (*NORM, "grad")
    conv: ConvWeightGradient

    def expand(self, run: Run, grad: Any, **norm: Any) -> Sequence[Any]:
        return run(self.conv, _activated(run, norm), grad)


@dataclass(frozen=True)
class GatedConv(Fused):
    """An input gradient that goes on through a ReLU. Given x, it goes on as in `GatedSums`."""

    operands = ("grad", "weight", "addend", *NORM, "activation")
    conv: Conv | ConvTranspose
    #: Whether the first output is the gradient that passed. If not, it is that before the ReLU.
    keep: bool = True

    def expand(self, run: Run, grad: Any, weight: Any, addend: Any, **gate: Any) -> Sequence[Any]:
        grad = _finish(run, run(self.conv, x=grad, weight=weight)[0], addend, relu=False)
        if gate["x"] is None:
            return run(ReLUGradient(), grad, gate["activation"])
        outputs = run(GatedSums(CHANNELS, self.keep), grad=grad, **gate)
        return outputs if self.keep else [grad, *outputs]


@dataclass(frozen=True)
class FusedNormalize(Fused):
    """Normalised, added to and rectified."""

    operands = (*NORM, "addend")
    axes: tuple[int, ...]
    relu: bool
    #: The addend comes after the ReLU.
    add_last: bool = False

    def expand(self, run: Run, addend: Any, **norm: Any) -> Sequence[Any]:
        y = _normalized(run, self.axes, norm)
        if self.add_last:
            return [_finish(run, _finish(run, y, None, self.relu), addend, relu=False)]
        return [_finish(run, y, addend, self.relu)]


@dataclass(frozen=True)
class FusedMaxPool(Fused):
    """Max pooling; given statistics, of relu(normalised x).

    It gives the first `outputs` of: the maxima, their taps, and x at those taps.
    """

    operands = NORM
    window: Window
    outputs: int

    def expand(self, run: Run, **norm: Any) -> Sequence[Any]:
        maxima, winners = run(MaxPool(self.window), _activated(run, norm))
        return [maxima, winners, *run(AtWinners(self.window), norm["x"], winners)][: self.outputs]


@dataclass(frozen=True)
class GatedSums(Fused):
    """`NormalizeSums` behind a ReLU's gradient.

    Without the ReLU's `activation`, it is computed again from x. With `keep`, the gradient that
    passed is the first output.
    """

    operands = ("grad", *NORM, "activation")
    axes: tuple[int, ...]
    keep: bool

    def expand(self, run: Run, grad: Any, activation: Any, **norm: Any) -> Sequence[Any]:
        if activation is None:
            activation = _normalized(run, self.axes, norm)
        (gated,) = run(ReLUGradient(), grad, activation)
        sums = run(NormalizeSums(self.axes), grad=gated, x=norm["x"], statistics=norm["statistics"])
        return [gated, *sums] if self.keep else sums


@dataclass(frozen=True)
class GatedNormalizeGradient(Fused):
    """`NormalizeGradient` behind the gradient of a ReLU that is computed again from x."""

    operands = ("grad", *NORM_GRADIENT, "shift")
    axes: tuple[int, ...]

    def expand(self, run: Run, grad: Any, shift: Any, **norm: Any) -> Sequence[Any]:
        activation = _normalized(run, self.axes, norm | {"shift": shift})
        (gated,) = run(ReLUGradient(), grad, activation)
        return run(NormalizeGradient(self.axes), grad=gated, **norm)


@dataclass(frozen=True)
class SummedGradient(Fused):
    """A norm's gradient, and its sum over all axes but the kept ones: the gradient of a bias.

    Given the shift, it is a `GatedNormalizeGradient`.
    """

    operands = GatedNormalizeGradient.operands
    norm: NormalizeGradient | GatedNormalizeGradient
    total: Sum

    def expand(self, run: Run, **given: Any) -> Sequence[Any]:
        (result,) = run(self.norm, **{name: x for name, x in given.items() if x is not None})
        return [result, *run(self.total, result)]


@dataclass(frozen=True)
class PooledNormalizeGradient(Fused):
    """The gradient through a max pool and the norm before it."""

    operands = ("grad", "winners", *NORM_GRADIENT)
    window: Window

    def expand(self, run: Run, grad: Any, winners: Any, **norm: Any) -> Sequence[Any]:
        (spread,) = run(MaxPoolGradient(self.window), grad, winners)
        return run(NormalizeGradient(CHANNELS), grad=spread, **norm)


@dataclass(frozen=True)
class LossWithGradient(Fused):
    """The gradient, and the sum."""

    operands = LossGradient.operands
    results = ("dx", "sum")
    kind: Formula

    def expand(self, run: Run, grad: Any, **loss: Any) -> Sequence[Any]:
        return [*run(LossGradient(self.kind), grad=grad, **loss), *run(LossSum(self.kind), **loss)]


@dataclass(frozen=True)
class FoldNorm(Op):
    """A weight and a bias that normalise as well."""

    operands = ("weight", "bias", "statistics", "scale", "shift")
    conv: Conv | ConvTranspose

    def infer(self, weight: Spec, bias: Spec | None, *norm: Spec) -> Sequence[Spec]:
        return [weight, norm[1]]

    def compute(self, out: Outputs, weight: Buffer, bias: Buffer | None, *norm: Buffer) -> None:
        (_, mean, _, inverse_deviation), scale, shift = norm
        gain = inverse_deviation * scale
        out[1][...] = ((0 if bias is None else bias) - mean) * gain + shift
        groups = self.conv.geometry.groups
        if isinstance(self.conv, ConvTranspose):
            gain = gain.reshape(groups, -1).repeat(len(weight) // groups, axis=0)
        np.multiply(weight, gain.reshape(gain.shape + (1,) * (weight.ndim - gain.ndim)), out=out[0])
