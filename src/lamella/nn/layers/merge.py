"""Layers that make one result of several inputs.

All but `Add` and `Concat` broadcast: an extent of 1 stretches to the others', and a vector
(channels,) stands for one value per channel. So a gate of shape (channels,) or (channels, 1, 1) can
multiply an image.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.layer import Layer
from lamella.nn.masking import mask_of, with_mask
from lamella.nn.masks import TIME_AXIS, Mask, Masks, aligned, common_mask
from lamella.nn.symbol import SampleShape, Symbol


class Add(Layer):
    """The sum of inputs of one shape. Nothing is broadcast."""

    plannable = stepwise = True
    input_count = None

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        return _common_shape(shapes, "it wants inputs of one shape")

    def forward(self, *inputs: Variable) -> Variable:
        self.output_shape(*(x.shape for x in inputs))
        return functools.reduce(operator.add, inputs)

    def _cost_per_row(self, training: bool) -> int | None:
        return 0


class Concat(Layer):
    """Joins inputs along `axis`, counted with the batch as axis 0: the channels, by default."""

    plannable = True
    input_count = None

    def __init__(self, axis: int = 1, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis)

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        axis = checks.axis(self.axis, len(shapes[0]) + 1) - 1
        if axis < 0:
            raise ArgumentError("it cannot join along the batch axis")
        wish = f"it wants shapes that differ only on axis {self.axis}"
        shape = _common_shape(shapes, wish, ignore=axis)
        extents = [other[axis] for other in shapes]
        total = None if None in extents else sum(extent or 0 for extent in extents)
        return (*shape[:axis], total, *shape[axis + 1 :])

    def forward(self, *inputs: Variable, masks: Masks = ()) -> Variable:
        if not any(masks):
            return ops.concat(inputs, self.axis)
        mask = common_mask(masks)
        if checks.axis(self.axis, inputs[0].ndim) == TIME_AXIS:
            # The padding between two parts moves to the end.
            joined = ops.concat(inputs, self.axis)
            parts = [
                np.ones(x.shape[:3:2]) if own is None else own.values
                for x, own in zip(inputs, masks, strict=True)
            ]
            joined, mask = Mask(ops.concat(parts, 1) > 0).pack(joined)
            mask = mask.replace(origin=None)
        else:
            joined = ops.concat(aligned(inputs, masks, mask), self.axis)
        return with_mask(joined, mask)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask_of(y)

    def _cost_per_row(self, training: bool) -> int | None:
        return 0 if self.axis == 1 else None


class _Broadcasting(Layer):
    plannable = stepwise = True
    input_count: ClassVar[int | None] = None

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        widened = _widened(shapes)
        extents = [set(axis) - {1} for axis in zip(*widened, strict=False)]
        if len(set(map(len, widened))) > 1 or any(len(found - {None}) > 1 for found in extents):
            raise ShapeError(
                "it wants inputs whose extents are equal or 1, or vectors with one value per "
                f"channel, got {' and '.join(map(str, shapes))}"
            )
        return tuple(next(iter(found - {None} or found), 1) for found in extents)

    def _cost_per_row(self, training: bool) -> int | None:
        return 0

    def _combined(
        self, combine: Callable[[Variable, Variable], Variable], *inputs: Variable
    ) -> Variable:
        shapes = [x.shape[1:] for x in inputs]
        self.output_shape(*shapes)
        if len({len(x) for x in inputs}) > 1:
            raise ShapeError(f"it wants batches of one size, got {[len(x) for x in inputs]}")
        pairs = zip(inputs, _widened(tuple(shapes)), strict=True)
        return functools.reduce(combine, [x.reshape(len(x), *shape) for x, shape in pairs])


class BroadcastAdd(_Broadcasting):
    """The sum of the inputs. Unlike `Add`, it broadcasts."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(operator.add, *inputs)


class Subtract(_Broadcasting):
    """The first input minus the second."""

    input_count = 2

    def forward(self, first: Variable, second: Variable) -> Variable:
        return self._combined(operator.sub, first, second)


class Multiply(_Broadcasting):
    """The product of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(operator.mul, *inputs)


class Divide(_Broadcasting):
    """The first input over the second."""

    input_count = 2
    needs_row_mask = True

    def forward(self, first: Variable, second: Variable, mask: Mask | None = None) -> Variable:
        def divide(above: Variable, below: Variable) -> Variable:
            return above / (mask.apply(below, 1) if mask and mask.fits(below.shape) else below)

        return self._combined(divide, first, second)


class Average(_Broadcasting):
    """The mean of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(operator.add, *inputs) / len(inputs)


class Maximum(_Broadcasting):
    """The largest of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(ops.maximum, *inputs)


class Minimum(_Broadcasting):
    """The smallest of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(ops.minimum, *inputs)


class MatMul(Layer):
    """The matrix product of the last two axes of two inputs. Their other axes broadcast."""

    plannable = True
    input_count = 2

    def output_shape(self, first: SampleShape, second: SampleShape) -> SampleShape:
        stacks = [set(axis) - {1} for axis in zip(first[:-2], second[:-2], strict=False)]
        pairs = [*stacks, {*first[-1:], *second[-2:-1]}]
        if not 2 <= len(first) == len(second) or any(len(found - {None}) > 1 for found in pairs):
            raise ShapeError(
                "it wants shapes (..., rows, n) and (..., n, columns) with as many axes, "
                f"got {first} and {second}"
            )
        stack = (next(iter(found - {None} or found), 1) for found in stacks)
        return (*stack, first[-2], second[-1])

    def output_kind(self, *parents: Symbol) -> None:
        return None

    def forward(self, first: Variable, second: Variable, masks: Masks = ()) -> Variable:
        if any(masks):
            raise ArgumentError("it takes no mask; run each sample at its own length")
        self.output_shape(first.shape[1:], second.shape[1:])
        return first @ second


def _widened(shapes: tuple[SampleShape, ...]) -> list[SampleShape]:
    rank = max(map(len, shapes))
    return [shape + (1,) * (rank - 1) if len(shape) == 1 else shape for shape in shapes]


def _common_shape(shapes: Sequence[SampleShape], wish: str, ignore: int = -1) -> SampleShape:
    """The shape that all agree on, where a free length agrees with any."""
    extents = [set(axis) - {None} for axis in zip(*shapes, strict=False)]
    clash = any(len(found) > 1 for axis, found in enumerate(extents) if axis != ignore)
    if clash or len(set(map(len, shapes))) > 1:
        raise ShapeError(f"{wish}, got {' and '.join(map(str, shapes))}")
    return tuple(found.pop() if found else None for found in extents)
