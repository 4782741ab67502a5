"""Arithmetic, comparisons and selection."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lamella.core.array import Array
from lamella.core.dtypes import INT64, Buffer, common_type
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Outputs
from lamella.primitives import expression as ex
from lamella.primitives.derivative import defined, sign
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import UFUNCS, AddNode, Pointwise, RealFunction


def like(array: Array, value: float) -> Array:
    """A constant that leaves the type of arithmetic on `array` as it is."""
    return Array.scalar(value, array.dtype)


_OVERFLOWING = ("add", "subtract", "multiply", "negative", "absolute", "floor_divide")
_NARROW = tuple(map(np.dtype, ("int8", "int16", "uint8", "uint16", "uint32")))


def _widened(*terms: Term) -> Sequence[Term]:
    """Pixels and counts come in narrow types, and `pixels - 128` must not wrap round."""
    narrow = common_type(*(term.dtype for term in terms)) in _NARROW
    return [term.astype(INT64) for term in terms] if narrow else terms


class _Basic(Pointwise):
    """One instruction, which has the name of its ufunc."""

    @property
    def arity(self) -> int:
        return int(getattr(np, self.ufunc).nin)

    def formula(self, *terms: Term) -> Term:
        return ex.applied(self.ufunc, *(_widened(*terms) if self.ufunc in _OVERFLOWING else terms))

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        ex.MEANINGS[self.ufunc](*inputs, out=out[0], dtype=out[0].dtype, casting="unsafe")


# The first few give their gradients by hand, so that those are no call at all, or a plain one.


class Add(_Basic):
    ufunc = "add"
    keeps_integers = True

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad, step.grad]


class Subtract(_Basic):
    ufunc = "subtract"
    keeps_integers = True

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad, call(Negative(), step.grad) if step.wanted[1] else None]


class Negative(_Basic):
    ufunc = "negative"
    keeps_integers = True

    def gradient_op(self, slot: int) -> Pointwise:
        return self


class Multiply(_Basic):
    ufunc = "multiply"
    keeps_integers = True

    def gradient_op(self, slot: int) -> Pointwise:
        return self


class Divide(_Basic):
    ufunc = "divide"

    def gradient_op(self, slot: int) -> Pointwise:
        return super().gradient_op(slot) if slot else self


class FloorDivide(_Basic):
    ufunc = "floor_divide"
    keeps_integers = True


class Remainder(_Basic):
    ufunc = "remainder"
    keeps_integers = True


class Power(_Basic):
    ufunc = "power"


class Maximum(_Basic):
    ufunc = "maximum"
    keeps_integers = True


class Minimum(_Basic):
    ufunc = "minimum"
    keeps_integers = True


class Absolute(_Basic):
    ufunc = "absolute"
    keeps_integers = True


class Exp(_Basic):
    ufunc = "exp"


class Expm1(_Basic):
    ufunc = "expm1"


class Log(_Basic):
    ufunc = "log"


class Log1p(_Basic):
    ufunc = "log1p"


class Sqrt(_Basic):
    ufunc = "sqrt"


class NormRoot(RealFunction):
    """The root of a sum of squares. Its slope at 0 is 0, so that the chain rule gives no NaN."""

    onnx = "Sqrt"

    def formula(self, x: Term) -> Term:
        return ex.applied("sqrt", x)

    def derivative(self, x: Term, y: Term) -> Term:
        return ex.where(y == 0, 0.0, 0.5 / ex.where(y == 0, 1.0, y))


class Sin(_Basic):
    ufunc = "sin"


class Cos(_Basic):
    ufunc = "cos"


class Atan2(_Basic):
    ufunc = "arctan2"


class Sign(Pointwise):
    ufunc, onnx = "sign", "Sign"

    def formula(self, x: Term) -> Term:
        return sign(x)


@dataclass(frozen=True)
class WholePower(Pointwise):
    """x to a fixed power that is not 0, by multiplying. The general power is ten times slower."""

    exponent: int

    def formula(self, x: Term) -> Term:
        def changed(_: int, change: Term, y: Term, x: Term) -> Term:
            if self.exponent == 1:
                return change
            return change * (self.exponent * WholePower(self.exponent - 1)(x))

        (x,) = _widened(x.astype(common_type(x.dtype)))
        return defined(_power(x if self.exponent > 0 else 1 / x, abs(self.exponent)), [x], changed)

    def in_onnx(self, node: AddNode, *inputs: object) -> object:
        return node("Pow", *inputs, float(self.exponent))


def _power(x: Term, count: int) -> Term:
    if count == 1:
        return x
    half = _power(x, count // 2)
    return half * half * x if count % 2 else half * half


UFUNCS.update(square=partial(WholePower, 2), reciprocal=partial(WholePower, -1))


@dataclass(frozen=True)
class Compare(Pointwise):
    """A NumPy comparison or logical function. Its result is boolean, so it has no gradient."""

    test: np.ufunc
    keeps_integers = True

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
            case np.logical_xor:
                return ~a != ~b
            case np.isnan:
                return a != b
        return ex.applied(self.test.__name__, *terms)

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        self.test(*inputs, out=out[0])


UFUNCS.update(
    (test.__name__, partial(Compare, test))
    for test in (
        *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    )
)


class Where(Pointwise):
    """`first` where the condition holds, else `second`: a selection, so no NaN leaks through."""

    keeps_integers = True

    def formula(self, condition: Term, first: Term, second: Term) -> Term:
        return ex.where(condition, first, second)
