"""Losses. Each gives a weighted sum; the caller divides by the count of loss elements."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer, Shape
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives import expression as ex
from lamella.primitives.activation import Softplus
from lamella.primitives.elementwise import Negative
from lamella.primitives.expression import Term, sigmoid
from lamella.primitives.gather import Gather
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Sum
from lamella.primitives.softmax import LogSoftmax, log_softmax

CROSS_ENTROPY = "cross_entropy"
SOFT_CROSS_ENTROPY = "soft_cross_entropy"
BINARY_CROSS_ENTROPY = "binary_cross_entropy"
MSE = "mse"
MAE = "mae"
HUBER = "huber"
DICE = "dice"
BINARY_DICE = "binary_dice"
DICE_CROSS_ENTROPY = "dice_cross_entropy"
CROSS_ENTROPIES = (CROSS_ENTROPY, SOFT_CROSS_ENTROPY, BINARY_CROSS_ENTROPY)
REGRESSIONS = (MSE, MAE, HUBER)
#: Each of these has a Dice term, which counts once for a sample however many cells that has.
OVERLAPS = (DICE, BINARY_DICE, DICE_CROSS_ENTROPY)
LOSSES = (*CROSS_ENTROPIES, *REGRESSIONS, *OVERLAPS)
#: The most that a cross-entropy of negative weight counts. Such a sample would otherwise gain
#: without end from being ever more wrong. Down to a probability of 0.001 it cancels as it should.
CEILING = 7.0


@dataclass(frozen=True)
class Formula:
    """A named loss and its options."""

    name: str
    #: Where Huber's loss turns from quadratic to linear.
    delta: float = 1.0
    #: The share of a label's probability that cross-entropy spreads over all classes.
    label_smoothing: float = 0.0
    #: What Dice adds above and below its fraction.
    smooth: float = 1.0
    #: Whether Dice counts class 0, and whether its sums run over the whole batch.
    background: bool = True
    batch: bool = False
    #: Whether a class that occurs has -log Dice as its term, in place of 1 - Dice.
    logarithmic: bool = False
    class_weights: tuple[float, ...] = ()
    #: The target that stands for an unknown one.
    ignore: float | None = None


def spread(shape: Shape, ndim: int, time_axis: int = 2) -> Shape:
    """The shape in which (batch,), (batch, time) or (batch, *space) broadcasts over `ndim` axes."""
    leading = shape if len(shape) in (1, ndim) else (shape[0], *(1,) * (time_axis - 1), *shape[1:])
    return leading + (1,) * (ndim - len(leading))


def _weighted(values: Buffer, weights: Buffer | None) -> Buffer:
    if weights is None:
        return values
    return values * weights.reshape(spread(weights.shape, values.ndim))


@dataclass(frozen=True)
class LossSum(Op):
    """The sum of each loss element times its weight.

    Weights are (batch,), (batch, time), (batch, *space) or, but for a softmax, shaped like the
    outputs. Cross-entropy takes logits on axis 1 and int64 labels without that axis. The others
    take targets of the outputs' shape. Dice is no sum over elements, and is composed of other ops.
    """

    operands = ("x", "targets", "weights")
    results = ("sum",)
    kind: Formula
    needs_inputs = {0: (0, 1, 2), 1: (0, 1, 2)}

    def infer(self, outputs: Spec, targets: Spec, weights: Spec | None) -> Sequence[Spec]:
        return [Spec((), outputs.dtype)]

    def compute(self, out: Outputs, x: Buffer, targets: Buffer, weights: Buffer | None) -> None:
        losses = _elements(self.kind, x, targets)
        losses = np.where(_capped(self.kind, x, targets, weights), CEILING, losses)
        out[0][...] = _weighted(losses, weights).sum(dtype=FLOAT64)

    def gradient(self, step: Backward) -> Gradients:
        inputs = (step.inputs[0], step.inputs[1], step.inputs[2], step.grad)
        return [
            call(LossGradient(self.kind), *inputs) if step.wanted[0] else None,
            call(LossTargetGradient(self.kind), *inputs) if step.wanted[1] else None,
        ]

    def expand(self, x: Array, targets: Array, weights: Array | None) -> Sequence[Array]:
        losses = _expanded_elements(self.kind, x, targets)
        if weights is not None:
            weights = weights.reshaped(spread(weights.shape, x.ndim))
            losses = call(_Weighted(self.kind.name in CROSS_ENTROPIES), losses, weights)
        return [call(Sum(tuple(range(x.ndim))), losses).reshaped(())]


@dataclass(frozen=True)
class _Element(Pointwise):
    """The loss of one output. For a softmax it takes the logarithm of that in its place."""

    kind: Formula

    def formula(self, x: Term, target: Term) -> Term:
        error, name, delta = x - target, self.kind.name, self.kind.delta
        if name == SOFT_CROSS_ENTROPY:
            return -target * ex.where((target == 0) & (x == -math.inf), 0, x)
        if name == BINARY_CROSS_ENTROPY:
            return Softplus()(x) - x * target
        if name == HUBER:
            return ex.where(abs(error) < delta, error * error / 2, delta * (abs(error) - delta / 2))
        return abs(error) if name == MAE else error * error


@dataclass(frozen=True)
class _Smoothed(Pointwise):
    """Cross-entropy, from the label's log-probability and the sum of those of all classes."""

    share: float
    classes: int

    def formula(self, own: Term, total: Term) -> Term:
        return own * (self.share - 1) - total * (self.share / self.classes)


