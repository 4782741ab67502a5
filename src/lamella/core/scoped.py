"""Giving a context variable a value for the length of a block."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


class Scope:
    """Opens a `with` block, or decorates a function.

    Eager code opens several for each layer, and one made by `contextmanager` is much slower.
    """

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)

    def __call__(self, function: _F) -> _F:
        @wraps(function)
        def within(*args: Any, **kwargs: Any) -> Any:
            with Scope(self._variable, self._value):  # Calls may nest, or come from many threads.
                return function(*args, **kwargs)

        return cast(_F, within)
