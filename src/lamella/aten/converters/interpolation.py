"""Resizing the spatial axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.aten.table import converts, require
from lamella.aten.values import require_floats
from lamella.autograd.variable import Variable
from lamella.core.recording import is_for_any_size
from lamella.ops.resample import resampled
from lamella.primitives.resample import AxisMap, Cubic, Linear, Nearest, RoundedNearest

#: Of the size, the length, the scale and perhaps whether the corners are aligned.
_MakeMap = Callable[..., AxisMap]


def _nearest(centre: float, size: int, length: int, scale: float | None) -> AxisMap:
    rounded, exact = RoundedNearest(size, length, scale, centre), Nearest(size, length, None)
    if is_for_any_size():
        return rounded
    if np.array_equal(rounded.sources(), exact.sources()):
        return exact
    # Some of its kernels ignore the scale at these lengths.
    require(centre or length not in (size, 2 * size), "PyTorch's result depends on the layout here")
    return rounded


def _linear(size: int, length: int, scale: float | None, align_corners: bool) -> AxisMap:
    return Linear(size, length, None if size == length else scale, align_corners)


def _resized(make: _MakeMap, x: Variable, lengths: Sequence[int], *rest: Any) -> Variable:
    """The rest is `align_corners`, where the op has that, and a scale for each axis."""
    require_floats(x)
    flags, scales = rest[: -len(lengths)], rest[-len(lengths) :]
    require(min((*x.shape[2:], *lengths)) > 0, "an axis is empty")
    axes = zip(x.shape[2:], lengths, scales, strict=True)
    return resampled(x, 2, [make(*axis, *flags) for axis in axes])


def _resized_by_either(make: _MakeMap, x: Variable, lengths: Any, *rest: Any) -> Variable:
    scales = rest[-1] or [None] * (x.ndim - 2)
    lengths = lengths or [math.floor(n * s) for n, s in zip(x.shape[2:], scales, strict=True)]
    return _resized(make, x, lengths, *rest[:-1], *scales)


_MAPS: dict[str, _MakeMap] = {
    **{f"upsample_nearest{rank}d": partial(_nearest, 0) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": partial(_nearest, 0.5) for rank in (1, 2, 3)},
    **{f"upsample_{name}": _linear for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": Cubic,
}
for _name, _make in _MAPS.items():
    converts(_name)(partial(_resized, _make))
    converts(f"{_name}.vec")(partial(_resized_by_either, _make))
