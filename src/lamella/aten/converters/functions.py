"""Mathematical functions of each element."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lamella import ops
from lamella.aten.formulas import evaluated, sloped
from lamella.aten.table import converts
from lamella.aten.values import Operand, promoted, real, typed
from lamella.autograd.variable import Variable
from lamella.primitives import expression as ex
from lamella.primitives.derivative import defined
from lamella.primitives.expression import Term
from lamella.primitives.special import normal_tail

# From here on, 1 is lost beside x * x in both float types.
_LARGE = 1e9


def _on_reals(function: Callable[..., Variable], *values: Operand) -> Variable:
    return function(*promoted(*values, real=True))


def _asin(x: Term) -> Term:
    return sloped(ex.arctan2(x, _cosine(x)), x, lambda change, y, x: change / _cosine(x))


def _acos(x: Term) -> Term:
    return sloped(ex.arctan2(_cosine(x), x), x, lambda change, y, x: -change / _cosine(x))


def _cosine(sine: Term) -> Term:
    return ex.sqrt((1 - sine) * (1 + sine))


def _asinh(x: Term) -> Term:
    size = abs(x)
    near = ex.log1p(size + x * x / (1 + ex.sqrt(1 + x * x)))
    value = ex.copysign(ex.where(size < _LARGE, near, ex.log(size) + math.log(2)), x)
    return sloped(value, x, lambda change, y, x: change / ex.sqrt(1 + x * x))


def _acosh(x: Term) -> Term:
    near = ex.log1p(x - 1 + ex.sqrt(x - 1) * ex.sqrt(x + 1))
    value = ex.where(x < _LARGE, near, ex.log(x) + math.log(2))
    return sloped(value, x, lambda change, y, x: change / ex.sqrt((x - 1) * (x + 1)))


def _atanh(x: Term) -> Term:
    value = (ex.log1p(x) - ex.log1p(-x)) * 0.5
    return sloped(value, x, lambda change, y, x: change / (1 - x * x))


def _erfc(x: Term) -> Term:
    tail = 2 * normal_tail(x * math.sqrt(2))
    value = ex.where(x < 0, 2 - tail, tail)
    return sloped(value, x, lambda d, y, x: d * ex.exp(-(x * x)) * (-2 / math.sqrt(math.pi)))


def _hypot(a: Term, b: Term) -> Term:
    large, small = ex.maximum(abs(a), abs(b)), ex.minimum(abs(a), abs(b))
    ratio = ex.where(large == small, 1, small / large)
    endless = (abs(a) == math.inf) | (abs(b) == math.inf)
    value = ex.where(endless, math.inf, large * ex.sqrt(1 + ratio * ratio))
    return defined(value, [a, b], lambda slot, change, y, *sides: change * (sides[slot] / y))


def _logaddexp(a: Term, b: Term) -> Term:
    value = ex.maximum(a, b) + ex.log1p(ex.exp(ex.where(a == b, 0, -abs(a - b))))
    return defined(value, [a, b], lambda n, d, y, *x: d * ex.logistic(x[n] - x[1 - n]))


def _copysign(x: Term, sign: Term) -> Term:
    return ex.copysign(x, sign)


def x_log_y(x: Term, y: Term) -> Term:
    def changed(slot: int, change: Term, _: Term, x: Term, y: Term) -> Term:
        return change * x / y if slot else ex.where((x == 0) & (y <= 0), 0, change * ex.log(y))

    return defined(ex.where((x == 0) & (y == y), 0, x * ex.log(y)), [x, y], changed)


for _name, _function in {
    **{name: getattr(ops, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "erf")},
    **{name: getattr(ops, name) for name in ("sin", "cos", "atan2", "sinh", "cosh", "tanh")},
    "tan": np.tan,
    "atan": np.arctan,
    "sigmoid": ops.sigmoid,
    "exp2": lambda x: 2.0**x,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    **{
        formula.__name__[1:]: partial(evaluated, formula)
        for formula in (_asin, _acos, _asinh, _acosh, _atanh, _erfc, _hypot, _logaddexp)
    },
    "xlogy.Tensor": partial(evaluated, x_log_y),
    "copysign.Tensor": partial(evaluated, _copysign),
}.items():
    converts(_name)(partial(_on_reals, _function))


def _floor(x: Term) -> Term:
    return ex.floor(x)


def _ceil(x: Term) -> Term:
    return -ex.floor(-x)


def truncated(x: Term) -> Term:
    return ex.where(x < 0, _ceil(x), ex.floor(x))


def nearest_even(x: Term) -> Term:
    """A half goes to the even neighbour."""
    below = ex.floor(x)
    rest, odd = x - below, ex.floor(below * 0.5) * 2 != below
    return ex.where((rest > 0.5) | ((rest == 0.5) & odd), _ceil(x), below)


def _rounded(formula: Callable[[Term], Term], x: Variable) -> Variable:
    return evaluated(formula, x) if x.dtype.kind == "f" else x


for _name, _formula in {
    "floor": _floor,
    "ceil": _ceil,
    "trunc": truncated,
    "round": nearest_even,
}.items():
    converts(_name)(partial(_rounded, _formula))
converts("frac")(lambda x: x - _rounded(truncated, x))


def _signum(x: Term) -> Term:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@converts("sign", "sgn")
def _sign(x: Variable) -> Variable:
    """Unlike NumPy's, it is 0 for NaN."""
    return typed(evaluated(_signum, x), x.dtype)


def _finite(x: Term, nan: float, highest: float, lowest: float) -> Term:
    return ex.where(
        x != x, nan, ex.where(x == math.inf, highest, ex.where(x == -math.inf, lowest, x))
    )


@converts("nan_to_num")
def _nan_to_num(x: Variable, nan: float | None, *infinities: float | None) -> Variable:
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    ends = [
        sign * largest if end is None else end
        for sign, end in zip((1, -1), infinities, strict=True)
    ]
    return evaluated(_finite, x, nan or 0, *ends)


def _log_odds(x: Term, margin: float) -> Term:
    if margin >= 0:
        x = ex.where(x < margin, margin, ex.where(x > 1 - margin, 1 - margin, x))
    return sloped(ex.log(x / (1 - x)), x, lambda d, y, x: ex.where(y != y, y, d / (x * (1 - x))))


@converts("logit")
def _logit(x: Variable, eps: float | None) -> Variable:
    return evaluated(_log_odds, real(x), -1 if eps is None else eps)
