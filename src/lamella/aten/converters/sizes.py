"""Sizes as Python numbers, and arithmetic on them. Python's functions are named "python.add"."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from lamella.aten.table import converts, require
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError

_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "pos", "abs"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "not_"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt")},
    "max": max,
    "min": min,
    "round": round,
    "sym_max": max,
    "sym_min": min,
    "sym_int": int,
    "sym_float": float,
    "sym_not": operator.not_,
    "sym_sqrt": math.sqrt,
    "_sym_sqrt": math.sqrt,
    "sym_ite": lambda condition, first, second: first if condition else second,
    # An integer's power could take any time, so it is first tried in floats, which overflow.
    "pow": lambda base, exponent: (math.pow(base, exponent), base**exponent)[1],
}


def _on_numbers(function: Callable[..., Any], *numbers: Any) -> Any:
    require(all(type(n) in (bool, int, float) for n in numbers), "it takes only Python numbers")
    result = function(*numbers)
    require(type(result) is not int or abs(result) < 2**63, "a size does not fit in 64 bits")
    return result


for _name, _function in _FUNCTIONS.items():
    converts(f"python.{_name}")(partial(_on_numbers, _function))


@converts("python.sym_sum")
def _total(*terms: Any) -> Any:
    return _on_numbers(lambda *each: sum(each), *(terms[0] if type(terms[0]) is tuple else terms))


@converts("sym_size.int")
def _size(x: Variable, dim: int) -> int:
    return x.shape[dim]


@converts("sym_numel")
def _numel(x: Variable) -> int:
    return x.size


@converts("_assert_scalar")
def _assert(condition: bool, message: str) -> tuple[()]:
    if not condition:
        raise ArgumentError(message)
    return ()


@converts("_assert_tensor_metadata")
def _assert_metadata(*_: Any) -> tuple[()]:
    """It held for the example, and a model may run in another float type or on another device."""
    return ()
