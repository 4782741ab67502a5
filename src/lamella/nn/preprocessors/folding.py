"""Preprocessors that merge time into the batch and take it out again.

Step t of sample b is row t * batch + b. Only the size of the batch tells how to undo that.
"""

import math
from collections.abc import Sequence

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.masks import Mask
from lamella.nn.preprocessors.base import Preprocessor
from lamella.nn.symbol import SEQUENCE, InputType, SampleShape, Symbol


def merge_steps(x: Variable) -> Variable:
    """(batch, channels, time, *space) to (time * batch, channels, *space)."""
    batch, channels, time, *space = x.shape
    return x.transpose(2, 0, 1, *range(3, x.ndim)).reshape(time * batch, channels, *space)


def split_steps(rows: Variable, batch: int, time: int) -> Variable:
    return rows.reshape(time, batch, *rows.shape[1:]).transpose(1, 2, 0, *range(3, rows.ndim + 1))


def merge_mask(mask: Mask) -> Mask:
    return mask if mask.values.ndim == 1 else mask.replace(values=mask.values.T.reshape(-1))


class _Merging(Preprocessor):
    folds_time = True

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return merge_mask(mask)

    def result_type(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        given = parents[0].type
        if len(given.shape) == 1:
            return given
        if given.merged:
            raise ShapeError("its input holds merged time steps already; put nn.CnnToRnn first")
        return InputType(shape, merged=True, steps=given.shape[1])

    def _input_shape(self, sample: SampleShape, output: Shape, batch_size: int | None) -> Shape:
        if len(sample) == 1:
            return output
        channels, _, *space = (extent or -1 for extent in sample)
        return (_checked_batch(batch_size), channels, -1, *space)


class RnnToFeedForward(_Merging):
    """(batch, features, time) to (time * batch, features). Flat samples pass."""

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if len(shape) > 2:
            raise ShapeError(f"it wants (features, time), got {shape}; for images use RnnToCnn")
        return shape[:1]

    def forward(self, x: Variable, batch_size: int | None = None) -> Variable:
        self.output_shape(x.shape[1:])
        return x if x.ndim == 2 else merge_steps(x)


class RnnToCnn(_Merging):
    """(batch, features, time) to (time * batch, *shape), each step unfolded to an image.

    A sequence of images, (batch, channels, time, *space), needs no `shape`.
    """

    def __init__(self, shape: Sequence[int] | None = None, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.shape = None if shape is None else checks.integers("each extent of shape", shape, 1)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        step = (*shape[:1], *shape[2:])
        if len(shape) > 2 and self.shape in (None, step):
            return step
        if self.shape is None or len(shape) != 2 or shape[0] != math.prod(self.shape):
            raise ShapeError(
                f"cannot unfold the steps of a sequence {shape} to images of shape {self.shape}; "
                "give the (channels, height, width) that its features hold"
            )
        return self.shape

    def forward(self, x: Variable, batch_size: int | None = None) -> Variable:
        image = self.output_shape(x.shape[1:])
        return merge_steps(x).reshape(x.shape[2] * len(x), *image)


class _Splitting(Preprocessor):
    folds_time = True
    flatten = True
    #: The latest length that it was typed for, in case an empty batch comes without `steps`.
    _steps: int | None = None

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if not self.flatten:
            return (shape[0], None, *shape[1:])
        return (InputType(shape).size, None)

    def forward(self, x: Variable, batch_size: int | None = None, steps: int = 0) -> Variable:
        """`steps` counts only for an empty batch, whose rows do not tell it."""
        self.output_shape(x.shape[1:])
        batch = _checked_batch(batch_size)
        if len(x) % batch if batch else len(x):
            raise ShapeError(f"{len(x)} rows are not whole time steps of a batch of {batch}")
        time = len(x) // batch if batch else steps or self._steps or 1
        return split_steps(ops.flatten(x) if self.flatten else x, batch, time)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if mask.values.ndim != 1:
            raise ShapeError(f"merged rows have a mask of shape (rows,), got {mask.values.shape}")
        return mask.replace(values=mask.values.reshape(y.shape[2], len(y)).T)

    def output_kind(self, *parents: Symbol) -> str | None:
        return SEQUENCE

    def result_type(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        """Rows that were never merged are sequences of one step."""
        given = parents[0].type
        # Not a change of the layer, which would have its plans recorded again.
        vars(self)["_steps"] = given.steps if given.merged else 1
        return InputType((shape[0], self._steps, *shape[2:]), SEQUENCE)

    def _input_shape(self, sample: SampleShape, output: Shape, batch_size: int | None) -> Shape:
        return (math.prod(output[:3:2]), *(extent or -1 for extent in sample))


class FeedForwardToRnn(_Splitting):
    """(time * batch, features) to (batch, features, time)."""

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if len(shape) != 1:
            raise ShapeError(f"it wants flat rows, got shape {shape}; for images use CnnToRnn")
        return super().output_shape(shape)


class CnnToRnn(_Splitting):
    """(time * batch, channels, *space) to (batch, features, time), channel by channel.

    With `flatten=False` it gives a sequence of images, (batch, channels, time, *space).
    """

    def __init__(self, *, flatten: bool = True, name: str | None = None) -> None:
        super().__init__(name=name)
        self.flatten = checks.flag("flatten", flatten)


def _checked_batch(batch_size: int | None) -> int:
    if batch_size is None:
        raise ArgumentError("outside a model it must be told batch_size=, to find the time steps")
    return checks.integer("batch_size", batch_size, 0)
