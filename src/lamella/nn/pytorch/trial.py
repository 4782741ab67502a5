"""Tries a program on placeholders, at a cost that a stranger's file cannot raise at will."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.compiler.tracing import record
from lamella.core.array import Array
from lamella.core.errors import ShapeError
from lamella.nn.pytorch.programs import Program
from lamella.nn.pytorch.running import run
from lamella.nn.symbol import fits

# Some ops make a table as long as an axis, or as large as an operand, while they are recorded.
_LONGEST_AXIS = 2**16
_MOST_AT_ONCE, _MOST_IN_ALL = 2**24, 2**30
_OPEN_END = 2**63 - 1
#: The ops in which a float sets a size.
_SCALING = ("arange", "upsample")


class _TooLargeError(Exception):
    pass


def try_out(root: Any, program: Program, operands: Sequence[Variable], batch: int) -> None:
    """Raises if a call or a result is wrong. Where sizes are large, it leaves the rest untried."""
    spent = 0

    def before(op: str, args: tuple[Any, ...]) -> None:
        nonlocal spent
        size = _size(op, args)
        spent += size
        if size > _MOST_AT_ONCE or spent > _MOST_IN_ALL:
            raise _TooLargeError

    def trial(_: Sequence[Array]) -> list[Array]:
        for y, wanted in zip(run(root, program, operands, before), root.outputs, strict=True):
            if not fits(y.shape, (batch, *wanted)):
                raise ShapeError(f"a batch of {batch} gives {y.shape}, not samples of {wanted}")
        return []

    with suppress(_TooLargeError), grad_mode(False):
        record(trial, [])


def _size(op: str, args: tuple[Any, ...]) -> float:
    """A bound on the elements that a call may make as it is recorded."""
    groups = [group.shape if isinstance(group, Variable) else group for group in _groups(args)]
    numbers = [n for group in groups for n in group if type(n) in (int, float) and n != _OPEN_END]
    longest = max([abs(n) for n in numbers if type(n) is int], default=1)
    if longest > _LONGEST_AXIS or any(len(group) > _LONGEST_AXIS for group in groups):
        return math.inf
    sizes = [math.prod(max(abs(n), 1) for n in group if _is_extent(n)) for group in groups]
    if any(word in op for word in _SCALING):
        sizes.append(longest * math.prod(max(abs(n), 1 / abs(n)) for n in numbers if _is_factor(n)))
    return max(sizes)


def _groups(value: Any) -> Iterator[Any]:
    if isinstance(value, Variable | tuple | str):
        yield value
    for item in value if isinstance(value, tuple) else ():
        yield from _groups(item)


def _is_extent(value: Any) -> bool:
    return type(value) is int and value != _OPEN_END


def _is_factor(value: Any) -> bool:
    return type(value) is float and value != 0
