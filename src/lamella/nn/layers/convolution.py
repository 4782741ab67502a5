"""The convolution and its transpose."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.initializers import DEFAULT, Init
from lamella.nn.layers.base import Weighted
from lamella.nn.layers.window import (
    Geometry,
    built_sizes,
    check_spatial,
    follows_window,
    infer_sizes,
    pad_each_sample,
    sliding_mask,
    transposed_mask,
)
from lamella.nn.masks import Mask
from lamella.nn.symbol import SampleShape, Symbol
from lamella.ops.convolution import check_groups
from lamella.primitives import window
from lamella.primitives.conv import ALGORITHMS
from lamella.primitives.resample import PADDING_MODES
from lamella.primitives.window import Padding, Window


class _Convolution(Weighted):
    wants = "image"
    fixed_settings = ("channels", "kernel", "groups", "has_bias")

    def __init__(
        self,
        channels: int,
        kernel: Ints,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        algorithm: str = "auto",
        padding_mode: str = "zeros",
        init: Init = DEFAULT,
        name: str | None = None,
    ) -> None:
        super().__init__(bias, init, name)
        with self.naming_errors(name or type(self).__name__.lower()):
            self.channels = checks.integer("channels", channels, 1)
            self.groups = checks.integer("groups", groups, 1)
            self.algorithm = checks.choice("algorithm", algorithm, ALGORITHMS)
            self.padding_mode = checks.choice("padding_mode", padding_mode, PADDING_MODES)
            for label, value in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
                window.setting(label, value, 1)
            window.padding_setting(padding)
        self.kernel, self.stride, self.padding, self.dilation = kernel, stride, padding, dilation

    @property
    def geometry(self) -> Geometry:
        """The kernel, stride, dilation and padding on each axis, as its input resolved them."""
        return Geometry.of(self.window_at(built_sizes(self), self.padding))

    @abstractmethod
    def window_at(self, size: Shape, padding: Padding) -> Window: ...

    def _kernel_for(self, shape: SampleShape) -> tuple[int, Shape]:
        """The input channels, and the kernel on each axis."""
        channels = check_spatial(shape)
        check_groups(channels, self.channels, self.groups)
        return channels, window.per_axis("kernel", self.kernel, len(shape) - 1, 1)

    def _infer(self, shape: SampleShape, channels: int, rule: Callable[..., Shape]) -> SampleShape:
        if check_spatial(shape) != channels or len(shape) != self.weight.ndim - 1:
            raise ShapeError(
                f"it was built for {channels} channels and {self.weight.ndim - 2} spatial axes, "
                f"got a sample of shape {shape}"
            )
        return (self.channels, *infer_sizes(shape[1:], rule, self.padding))

    def _options(self) -> dict[str, Any]:
        names = ("stride", "padding", "dilation", "groups", "algorithm")
        return {name: getattr(self, name) for name in names}


class Conv(_Convolution):
    """A convolution with as many spatial axes as its input has; see `ops.conv`.

    `weight` is (channels, in / groups, *kernel) and `bias`, which starts at zero, is (channels,).
    """

    def build(self, shape: SampleShape) -> None:
        inputs, kernel = self._kernel_for(shape)
        weights = (self.channels, inputs // self.groups, *kernel)
        self._make_weights(weights, inputs, self.channels, self.groups)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        channels = self.weight.shape[1] * self.groups
        return self._infer(shape, channels, lambda *given: self.window_at(*given).output)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        options = self._options()
        if mask is not None:
            own = self.window_at(x.shape[2:], self.padding)
            # With a stride, how much "same" pads depends on the sample's length.
            if self.padding_mode != "zeros" or (self.padding == "same" and own.stride[0] > 1):
                mode = PADDING_MODES[self.padding_mode]
                x, options["padding"] = pad_each_sample(x, mask, own, self.padding, mode)
            else:
                x = mask.apply_unless_zero(x)
        return ops.conv(x, self.weight, self.bias, padding_mode=self.padding_mode, **options)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if not follows_window(self, mask):
            return super().output_mask(mask, x, y)
        return sliding_mask(self, mask, self.window_at(x.shape[2:], self.padding))

    def window_at(self, size: Shape, padding: Padding) -> Window:
        return window.sliding_window(size, self.kernel, self.stride, padding, self.dilation)

    def _cost_per_row(self, training: bool) -> int | None:
        if self.weight.shape[2:] != (1,) or self.groups != 1:
            return None
        own = self.window_at((1,), self.padding) if self.stride in (1, (1,), [1]) else None
        return self.weight.size if own and own.output == (1,) else None

    def _invoke_on_rows(self, rows: Sequence[Any], training: bool, options: dict[str, Any]) -> Any:
        return ops.dense(rows[0], self.weight.reshape(self.weight.shape[:2]), self.bias)


class ConvTranspose(_Convolution):
    """A transposed convolution; see `ops.conv_transpose`. It takes all of `Conv`'s options.

    `weight` is (in, channels / groups, *kernel).
    """

    def __init__(
        self, channels: int, kernel: Ints, *, output_padding: Ints = 0, **options: Any
    ) -> None:
        super().__init__(channels, kernel, **options)
        window.setting("output_padding", output_padding, 0)
        self.output_padding = output_padding
        if self.padding_mode != "zeros":
            raise ArgumentError(
                f"ConvTranspose's padding crops its output, so padding_mode must be 'zeros', "
                f"got {self.padding_mode!r}"
            )

    def build(self, shape: SampleShape) -> None:
        inputs, kernel = self._kernel_for(shape)
        weights = (inputs, self.channels // self.groups, *kernel)
        self._make_weights(weights, inputs, self.channels, self.groups)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return self._infer(shape, self.weight.shape[0], self._result_size)

    def forward(self, x: Variable) -> Variable:
        return ops.conv_transpose(
            x, self.weight, self.bias, output_padding=self.output_padding, **self._options()
        )

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if not follows_window(self, mask):
            return super().output_mask(mask, x, y)
        return transposed_mask(self, mask, self.window_at(x.shape[2:], self.padding))

    def window_at(self, size: Shape, padding: Padding) -> Window:
        return window.transposed_window(
            size, self.kernel, self.stride, padding, self.dilation, self.output_padding
        )

    def _result_size(self, size: Shape, padding: Padding) -> Shape:
        return self.window_at(size, padding).input

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        """Chooses `output_padding`."""
        self.output_padding = 0
        least = infer_sizes(parent.shape[1:], self._result_size, self.padding)
        pairs = zip(shape[1:], least, strict=False)
        self.output_padding = tuple(
            max(want - size, 0) if want and size else 0 for want, size in pairs
        )
