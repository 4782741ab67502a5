"""An op's settings, taken apart into the numbers that may follow the sizes, and the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.sizes import Extent, larger, like_tuple
from lamella.core.op import Op
from lamella.primitives.attention import Attention
from lamella.primitives.movement import Slice
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.resample import Padded, Sliced
from lamella.primitives.steps import Rule
from lamella.primitives.window import Window

#: `solve(numbers, hints)`: the formula for a number, from its value in each trial.
Solve = Callable[[Sequence[int], Sequence[Extent]], Extent]
# These hold whole numbers that are no sizes.
_AXES = ("axis", "axes", "along", "role")


def outline(item: Any) -> Any:
    """What two ops have in common if they differ only by sizes."""
    if _is_number(item) or isinstance(item, Rule):
        return None
    if isinstance(item, tuple):
        return tuple(map(outline, item))
    if isinstance(item, Pointwise):  # Its numbers are found in its expression.
        return item.name
    if isinstance(item, Attention):  # Its scale follows the features, which may be free.
        item = replace(item, scale=1.0)
    if is_dataclass(item):
        own = ((f.name, getattr(item, f.name)) for f in fields(item) if f.name != "complaint")
        return type(item), *(value if name in _AXES else outline(value) for name, value in own)
    if isinstance(item, Op):
        return type(item), outline(tuple(vars(item).items()))
    # A function may be made anew in each call, and NaN equals nothing.
    return getattr(item, "__code__", None) or repr(item)


def solved(items: Sequence[Any], solve: Solve, hints: Sequence[Extent] = ()) -> Any:
    """One op or setting for all trials, from those of each, which have one outline."""
    first = items[0]
    if isinstance(first, Rule) or all(item is first for item in items):
        return first
    if _is_number(first):
        return solve(items, hints)
    if isinstance(first, tuple):
        return like_tuple(first, [solved(each, solve, hints) for each in zip(*items, strict=True)])
    if not is_dataclass(first) or all(item == first for item in items):
        return first
    found: dict[str, Any] = {}
    for name in _in_solving_order(first):
        each = [getattr(item, name) for item in items]
        if name == "steps" and isinstance(first, Slice):
            found[name] = _steps(items, solve)
        elif name == "step" and isinstance(first, Sliced):
            found[name] = solve(_told([x.length for x in items], each), ())
        else:
            found[name] = solved(each, solve, [*hints, *_hints(first, name, found)])
    return replace(first, **found)


def same_padding(size: Extent, reach: int, stride: int) -> tuple[Extent, Extent]:
    total = larger(reach - 1 - (size - 1) % stride, 0)
    return total // 2, total - total // 2


def _is_number(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _in_solving_order(item: Any) -> list[str]:
    """A window's output follows from all the rest."""
    return sorted((field.name for field in fields(item)), key=lambda name: name == "output")


def _steps(slices: Sequence[Slice], solve: Solve) -> tuple[Extent, ...]:
    extents, steps = zip(*(x.shape for x in slices), strict=True), [x.steps for x in slices]
    return tuple(
        solve(_told(*pair), ()) for pair in zip(extents, zip(*steps, strict=True), strict=True)
    )


def _told(extents: Sequence[int], steps: Sequence[int]) -> list[int]:
    """A slice of one position does not tell its step."""
    usual = steps[int(np.argmax(extents))]
    return [step if extent > 1 else usual for extent, step in zip(extents, steps, strict=True)]


def _hints(item: Any, name: str, found: dict[str, Any]) -> Iterator[Extent]:
    if isinstance(item, Padded) and name == "before":
        yield (found["length"] - found["size"]) // 2
    if not isinstance(item, Window) or name not in ("before", "after", "output"):
        return
    for axis, size in enumerate(found["input"]):
        kernel, stride, dilation = (found[key][axis] for key in ("kernel", "stride", "dilation"))
        reach = (kernel - 1) * dilation + 1
        if name != "output":
            yield from same_padding(size, reach, stride)
        else:
            yield (size + found["before"][axis] + found["after"][axis] - reach) // stride + 1
