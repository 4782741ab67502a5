"""Giving a context variable a value for the length of a block."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])


class Scope(AbstractContextManager[None], Protocol):
    """Opens a `with` block, or decorates a function."""

    def __call__(self, function: _F, /) -> _F: ...


@contextmanager
def assigned(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
