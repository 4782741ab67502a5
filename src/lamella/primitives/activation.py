"""Activation functions. Where it can, a gradient reads only the output, so the input is freed."""

import math
from abc import abstractmethod
from dataclasses import dataclass

from lamella.primitives import expression as ex
from lamella.primitives.derivative import defined
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import AddNode, Pointwise, RealFunction
from lamella.primitives.special import NormalDistribution

#: Beyond this every gate is exactly 0 or 1. Stopping here keeps infinity from meeting zero.
SATURATED = 1000.0


class ReLU(RealFunction):
    """max(x, 0). NaN stays NaN, and the slope at 0 is 0."""

    onnx = "Relu"

    def formula(self, x: Term) -> Term:
        return defined(ex.maximum(x, 0), [x], lambda _, change, y, x: ReLUGradient()(change, y))

    def gradient_op(self, slot: int) -> Pointwise:
        return ReLUGradient()


class ReLUGradient(Pointwise):
    """Zero where the ReLU gave zero, and elsewhere the gradient."""

    operands = ("grad", "activation")

    def formula(self, grad: Term, y: Term) -> Term:
        return ex.where(y <= 0, 0, grad)

    def gradient_op(self, slot: int) -> Pointwise:
        return self


class Tanh(RealFunction):
    ufunc = "tanh"

    def formula(self, x: Term) -> Term:
        return ex.tanh(x)


class Sigmoid(RealFunction):
    ufunc = "expit"

    def formula(self, x: Term) -> Term:
        return ex.logistic(x)


@dataclass(frozen=True)
class LeakyReLU(RealFunction):
    slope: float

    def formula(self, x: Term) -> Term:
        return ex.where(x > 0, x, x * self.slope)

    def derivative(self, x: Term, y: Term) -> Term:
        told = x if self.slope < 0 else y  # A negative slope hides the input's sign.
        return ex.where(told > 0, ex.constant(1, y.dtype), self.slope)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        return node("LeakyRelu", *inputs, alpha=self.slope)


@dataclass(frozen=True)
class HardTanh(RealFunction):
    """Unlike `Clip`, it is flat at its bounds."""

    low: float
    high: float

    def formula(self, x: Term) -> Term:
        def change_of(_: int, change: Term, y: Term, x: Term) -> Term:
            return ex.where((y <= self.low) | (y >= self.high), 0, change)

        return defined(ex.clip(x, self.low, self.high), [x], change_of)


class PReLU(Pointwise):
    """A leaky ReLU whose slope is an operand."""

    def formula(self, x: Term, slope: Term) -> Term:
        return ex.where(x > 0, x, x * slope)


@dataclass(frozen=True)
class ELU(RealFunction):
    alpha: float  # Not negative, or the output would not tell the input's sign.
    scale: float = 1.0

    def formula(self, x: Term) -> Term:
        return ex.where(x > 0, x * self.scale, ex.expm1(x) * (self.alpha * self.scale))

    def derivative(self, x: Term, y: Term) -> Term:
        return ex.where(y > 0, self.scale, y + self.alpha * self.scale)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        if self.scale == 1:
            return node("Elu", *inputs, alpha=self.alpha)
        return node("Selu", *inputs, alpha=self.alpha, gamma=self.scale)


class _Gated(RealFunction):
    """x times a gate that rises from 0 to 1."""

    @abstractmethod
    def gate(self, x: Term) -> tuple[Term, Term]:
        """The gate and its slope."""

    def formula(self, x: Term) -> Term:
        # The gate is the very one of the derivative, so that a Map of both computes it once.
        return ex.maximum(x, -SATURATED) * self.gate(ex.clip(x, -SATURATED, SATURATED))[0]

    def derivative(self, x: Term, y: Term) -> Term:
        x = ex.clip(x, -SATURATED, SATURATED)
        gate, slope = self.gate(x)
        return gate + x * slope


class GELU(_Gated):
    def gate(self, x: Term) -> tuple[Term, Term]:
        gate = NormalDistribution()(x)
        return gate, NormalDistribution().derivative(x, gate)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        """The pattern that runtimes run as one kernel."""
        gate = node("Add", node("Erf", node("Div", *inputs, math.sqrt(2))), 1.0)
        return node("Mul", node("Mul", *inputs, gate), 0.5)


class TanhGELU(_Gated):
    def gate(self, x: Term) -> tuple[Term, Term]:
        # (1 + tanh u) / 2 is sigmoid(2u), which does not cancel.
        gain = math.sqrt(8 / math.pi)
        cubic, square = gain * 0.044715, x * x
        inner = x * ex.polynomial(square, (cubic, gain))
        gate = ex.logistic(inner)
        return gate, gate * (1 - gate) * ex.polynomial(square, (3 * cubic, gain))


class SiLU(_Gated):
    def gate(self, x: Term) -> tuple[Term, Term]:
        gate = ex.logistic(x)
        return gate, gate * (1 - gate)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        """The pattern that runtimes run as one kernel."""
        return node("Mul", *inputs, node("Sigmoid", *inputs))


class Mish(_Gated):
    onnx = "Mish"

    def gate(self, x: Term) -> tuple[Term, Term]:
        # tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). From 25 on that rounds to 1.
        e = ex.exp(ex.minimum(x, 25))
        n = e * (e + 2)
        return n / (n + 2), 4 * (e / (n + 2)) * ((e + 1) / (n + 2))


class HardSwish(RealFunction):
    onnx = "HardSwish"

    def formula(self, x: Term) -> Term:
        x = ex.maximum(x, -3)
        return x * (ex.minimum(x + 3, 6) * (1 / 6))

    def derivative(self, x: Term, y: Term) -> Term:
        return ex.where(x <= -3, 0, ex.where(x >= 3, 1, x * (1 / 3) + 0.5))


class Softplus(RealFunction):
    onnx = "Softplus"

    def formula(self, x: Term) -> Term:
        return ex.maximum(x, 0) + ex.log1p(ex.exp(-abs(x)))

    def derivative(self, x: Term, y: Term) -> Term:
        return ex.logistic(x)


class SoftSign(RealFunction):
    onnx = "Softsign"

    def formula(self, x: Term) -> Term:
        finite = ex.clip(x, -1e30, 1e30)
        return finite / (1 + abs(finite))

    def derivative(self, x: Term, y: Term) -> Term:
        inverse = 1 / (1 + abs(x))
        return inverse * inverse


class Gauss(RealFunction):
    def formula(self, x: Term) -> Term:
        return ex.exp(-(x * x))

    def derivative(self, x: Term, y: Term) -> Term:
        x = ex.clip(x, -SATURATED, SATURATED)
        return -2 * x * self.formula(x)


@dataclass(frozen=True)
class HardSigmoid(RealFunction):
    slope: float
    offset: float

    def formula(self, x: Term) -> Term:
        return ex.clip(x * self.slope + self.offset, 0, 1)

    def derivative(self, x: Term, y: Term) -> Term:
        return ((y > 0) & (y < 1)).astype(y.dtype) * self.slope

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        return node("HardSigmoid", *inputs, alpha=self.slope, beta=self.offset)


@dataclass(frozen=True)
class Clip(RealFunction):
    """The slope at both bounds is 1."""

    low: float
    high: float

    def formula(self, x: Term) -> Term:
        return ex.clip(x, self.low, self.high)

    def derivative(self, x: Term, y: Term) -> Term:
        return (x >= self.low) & (x <= self.high)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        return node("Clip", *inputs, self.low, self.high)
