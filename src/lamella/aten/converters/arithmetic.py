"""Arithmetic on two or three tensors, in the type that PyTorch would choose."""

from collections.abc import Callable
from functools import partial

from lamella import ops
from lamella.aten.converters.functions import truncated
from lamella.aten.formulas import evaluated, sloped
from lamella.aten.table import converts, require
from lamella.aten.values import Operand, promoted, real, result_type, typed
from lamella.autograd.variable import Variable, apply
from lamella.core.dtypes import INT64
from lamella.primitives import expression as ex
from lamella.primitives.derivative import defined
from lamella.primitives.elementwise import WholePower
from lamella.primitives.expression import Term
from lamella.primitives.ranges import InRange

_DIVISORS = InRange(1, float("inf"), False, "an integer cannot be divided by zero")
# Up to this exponent, repeated products are as exact as the general power.
_MOST_FACTORS = 8


def _in_common_type(function: Callable[..., Variable], *values: Operand) -> Variable:
    """Lamella widens narrow integers and counts booleans, so the result is brought back."""
    operands = promoted(*values)
    return typed(function(*operands), operands[0].dtype)


def scaled(x: Variable, factor: float) -> Variable:
    return x if factor == 1 else x * typed(factor, x.dtype)


@converts("add.Tensor", "add.Scalar")
def add(x: Operand, y: Operand, alpha: float = 1) -> Variable:
    return _in_common_type(lambda a, b: a + scaled(b, alpha), x, y)


@converts("sub.Tensor", "sub.Scalar")
def _subtract(x: Operand, y: Operand, alpha: float) -> Variable:
    return _in_common_type(lambda a, b: a - scaled(b, alpha), x, y)


@converts("rsub.Tensor", "rsub.Scalar")
def _subtract_from(x: Operand, y: Operand, alpha: float) -> Variable:
    return _subtract(y, x, alpha)


converts("mul.Tensor", "mul.Scalar")(partial(_in_common_type, Variable.__mul__))
converts("neg")(partial(_in_common_type, Variable.__neg__))
converts("abs")(partial(_in_common_type, ops.abs))


def _share(change: Term, loses: Term, tied: Term) -> Term:
    """Unlike in Lamella's own maximum, a gradient passes beside a NaN."""
    return ex.where(loses, 0, ex.where(tied, change * 0.5, change))


def _maximum(a: Term, b: Term) -> Term:
    return defined(
        ex.maximum(a, b), [a, b], lambda n, d, y, *x: _share(d, x[n] < x[1 - n], x[0] == x[1])
    )


def _minimum(a: Term, b: Term) -> Term:
    return defined(
        ex.minimum(a, b), [a, b], lambda n, d, y, *x: _share(d, x[n] > x[1 - n], x[0] == x[1])
    )


converts("maximum", "max.other")(partial(_in_common_type, partial(evaluated, _maximum)))
converts("minimum", "min.other")(partial(_in_common_type, partial(evaluated, _minimum)))


@converts("div.Tensor", "div.Scalar", "true_divide.Tensor", "true_divide.Scalar")
def _divide(x: Operand, y: Operand) -> Variable:
    a, b = promoted(x, y, real=True)
    return a / b


def _dividing(function: Callable[[Term, Term], Term], x: Operand, y: Operand) -> Variable:
    a, b = promoted(x, y)
    if a.dtype.kind != "f" and (isinstance(y, Variable) or not y):
        b = ops.where(b < 0, b, apply(_DIVISORS, ops.where(b < 0, 1, typed(b, INT64))))
    return typed(evaluated(function, a, b), a.dtype)


def _floor_divide(a: Term, b: Term) -> Term:
    return a // b


def _remainder(a: Term, b: Term) -> Term:
    return a % b


def _truncating_divide(a: Term, b: Term) -> Term:
    if a.dtype.kind == "f":
        return truncated(a / b)
    return ex.where(((a < 0) != (b < 0)) & (a % b != 0), a // b + 1, a // b)


def _fmod(a: Term, b: Term) -> Term:
    if a.dtype.kind != "f":
        return a - _truncating_divide(a, b) * b
    value = ex.copysign(abs(a) % abs(b), a)
    return defined(value, [a, b], lambda slot, d, y, a, b: -d * truncated(a / b) if slot else d)


converts("floor_divide", "floor_divide.Scalar")(partial(_dividing, _floor_divide))
converts("fmod.Tensor", "fmod.Scalar")(partial(_dividing, _fmod))
converts("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")(
    partial(_dividing, _remainder)
)


@converts("div.Tensor_mode", "div.Scalar_mode")
def _divide_rounding(x: Operand, y: Operand, mode: str | None) -> Variable:
    if mode is None:
        return _divide(x, y)
    return _dividing({"floor": _floor_divide, "trunc": _truncating_divide}[mode], x, y)


def _inverse_root(x: Term) -> Term:
    return sloped(1 / ex.sqrt(x), x, lambda change, y, x: change * (y * y * y * -0.5))


@converts("rsqrt")
def rsqrt(x: Variable) -> Variable:
    return evaluated(_inverse_root, real(x))


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(x: Operand, exponent: Operand) -> Variable:
    dtype = result_type(x, exponent)
    base = typed(x, dtype)
    if not isinstance(exponent, Variable):
        if exponent in (0.5, -0.5):
            return ops.sqrt(base) if exponent > 0 else rsqrt(base)
        least, most = (-2, _MOST_FACTORS) if dtype.kind == "f" else (1, 64)
        if exponent and least <= exponent <= most and exponent == int(exponent):
            return typed(apply(WholePower(int(exponent)), base), dtype)
    require(dtype.kind == "f", "Lamella raises integers only to fixed powers from 1 to 64")
    return base ** typed(exponent, dtype)


converts("square")(lambda x: power(x, 2))
converts("reciprocal")(lambda x: power(real(x), -1))


@converts("addcmul")
def _add_product(x: Variable, a: Variable, b: Variable, value: float) -> Variable:
    return _in_common_type(lambda x, a, b: x + scaled(a, value) * b, x, a, b)


@converts("addcdiv")
def _add_quotient(x: Variable, a: Variable, b: Variable, value: float) -> Variable:
    x, a, b = promoted(x, a, b, real=True)
    return x + scaled(a, value) / b


def _between(start: Term, end: Term, share: Term) -> Term:
    """From the nearer end, so that both ends are exact."""
    gap = end - start
    return ex.where(abs(share) < 0.5, start + share * gap, end - gap * (1 - share))


@converts("lerp.Scalar", "lerp.Tensor")
def lerp(start: Variable, end: Variable, share: Operand) -> Variable:
    return evaluated(_between, *promoted(start, end, share, real=True))
