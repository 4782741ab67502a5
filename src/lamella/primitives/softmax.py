"""Softmax and its logarithm. A line of nothing but -inf gives NaN."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer, common_float
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Exp, Multiply, Subtract
from lamella.primitives.reduce import Sum


def log_softmax(x: Buffer, axis: int) -> Buffer:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    result: Buffer = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


@dataclass(frozen=True)
class _AlongAxis(Op):
    axis: int
    keeps_layout = True

    def mixes(self, axis: int) -> bool:
        return axis == self.axis

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [Spec(specs[0].shape, common_float(*(spec.dtype for spec in specs)))]


class Softmax(_AlongAxis):
    needs_outputs = (0,)

    def compute(self, out: Outputs, x: Buffer) -> None:
        np.exp(log_softmax(x.astype(out[0].dtype, copy=False), self.axis), out=out[0])

    def gradient(self, step: Backward) -> Gradients:
        return [call(SoftmaxGradient(self.axis), step.grad, step.outputs[0])]


class LogSoftmax(_AlongAxis):
    needs_outputs = (0,)

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = log_softmax(x.astype(out[0].dtype, copy=False), self.axis)

    def gradient(self, step: Backward) -> Gradients:
        return [call(LogSoftmaxGradient(self.axis), step.grad, step.outputs[0])]


class SoftmaxGradient(_AlongAxis):
    operands = ("grad", "y")

    def compute(self, out: Outputs, grad: Buffer, y: Buffer) -> None:
        out[0][...] = y * (grad - (grad * y).sum(self.axis, FLOAT64, keepdims=True))

    def expand(self, grad: Array, y: Array) -> Sequence[Array]:
        mean = call(Sum((self.axis,)), call(Multiply(), grad, y))
        return [call(Multiply(), y, call(Subtract(), grad, mean))]


class LogSoftmaxGradient(_AlongAxis):
    operands = ("grad", "y")

    def compute(self, out: Outputs, grad: Buffer, y: Buffer) -> None:
        out[0][...] = grad - np.exp(y) * grad.sum(self.axis, FLOAT64, keepdims=True)

    def expand(self, grad: Array, y: Array) -> Sequence[Array]:
        share = call(Multiply(), call(Exp(), y), call(Sum((self.axis,)), grad))
        return [call(Subtract(), grad, share)]
