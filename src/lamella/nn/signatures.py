"""What constructors and users' methods take, and errors for calls that do not fit."""

import inspect
from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from lamella.core.errors import ArgumentTypeError, LamellaError


class Constructed(ABCMeta):
    """Turns arguments that a constructor does not take into an error that shows those it does."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except TypeError as error:
            if isinstance(error, LamellaError) or ".__init__() " not in str(error):
                raise
            signature = inspect.signature(cls.__init__)  # type: ignore[misc]
            plain = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
            usage = f"{cls.__name__}{inspect.Signature(plain[1:])}"
            raise ArgumentTypeError(f"{error}; the form is {usage}") from error


class _ArgumentsChecked:
    """Around the call of a user's method. A TypeError from within the method is left as it is."""

    def __enter__(self) -> None: ...

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        if kind is TypeError and not trace.tb_next:
            raise ArgumentTypeError(str(error)) from None


ARGUMENTS_CHECKED = _ArgumentsChecked()


def invoke(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with ARGUMENTS_CHECKED:
        return method(*args, **kwargs)


def accepts(method: Callable[..., Any], *arguments: str) -> bool:
    """Whether it takes any of these."""
    return not _parameters(getattr(method, "__func__", method)).isdisjoint(arguments)


@lru_cache(maxsize=1024)
def parameters_of(kind: type) -> dict[str, inspect.Parameter]:
    """The constructor's named arguments, with those that it hands to its base as `**options`."""
    found: dict[str, inspect.Parameter] = {}
    for base in kind.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def is_built_in(method: Callable[..., Any]) -> bool:
    return str(method.__module__).startswith("lamella.")


@lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    """Their names, with "**" for one that takes any keyword."""
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if item.kind is item.VAR_KEYWORD else item.name for item in parameters)
