"""Random flips and crops, applied alike to images and to labels that have one value per cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ShapeError
from lamella.data.columns import SampleShape
from lamella.data.fields import Key


@dataclass(frozen=True)
class Augmentation:
    #: The extents of the axes that are flipped or cropped, and of those between and after them.
    space: tuple[int, ...]
    crop: tuple[int, ...]
    flips: tuple[bool, ...]
    #: For each field that takes part, the axis of a sample at which `space` begins.
    first_axes: Mapping[Key, int]

    def shape(self, key: Key, shape: SampleShape) -> SampleShape:
        if (first := self.first_axes.get(key)) is None:
            return shape
        return (*shape[:first], *self.crop, *shape[first + len(self.crop) :])

    def draw(self, count: int, random: np.random.Generator | None) -> Buffer:
        """(count, axes, 2): each crop's offset and whether it is flipped. None is the centre."""
        spare, size = np.subtract(self.space, self.crop), (count, len(self.space))
        if random is None:
            return np.stack([np.broadcast_to(spare // 2, size), np.zeros(size, int)], axis=-1)
        flipped = random.integers(0, 2, size) * self.flips
        return np.stack([random.integers(0, spare + 1, size), flipped], axis=-1)

    def apply(self, key: Key, values: Buffer, draws: Buffer) -> Buffer:
        whole = (slice(None),) * self.first_axes[key]
        shape: Any = self.shape(key, values.shape[1:])
        result = np.empty((len(values), *shape), values.dtype)
        for row, draw in enumerate(draws.tolist()):
            box = (slice(at, at + extent) for (at, _), extent in zip(draw, self.crop, strict=True))
            turn = (slice(None, None, -1 if flipped else 1) for _, flipped in draw)
            result[row] = values[row][*whole, *box][*whole, *turn]
        return result


def make_augmentation(
    shapes: Mapping[Key, SampleShape], flip: Any, crop: Any, channels_last: bool
) -> Augmentation:
    """`shapes` are those of the inputs and labels without masks; the largest input leads."""
    images = [shape for (role, _), shape in shapes.items() if role == "x"]
    if not images:
        raise ArgumentError("flips and crops are for images and volumes, not for masked sequences")
    leading: Any = max(images, key=len)
    end = len(leading) - channels_last
    flipped = [axis - 1 for axis in checks.axes(flip, len(leading) + 1)]
    extents = () if crop is None else checks.integers("crop", crop, 1)
    if not flipped and not extents:
        raise ArgumentError("say what to do: give `flip`, `crop` or both")
    first = min([*flipped, end - len(extents)])
    if first < 0 or any(axis >= end for axis in flipped):
        raise ShapeError(
            f"flip={flip!r} and crop={crop!r} do not fit the spatial axes of samples of shape "
            f"{leading}; the batch is axis 0, and -1 is the last axis"
        )
    space = leading[first:end]
    extents = (*space[: len(space) - len(extents)], *extents)
    if any(np.greater(extents, space)):
        raise ShapeError(f"cannot crop samples of shape {leading} to {crop!r}")
    first_axes = {}
    for key, shape in shapes.items():
        # Labels have no channel axis, or have it in either place.
        ends = [len(shape) - channels_last, len(shape)][: 1 if key[0] == "x" else 2]
        found = [at - len(space) for at in ends if shape[:at][-len(space) :] == space]
        is_image = len(shape) >= min(2, len(leading) - (key[0] != "x"))
        if found and is_image:
            first_axes[key] = found[0]
        elif len(shape) >= max(2, len(leading) - 1):
            raise ShapeError(
                f"{key[1] or key[0]} has samples of shape {shape}, which cannot be flipped or "
                f"cropped in step with those of shape {leading}"
            )
    flips = tuple(axis in flipped for axis in range(first, end))
    return Augmentation(space, extents, flips, first_axes)
