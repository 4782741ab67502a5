"""Preprocessors that work within each sample."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from lamella import ops
from lamella.autograd.variable import Variable, resolve_shape
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.masks import TIME_AXIS, Mask
from lamella.nn.preprocessors.base import Preprocessor
from lamella.nn.symbol import SEQUENCE, InputType, SampleShape, Symbol, channels_first


class Flatten(Preprocessor):
    """(channels, *space) to (features,): channel by channel, or cell by cell if `channels_last`.

    A masked sequence has its real steps first and then zeros, and the mask ends.
    """

    needs_packed_steps = True
    #: The axes that a sample must have, if not any number. A flat one always passes.
    _axes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *, channels_last: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.channels_last = checks.flag("channels_last", channels_last)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if self._axes and len(shape) not in (1, len(self._axes)):
            raise ShapeError(f"it wants samples of shape ({', '.join(self._axes)}), got {shape}")
        if None in shape:
            steps = '. To keep its steps, declare nn.Input(shape, kind="sequence")'
            raise ShapeError(
                f"flattening wants fixed sizes, got {shape}; fix the length on nn.Input, "
                f"or reduce it first with GlobalAvgPool{steps if shape[1:] == (None,) else ''}"
            )
        return (InputType(shape).size,)

    def forward(self, x: Variable) -> Variable:
        self.output_shape(x.shape[1:])
        moved = self.channels_last and x.ndim > 2
        return ops.flatten(x.transpose(0, *range(2, x.ndim), 1) if moved else x)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask if mask.values.ndim == 1 else None


class CnnToFeedForward(Flatten):
    """`Flatten`, for images only."""

    _axes = ("channels", "height", "width")


class Cnn3DToFeedForward(Flatten):
    """`Flatten`, for volumes only."""

    _axes = ("channels", "depth", "height", "width")


class KerasFlattenRnn(Flatten):
    """`Flatten`, for sequences only: time becomes features, not rows."""

    _axes = ("features", "time")


class FeedForwardToCnn(Preprocessor):
    """Unfolds each row to `shape`, (channels, *space). Samples that have it already pass.

    With `channels_last`, `shape` and the rows have their channels at the end; the result never has.
    """

    def __init__(
        self, shape: Sequence[int], *, channels_last: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.shape = checks.integers("each extent of the shape", shape, 1)
        self.channels_last = checks.flag("channels_last", channels_last)
        if len(self.shape) < 2:
            raise ArgumentError(f"an image has shape (channels, *space), got {shape!r}")

    def output_shape(self, shape: SampleShape) -> SampleShape:
        image = channels_first(self.shape) if self.channels_last else self.shape
        if shape not in (image, (math.prod(self.shape),), (image[0], *image[2:]) * (image[1] == 1)):
            raise ShapeError(
                f"an image {self.shape} takes {math.prod(self.shape)} features, got shape {shape}"
            )
        return image

    def output_kind(self, *parents: Symbol) -> str | None:
        return None

    def forward(self, x: Variable) -> Variable:
        image = self.output_shape(x.shape[1:])
        if x.ndim > 2 or not self.channels_last:
            return x.reshape(len(x), *image)
        return x.reshape(len(x), *self.shape).transpose(0, -1, *range(1, len(image)))


class FeedForwardToCnn3D(FeedForwardToCnn):
    """`FeedForwardToCnn`, for volumes only. An image becomes a volume of depth 1."""

    def __init__(self, shape: Sequence[int], **options: Any) -> None:
        super().__init__(shape, **options)
        if len(self.shape) != 4:
            raise ArgumentError(f"a volume has channels, depth, height and width, got {shape!r}")


class Reshape(Preprocessor):
    """Each sample's elements, in row-major order, under `shape`. One extent may be -1.

    Without a shape it takes that of its hint: `Reshape()(x, hint=encoded)`.
    """

    def __init__(self, shape: Ints | None = None, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.shape = None if shape is None else checks.integers("each extent of shape", shape, -1)
        self.needs_packed_steps = len(self.shape or ()) == 1  # Then it flattens.
        if self.shape is not None and (self.shape.count(-1) > 1 or 0 in self.shape):
            raise ArgumentError(
                f"the shape {self.shape} is ambiguous: give every extent but one, which may be -1"
            )

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if self.shape is None:
            raise ShapeError("it has no shape; give one, or call it with a hint=")
        if None not in shape:
            size = InputType(shape).size
            if math.prod(resolved := resolve_shape(self.shape, size)) != size:
                raise ShapeError(f"cannot arrange {size} elements as {self.shape}")
            return resolved
        if -1 not in self.shape:
            raise ShapeError(
                f"samples of shape {shape} have no fixed size; put -1 in {self.shape} for the "
                "free length, or fix it on nn.Input"
            )
        return tuple(None if extent == -1 else extent for extent in self.shape)

    def forward(self, x: Variable) -> Variable:
        return x.reshape(len(x), *self.output_shape(x.shape[1:]))

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if mask.values.ndim == 1 or (x.shape[1], *x.shape[2:3]) == y.shape[1:3]:
            return mask
        if y.ndim == 2:
            return None
        raise ShapeError(
            f"it turns {x.shape} into {y.shape}, which mixes real steps and padding; "
            "wrap it in nn.TimeDistributed to reshape each step"
        )

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        if self.shape is None:
            self.shape = tuple(extent or -1 for extent in shape)


class Permute(Preprocessor):
    """Reorders a sample's axes, which count from 1 as the batch is axis 0: (2, 1) swaps two."""

    takes_any_time_axis = True

    def __init__(self, order: Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        axes = checks.integers("order", order, 0)
        self.order = axes[1:] if axes[:1] == (0,) else axes
        if sorted(self.order) != list(range(1, len(self.order) + 1)):
            raise ArgumentError(
                f"order must hold each axis from 1 up once, with the batch first; got {order!r}"
            )

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if len(shape) != len(self.order):
            raise ShapeError(f"the order {self.order} does not fit samples of shape {shape}")
        return tuple(shape[axis - 1] for axis in self.order)

    def output_kind(self, *parents: Symbol) -> str | None:
        """Swapping the axes of a (features, time) sample makes the other one time."""
        kept = len(self.order) == 2 or self.order[1:2] == (TIME_AXIS,)
        return SEQUENCE if kept and parents[0].kind else None

    def forward(self, x: Variable) -> Variable:
        self.output_shape(x.shape[1:])
        return x.transpose(0, *self.order)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.replace(axis=self.order.index(mask.axis) + 1) if mask.values.ndim > 1 else mask
