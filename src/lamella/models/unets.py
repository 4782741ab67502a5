"""The U-Net (Ronneberger, Fischer and Brox, 2015; in 3-D, Çiçek and others, 2016)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError


class Level(NamedTuple):
    """By axis: its convolutions' kernel, and the pooling that leads to the next level."""

    kernel: tuple[int, ...]
    pool: tuple[int, ...]


def unet(
    shape: Sequence[int | None],
    classes: int,
    *,
    width: int = 32,
    depth: int = 3,
    spacing: Sequence[float] | None = None,
    light: bool = False,
) -> nn.Model:
    """Logits for each cell of an image or a volume: (channels, *space) to (classes, *space).

    It halves the size and doubles the `width` channels `depth` times, and comes back. An axis whose
    `spacing` is twice the finest or more is neither convolved nor halved until the others catch up.
    A `light` net comes back with a sum and one convolution a level, not a concatenation and two.
    """
    image = nn.Input(shape, name="image")
    depth, sizes = checks.integer("depth", depth, 0, 30), image.shape[1:]
    levels = levels_for(_checked_spacing(spacing, len(sizes)), depth)
    steps = strides_of(levels)
    if any(size and size % step for size, step in zip(sizes, steps, strict=True)):
        raise ShapeError(
            f"a U-Net of depth {depth} wants sizes that {_plain(steps)} divides, got {sizes}; "
            "pad the data, or lower the depth"
        )
    width, light = checks.integer("width", width, 1), checks.flag("light", light)
    features = _level(image, width, levels, light)
    return nn.Model(image, nn.Conv(classes, 1, name="head")(features), name="unet")


def levels_for(spacing: Sequence[float], depth: int) -> list[Level]:
    """As in nnU-Net (Isensee and others, 2021). The last level is not pooled."""
    levels = []
    for level in range(depth + 1):
        fine = [step < 2 * min(spacing) for step in spacing]
        pool = tuple(1 + (each and level < depth) for each in fine)
        levels.append(Level(tuple(1 + 2 * each for each in fine), pool))
        spacing = [step * factor for step, factor in zip(spacing, pool, strict=True)]
    return levels


def strides_of(levels: Sequence[Level]) -> tuple[int, ...]:
    """What must divide the size along each axis."""
    return tuple(map(math.prod, zip(*(level.pool for level in levels), strict=True)))


def _checked_spacing(spacing: Any, dims: int) -> list[float]:
    steps = [1] * dims if spacing is None else checks.listed(spacing)
    if len(steps) != dims or not all(checks.number("the spacing", step, 0) for step in steps):
        raise ArgumentError(
            f"spacing takes a number above 0 for each of {dims} axes, got {spacing}"
        )
    return steps


def _level(x: Any, channels: int, levels: Sequence[Level], light: bool) -> Any:
    kernel, pool = map(_plain, levels[0])
    x = _block(x, channels, kernel, 2)
    if len(levels) == 1:
        return x
    coarse = _level(nn.MaxPool(pool)(x), 2 * channels, levels[1:], light)
    join = nn.Add() if light else nn.Concat()
    x = join(nn.ConvTranspose(channels, pool, stride=pool)(coarse), x)
    return _block(x, channels, kernel, 1 if light else 2)


def _block(x: Any, channels: int, kernel: Any, count: int) -> Any:
    padding = kernel // 2 if isinstance(kernel, int) else tuple(n // 2 for n in kernel)
    for _ in range(count):
        x = nn.Conv(channels, kernel, padding=padding, bias=False, init="he_normal")(x)
        x = nn.ReLU()(nn.BatchNorm()(x))
    return x


def _plain(numbers: tuple[int, ...]) -> Any:
    """One number, if all are equal."""
    return numbers[0] if len(set(numbers)) == 1 else numbers
