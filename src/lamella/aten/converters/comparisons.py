"""Comparisons, logic, and the ops that choose by them."""

import math
from functools import partial
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.formulas import evaluated, sloped
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import Operand, filled, positions, promoted, result_type, typed
from lamella.autograd.variable import Variable, apply
from lamella.core.dtypes import BOOL, INT32, INT64
from lamella.primitives import expression as ex
from lamella.primitives.derivative import defined
from lamella.primitives.elementwise import Compare, Where
from lamella.primitives.expression import Term

_MOST_EDGES = 64


def _compare(test: np.ufunc, x: Operand, y: Operand) -> Variable:
    return apply(Compare(test), *promoted(x, y))


def _logical(test: np.ufunc, *values: Operand) -> Variable:
    return apply(Compare(test), *[typed(value, BOOL) for value in values])


def _bitwise(test: np.ufunc, *values: Operand) -> Variable:
    require(result_type(*values) == BOOL, "Lamella has bitwise ops only for booleans")
    return _logical(test, *values)


for _name, _test in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _test))
for _name in ("and", "or", "xor"):
    _test = getattr(np, f"logical_{_name}")
    converts(f"logical_{_name}")(partial(_logical, _test))
    for _spelling in (f"bitwise_{_name}", f"__{_name}__"):
        converts(f"{_spelling}.Tensor", f"{_spelling}.Scalar")(partial(_bitwise, _test))
converts("logical_not")(partial(_logical, np.logical_not))
converts("bitwise_not")(partial(_bitwise, np.logical_not))
converts("isnan")(lambda x: x != x)


@converts("isinf")
def _is_infinite(x: Variable) -> Variable:
    return abs(x) == math.inf if x.dtype.kind == "f" else filled(x.shape, False, BOOL)


converts("isposinf")(lambda x: _compare(np.equal, x, math.inf))
converts("isneginf")(lambda x: _compare(np.equal, x, -math.inf))


@converts("isfinite")
def _is_finite(x: Variable) -> Variable:
    return abs(x) < math.inf if x.dtype.kind == "f" else filled(x.shape, True, BOOL)


@converts("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar")
def where(condition: Variable, x: Operand, y: Operand) -> Variable:
    return apply(Where(), typed(condition, BOOL), *promoted(x, y))


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Variable, mask: Variable, value: Operand) -> Variable:
    return where(mask, typed(value, x.dtype), x)


def above_diagonal(rows: int, columns: int, diagonal: int) -> Variable:
    return positions(columns, 1, 2) > positions(rows, 0, 2) + diagonal


@converts("tril")
def _lower_triangle(x: Variable, diagonal: int) -> Variable:
    return masked_fill(x, above_diagonal(x.shape[-2], x.shape[-1], diagonal), 0)


@converts("triu")
def _upper_triangle(x: Variable, diagonal: int) -> Variable:
    return masked_fill(x, ~above_diagonal(x.shape[-2], x.shape[-1], diagonal - 1), 0)


def _clamp(x: Term, low: float, high: float, strict: float) -> Term:
    """It selects the gradient, so that the infinite slope of a root after it makes no NaN."""

    def changed(change: Term, y: Term, x: Term) -> Term:
        return ex.where((x > low) & (x < high) if strict else (x >= low) & (x <= high), change, 0)

    value = x if low == -math.inf else ex.maximum(x, low)
    return sloped(value if high == math.inf else ex.minimum(value, high), x, changed)


def _clamp_between(x: Term, low: Term, high: Term, strict: float) -> Term:
    def changed(slot: int, change: Term, y: Term, x: Term, low: Term, high: Term) -> Term:
        below = (x < low) & (low <= high if strict else low < high)
        part = ex.where(
            ((x >= low) & (x <= high), below, (x > high) | (high < low))[slot], change, 0
        )
        tied = ((x == low) | (x == high), x == low, x == high)[slot]
        return ex.where(tied & (low < high), change * 0.5, part) if strict else part

    return defined(ex.minimum(ex.maximum(x, low), high), [x, low, high], changed)


def _raised(x: Term, low: Term, strict: float) -> Term:
    def changed(slot: int, change: Term, y: Term, x: Term, low: Term) -> Term:
        part = ex.where((x >= low, x < low)[slot], change, 0)
        return ex.where(x == low, change * 0.5, part) if strict else part

    return defined(ex.maximum(x, low), [x, low], changed)


def _lowered(x: Term, high: Term, strict: float) -> Term:
    return -_raised(-x, -high, strict)


@converts("clamp", "clamp.Tensor", "clip", "clip.Tensor")
def clamp(x: Variable, low: Operand | None, high: Operand | None, strict: bool = False) -> Variable:
    """On a bound, x gets the whole gradient. With `strict`, as from PyTorch 2.14 on, it gets none
    if the bound is a number, and shares it with a tensor."""
    bounds = [bound for bound in (low, high) if bound is not None]
    dtype = result_type(x, *bounds)
    x = typed(x, dtype)
    if dtype.kind != "f":
        x = x if low is None else ops.maximum(x, typed(low, dtype))
        return typed(x if high is None else ops.minimum(x, typed(high, dtype)), dtype)
    if not any(isinstance(bound, Variable) for bound in bounds):
        ends = -math.inf if low is None else low, math.inf if high is None else high
        return evaluated(_clamp, x, *ends, strict)
    formula: Any = _lowered if low is None else _raised if high is None else _clamp_between
    return evaluated(formula, x, *[typed(bound, dtype) for bound in bounds], strict)


converts("clamp_min", "clamp_min.Tensor")(lambda x, low, *strict: clamp(x, low, None, *strict))
converts("clamp_max", "clamp_max.Tensor")(lambda x, high, *strict: clamp(x, None, high, *strict))


@converts("bucketize.Tensor")
def _bucket(x: Variable, edges: Variable, narrow: bool, right: bool) -> Variable:
    """It counts the edges that x is not below, so NaN goes into the last bucket."""
    prefer(edges.size <= _MOST_EDGES, "comparing with each of many edges is slow")
    below = _compare(np.less if right else np.less_equal, x.reshape(*x.shape, 1), edges)
    return typed((~below).sum(-1), INT32 if narrow else INT64)
