"""Pooling."""

import math
from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ShapeError
from lamella.ops.arrays import as_batch
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.window import Padding, Window, sliding_window

# No array holds a pooling kernel, so nothing else stops one that takes hours to walk through.
_ALWAYS_ALLOWED_TAPS = 2**16


def max_pool(
    x: Any,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
) -> Variable:
    """The maximum of each window of x (batch, channels, *space). The stride defaults to the kernel.

    The first maximum gets the whole gradient, NaN beats every number, and padding never wins.
    """
    x = as_batch("pooling", x, spatial=True)
    return apply(MaxPool(pooling_window(x.shape[2:], kernel, stride, padding, ceil_mode)), x)


def avg_pool(
    x: Any,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Variable:
    """The mean of each window; with `count_padding`, padded cells count as zeros."""
    x = as_batch("pooling", x, spatial=True)
    window = pooling_window(x.shape[2:], kernel, stride, padding, ceil_mode)
    return apply(AvgPool(window, checks.flag("count_padding", count_padding)), x)


def global_avg_pool(x: Any) -> Variable:
    """(batch, channels, *space) to its mean over space, (batch, channels)."""
    variable = as_batch("pooling", x, spatial=True)
    return avg_pool(variable, [max(n, 1) for n in variable.shape[2:]]).reshape(variable.shape[:2])


def global_max_pool(x: Any) -> Variable:
    """(batch, channels, *space) to its maximum over space, (batch, channels)."""
    variable = as_batch("pooling", x, spatial=True)
    return max_pool(variable, [max(n, 1) for n in variable.shape[2:]]).reshape(variable.shape[:2])


def pooling_window(size: Shape, kernel: Any, stride: Any, padding: Any, ceil_mode: Any) -> Window:
    stride = kernel if stride is None else stride
    window = sliding_window(
        size, kernel, stride, padding, ceil_mode=checks.flag("ceil_mode", ceil_mode)
    )
    if any(
        max(sides) >= k
        for k, *sides in zip(window.kernel, window.before, window.after, strict=True)
    ):
        raise ShapeError(
            f"padding {padding!r} must be less than the kernel {window.kernel}, "
            "or a window would hold only padding"
        )
    if window.tap_count > max(_ALWAYS_ALLOWED_TAPS, 8 * math.prod(size)):
        raise ShapeError(f"the kernel {window.kernel} is far larger than the input {size}")
    return window
