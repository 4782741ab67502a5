"""Mathematical functions of each element, with the formulas of those that need one."""

import math
from typing import Any

from lamella.autograd.variable import Variable, elementwise
from lamella.core.dtypes import FLOAT32
from lamella.primitives import elementwise as each
from lamella.primitives import expression as ex
from lamella.primitives.activation import Gauss
from lamella.primitives.expression import Term
from lamella.primitives.pointwise import Pointwise, RealFunction
from lamella.primitives.special import normal_tail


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


def erf(x: Any) -> Variable:
    """The error function."""
    return elementwise(_Erf(), x)


# Fits of erf(x) / x in x * x, for |x| up to 1, with errors of 1e-9 and 1e-17.
_ERF_32 = (
    *(7.87587506e-05, -0.000801686429, 0.00518908742, -0.026854212, 0.112835947, -0.376126267),
    1.12837917,
)
_ERF_64 = (
    *(-7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07),
    *(1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707),
    *(-0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777),
    *(0.11283791670945006, -0.37612638903183543, 1.1283791670955126),
)


class _Erf(RealFunction):
    ufunc, onnx = "erf", "Erf"

    def formula(self, x: Term) -> Term:
        near = x * ex.polynomial(x * x, _ERF_32 if x.dtype == FLOAT32 else _ERF_64)
        far = ex.copysign(1 - 2 * normal_tail(x * math.sqrt(2)), x)
        return ex.where(abs(x) < 1, near, far)

    def derivative(self, x: Term, y: Term) -> Term:
        return Gauss()(x) * (2 / math.sqrt(math.pi))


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
