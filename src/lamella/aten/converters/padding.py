"""Padding. PyTorch lists the cells before and after each axis, from the last axis back."""

from collections.abc import Sequence
from functools import partial

from lamella import ops
from lamella.aten.converters.views import sliced
from lamella.aten.recipes import Bordered, made_by
from lamella.aten.table import converts, require
from lamella.aten.values import filled, require_floats, with_extents
from lamella.autograd.variable import Variable, apply
from lamella.primitives.movement import Slice, SliceGradient
from lamella.primitives.resample import Padded, Resample


def _sides(ndim: int, cells: Sequence[int]) -> list[tuple[int, int]]:
    require(len(cells) <= 2 * ndim, "the padding is for more axes than the tensor has")
    pairs = list(zip(cells[::2], cells[1::2], strict=True))[::-1]
    return [(0, 0)] * (ndim - len(pairs)) + pairs


def _cropped(x: Variable, cells: Sequence[int]) -> tuple[Variable, list[tuple[int, int]]]:
    """x without what negative padding takes off, and the padding that is left."""
    sides = _sides(x.ndim, cells)
    for axis, (before, after) in enumerate(sides):
        start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
        require(start <= stop, "negative padding takes off more than the axis has")
        x = sliced(x, axis, start, stop)
    return x, [(max(before, 0), max(after, 0)) for before, after in sides]


@converts("constant_pad_nd")
def padded(x: Variable, cells: Sequence[int], value: float) -> Variable:
    x, sides = _cropped(x, cells)
    if not any(map(any, sides)):
        return x
    if not value:
        pairs = list(zip(x.shape, sides, strict=True))
        place = Slice.of([range(before, before + n) for n, (before, _) in pairs])
        shape = tuple(n + sum(own) for n, own in pairs)
        return made_by(Bordered(x, sides), apply(SliceGradient((place,), shape), x))
    for axis, own in enumerate(sides):
        if any(own):
            before, after = (filled(with_extents(x.shape, axis, n), value, x.dtype) for n in own)
            x = ops.concat([part for part in (before, x, after) if part.shape[axis]], axis)
    return x


def _continued(mode: str, x: Variable, cells: Sequence[int]) -> Variable:
    require_floats(x)
    if mode == "circular":
        x, sides = _cropped(x, cells)
    else:
        sides = [(max(before, 0), max(after, 0)) for before, after in _sides(x.ndim, cells)]
    require(all(n for n, own in zip(x.shape, sides, strict=True) if any(own)), "an axis is empty")
    maps = tuple(
        Padded(n, n + sum(own), own[0], mode) if any(own) else None
        for n, own in zip(x.shape, sides, strict=True)
    )
    x = apply(Resample(maps), x) if any(maps) else x
    return x if mode == "circular" else _cropped(x, cells)[0]


for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(partial(_continued, "reflect"))
    converts(f"replication_pad{_rank}d")(partial(_continued, "replicate"))


@converts("pad")
def _pad(x: Variable, cells: Sequence[int], mode: str, value: float | None) -> Variable:
    return padded(x, cells, value or 0) if mode == "constant" else _continued(mode, x, cells)
