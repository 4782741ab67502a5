"""Pooling layers."""

import math
from typing import Any

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.nn.layers.base import SingleInput
from lamella.nn.layers.window import (
    Geometry,
    built_sizes,
    check_spatial,
    follows_window,
    infer_sizes,
    pad_each_sample,
    sliding_mask,
)
from lamella.nn.masks import Mask
from lamella.nn.rows import has_rows, total_of
from lamella.nn.symbol import SampleShape
from lamella.ops.pooling import pooling_window
from lamella.primitives import window
from lamella.primitives.window import Padding, Window


class _Pool(SingleInput):
    wants = "image"

    def __init__(
        self,
        kernel: Ints,
        *,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.kernel, self.padding = kernel, padding
        self.stride = kernel if stride is None else stride
        self.ceil_mode = checks.flag("ceil_mode", ceil_mode)
        window.setting("kernel", self.kernel, 1)
        window.setting("stride", self.stride, 1)
        window.padding_setting(padding)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        def rule(size: Shape, padding: Padding) -> Shape:
            return pooling_window(size, self.kernel, self.stride, padding, self.ceil_mode).output

        return (check_spatial(shape), *infer_sizes(shape[1:], rule, self.padding))

    @property
    def geometry(self) -> Geometry:
        """The kernel, stride and padding on each axis, as its input resolved them."""
        return Geometry.of(self.window_at(built_sizes(self)))

    def window_at(self, size: Shape) -> Window:
        return pooling_window(size, self.kernel, self.stride, self.padding, self.ceil_mode)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if not follows_window(self, mask):
            return super().output_mask(mask, x, y)
        return sliding_mask(self, mask, self.window_at(x.shape[2:]), self.ceil_mode)

    def _options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "ceil_mode": self.ceil_mode}


class MaxPool(_Pool):
    """See `ops.max_pool`."""

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        options = self._options()
        if mask is None:
            return ops.max_pool(x, self.kernel, **options)
        window = self.window_at(x.shape[2:])
        padded, options["padding"] = pad_each_sample(x, mask, window, self.padding, fill=-math.inf)
        y = ops.max_pool(padded, self.kernel, **options)
        # A window of padding alone gives -inf, which would turn a gradient of zero into NaN.
        own = self.output_mask(mask, x, y)
        assert own is not None
        return own.apply(y)


class AvgPool(_Pool):
    """See `ops.avg_pool`. It takes all of `MaxPool`'s options."""

    def __init__(self, kernel: Ints, *, count_padding: bool = False, **options: Any) -> None:
        super().__init__(kernel, **options)
        self.count_padding = checks.flag("count_padding", count_padding)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        options = {"count_padding": self.count_padding, **self._options()}
        if mask is None:
            return ops.avg_pool(x, self.kernel, **options)
        window = self.window_at(x.shape[2:])
        padded, options["padding"] = pad_each_sample(x, mask, window, self.padding)
        return ops.avg_pool(padded, self.kernel, **options) / self._share_counted(x, mask)

    def _share_counted(self, x: Variable, mask: Mask) -> Variable:
        """How much of each window's span in time counts, shaped to broadcast over the result."""
        space, window = x.shape[3:], self.window_at(x.shape[2:])
        ones = Variable(np.ones((len(x), 1, x.shape[2]), x.dtype))
        mode = "edge" if self.count_padding else "constant"
        counted, _ = pad_each_sample(ones, mask, window, self.padding, mode)
        share = ops.avg_pool(counted, window.kernel[0], stride=window.stride[0])
        return ops.where(share > 0, share, 1).reshape(share.shape + (1,) * len(space))


class _GlobalPool(SingleInput):
    wants = "image"

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return (check_spatial(shape),)


class GlobalAvgPool(_GlobalPool):
    """(channels, *space) to each channel's mean, (channels,)."""

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        if x.shape[2:] == (0,):
            return x.sum(2)
        if mask is None:
            return ops.global_avg_pool(x)
        if has_rows(x):
            return total_of(x, mask) / ops.maximum(mask.lengths(x.dtype), 1)
        mean = ops.global_avg_pool(mask.apply_unless_zero(x))
        return mean * (x.shape[2] / ops.maximum(mask.lengths(mean.dtype), 1))


class GlobalSumPool(_GlobalPool):
    """(channels, *space) to each channel's sum, (channels,)."""

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        check_spatial(x.shape[1:])
        return total_of(x, mask) if mask else x.sum(tuple(range(2, x.ndim)))


class GlobalMaxPool(_GlobalPool):
    """(channels, *space) to each channel's maximum, (channels,)."""

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        if x.shape[2:] == (0,):
            return x.sum(2)
        if mask is None:
            return ops.global_max_pool(x)
        largest = ops.global_max_pool(mask.apply(x, -math.inf))
        return ops.where(mask.lengths(largest.dtype) > 0, largest, 0)
