"""Layers that join inputs without broadcasting."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn._layer import Layer
from lamella.nn._mask import TIME_AXIS, Mask
from lamella.nn._masking import Masks, aligned, common_mask, note_masks
from lamella.nn._symbol import SampleShape


class Add(Layer):
    """The sum of inputs of one shape. Nothing is broadcast."""

    plannable = stepwise = True
    input_count = None

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        return _common_shape(shapes, "it wants inputs of one shape")

    def forward(self, *inputs: Variable) -> Variable:
        self.output_shape(*(x.shape for x in inputs))
        return functools.reduce(operator.add, inputs)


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
            joined, mask = Mask(ops.concat(parts, 1) > 0)._pack(joined)
            mask = mask._changed(origin=None)
        else:
            joined = ops.concat(aligned(inputs, masks, mask), self.axis)
        note_masks([joined], [mask])
        return joined


def _common_shape(shapes: Sequence[SampleShape], wish: str, ignore: int = -1) -> SampleShape:
    """The shape that all agree on, where a free length agrees with any."""
    extents = [set(axis) - {None} for axis in zip(*shapes, strict=False)]
    clash = any(len(found) > 1 for axis, found in enumerate(extents) if axis != ignore)
    if clash or len(set(map(len, shapes))) > 1:
        raise ShapeError(f"{wish}, got {' and '.join(map(str, shapes))}")
    return tuple(found.pop() if found else None for found in extents)
