"""Tries a program on placeholders, at a cost that a stranger's file cannot raise at will."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lamella import aten
from lamella.core.dtypes import Shape
from lamella.core.errors import ShapeError
from lamella.nn.pytorch.programs import Program
from lamella.nn.pytorch.running import naming
from lamella.nn.symbol import SampleShape, fits

# Some ops make a table as long as an axis, or as large as an image, while they are recorded.
_LONGEST_AXIS = 2**16
_MOST_AT_ONCE, _MOST_IN_ALL = 2**24, 2**30
# To record a call takes as long as to make a table of so many elements.
_CALL = 2**14
_OPEN_END = 2**63 - 1
#: The ops in which a float sets a size, those whose tables span all axes, and those with a window.
_SCALING = ("arange", "upsample")
_SCATTERING = ("scatter", "index", "unpool")
_SLIDING = ("pool", "unfold", "col")


def try_out(
    program: Program, operands: Sequence[Any], outputs: Sequence[SampleShape]
) -> tuple[Shape, ...] | None:
    """The shape of a sample of each output. It raises if a call or a result is wrong.

    Where sizes are large, it leaves the rest untried and gives None.
    """
    tensors = [aten.Tensor(x.shape, x.dtype.name) for x in operands]
    known: dict[Any, Any] = dict(zip(program.graph.inputs, tensors, strict=True))
    spent, batch = 0.0, len(operands[0])
    for node in program.graph.nodes:
        size = _size(node.op, aten.substituted(node.args, known.__getitem__))
        spent += max(size, _CALL)
        if size > _MOST_AT_ONCE or spent > _MOST_IN_ALL:
            return None
        with naming(node, program.module_of(node)):
            known.update(zip(node.outputs, aten.probe(node, known), strict=True))
    results = list(map(known.__getitem__, program.graph.outputs))
    for y, wanted in zip(results, outputs, strict=True):
        if not isinstance(y, aten.Tensor):
            raise ShapeError("each output of its program must be a tensor")
        if not fits(y.shape, (batch, *wanted)):
            raise ShapeError(f"a batch of {batch} gives {y.shape}, not samples of {wanted}")
    return tuple(y.shape[1:] for y in results)


def _size(op: str, args: tuple[Any, ...]) -> float:
    """A bound on the elements that a call may make as it is recorded."""
    shapes = [x.shape for x in _within(args) if isinstance(x, aten.Tensor)]
    lists: list[Any] = [
        x for x in _within(args) if isinstance(x, tuple | str) and type(x) is not aten.Tensor
    ]
    numbers = [x for x in _within(args) if type(x) in (int, float) and x != _OPEN_END]
    extents = [*(n for shape in shapes for n in shape), *filter(_is_extent, numbers)]
    longest = max(map(abs, extents), default=1)
    if max(longest, *map(len, lists)) > _LONGEST_AXIS:
        return math.inf
    whole = _is_any(op, _SCATTERING)
    image = max([math.prod(shape if whole else shape[-3:]) for shape in shapes], default=1)
    listed = max(math.prod(max(abs(n), 1) for n in group if _is_extent(n)) for group in lists)
    sizes = [image * listed if _is_any(op, _SLIDING) else image, listed]
    if _is_any(op, _SCALING):
        sizes.append(longest * math.prod(max(abs(n), 1 / abs(n)) for n in numbers if _is_factor(n)))
    cubes = [shape for shape in shapes if len(shape) == 3]
    if "lstm" in op and len(cubes) == 3 and cubes[1] != cubes[2]:
        # Its two states differ, so it has a projection, and each step of each layer is a call.
        sizes.append(_CALL * max(cubes[0][:2]) * cubes[1][0])
    return max(sizes)


def _within(value: Any) -> Iterator[Any]:
    """Itself and all that it holds, down to the tensors."""
    yield value
    for item in value if type(value) is tuple else ():
        yield from _within(item)


def _is_any(op: str, kinds: Sequence[str]) -> bool:
    return any(kind in op for kind in kinds)


def _is_extent(value: Any) -> bool:
    return type(value) is int and value != _OPEN_END


def _is_factor(value: Any) -> bool:
    return type(value) is float and value != 0
