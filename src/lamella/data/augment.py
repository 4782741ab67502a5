"""Random flips, crops and distortions, applied alike to images and to the labels of their cells."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import FLOAT32, Buffer, Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.data.columns import Box, SampleShape
from lamella.data.distortion import Distortion
from lamella.data.fields import Key
from lamella.data.warping import MOST_AXES, Warp


@dataclass(frozen=True)
class Cut:
    """What has been drawn for one sample. All its fields are cut out by it."""

    #: The box, which may reach outside.
    start: Shape
    size: Shape
    flipped: tuple[bool, ...] = ()
    distortion: Distortion | None = None
    #: That from which the distortion is drawn.
    seed: int = 0

    def of(
        self,
        read: Callable[[Box], Buffer],
        extents: Shape,
        *,
        nearest: bool,
        fill: float | None = None,
    ) -> Buffer:
        """(channels, *size) of a field whose boxes `read` gives. It may be a view of one."""
        if self._warp is not None:
            box = self._warp.box(extents)
            values = self._warp.apply(read(box), box, nearest=nearest, fill=fill)
        else:
            ends = zip(self.start, self.size, extents, strict=True)
            box = tuple(slice(max(at, 0), min(at + count, n)) for at, count, n in ends)
            if (values := read(box)).shape[1:] != self.size:
                whole = np.full((len(values), *self.size), fill, values.dtype)
                shifts = zip(box, self.start, strict=True)
                whole[:, *(slice(part.start - at, part.stop - at) for part, at in shifts)] = values
                values = whole
        return values[:, *(slice(None, None, -1 if flip else 1) for flip in self.flipped)]

    def image(self, read: Callable[[Box], Buffer], extents: Shape, fill: float | None) -> Buffer:
        """The same for an input, whose intensity changes too. It is a new array of float32."""
        values = np.array(self.of(read, extents, nearest=False, fill=fill), FLOAT32, order="C")
        if self.distortion is not None:
            self.distortion.shade(values, np.random.default_rng([self.seed, 1]))
        return values

    @cached_property
    def _warp(self) -> Warp | None:
        if self.distortion is None or not self.distortion.moves:
            return None
        return self.distortion.warp(self.start, self.size, np.random.default_rng([self.seed, 0]))


@dataclass(frozen=True)
class Augmentation:
    #: The extents of the axes that are changed, and of those between and after them.
    space: tuple[int, ...]
    crop: tuple[int, ...]
    flips: tuple[bool, ...]
    #: For each field that takes part, the axis of a sample at which `space` begins.
    first_axes: Mapping[Key, int]
    #: Checkpoints hold a digest of the repr of the other fields.
    distortion: Distortion | None = field(default=None, repr=False)

    def shape(self, key: Key, shape: SampleShape) -> SampleShape:
        if (first := self.first_axes.get(key)) is None:
            return shape
        return (*shape[:first], *self.crop, *shape[first + len(self.crop) :])

    def draw(self, count: int, random: np.random.Generator | None) -> list[Cut]:
        """With no generator they are the centre, as it is."""
        spare, size = np.subtract(self.space, self.crop), (count, len(self.space))
        if random is None:
            return [Cut(tuple((spare // 2).tolist()), self.crop)] * count
        flipped = (random.integers(0, 2, size) * self.flips).astype(bool).tolist()
        starts = random.integers(0, spare + 1, size).tolist()
        seeds = random.integers(2**63, size=count).tolist()
        return [
            Cut(tuple(start), self.crop, tuple(flips), self.distortion, seed)
            for start, flips, seed in zip(starts, flipped, seeds, strict=True)
        ]

    def apply(self, key: Key, values: Buffer, cuts: list[Cut]) -> Buffer:
        first, dims = self.first_axes[key] + 1, len(self.space)
        is_image = key[0] == "x" and self.distortion is not None
        shape: Any = self.shape(key, values.shape[1:])
        result = np.empty((len(values), *shape), FLOAT32 if is_image else values.dtype)
        # With all other axes as one of channels, in front of space.
        axes = range(first, first + dims), range(-dims, 0)
        sources, targets = np.moveaxis(values, *axes), np.moveaxis(result, *axes)
        sources = sources.reshape(len(values), math.prod(sources.shape[1:-dims]), *self.space)
        for source, target, cut in zip(sources, targets, cuts, strict=True):

            def read(box: Box, source: Buffer = source) -> Buffer:
                return source[:, *box]

            if is_image:
                part = cut.image(read, self.space, None)
            else:
                part = cut.of(read, self.space, nearest=not (cut.distortion and _varies(source)))
            target[...] = part.reshape(target.shape)
        return result


def _varies(targets: Buffer) -> bool:
    """Whether they are numbers to be interpolated, and not labels, which may come as floats."""
    return targets.dtype.kind == "f" and bool((np.abs(targets - np.rint(targets)) > 0).any())


def make_augmentation(
    shapes: Mapping[Key, SampleShape],
    flip: Any,
    crop: Any,
    channels_last: bool,
    distortion: Distortion | None = None,
    spacing: Any = None,
) -> Augmentation:
    """`shapes` are those of the inputs and labels without masks; the largest input leads."""
    images = [shape for (role, _), shape in shapes.items() if role == "x"]
    if not images:
        raise ArgumentError("augmentation is for images and volumes, not for masked sequences")
    leading: Any = max(images, key=len)
    end = len(leading) - channels_last
    flipped = [axis - 1 for axis in checks.axes(flip, len(leading) + 1)]
    extents = () if crop is None else checks.integers("crop", crop, 1)
    if not flipped and not extents and distortion is None:
        raise ArgumentError(
            "say what to do: give `flip`, `crop`, `rotate`, `scale`, `elastic` or `intensity`"
        )
    first = min([*flipped, end - len(extents)])
    if distortion is not None:  # All axes but the channels, which an image may lack.
        bare = channels_last or len(leading) <= 1 + bool(distortion.rotate)
        first = min(first, 0 if bare else 1)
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
    if distortion is not None:
        distortion = replace(distortion, spacing=_checked_spacing(distortion, spacing, space))
    return Augmentation(space, extents, flips, first_axes, distortion)


def _checked_spacing(distortion: Distortion, spacing: Any, space: Shape) -> tuple[float, ...]:
    least = 1 + bool(distortion.rotate)
    if distortion.moves and not least <= len(space) <= MOST_AXES:
        raise ShapeError(
            f"these changes need {least} to {MOST_AXES} axes of space, and the samples have {space}"
        )
    given = [1.0] * len(space) if spacing is None else checks.listed(spacing)
    steps = tuple(checks.real("the spacing", step) for step in np.ravel(given).tolist())
    if len(steps) != len(space) or not all(0 < step < math.inf for step in steps):
        raise ArgumentError(
            f"the spacing must be a positive number for each axis of {space}, got {spacing!r}"
        )
    return steps
