"""Activation functions. Each gradient reads only the output, so the input can be freed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, common_float
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Elementwise, Exp, Multiply, Subtract, like
from lamella.primitives.reduce import Sum


def sigmoid(x: Buffer) -> Buffer:
    decay = np.exp(-np.abs(x))  # Never overflows.
    result: Buffer = np.where(x >= 0, 1, decay) / (1 + decay)
    return result


def log_softmax(x: Buffer, axis: int) -> Buffer:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    result: Buffer = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


class ReLU(Elementwise):
    """max(x, 0). NaN stays NaN, and the slope at 0 is 0."""

    needs_outputs = (0,)

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        np.maximum(inputs[0], 0, out=out[0], dtype=out[0].dtype)

    def gradient(self, step: Backward) -> Gradients:
        return [call(ReLUGradient(), step.delta, step.outputs[0])]


class ReLUGradient(Elementwise):
    """(delta, y): zero where y <= 0, else delta."""

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        delta, y = inputs
        out[0][...] = np.where(y <= 0, 0, delta)


class Tanh(Elementwise):
    ufunc = np.tanh
    needs_outputs = (0,)

    def gradient(self, step: Backward) -> Gradients:
        y = step.outputs[0]
        return [call(Multiply(), step.delta, call(Subtract(), like(y, 1), call(Multiply(), y, y)))]


class Sigmoid(Elementwise):
    needs_outputs = (0,)

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        out[0][...] = sigmoid(inputs[0].astype(out[0].dtype, copy=False))

    def gradient(self, step: Backward) -> Gradients:
        y = step.outputs[0]
        return [call(Multiply(), step.delta, call(Multiply(), y, call(Subtract(), like(y, 1), y)))]


@dataclass(frozen=True)
class _AlongAxis(Op):
    axis: int
    needs_outputs = (0,)
    keeps_layout = True

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(x.shape, common_float(x.dtype))]


class Softmax(_AlongAxis):
    def compute(self, out: Outputs, x: Buffer) -> None:
        np.exp(log_softmax(x.astype(out[0].dtype, copy=False), self.axis), out=out[0])

    def gradient(self, step: Backward) -> Gradients:
        y = step.outputs[0]
        mean = call(Sum((self.axis,)), call(Multiply(), step.delta, y))
        return [call(Multiply(), y, call(Subtract(), step.delta, mean))]


class LogSoftmax(_AlongAxis):
    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = log_softmax(x.astype(out[0].dtype, copy=False), self.axis)

    def gradient(self, step: Backward) -> Gradients:
        share = call(Multiply(), call(Exp(), step.outputs[0]), call(Sum((self.axis,)), step.delta))
        return [call(Subtract(), step.delta, share)]
