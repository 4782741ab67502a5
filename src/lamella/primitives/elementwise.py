"""Arithmetic, comparisons and selection."""

from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array
from lamella.core.dtypes import Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Outputs
from lamella.primitives import expression as ex
from lamella.primitives.derivative import sign
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.pointwise import broadcast_shape as broadcast_shape

Elementwise = Pointwise


def like(array: Array, value: float) -> Array:
    """A constant that leaves the type of arithmetic on `array` as it is."""
    return Array.scalar(value, array.dtype)


class _Basic(Pointwise):
    """One instruction, which has the name of its ufunc."""

    @property
    def arity(self) -> int:
        return int(self.ufunc.nin)

    def formula(self, *terms: Term) -> Term:
        return ex.applied(self.ufunc.__name__, *terms)

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        self.ufunc(*inputs, out=out[0], dtype=out[0].dtype)  # This saves a copy.


# The first few give their gradients by hand, so that those are no call at all, or a plain one.


class Add(_Basic):
    ufunc = np.add

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad, step.grad]


class Subtract(_Basic):
    ufunc = np.subtract

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad, call(Negative(), step.grad) if step.wanted[1] else None]


class Negative(_Basic):
    ufunc = np.negative

    def gradient_op(self, slot: int) -> Pointwise:
        return self


class Multiply(_Basic):
    ufunc = np.multiply

    def gradient_op(self, slot: int) -> Pointwise:
        return self


class Divide(_Basic):
    ufunc = np.divide

    def gradient_op(self, slot: int) -> Pointwise:
        return super().gradient_op(slot) if slot else self


class FloorDivide(_Basic):
    ufunc = np.floor_divide


class Remainder(_Basic):
    ufunc = np.remainder


class Power(_Basic):
    ufunc = np.power


class Maximum(_Basic):
    ufunc = np.maximum


class Minimum(_Basic):
    ufunc = np.minimum


class Absolute(_Basic):
    ufunc = np.absolute


class Exp(_Basic):
    ufunc = np.exp


class Expm1(_Basic):
    ufunc = np.expm1


class Log(_Basic):
    ufunc = np.log


class Log1p(_Basic):
    ufunc = np.log1p


class Sqrt(_Basic):
    ufunc = np.sqrt


class Sin(_Basic):
    ufunc = np.sin


class Cos(_Basic):
    ufunc = np.cos


class Atan2(_Basic):
    ufunc = np.arctan2


class Sign(Pointwise):
    ufunc = np.sign

    def formula(self, x: Term) -> Term:
        return sign(x)


@dataclass(frozen=True)
class Compare(Pointwise):
    """A NumPy comparison or logical function. Its result is boolean, so it has no gradient."""

    test: np.ufunc

    @property
    def arity(self) -> int:
        return self.test.nin

    def formula(self, *terms: Term) -> Term:
        a, b = terms[0], terms[-1]
        match self.test:
            case np.greater:
                return b < a
            case np.greater_equal:
                return b <= a
            case np.isnan:
                return a != b
        return ex.applied(self.test.__name__, *terms)

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        self.test(*inputs, out=out[0])


class Where(Pointwise):
    """`first` where the condition holds, else `second`: a selection, so no NaN leaks through."""

    def formula(self, condition: Term, first: Term, second: Term) -> Term:
        return ex.where(condition, first, second)
