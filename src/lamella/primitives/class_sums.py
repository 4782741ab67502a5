"""The sums over a softmax that Dice and cross-entropy are made of, in one pass over the logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, INT64, Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Compare, Exp, Multiply, Negative, Where, like
from lamella.primitives.movement import Concat
from lamella.primitives.reduce import Sum
from lamella.primitives.softmax import LogSoftmax, log_softmax

#: With p the softmax and t the one-hot label, these are the sums of p t, p, t and -t log p.
OVERLAP, PREDICTED, ACTUAL, SURPRISE = SUMS = range(4)


@dataclass(frozen=True)
class ClassSums(Op):
    """(batch, SUMS, classes), of logits (batch, classes, *space) and labels (batch, *space).

    Each cell counts with its weight, if there are any. One of weight zero may hold anything.
    """

    operands = ("x", "labels", "weights")
    needs_inputs = {0: (0, 1, 2)}

    def infer(self, x: Spec, labels: Spec, weights: Spec | None) -> Sequence[Spec]:
        return [Spec((x.shape[0], len(SUMS), x.shape[1]), x.dtype)]

    def compute(self, out: Outputs, x: Buffer, labels: Buffer, weights: Buffer | None) -> None:
        logarithms, members, factors = _parts(x, labels, weights)
        p = np.exp(logarithms)
        for row, term in enumerate((p * members, p, members, np.where(members, -logarithms, 0))):
            out[0][:, row] = (term * factors).sum(tuple(range(2, x.ndim)), FLOAT64)

    def gradient(self, step: Backward) -> Gradients:
        inputs = (step.inputs[0], step.inputs[1], step.inputs[2])
        return [call(ClassSumsGradient(), *inputs, step.grad)]

    def expand(self, x: Array, labels: Array, weights: Array | None) -> Sequence[Array]:
        batch, classes, *space = x.shape
        zero, cells = like(x, 0), (batch, 1, *space)
        factors = like(x, 1) if weights is None else weights.reshaped(cells)
        if weights is not None:
            x = call(Where(), call(Compare(np.equal), factors, zero), zero, x)
        numbers = Array.owning(np.arange(classes, dtype=INT64).reshape(-1, *(1,) * len(space)))
        members = call(Compare(np.equal), labels.reshaped(cells), numbers)
        logarithms = call(LogSoftmax(1), x)
        predicted = call(Multiply(), call(Exp(), logarithms), factors)
        surprises = call(Multiply(), call(Negative(), logarithms), factors)
        overlap, actual, surprise = (
            call(Where(), members, term, zero) for term in (predicted, factors, surprises)
        )
        over_space = Sum(tuple(range(2, x.ndim)))
        terms = (overlap, predicted, actual, surprise)
        rows = [call(over_space, term).reshaped((batch, 1, classes)) for term in terms]
        return [call(Concat(1), *rows)]


@dataclass(frozen=True)
class ClassSumsGradient(Op):
    operands = (*ClassSums.operands, "grad")
    keeps_layout = True

    def compute(
        self, out: Outputs, x: Buffer, labels: Buffer, weights: Buffer | None, grad: Buffer
    ) -> None:
        logarithms, members, factors = _parts(x, labels, weights)
        p, grad = np.exp(logarithms), grad.reshape(grad.shape + (1,) * (x.ndim - 2))
        slope = grad[:, PREDICTED] + grad[:, OVERLAP] * members
        surprise = (grad[:, SURPRISE] * members).sum(1, keepdims=True)
        mean = (p * slope).sum(1, keepdims=True)
        out[0][...] = factors * (p * (slope - mean) + surprise * (p - members))


def _parts(x: Buffer, labels: Buffer, weights: Buffer | None) -> tuple[Buffer, Buffer, Buffer]:
    """The log-probabilities, whether each class is the cell's, and weights that broadcast."""
    factors = np.ones((), x.dtype) if weights is None else weights[:, None]
    members = labels[:, None] == np.arange(x.shape[1]).reshape(-1, *(1,) * (x.ndim - 2))
    return log_softmax(np.where(factors == 0, 0, x), 1), members, factors
