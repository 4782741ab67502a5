"""Max and average pooling."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, INT32, UINT8, Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.window import Window


@dataclass(frozen=True)
class MaxPool(Op):
    """Gives the maxima and the tap that holds each.

    The first maximum in row-major order wins, NaN beats every number, and padding never wins.
    """

    operands = ("x",)
    window: Window
    needs_outputs = (1,)

    def infer(self, x: Spec) -> Sequence[Spec]:
        shape = (*x.shape[:2], *self.window.output)
        return [Spec(shape, x.dtype), Spec(shape, UINT8 if self.window.tap_count <= 256 else INT32)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        best, winner = out
        best.fill(-np.inf)
        winner.fill(0)
        empty = np.ones(self.window.output, bool)
        for tap, outputs, inputs in self.window.taps():
            value, held = x[inputs], best[outputs]
            wins = (value > held) | (np.isnan(value) & ~np.isnan(held)) | empty[outputs]
            np.copyto(held, value, where=wins)
            winner[outputs][wins] = tap
            empty[outputs] = False

    def gradient(self, step: Backward) -> Gradients:
        return [call(MaxPoolGradient(self.window), step.grad, step.outputs[1])]


@dataclass(frozen=True)
class MaxPoolGradient(Op):
    operands = ("grad", "winners")
    window: Window
    needs_inputs = {0: (1,)}

    def infer(self, grad: Spec, winner: Spec) -> Sequence[Spec]:
        return [Spec((*grad.shape[:2], *self.window.input), grad.dtype)]

    def compute(self, out: Outputs, grad: Buffer, winner: Buffer) -> None:
        out[0].fill(0)
        for tap, outputs, inputs in self.window.taps():
            out[0][inputs] += np.where(winner[outputs] == tap, grad[outputs], 0)

    def gradient(self, step: Backward) -> Gradients:
        return [call(AtWinners(self.window), step.grad, step.inputs[1])]


@dataclass(frozen=True)
class AtWinners(Op):
    """x at the taps that a `MaxPool` chose: the adjoint of `MaxPoolGradient`."""

    operands = ("x", "winners")
    window: Window
    needs_inputs = {0: (1,)}

    def infer(self, x: Spec, winners: Spec) -> Sequence[Spec]:
        return [Spec(winners.shape, x.dtype)]

    def compute(self, out: Outputs, x: Buffer, winners: Buffer) -> None:
        for tap, outputs, inputs in self.window.taps():
            np.copyto(out[0][outputs], x[inputs], where=winners[outputs] == tap)

    def gradient(self, step: Backward) -> Gradients:
        return [call(MaxPoolGradient(self.window), step.grad, step.inputs[1])]


@dataclass(frozen=True)
class _Averaging(Op):
    window: Window
    count_padding: bool

    def divisors(self) -> Buffer:
        """The cells that each window counts. What ceil mode adds beyond the padding never does."""
        window, counts = self.window, []
        for axis in range(window.rank):
            low, high = 0, window.input[axis]
            if self.count_padding:
                low, high = -window.before[axis], high + window.after[axis]
            starts = np.arange(window.output[axis]) * window.stride[axis] - window.before[axis]
            counts.append(np.minimum(starts + window.kernel[axis], high) - np.maximum(starts, low))
        return functools.reduce(np.multiply.outer, counts, np.ones((), FLOAT64))


class AvgPool(_Averaging):
    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec((*x.shape[:2], *self.window.output), x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        total = np.zeros(out[0].shape, FLOAT64)
        for _, outputs, inputs in self.window.taps():
            total[outputs] += x[inputs]
        out[0][...] = total / self.divisors()

    def gradient(self, step: Backward) -> Gradients:
        return [call(AvgPoolGradient(self.window, self.count_padding), step.grad)]


class AvgPoolGradient(_Averaging):
    def infer(self, grad: Spec) -> Sequence[Spec]:
        return [Spec((*grad.shape[:2], *self.window.input), grad.dtype)]

    def compute(self, out: Outputs, grad: Buffer) -> None:
        share = (grad / self.divisors()).astype(grad.dtype)
        out[0].fill(0)
        for _, outputs, inputs in self.window.taps():
            out[0][inputs] += share[outputs]

    def gradient(self, step: Backward) -> Gradients:
        return [call(AvgPool(self.window, self.count_padding), step.grad)]
