"""Tries a program on placeholders, at a cost that a stranger's file cannot raise at will."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lamella import aten
from lamella.core.errors import ShapeError
from lamella.nn.pytorch.programs import Program
from lamella.nn.pytorch.running import naming
from lamella.nn.symbol import SampleShape, fits

# Some ops make a table as long as an axis, or as large as an operand, while they are recorded.
_LONGEST_AXIS = 2**16
_MOST_AT_ONCE, _MOST_IN_ALL = 2**24, 2**30
_OPEN_END = 2**63 - 1
#: The ops in which a float sets a size.
_SCALING = ("arange", "upsample")


def try_out(program: Program, operands: Sequence[Any], outputs: Sequence[SampleShape]) -> None:
    """Raises if a call or a result is wrong. Where sizes are large, it leaves the rest untried."""
    tensors = [aten.Tensor(x.shape, x.dtype.name) for x in operands]
    known: dict[Any, Any] = dict(zip(program.graph.inputs, tensors, strict=True))
    spent, batch = 0.0, len(operands[0])
    for node in program.graph.nodes:
        size = _size(node.op, aten.substituted(node.args, known.__getitem__))
        spent += size
        if size > _MOST_AT_ONCE or spent > _MOST_IN_ALL:
            return
        with naming(node, program.module_of(node)):
            known.update(zip(node.outputs, aten.probe(node, known), strict=True))
    for y, wanted in zip(map(known.get, program.graph.outputs), outputs, strict=True):
        if not isinstance(y, aten.Tensor):
            raise ShapeError("each output of its program must be a tensor")
        if not fits(y.shape, (batch, *wanted)):
            raise ShapeError(f"a batch of {batch} gives {y.shape}, not samples of {wanted}")


def _size(op: str, args: tuple[Any, ...]) -> float:
    """A bound on the elements that a call may make as it is recorded."""
    groups = list(_groups(args))
    numbers = [n for group in groups for n in group if type(n) in (int, float) and n != _OPEN_END]
    longest = max([abs(n) for n in numbers if type(n) is int], default=1)
    if longest > _LONGEST_AXIS or any(len(group) > _LONGEST_AXIS for group in groups):
        return math.inf
    sizes = [math.prod(max(abs(n), 1) for n in group if _is_extent(n)) for group in groups]
    if any(word in op for word in _SCALING):
        sizes.append(longest * math.prod(max(abs(n), 1 / abs(n)) for n in numbers if _is_factor(n)))
    return max(sizes)


def _groups(value: Any) -> Iterator[Any]:
    """Each tuple within it, such as a tensor's shape, and each text."""
    if isinstance(value, tuple | str):
        yield value
    for item in value if isinstance(value, tuple) else ():
        yield from _groups(item)


def _is_extent(value: Any) -> bool:
    return type(value) is int and value != _OPEN_END


def _is_factor(value: Any) -> bool:
    return type(value) is float and value != 0
