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
from lamella.primitives.norm import (
    INVERSE_DEVIATION,
    MEAN,
    Moments,
    Normalize,
    NormalizeGradient,
    NormalizeSums,
)
from lamella.primitives.pool import MaxPool, MaxPoolGradient
from lamella.primitives.reduce import Sum
from lamella.primitives.window import Window

#: `run(op, *inputs)` gives an op's outputs: as specs, or as values.
Run = Callable[..., Sequence[Any]]
CHANNELS = (1,)


class Fused(Op):
    @abstractmethod
    def expand(self, *args: Any, **kwargs: Any) -> Sequence[Any]:
        """`expand(run, *inputs)`: the outputs, in terms of other ops."""

    def infer(self, *specs: Spec | None) -> Sequence[Spec]:
        return self.expand(lambda op, *inputs: op.infer(*inputs), *specs)

    def compute(self, out: Outputs, *inputs: Buffer | None) -> None:
        for target, result in zip(out, self.expand(_compute, *inputs), strict=True):
            target[...] = result


def _compute(op: Op, *inputs: Buffer | None) -> list[Buffer]:
    specs = op.infer(*(None if x is None else Spec(x.shape, x.dtype) for x in inputs))
    outputs = [np.empty(*spec) for spec in specs]
    op.compute(outputs, *inputs)
    return outputs


def _finish(run: Run, y: Any, addend: Any, relu: bool) -> Any:
    if addend is not None:
        (y,) = run(Add(), y, addend)
    return run(ReLU(), y)[0] if relu else y


def _normalized(run: Run, axes: tuple[int, ...], *inputs: Any) -> Any:
    """From (x, statistics, scale, shift). A fused op has no gradient, so `from_batch` is moot."""
    return run(Normalize(axes, from_batch=False), *inputs, None)[0]


def _activated(run: Run, x: Any, *norm: Any) -> Any:
    """x itself or, given (statistics, scale, shift), relu(normalised x)."""
    return x if norm[0] is None else run(ReLU(), _normalized(run, CHANNELS, x, *norm))[0]


@dataclass(frozen=True)
class FusedConv(Fused):
    """(x, statistics, scale, shift, weight, bias, addend): a convolution with an add and a ReLU, or
    with its moments. Given statistics, it reads relu(normalised x).
    """

    conv: Conv | ConvTranspose
    relu: bool = False
    moments: bool = False

    def expand(self, run: Run, *inputs: Any) -> Sequence[Any]:
        weight, bias, addend = inputs[4:]
        (y,) = run(self.conv, _activated(run, *inputs[:4]), weight, bias)
        y = _finish(run, y, addend, self.relu)
        return [y, *run(Moments(CHANNELS), y, None)] if self.moments else [y]


@dataclass(frozen=True)
class Separable(Fused):
    """(x, weight, bias, weight, bias, addend): a depthwise convolution, then a pointwise one."""

    depthwise: FusedConv
    pointwise: FusedConv

    def expand(self, run: Run, x: Any, *inputs: Any) -> Sequence[Any]:
        (between,) = run(self.depthwise, x, None, None, None, *inputs[:2], None)
        return run(self.pointwise, between, None, None, None, *inputs[2:])


@dataclass(frozen=True)
class FusedWeightGradient(Fused):
    """(x, statistics, scale, shift, delta): the weight gradient for relu(normalised x)."""

    conv: ConvWeightGradient

    def expand(self, run: Run, *inputs: Any) -> Sequence[Any]:
        return run(self.conv, _activated(run, *inputs[:4]), inputs[4])


@dataclass(frozen=True)
class GatedConv(Fused):
    """(delta, weight, addend, x, statistics, scale, shift, activation): an input gradient that goes
    on through a ReLU. Given x, it goes on as in `GatedSums`.
    """

    conv: Conv | ConvTranspose
    #: Whether the first output is the delta that passed. If not, it is the delta before the ReLU.
    keep: bool = True

    def expand(self, run: Run, delta: Any, weight: Any, addend: Any, *rest: Any) -> Sequence[Any]:
        delta = _finish(run, run(self.conv, delta, weight, None)[0], addend, relu=False)
        if rest[0] is None:
            return run(ReLUGradient(), delta, rest[-1])
        outputs = run(GatedSums(CHANNELS, self.keep), delta, *rest)
        return outputs if self.keep else [delta, *outputs]


@dataclass(frozen=True)
class FusedNormalize(Fused):
    """(x, statistics, scale, shift, addend): normalised, added to and rectified."""

    axes: tuple[int, ...]
    relu: bool
    #: The addend comes after the ReLU.
    add_last: bool = False

    def expand(self, run: Run, *inputs: Any) -> Sequence[Any]:
        y, addend = _normalized(run, self.axes, *inputs[:4]), inputs[4]
        if self.add_last:
            return [_finish(run, _finish(run, y, None, self.relu), addend, relu=False)]
        return [_finish(run, y, addend, self.relu)]


