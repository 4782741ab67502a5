"""Mathematical functions of each element, with the formulas of those that need one."""

from typing import Any

from lamella.autograd.variable import Variable, elementwise
from lamella.primitives import elementwise as each
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import Pointwise, RealFunction


def expm1(x: Any) -> Variable:
    """exp(x) - 1, which keeps its digits near 0."""
    return elementwise(each.Expm1(), x)


def log1p(x: Any) -> Variable:
    """log(1 + x), which keeps its digits near 0."""
    return elementwise(each.Log1p(), x)


def atan2(y: Any, x: Any) -> Variable:
    """The angle of the point (x, y), from -pi to pi. At the origin both gradients are 0."""
    return elementwise(each.Atan2(), y, x)


def square(x: Any) -> Variable:
    """x * x."""
    return elementwise(each.WholePower(2), x)


def sign(x: Any) -> Variable:
    """-1, 0 or 1, and NaN for NaN. Its gradient is 0."""
    return elementwise(each.Sign(), x)


def floor(x: Any) -> Variable:
    """The largest whole number that is at most x. Its gradient is 0."""
    return elementwise(_Floor(), x)


class _Floor(Pointwise):
    ufunc = "floor"

    def formula(self, x: Term) -> Term:
        return x if x.dtype.kind in "iu" else ex.floor(x)


def sinh(x: Any) -> Variable:
    """The hyperbolic sine."""
    return elementwise(_Sinh(), x)


class _Sinh(RealFunction):
    ufunc, onnx = "sinh", "Sinh"

    def formula(self, x: Term) -> Term:
        # 2 sinh(x / 2) cosh(x / 2), since exp(x) overflows before sinh(x) does.
        rise = ex.expm1(abs(x) * 0.5)
        finite = ex.minimum(rise, 1e30)
        inverse = 1 / (finite + 1)
        return ex.copysign((rise + finite * inverse) * ((rise + 1 + inverse) * 0.5), x)

    def derivative(self, x: Term, y: Term) -> Term:
        return _Cosh()(x)


def cosh(x: Any) -> Variable:
    """The hyperbolic cosine."""
    return elementwise(_Cosh(), x)


class _Cosh(RealFunction):
    ufunc, onnx = "cosh", "Cosh"

    def formula(self, x: Term) -> Term:
        root = ex.exp(abs(x) * 0.5)  # As for sinh.
        half = root * 0.5 * root
        return half + 0.25 / half

    def derivative(self, x: Term, y: Term) -> Term:
        return _Sinh()(x)


# These have no function here. NumPy's applies them.


class _Ceil(Pointwise):
    ufunc = "ceil"

    def formula(self, x: Term) -> Term:
        return -_Floor()(-x)


class _Tan(RealFunction):
    ufunc, onnx = "tan", "Tan"

    def formula(self, x: Term) -> Term:
        return ex.sin(x) / ex.cos(x)

    def derivative(self, x: Term, y: Term) -> Term:
        return 1 + y * y


class _Arctan(RealFunction):
    ufunc, onnx = "arctan", "Atan"

    def formula(self, x: Term) -> Term:
        return ex.arctan2(x, 1)

    def derivative(self, x: Term, y: Term) -> Term:
        return 1 / (1 + x * x)
