"""Sliding windows laid side by side, and added back."""

import math
from collections.abc import Callable

import numpy as np

from lamella.aten.converters.padding import padded
from lamella.aten.converters.views import moved, sliced
from lamella.aten.table import converts, require
from lamella.aten.values import axis_of, constant, require_floats, with_extents
from lamella.autograd.variable import Variable, apply
from lamella.core.checks import Ints
from lamella.core.dtypes import INT64, Shape
from lamella.primitives.gather import Gather, ScatterAdd
from lamella.primitives.window import Window, sliding_window

# From (batch, channels, rows, columns) to (batch, channels, *kernel, *output).
_PATCHES = Gather((0, 1, None, None), (2, 3, 4, 5))


def on_batch(x: Variable, rank: int, function: Callable[[Variable], Variable]) -> Variable:
    """PyTorch's ops on so many spatial axes also take a single sample."""
    if x.ndim != rank + 1:
        return function(x)
    result = function(x.reshape(1, *x.shape))
    return result.reshape(result.shape[1:])


def cells_of(window: Window, axis: int) -> np.ndarray:
    """The cell under each tap of each output, (outputs, taps), counted from the padding's start."""
    starts = np.arange(window.output[axis])[:, None] * window.stride[axis]
    return starts + np.arange(window.kernel[axis]) * window.dilation[axis]


@converts("unfold", "unfold_copy", view=True)
def _unfolded(x: Variable, dim: int, size: int, step: int) -> Variable:
    if not x.ndim:
        return sliced(x.reshape(1), 0, 0, size)
    axis = axis_of(dim, x.ndim)
    count = (x.shape[axis] - size) // step + 1
    require(count > 0, "the window is longer than the axis")
    if size == step:
        apart = sliced(x, axis, 0, count * size).reshape(with_extents(x.shape, axis, count, size))
    else:
        apart = x.take(constant(np.arange(count)[:, None] * step + np.arange(size), INT64), axis)
    return moved(apart, axis + 1, -1)


def _patches(size: Shape, *settings: Ints) -> tuple[Window, list[Variable], list[int]]:
    """The window, the indices for `_PATCHES`, and the padding in the order that `padded` wants."""
    kernel, dilation, padding, stride = settings
    window = sliding_window(size, kernel, stride, padding, dilation)
    rows, columns = cells_of(window, 0).T, cells_of(window, 1).T
    indices = [constant(rows[:, None, :, None], INT64), constant(columns[:, None], INT64)]
    return window, indices, [window.before[1]] * 2 + [window.before[0]] * 2


@converts("im2col")
def _to_columns(x: Variable, *settings: Ints) -> Variable:
    window, indices, sides = _patches(x.shape[-2:], *settings)
    patches = on_batch(x, 2, lambda batch: apply(_PATCHES, padded(batch, sides, 0), *indices))
    return patches.reshape(*x.shape[:-3], x.shape[-3] * window.tap_count, math.prod(window.output))


@converts("col2im")
def _from_columns(x: Variable, size: Shape, *settings: Ints) -> Variable:
    require_floats(x)
    window, indices, sides = _patches(size, *settings)

    def folded(batch: Variable) -> Variable:
        lead = (batch.shape[0], batch.shape[1] // window.tap_count)
        shape = (*lead, *(n + 2 * side for n, side in zip(size, window.before, strict=True)))
        patches = batch.reshape(*lead, *window.kernel, *window.output)
        return padded(apply(ScatterAdd(_PATCHES, shape), patches, *indices), [-n for n in sides], 0)

    return on_batch(x, 1, folded)
