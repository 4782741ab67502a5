"""Layers that combine their inputs element by element, with broadcasting.

An extent of 1 stretches to the others', and a vector (channels,) stands for one value per channel.
So a gate of shape (channels,) or (channels, 1, 1) can multiply an image.
"""

import functools
import operator
from collections.abc import Callable
from typing import ClassVar

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core.errors import ShapeError
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask
from lamella.nn._symbol import SampleShape


class _Merge(Layer):
    plannable = True
    input_count: ClassVar[int | None] = None
    stepwise = True

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        widened = _widened(shapes)
        extents = [set(axis) - {1} for axis in zip(*widened, strict=False)]
        if len(set(map(len, widened))) > 1 or any(len(found - {None}) > 1 for found in extents):
            raise ShapeError(
                "it wants inputs whose extents are equal or 1, or vectors with one value per "
                f"channel, got {' and '.join(map(str, shapes))}"
            )
        return tuple(next(iter(found - {None} or found), 1) for found in extents)

    def _combined(
        self, combine: Callable[[Variable, Variable], Variable], *inputs: Variable
    ) -> Variable:
        shapes = [x.shape[1:] for x in inputs]
        self.output_shape(*shapes)
        if len({len(x) for x in inputs}) > 1:
            raise ShapeError(f"it wants batches of one size, got {[len(x) for x in inputs]}")
        pairs = zip(inputs, _widened(tuple(shapes)), strict=True)
        return functools.reduce(combine, [x.reshape(len(x), *shape) for x, shape in pairs])


class BroadcastAdd(_Merge):
    """The sum of the inputs. Unlike `Add`, it broadcasts."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(operator.add, *inputs)


class Subtract(_Merge):
    """The first input minus the second."""

    input_count = 2

    def forward(self, first: Variable, second: Variable) -> Variable:
        return self._combined(operator.sub, first, second)


class Multiply(_Merge):
    """The product of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(operator.mul, *inputs)


class Divide(_Merge):
    """The first input over the second."""

    input_count = 2
    _needs_row_mask = True

    def forward(self, first: Variable, second: Variable, mask: Mask | None = None) -> Variable:
        def divide(above: Variable, below: Variable) -> Variable:
            return above / (mask.apply(below, 1) if mask and mask.fits(below.shape) else below)

        return self._combined(divide, first, second)


class Average(_Merge):
    """The mean of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(operator.add, *inputs) / len(inputs)


class Maximum(_Merge):
    """The largest of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(ops.maximum, *inputs)


class Minimum(_Merge):
    """The smallest of the inputs."""

    def forward(self, *inputs: Variable) -> Variable:
        return self._combined(ops.minimum, *inputs)


def _widened(shapes: tuple[SampleShape, ...]) -> list[SampleShape]:
    rank = max(map(len, shapes))
    return [shape + (1,) * (rank - 1) if len(shape) == 1 else shape for shape in shapes]
