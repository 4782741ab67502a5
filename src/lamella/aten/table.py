"""The table that says, for each ATen op, how Lamella's ops give its meaning."""

from collections.abc import Callable
from typing import Any, TypeVar

from lamella.core.errors import LamellaError

#: Takes the schema's arguments in order, with Variables for tensors. It gives one result, or a
#: sequence of them, in which a function of no arguments stands for one that is seldom read.
Converter = Callable[..., Any]
_C = TypeVar("_C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}


class Unsupported(LamellaError, NotImplementedError):  # noqa: N818
    """Lamella cannot give PyTorch's meaning to a call. The message is the reason."""


def converts(*ops: str) -> Callable[[_C], _C]:
    """Enters a converter. An op that is named without an overload is the ".default" one."""

    def enter(converter: _C) -> _C:
        for op in ops:
            name = op if "." in op else f"{op}.default"
            assert name not in CONVERTERS, name
            CONVERTERS[name] = converter
        return converter

    return enter


def knows(op: str) -> bool:
    """Whether there is a converter. It may still decline some arguments, which `probe` tells."""
    return op in CONVERTERS


def require(condition: object, reason: str) -> None:
    """Declines the call unless the condition holds."""
    if not condition:
        raise Unsupported(reason)