@dataclass(frozen=True)
class _Weighted(Pointwise):
    has_ceiling: bool

    def formula(self, loss: Term, weight: Term) -> Term:
        if self.has_ceiling:
            loss = ex.where((weight < 0) & (loss > CEILING), CEILING, loss)
        return loss * weight


def _expanded_elements(kind: Formula, x: Array, targets: Array) -> Array:
    """`_elements`, written with ops."""
    if kind.name not in (CROSS_ENTROPY, SOFT_CROSS_ENTROPY):
        return call(_Element(kind), x, targets)
    logarithms = call(LogSoftmax(1), x)
    if kind.name == SOFT_CROSS_ENTROPY:
        return call(Sum((1,)), call(_Element(kind), logarithms, targets))
    labels = targets.reshaped((x.shape[0], 1, *x.shape[2:]))
    own = call(Gather.along_axis(x.ndim, 1), logarithms, labels)
    if not kind.label_smoothing:
        return call(Negative(), own)
    return call(_Smoothed(kind.label_smoothing, x.shape[1]), own, call(Sum((1,)), logarithms))


def _elements(kind: Formula, x: Buffer, targets: Buffer) -> Buffer:
    """Shaped like x, but for a softmax with one channel in place of its classes."""
    if kind.name == CROSS_ENTROPY:
        logarithms = log_softmax(x, 1)
        losses = -np.take_along_axis(logarithms, targets[:, None], 1)
        if share := kind.label_smoothing:
            losses = (1 - share) * losses - share * logarithms.mean(1, keepdims=True)
    elif kind.name == SOFT_CROSS_ENTROPY:
        losses = np.where(targets == 0, 0, -targets * log_softmax(x, 1)).sum(1, keepdims=True)
    elif kind.name == BINARY_CROSS_ENTROPY:
        losses = np.maximum(x, 0) - x * targets + np.log1p(np.exp(-np.abs(x)))
    elif kind.name == HUBER:
        slope = _distance_slope(kind, x - targets)
        losses = slope * (x - targets - slope / 2)
    else:
        losses = np.abs(x - targets) if kind.name == MAE else (x - targets) ** 2
    return losses


def _capped(kind: Formula, x: Buffer, targets: Buffer, weights: Buffer | None) -> Buffer | bool:
    """Which elements count as `CEILING`, and have no gradient."""
    if weights is None or kind.name not in CROSS_ENTROPIES or not (weights < 0).any():
        return False
    negative = weights.reshape(spread(weights.shape, x.ndim)) < 0
    return negative & (_elements(kind, x, targets) > CEILING)


def _distance_slope(kind: Formula, error: Buffer) -> Buffer:
    if kind.name == HUBER:
        return np.asarray(np.clip(error, -kind.delta, kind.delta))
    return np.sign(error) if kind.name == MAE else 2 * error


@dataclass(frozen=True)
class _LossSlope(Op):
    operands = ("x", "targets", "weights", "grad")
    kind: Formula
    keeps_layout = True

    @abstractmethod
    def slope(self, x: Buffer, targets: Buffer) -> Any:
        """That of each loss element, before its weight."""

    def compute(
        self, out: Outputs, x: Buffer, targets: Buffer, weights: Buffer | None, grad: Buffer
    ) -> None:
        slope = np.where(_capped(self.kind, x, targets, weights), 0, self.slope(x, targets))
        out[0][...] = _weighted(slope, weights) * grad


class LossGradient(_LossSlope):
    results = ("dx",)

    def slope(self, x: Buffer, targets: Buffer) -> Any:
        if self.kind.name == CROSS_ENTROPY:
            classes = np.arange(x.shape[1]).reshape(-1, *(1,) * (x.ndim - 2))
            share = self.kind.label_smoothing
            wanted = (targets[:, None] == classes) * (1 - share) + share / x.shape[1]
            return np.exp(log_softmax(x, 1)) - wanted
        if self.kind.name == SOFT_CROSS_ENTROPY:
            return np.exp(log_softmax(x, 1)) * targets.sum(1, keepdims=True) - targets
        if self.kind.name == BINARY_CROSS_ENTROPY:
            return sigmoid(x) - targets
        return _distance_slope(self.kind, x - targets)


class LossTargetGradient(_LossSlope):
    results = ("dtargets",)

    def slope(self, x: Buffer, targets: Buffer) -> Any:
        if self.kind.name == SOFT_CROSS_ENTROPY:
            return -log_softmax(x, 1)
        if self.kind.name == BINARY_CROSS_ENTROPY:
            return -x
        return _distance_slope(self.kind, targets - x)
