"""Dropout."""

from collections.abc import Callable
from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.execute import feed
from lamella.ops.arrays import as_float
from lamella.primitives.dropout import DRAW, Dropout, next_draw


def dropout(x: Any, p: float = 0.5) -> Variable:
    """Zeroes each element with probability p and divides the others by 1 - p."""
    probability = checks.number("the dropout probability", p, 0, 1)
    return dropout_with(as_float(x), lambda: probability)


def dropout_with(x: Variable, probability: Callable[[], float]) -> Variable:
    """Dropout whose probability a replay asks for at every step."""
    return apply(Dropout(), x, Variable(feed(DRAW, lambda: next_draw(probability()))))
