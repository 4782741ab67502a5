"""The words and numbers of TMVA's option strings. Unlike TMVA, nothing is skipped or guessed."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentError
from lamella.core.spelling import suggest

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}
_LONGEST_FORMULA = 200


@contextmanager
def within(place: str) -> Iterator[None]:
    """Puts `place` in front of the message of an error from within."""
    try:
        yield
    except ArgumentError as error:
        error.args = (f"{place}: {error}",)
        raise


def parts(text: str, separator: str) -> list[str]:
    """Strings that were pieced together in C++ often have a separator too many."""
    return [part.strip() for part in text.split(separator) if part.strip()]


def choice(what: str, text: str, known: Collection[str]) -> str:
    if text not in known:
        raise ArgumentError(f"{text!r} is no {what}; {suggest(text, known)}")
    return text


def settings(what: str, pairs: Iterable[tuple[str, str]], known: Collection[str]) -> dict[str, str]:
    """By the known spelling of each key, whose case does not matter."""
    spellings = {key.casefold(): key for key in known}
    found: dict[str, str] = {}
    for given, value in pairs:
        key = choice(what, spellings.get(given.strip().casefold(), given.strip()), known)
        if key in found:
            raise ArgumentError(f"{key} is given twice")
        found[key] = value.strip()
    return found


def number(what: str, text: str, least: float = 0, most: float = math.inf) -> float:
    try:
        value = float(text)
    except ValueError:
        raise ArgumentError(f"{what} must be a number, got {text!r}") from None
    return checks.number(what, value, least, most)


def integer(what: str, text: str, least: int = 1, most: float = 2**31) -> int:
    value = number(what, text, least, most)
    if not value.is_integer():
        raise ArgumentError(f"{what} must be a whole number, got {text!r}")
    return int(value)


def formula(text: str, variables: int) -> int:
    """Arithmetic in N, the number of variables, rounded towards zero."""

    def value(node: Any) -> float:
        match node:
            case ast.Constant(value=int(constant) | float(constant)):
                return float(constant)
            case ast.Name(id="N" | "n"):
                return variables
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
        raise KeyError

    try:
        if len(text) <= _LONGEST_FORMULA and set(text) <= set("0123456789.Nn+-*/^() "):
            return int(value(ast.parse(text.replace("^", "**"), mode="eval").body))
    except (SyntaxError, KeyError, ArithmeticError, ValueError):
        pass
    raise ArgumentError(f"a width is a number, or arithmetic in N such as (N+10)*2; got {text!r}")
