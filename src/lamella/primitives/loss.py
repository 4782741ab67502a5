"""Losses. Each gives a weighted sum; the caller divides by the count of loss elements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.activation import log_softmax, sigmoid

CROSS_ENTROPY = "cross_entropy"
BINARY_CROSS_ENTROPY = "binary_cross_entropy"
MSE = "mse"
LOSSES = (CROSS_ENTROPY, BINARY_CROSS_ENTROPY, MSE)


def _weighted(values: Buffer, weights: Buffer | None) -> Buffer:
    return values if weights is None else values * weights.reshape(-1, *(1,) * (values.ndim - 1))


@dataclass(frozen=True)
class LossSum(Op):
    """(outputs, targets, weights): the sum of each loss element times its sample's weight.

    Cross-entropy takes logits on axis 1 and int64 labels without that axis. The others take
    targets of the outputs' shape, binary cross-entropy with logits.
    """

    kind: str
    needs_inputs = {0: (0, 1, 2), 1: (0, 1, 2)}

    def infer(self, outputs: Spec, targets: Spec, weights: Spec | None) -> Sequence[Spec]:
        return [Spec((), outputs.dtype)]

    def compute(self, out: Outputs, x: Buffer, targets: Buffer, weights: Buffer | None) -> None:
        if self.kind == CROSS_ENTROPY:
            losses = -np.take_along_axis(log_softmax(x, 1), targets[:, None], 1)
        elif self.kind == BINARY_CROSS_ENTROPY:
            losses = np.maximum(x, 0) - x * targets + np.log1p(np.exp(-np.abs(x)))
        else:
            losses = (x - targets) ** 2
        out[0][...] = _weighted(losses, weights).sum(dtype=FLOAT64)

    def gradient(self, step: Backward) -> Gradients:
        inputs = (step.inputs[0], step.inputs[1], step.inputs[2], step.delta)
        return [
            call(LossGradient(self.kind), *inputs) if step.wanted[0] else None,
            call(LossTargetGradient(self.kind), *inputs) if step.wanted[1] else None,
        ]


@dataclass(frozen=True)
class _LossSlope(Op):
    """(outputs, targets, weights, delta)."""

    kind: str
    keeps_layout = True

    def infer(self, outputs: Spec, *others: Spec | None) -> Sequence[Spec]:
        return [outputs]


class LossGradient(_LossSlope):
    def compute(
        self, out: Outputs, x: Buffer, targets: Buffer, weights: Buffer | None, delta: Buffer
    ) -> None:
        if self.kind == CROSS_ENTROPY:
            classes = np.arange(x.shape[1]).reshape(-1, *(1,) * (x.ndim - 2))
            slope = np.exp(log_softmax(x, 1)) - (targets[:, None] == classes)
        elif self.kind == BINARY_CROSS_ENTROPY:
            slope = sigmoid(x) - targets
        else:
            slope = 2 * (x - targets)
        out[0][...] = _weighted(slope, weights) * delta


class LossTargetGradient(_LossSlope):
    def compute(
        self, out: Outputs, x: Buffer, targets: Buffer, weights: Buffer | None, delta: Buffer
    ) -> None:
        slope = -x if self.kind == BINARY_CROSS_ENTROPY else 2 * (targets - x)
        out[0][...] = _weighted(slope, weights) * delta
