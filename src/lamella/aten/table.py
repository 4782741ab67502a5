"""The table that says, for each ATen op, how Lamella's ops give its meaning."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from lamella.aten.graph import Node, Ref, substituted
from lamella.core.errors import LamellaError

#: Takes the schema's arguments in order, with Variables for tensors. It gives one result, or a
#: sequence of them, in which a function of no arguments stands for one that is seldom read.
Converter = Callable[..., Any]
_C = TypeVar("_C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
#: The ops whose results may lie in the memory of their first argument.
VIEWS: set[str] = set()
#: For each op that overwrites arguments, their positions.
WRITES: dict[str, tuple[int, ...]] = {}
#: Whether PyTorch is at hand to run what would be slow here.
only_native: ContextVar[bool] = ContextVar("lamella_only_native", default=False)


class Unsupported(LamellaError, NotImplementedError):  # noqa: N818
    """Lamella cannot give PyTorch's meaning to a call. The message is the reason."""


def converts(*ops: str, view: bool = False, writes: tuple[int, ...] = ()) -> Callable[[_C], _C]:
    """Enters a converter. An op that is named without an overload is the ".default" one."""

    def enter(converter: _C) -> _C:
        for op in ops:
            name = op if "." in op else f"{op}.default"
            assert name not in CONVERTERS, name
            CONVERTERS[name] = converter
            if view:
                VIEWS.add(name)
            if writes:
                WRITES[name] = writes
        return converter

    return enter


def knows(op: str) -> bool:
    """Whether there is a converter. It may still decline some arguments, which `probe` tells."""
    return op in CONVERTERS


def require(condition: object, reason: str) -> None:
    """Declines the call unless the condition holds."""
    if not condition:
        raise Unsupported(reason)


def prefer(condition: object, reason: str) -> None:
    """Unless the condition holds, the call is right but slow, and PyTorch keeps it if it can."""
    require(condition or not only_native.get(), reason)


def converted(node: Node, value_of: Callable[[Ref], Any], wanted: Sequence[bool]) -> list[Any]:
    """A result for each of the node's outputs, or None for one that is not wanted."""
    require(node.op in CONVERTERS, f"Lamella has no {node.op}")
    given = CONVERTERS[node.op](*substituted(node.args, value_of))
    results = given if isinstance(given, list | tuple) else [given]
    require(not any(wanted[len(results) :]), f"{node.op} gives only {len(results)} result(s) here")
    return [
        None if not read else results[slot]() if callable(results[slot]) else results[slot]
        for slot, read in enumerate(wanted)
    ]
