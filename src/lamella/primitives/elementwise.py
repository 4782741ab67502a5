"""Ops that act on each element, with NumPy's broadcasting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import BOOL, Buffer, Shape, common_float
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs


def broadcast_shape(name: str, *specs: Spec) -> Shape:
    shape = specs[0].shape
    if all(spec.shape == shape for spec in specs):
        return shape
    try:
        return np.broadcast_shapes(*(spec.shape for spec in specs))
    except ValueError:
        shapes = " and ".join(str(spec.shape) for spec in specs)
        raise ShapeError(f"{name}: shapes {shapes} do not broadcast") from None


def like(array: Array, value: float) -> Array:
    """A constant that leaves the type of arithmetic on `array` as it is."""
    return Array.scalar(value, array.dtype)


@dataclass(frozen=True)
class Elementwise(Op):
    """An op whose meaning is one NumPy ufunc."""

    ufunc: ClassVar[np.ufunc]
    keeps_layout = True

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        dtype = common_float(*(spec.dtype for spec in specs))
        return [Spec(broadcast_shape(self.name, *specs), dtype)]

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        self.ufunc(*inputs, out=out[0], dtype=out[0].dtype)


class Add(Elementwise):
    ufunc = np.add

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad, step.grad]


class Subtract(Elementwise):
    ufunc = np.subtract

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad, call(Negative(), step.grad) if step.wanted[1] else None]


class Multiply(Elementwise):
    ufunc = np.multiply
    needs_inputs = {0: (1,), 1: (0,)}

    def gradient(self, step: Backward) -> Gradients:
        return [
            call(self, step.grad, step.inputs[1 - slot]) if wanted else None
            for slot, wanted in enumerate(step.wanted)
        ]


class Divide(Elementwise):
    ufunc = np.divide
    needs_inputs = {0: (1,), 1: (0, 1)}

    def gradient(self, step: Backward) -> Gradients:
        scaled = call(self, step.grad, step.inputs[1])
        if not step.wanted[1]:
            return [scaled]
        quotient = call(self, step.inputs[0], step.inputs[1])
        return [scaled, call(Negative(), call(Multiply(), scaled, quotient))]


class Power(Elementwise):
    ufunc = np.power
    needs_inputs = {0: (0, 1), 1: (0, 1)}

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        base, exponent = inputs
        if exponent.ndim == 0 and exponent in (1, 2):  # The general power is ten times slower.
            np.multiply(base, base if exponent == 2 else 1, out=out[0], dtype=out[0].dtype)
        else:
            super().compute(out, base, exponent)

    def gradient(self, step: Backward) -> Gradients:
        base, exponent, grad = step.inputs[0], step.inputs[1], step.grad
        zero, one = like(grad, 0), like(grad, 1)
        gradients: list[Array | None] = [None, None]
        if step.wanted[0]:
            # x**0 is flat even at x = 0, where 0 * x**-1 would be NaN.
            constant = call(Compare(np.equal), exponent, zero)
            lowered = call(Where(), constant, zero, call(Subtract(), exponent, one))
            slope = call(Multiply(), exponent, call(self, base, lowered))
            gradients[0] = call(Multiply(), grad, slope)
        if step.wanted[1]:
            # Likewise 0**y is flat, where 0 * log(0) would be NaN.
            safe_base = call(Where(), call(Compare(np.equal), base, zero), one, base)
            slope = call(Multiply(), call(self, base, exponent), call(Log(), safe_base))
            gradients[1] = call(Multiply(), grad, slope)
        return gradients


class _Extreme(Elementwise):
    """The larger or smaller of two values. At a tie each gets half of the gradient."""

    wins: ClassVar[np.ufunc]
    needs_inputs = {0: (0, 1), 1: (0, 1)}

    def gradient(self, step: Backward) -> Gradients:
        first, second, grad = step.inputs[0], step.inputs[1], step.grad
        half = call(Multiply(), grad, like(grad, 0.5))
        tied = call(Where(), call(Compare(np.equal), first, second), half, like(grad, 0))
        return [
            call(Where(), call(Compare(self.wins), own, other), grad, tied)
            for own, other in ((first, second), (second, first))
        ]


class Maximum(_Extreme):
    ufunc = np.maximum
    wins = np.greater


class Minimum(_Extreme):
    ufunc = np.minimum
    wins = np.less


class Negative(Elementwise):
    ufunc = np.negative

    def gradient(self, step: Backward) -> Gradients:
        return [call(self, step.grad)]


class Sign(Elementwise):
    ufunc = np.sign


class Absolute(Elementwise):
    ufunc = np.absolute
    needs_inputs = {0: (0,)}

    def gradient(self, step: Backward) -> Gradients:
        return [call(Multiply(), step.grad, call(Sign(), step.inputs[0]))]


class Exp(Elementwise):
    ufunc = np.exp
    needs_outputs = (0,)

    def gradient(self, step: Backward) -> Gradients:
        return [call(Multiply(), step.grad, step.outputs[0])]


class Log(Elementwise):
    ufunc = np.log
    needs_inputs = {0: (0,)}

    def gradient(self, step: Backward) -> Gradients:
        return [call(Divide(), step.grad, step.inputs[0])]


class Sqrt(Elementwise):
    ufunc = np.sqrt
    needs_outputs = (0,)

    def gradient(self, step: Backward) -> Gradients:
        root = step.outputs[0]
        return [call(Divide(), step.grad, call(Add(), root, root))]


class Sin(Elementwise):
    ufunc = np.sin
    needs_inputs = {0: (0,)}

    def gradient(self, step: Backward) -> Gradients:
        return [call(Multiply(), step.grad, call(Cos(), step.inputs[0]))]


class Cos(Elementwise):
    ufunc = np.cos
    needs_inputs = {0: (0,)}

    def gradient(self, step: Backward) -> Gradients:
        return [call(Negative(), call(Multiply(), step.grad, call(Sin(), step.inputs[0])))]


@dataclass(frozen=True)
class Compare(Op):
    """A NumPy comparison or logical function. Its result is boolean, so it has no gradient."""

    ufunc: np.ufunc
    keeps_layout = True

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [Spec(broadcast_shape(self.ufunc.__name__, *specs), BOOL)]

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        self.ufunc(*inputs, out=out[0])


@dataclass(frozen=True)
class Where(Op):
    """`first` where the condition holds, else `second`: a selection, so no NaN leaks through."""

    needs_inputs = {1: (0,), 2: (0,)}
    keeps_layout = True

    def infer(self, condition: Spec, first: Spec, second: Spec) -> Sequence[Spec]:
        shape = broadcast_shape(self.name, condition, first, second)
        return [Spec(shape, common_float(first.dtype, second.dtype))]

    def compute(self, out: Outputs, condition: Buffer, first: Buffer, second: Buffer) -> None:
        out[0][...] = np.where(condition, first, second)

    def gradient(self, step: Backward) -> Gradients:
        condition, grad, zero = step.inputs[0], step.grad, like(step.grad, 0)
        return [
            None,
            call(self, condition, grad, zero) if step.wanted[1] else None,
            call(self, condition, zero, grad) if step.wanted[2] else None,
        ]