@dataclass(frozen=True)
class FusedMaxPool(Fused):
    """(x, statistics, scale, shift): max pooling; given statistics, of relu(normalised x).

    It gives the first `outputs` of: the maxima, their taps, and x at those taps.
    """

    window: Window
    outputs: int

    def expand(self, run: Run, x: Any, *norm: Any) -> Sequence[Any]:
        maxima, winners = run(MaxPool(self.window), _activated(run, x, *norm))
        return [maxima, winners, *run(_AtWinners(self.window), x, winners)][: self.outputs]


@dataclass(frozen=True)
class _AtWinners(Op):
    window: Window

    def infer(self, x: Spec, winners: Spec) -> Sequence[Spec]:
        return [Spec(winners.shape, x.dtype)]

    def compute(self, out: Outputs, x: Buffer, winners: Buffer) -> None:
        for tap, outputs, inputs in self.window.taps():
            np.copyto(out[0][outputs], x[inputs], where=winners[outputs] == tap)


@dataclass(frozen=True)
class GatedSums(Fused):
    """(delta, x, statistics, scale, shift, activation): `NormalizeSums` behind a ReLU's gradient.

    Without the ReLU's `activation`, it is computed again from x. With `keep`, the delta that passed
    is the first output.
    """

    axes: tuple[int, ...]
    keep: bool

    def expand(self, run: Run, delta: Any, x: Any, statistics: Any, *rest: Any) -> Sequence[Any]:
        scale, shift, activation = rest
        if activation is None:
            activation = _normalized(run, self.axes, x, statistics, scale, shift)
        (gated,) = run(ReLUGradient(), delta, activation)
        sums = run(NormalizeSums(self.axes), gated, x, statistics, None)
        return [gated, *sums] if self.keep else sums


@dataclass(frozen=True)
class GatedNormalizeGradient(Fused):
    """`NormalizeGradient` behind the gradient of a ReLU that is computed again from x.

    It takes the shift in place of the mask.
    """

    axes: tuple[int, ...]

    def expand(self, run: Run, delta: Any, *inputs: Any) -> Sequence[Any]:
        activation = _normalized(run, self.axes, *inputs[:3], inputs[5])
        (gated,) = run(ReLUGradient(), delta, activation)
        return run(NormalizeGradient(self.axes), gated, *inputs[:5], None)


@dataclass(frozen=True)
class SummedGradient(Fused):
    """A norm's gradient, and its sum over all axes but the kept ones: the gradient of a bias."""

    norm: NormalizeGradient | GatedNormalizeGradient
    total: Sum

    def expand(self, run: Run, *inputs: Any) -> Sequence[Any]:
        (result,) = run(self.norm, *inputs)
        return [result, *run(self.total, result)]


@dataclass(frozen=True)
class PooledNormalizeGradient(Fused):
    """(delta, winners, x, statistics, scale, its gradient, the shift's): through pool and norm."""

    window: Window

    def expand(self, run: Run, delta: Any, winners: Any, *inputs: Any) -> Sequence[Any]:
        (spread,) = run(MaxPoolGradient(self.window), delta, winners)
        return run(NormalizeGradient(CHANNELS), spread, *inputs, None)


@dataclass(frozen=True)
class LossWithGradient(Fused):
    """(outputs, targets, weights, delta): the gradient, and the sum."""

    kind: Formula

    def expand(self, run: Run, *inputs: Any) -> Sequence[Any]:
        return [*run(LossGradient(self.kind), *inputs), *run(LossSum(self.kind), *inputs[:3])]


@dataclass(frozen=True)
class FoldNorm(Op):
    """(weight, bias, statistics, scale, shift): a weight and a bias that normalise as well."""

    conv: Conv | ConvTranspose

    def infer(self, weight: Spec, bias: Spec | None, *norm: Spec) -> Sequence[Spec]:
        return [weight, norm[1]]

    def compute(self, out: Outputs, weight: Buffer, bias: Buffer | None, *norm: Buffer) -> None:
        statistics, scale, shift = norm
        gain = statistics[INVERSE_DEVIATION] * scale
        out[1][...] = ((0 if bias is None else bias) - statistics[MEAN]) * gain + shift
        groups = self.conv.geometry.groups
        if isinstance(self.conv, ConvTranspose):
            gain = gain.reshape(groups, -1).repeat(len(weight) // groups, axis=0)
        np.multiply(weight, gain.reshape(gain.shape + (1,) * (weight.ndim - gain.ndim)), out=out[0])
