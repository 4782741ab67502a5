"""Where a value has its time steps. Each op works that out for its result from its operands.

This is how a sequence stays a sequence, and keeps its mask, through any arithmetic. What the type
and the masks mean is the business of `nn.masking`.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lamella.autograd.keys import Key
from lamella.core.array import Array
from lamella.core.dtypes import Shape
from lamella.core.op import Op
from lamella.primitives.gather import Gather, Scatter
from lamella.primitives.movement import Concat, Reshape, Roll

serial_numbers = itertools.count()
#: What an integer or a slice gives if it takes no step but the first.
_FIRST = (0, range(1), range(0))


class TimeAxis(NamedTuple):
    """Time as a stride and not as an axis, so that it survives being merged with other axes."""

    #: The elements from one step to the next in row-major order. Zero once the steps have been
    #: reduced, or one has been picked.
    stride: int
    length: int
    #: The `nn.InputType` that a layer gave it, if it is a sequence.
    type: Any = None
    #: A step is real if it is so in all of these.
    masks: tuple[Any, ...] = ()
    #: Whether an op has computed on it, after which the padding may hold anything.
    computed: bool = False
    #: Whether its steps or its samples have been reordered, which the masks have not.
    reordered: bool = False
    #: Rises with each one that is made, which tells a call's own from older ones.
    serial: int = -1

    @classmethod
    def on(cls, shape: Shape, axis: int, **fields: Any) -> "TimeAxis":
        return cls(_stride(shape, axis), shape[axis], serial=next(serial_numbers), **fields)

    def is_on(self, shape: Shape, axis: int) -> bool:
        """Whether it is this axis, and all of it."""
        return shape[axis : axis + 1] == (self.length,) and self.stride == _stride(shape, axis)

    def removed(self) -> "TimeAxis":
        return self._replace(stride=0)

    def after(self, op: Op | Key, operand: int, before: Shape, after: Shape) -> "TimeAxes":
        """What becomes of it in the result of an op.

        A `removed` one with masks stays in all later results, as a sign that padding has counted.
        """
        if isinstance(op, Reshape):
            return (self,)
        time = self._replace(computed=True)
        if not self.stride:
            return (time,)
        axis = self._within(before)
        if axis is None:  # It is spread over several axes.
            kept = (op.kept_axis(operand, n, before, after) == n for n in range(len(before)))
            return (time if before == after and all(kept) else time.removed(),)
        part = _taken(op, operand, axis)
        new = op.kept_axis(operand, axis, before, after)
        if new is None or after[new] == 1 < before[axis]:
            # Real steps come first, so no padding goes into the first of them.
            first = isinstance(part, int | slice) and range(before[axis])[part] in _FIRST
            return (time.removed()._replace(masks=()) if first else time.removed(),)
        time = time._replace(stride=self.stride // _stride(before, axis) * _stride(after, new))
        if self.is_on(before, axis):
            time = time._replace(length=after[new])
        elif after[new] != before[axis]:
            return ()  # It has been mixed into features.
        samples = _taken(op, operand, 0) if axis == 2 else slice(None)
        if self.masks and (_reorders(part) or _reorders(samples)):
            return time._replace(reordered=True), self.removed()
        return (time, self.removed()) if self.masks and op.mixes(axis) else (time,)

    def _within(self, shape: Shape) -> int | None:
        """The axis that holds it, perhaps with something else."""
        # A single step fits several axes, of which the usual one is tried first.
        for axis in (2, *range(len(shape))):
            if self.is_on(shape, axis):
                return axis
        span = self.stride * max(self.length, 1)
        for axis in range(len(shape)):
            if not self.stride % _stride(shape, axis) and not _stride(shape, axis - 1) % span:
                return axis
        return None


TimeAxes = tuple[TimeAxis, ...]


def follow(op: Op | Key, operands: Sequence[tuple[int, Shape, TimeAxes]], shape: Shape) -> TimeAxes:
    """Those of a result of this shape, from each operand's position, shape and time axes."""
    axes = merged(
        found
        for operand, before, given in operands
        for time in given
        for found in time.after(op, operand, before, shape)
    )
    if isinstance(op, Concat) and all(before[op.axis] == 1 for _, before, _ in operands):
        # A loop over the steps stacks them again.
        stride, length = _stride(shape, op.axis), shape[op.axis]
        return merged(t._replace(stride=stride) if t[:2] == (0, length) else t for t in axes)
    return axes


def merged(axes: Iterable[TimeAxis]) -> TimeAxes:
    """One for each place."""
    places: dict[tuple[int, int, bool], TimeAxis] = {}
    for time in axes:
        place = (time.stride, time.length, not time.stride and bool(time.masks))
        other = places.setdefault(place, time)
        if other is time:
            continue
        older, newer = (other, time) if other.serial <= time.serial else (time, other)
        if time.stride:  # Else the older one is state that a layer has kept from another batch.
            masks = {id(mask.values): mask for mask in (*older.masks, *newer.masks)}
            newer = newer._replace(
                type=newer.type or older.type,
                masks=tuple(masks.values()),
                computed=any(each.computed and each.masks for each in (older, newer)),
                reordered=any(each.reordered and each.masks for each in (older, newer)),
            )
        places[place] = newer
    return tuple(places.values())


def _taken(op: Op | Key, operand: int, axis: int) -> Any:
    """What is taken along an axis: an integer, a slice, an Array, or None for any positions."""
    if isinstance(op, Key):
        return slice(None) if operand else op.parts[axis]
    moved = not operand and (
        (isinstance(op, Gather) and axis in op.picked)
        or (isinstance(op, Scatter) and axis not in op.gather.axes)
        or (isinstance(op, Roll) and op.shifts[axis])
    )
    return None if moved else slice(None)


def _reorders(part: Any) -> bool:
    """Whether a part of an index takes positions out of order, or counts them from the end."""
    if isinstance(part, slice):
        return (part.step or 1) < 0 or (part.start or 0) < 0
    return part is None or (isinstance(part, Array) and part.ndim > 0)


@lru_cache(maxsize=1024)
def _stride(shape: Shape, axis: int) -> int:
    return math.prod([extent or 1 for extent in shape[axis + 1 :]])
