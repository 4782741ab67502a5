"""Padding, cropping and upsampling of the spatial axes."""

import math
from collections.abc import Sequence
from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.ops.arrays import as_batch
from lamella.primitives import resample
from lamella.primitives.resample import AxisMap
from lamella.primitives.window import per_axis

#: Cells on both sides of every axis; on both sides of each axis; or a (before, after) for each.
Sides = int | Sequence[int | Sequence[int]]
Scales = float | Sequence[float]

UPSAMPLING_MODES = ("nearest", "linear")
#: No setting in cells is larger. This keeps the arithmetic on lengths within floats.
MOST_CELLS = 2**31


def pad(x: Any, padding: Sides, mode: str = "zeros", value: float = 0.0) -> Variable:
    """Adds cells around the spatial axes of x (batch, channels, *space).

    The mode "zeros" fills them with `value`; "reflect" mirrors about the edge cell; "replicate"
    repeats it; "circular" wraps around, as an azimuthal axis does.
    """
    x = as_batch("pad", x, spatial=True)
    fill = padding_value(mode, value)
    return resampled(x, 2, padding_maps(x.shape[2:], padding, mode), fill)


def crop(x: Any, cropping: Sides) -> Variable:
    """Takes cells off the ends of the spatial axes of x (batch, channels, *space)."""
    x = as_batch("crop", x, spatial=True)
    return resampled(x, 2, cropping_maps(x.shape[2:], cropping))


def upsample(
    x: Any,
    scale: Scales | None = None,
    mode: str = "nearest",
    *,
    size: Ints | None = None,
    align_corners: bool = False,
) -> Variable:
    """Resizes the spatial axes of x (batch, channels, *space): to floor(n * scale), or to `size`.

    "nearest" takes cell floor(i / scale). "linear" interpolates between the cells' centres; with
    `align_corners`, the first and last centres of the input and of the result coincide.
    """
    x = as_batch("upsample", x, spatial=True)
    check_upsampling(scale, mode, size, align_corners)
    return resampled(x, 2, upsampling_maps(x.shape[2:], scale, mode, size, align_corners))


def resampled(x: Variable, first: int, maps: Sequence[AxisMap], fill: float = 0.0) -> Variable:
    """Applies maps to the axes from `first` on."""
    after = x.ndim - first - len(maps)
    return apply(resample.Resample((*[None] * first, *maps, *[None] * after), fill), x)


def padding_value(mode: Any, value: Any) -> float:
    fill = checks.real("value", value)
    if checks.choice("mode", mode, resample.PADDING_MODES) != "zeros" and fill != 0:
        raise ArgumentError(f"a value is only for the mode 'zeros', got {value} with {mode!r}")
    return fill


def padding_maps(sizes: Shape, padding: Sides, mode: str) -> list[AxisMap]:
    if mode != "zeros" and 0 in sizes:
        raise ShapeError(f"{mode!r} padding has no cells to repeat in the size {sizes}")
    return [
        resample.Padded(size, before + size + after, before, mode)
        for size, (before, after) in zip(sizes, sides("padding", padding, len(sizes)), strict=True)
    ]


def cropping_maps(sizes: Shape, cropping: Sides) -> list[AxisMap]:
    maps: list[AxisMap] = [
        resample.Sliced(size, size - start - end, start, 1)
        for size, (start, end) in zip(sizes, sides("cropping", cropping, len(sizes)), strict=True)
    ]
    if any(rule.length < 1 for rule in maps):
        raise ShapeError(f"cropping {cropping!r} leaves nothing of the size {sizes}")
    return maps


def sides(name: str, value: Any, rank: int | None = None) -> list[tuple[int, int]]:
    """A (before, after) for each axis. Without a rank, only the form is checked."""
    entries = list(value) if checks.is_sequence(value) else [value] * (rank or 1)
    pairs = [_cells(name, entry, 0) for entry in entries]
    if any(len(pair) not in (1, 2) for pair in pairs) or rank not in (None, len(pairs)):
        axes = "each spatial axis" if rank is None else f"each of the {rank} spatial axes"
        raise ShapeError(
            f"{name} must be a number, or a number or a (before, after) pair for {axes}, "
            f"got {value!r}; a pair for a single axis is written ((1, 2),)"
        )
    return [(pair[0], pair[-1]) for pair in pairs]


def check_upsampling(scale: Any, mode: Any, size: Any, align_corners: Any) -> None:
    if (scale is None) == (size is None):
        raise ArgumentError(f"give either a scale or a size, got scale={scale} and size={size}")
    if size is not None:
        _cells("size", size, 1)
    elif not all(_scales(scale, 1)):
        raise ArgumentError(f"scale must be above 0, got {scale!r}")
    nearest = checks.choice("mode", mode, UPSAMPLING_MODES) == "nearest"
    if checks.flag("align_corners", align_corners) and nearest:
        raise ArgumentError("align_corners is only for the mode 'linear'")


def upsampling_maps(
    sizes: Shape, scale: Any, mode: str, size: Any, align_corners: bool
) -> list[AxisMap]:
    scales: list[Any]
    if scale is None:
        scales, lengths = [None] * len(sizes), per_axis("size", size, len(sizes), 1)
    else:
        scales = _scales(scale, len(sizes))
        if len(scales) != len(sizes):
            raise ShapeError(f"scale wants one number, or {len(sizes)}, got {scale!r}")
        lengths = tuple(math.floor(n * factor) for n, factor in zip(sizes, scales, strict=True))
    if 0 in (*sizes, *lengths):
        raise ShapeError(f"cannot resize {sizes} to {lengths}: an axis is empty")
    return [
        resample.Nearest(*axis) if mode == "nearest" else resample.Linear(*axis, align_corners)
        for axis in zip(sizes, lengths, scales, strict=True)
    ]


def _cells(name: str, value: Any, minimum: int) -> list[int]:
    return [checks.integer(name, n, minimum, MOST_CELLS) for n in checks.integers(name, value)]


def _scales(scale: Any, rank: int) -> list[float]:
    factors = scale if checks.is_sequence(scale) else [scale] * rank
    return [checks.number("scale", factor, 0, MOST_CELLS) for factor in factors]
