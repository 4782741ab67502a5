"""Pooling layers."""

from typing import Any

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.nn._layer import Layer
from lamella.nn._symbol import SampleShape
from lamella.nn._windowed import check_spatial, infer_sizes
from lamella.ops._pool import pooling_window
from lamella.primitives import window
from lamella.primitives.window import Padding


class _Pool(Layer):
    plannable = True
    input_count = 1
    _settings = ("kernel", "stride", "padding", "ceil_mode", "count_padding")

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

    def _options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "ceil_mode": self.ceil_mode}


class MaxPool(_Pool):
    """See `ops.max_pool`."""

    def forward(self, x: Variable) -> Variable:
        return ops.max_pool(x, self.kernel, **self._options())


class AvgPool(_Pool):
    """See `ops.avg_pool`. It takes all of `MaxPool`'s options."""

    def __init__(self, kernel: Ints, *, count_padding: bool = False, **options: Any) -> None:
        super().__init__(kernel, **options)
        self.count_padding = checks.flag("count_padding", count_padding)

    def forward(self, x: Variable) -> Variable:
        return ops.avg_pool(x, self.kernel, count_padding=self.count_padding, **self._options())


class _GlobalPool(Layer):
    plannable = True
    input_count = 1

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return (check_spatial(shape),)


class GlobalAvgPool(_GlobalPool):
    """(channels, *space) to each channel's mean, (channels,)."""

    def forward(self, x: Variable) -> Variable:
        return ops.global_avg_pool(x)


class GlobalMaxPool(_GlobalPool):
    """(channels, *space) to each channel's maximum, (channels,)."""

    def forward(self, x: Variable) -> Variable:
        return ops.global_max_pool(x)
