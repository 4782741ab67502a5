"""Variables that carry no gradient, and may be computed only when they are read."""

from collections.abc import Callable
from functools import cache
from typing import Any

from lamella.autograd import tape
from lamella.autograd.variable import Variable, as_variable
from lamella.core.array import Array
from lamella.core.errors import ArgumentTypeError
from lamella.core.recording import unrecorded


def constant(value: Any) -> Variable:
    """A Variable that carries no gradient. Given a function, it is a `lazy` one."""
    return lazy(value) if callable(value) else Variable(value)


def lazy(compute: Callable[[], Any]) -> Variable:
    """A constant that calls `compute` when it is first read, and never if it is not.

    If `compute` raises, so does every read: it can stand in a branch that must not be taken.
    """
    if not callable(compute):
        raise ArgumentTypeError(f"lazy takes a function of no arguments, got {compute!r}")

    @cache
    def read() -> Array:
        with tape.no_grad(), unrecorded():
            return as_variable(compute()).data

    return Variable.deferred(read)
