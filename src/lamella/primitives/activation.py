"""Activation functions. Where it can, a gradient reads only the output, so the input is freed."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Outputs
from lamella.primitives.elementwise import Elementwise

# Beyond this every gate is exactly 0 or 1. Stopping here keeps infinity from meeting zero.
_SATURATED = 1000.0


def sigmoid(x: Buffer) -> Buffer:
    decay = np.exp(-np.abs(x))  # Never overflows.
    result: Buffer = np.where(x >= 0, 1, decay) / (1 + decay)
    return result


class ReLU(Elementwise):
    """max(x, 0). NaN stays NaN, and the slope at 0 is 0."""

    needs_outputs = (0,)

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        np.maximum(inputs[0], 0, out=out[0], dtype=out[0].dtype)

    def gradient(self, step: Backward) -> Gradients:
        return [call(ReLUGradient(), step.grad, step.outputs[0])]


class ReLUGradient(Elementwise):
    """Zero where the ReLU gave zero, and elsewhere the gradient."""

    operands = ("grad", "activation")

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        grad, y = inputs
        out[0][...] = np.where(y <= 0, 0, grad)


class Activation(Elementwise):
    """A function of one number, whose gradient is a single op. Its fields are numbers."""

    @abstractmethod
    def value(self, x: Buffer) -> Any: ...

    @abstractmethod
    def derivative(self, saved: Buffer, /) -> Any:
        """The slope, from the input or from the output: whichever the op declares that it needs."""

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        out[0][...] = self.value(inputs[0].astype(out[0].dtype, copy=False))

    def gradient(self, step: Backward) -> Gradients:
        saved = step.outputs[0] if self.needs_outputs else step.inputs[0]
        return [call(ActivationGradient(self), step.grad, saved)]


@dataclass(frozen=True)
class ActivationGradient(Elementwise):
    """(grad, the saved input or output): grad times the slope."""

    function: Activation

    @property
    def name(self) -> str:
        return f"{self.function.name}Gradient"

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        grad, saved = inputs
        np.multiply(grad, self.function.derivative(saved), out=out[0])


class Tanh(Activation):
    ufunc = np.tanh  # So that `np.tanh(variable)` finds it.
    needs_outputs = (0,)

    def value(self, x: Buffer) -> Any:
        return np.tanh(x)

    def derivative(self, y: Buffer) -> Any:
        return 1 - y * y


class Sigmoid(Activation):
    needs_outputs = (0,)

    def value(self, x: Buffer) -> Any:
        return sigmoid(x)

    def derivative(self, y: Buffer) -> Any:
        return y * (1 - y)


@dataclass(frozen=True)
class LeakyReLU(Activation):
    slope: float  # Not negative, or the output would not tell the input's sign.
    needs_outputs = (0,)

    def value(self, x: Buffer) -> Any:
        return np.where(x > 0, x, x * self.slope)

    def derivative(self, y: Buffer) -> Any:
        return np.where(y > 0, 1, self.slope)


@dataclass(frozen=True)
class ELU(Activation):
    alpha: float  # Not negative, as for LeakyReLU.
    scale: float = 1.0
    needs_outputs = (0,)

    def value(self, x: Buffer) -> Any:
        return np.where(x > 0, x, self.alpha * np.expm1(x)) * self.scale

    def derivative(self, y: Buffer) -> Any:
        return np.where(y > 0, self.scale, y + self.alpha * self.scale)


class _Gated(Activation):
    """x times a gate that rises from 0 to 1."""

    needs_inputs = {0: (0,)}

    @abstractmethod
    def gate(self, x: Buffer) -> tuple[Any, Any]:
        """The gate and its slope."""

    def value(self, x: Buffer) -> Any:
        x = np.maximum(x, -_SATURATED)
        return x * self.gate(np.minimum(x, _SATURATED))[0]

    def derivative(self, x: Buffer) -> Any:
        x = np.clip(x, -_SATURATED, _SATURATED)
        gate, slope = self.gate(x)
        return gate + x * slope


class GELU(_Gated):
    def gate(self, x: Buffer) -> tuple[Any, Any]:
        tail = np.vectorize(math.erfc, [x.dtype])(x * -math.sqrt(0.5))  # NumPy has no erfc.
        return tail / 2, np.exp(x * x / -2) / math.sqrt(2 * math.pi)


class TanhGELU(_Gated):
    def gate(self, x: Buffer) -> tuple[Any, Any]:
        # (1 + tanh u) / 2 is sigmoid(2u), which does not cancel.
        gain, cubic = math.sqrt(8 / math.pi), 0.044715
        inner = gain * x * (1 + cubic * x * x)
        gate = sigmoid(inner)
        return gate, gate * sigmoid(-inner) * gain * (1 + 3 * cubic * x * x)


class SiLU(_Gated):
    def gate(self, x: Buffer) -> tuple[Any, Any]:
        gate = sigmoid(x)
        return gate, gate * sigmoid(-x)


class Mish(_Gated):
    def gate(self, x: Buffer) -> tuple[Any, Any]:
        gate = np.tanh(np.logaddexp(x, 0))
        return gate, (1 - gate * gate) * sigmoid(x)


class HardSwish(_Gated):
    def gate(self, x: Buffer) -> tuple[Any, Any]:
        return np.clip(x + 3, 0, 6) / 6, (np.abs(x) < 3) / 6


class Softplus(Activation):
    needs_inputs = {0: (0,)}

    def value(self, x: Buffer) -> Any:
        return np.logaddexp(x, 0)

    def derivative(self, x: Buffer) -> Any:
        return sigmoid(x)


class SoftSign(Activation):
    needs_inputs = {0: (0,)}

    def value(self, x: Buffer) -> Any:
        return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))

    def derivative(self, x: Buffer) -> Any:
        return (1 / (1 + np.abs(x))) ** 2


class Gauss(Activation):
    needs_inputs = {0: (0,)}

    def value(self, x: Buffer) -> Any:
        return np.exp(-x * x)

    def derivative(self, x: Buffer) -> Any:
        return -2 * np.clip(x, -_SATURATED, _SATURATED) * self.value(x)


@dataclass(frozen=True)
class HardSigmoid(Activation):
    slope: float
    offset: float
    needs_outputs = (0,)

    def value(self, x: Buffer) -> Any:
        return np.clip(x * self.slope + self.offset, 0, 1)

    def derivative(self, y: Buffer) -> Any:
        return np.where((y > 0) & (y < 1), self.slope, 0)


@dataclass(frozen=True)
class Clip(Activation):
    """The slope at both bounds is 1."""

    low: float
    high: float
    needs_inputs = {0: (0,)}

    def value(self, x: Buffer) -> Any:
        return np.clip(x, self.low, self.high)

    def derivative(self, x: Buffer) -> Any:
        return (x >= self.low) & (x <= self.high)
