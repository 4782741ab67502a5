"""The layers that multiply by weights: convolution, its transpose, and dense."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn._init import DEFAULT, Init, checked_init, new_weight
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask
from lamella.nn._preprocessors.reshaping import Reshape
from lamella.nn._symbol import SEQUENCE, InputType, SampleShape, Symbol
from lamella.nn._windowed import Geometry, built_sizes, check_spatial, infer_sizes, pad_each_sample
from lamella.ops._conv import check_groups
from lamella.primitives import window
from lamella.primitives.conv import ALGORITHMS
from lamella.primitives.resample import PADDING_MODES
from lamella.primitives.window import Padding, Window


class _Weighted(Layer):
    plannable = True
    input_count = 1
    weight: Variable
    bias: Variable | None

    def __init__(self, bias: bool, init: Init, name: str | None) -> None:
        super().__init__(name=name)
        self.has_bias = checks.flag("bias", bias)
        self.init = checked_init(init)

    def _make_weights(self, shape: Shape, inputs: int, outputs: int, groups: int = 1) -> None:
        taps = math.prod(shape[2:])
        fans = (inputs // groups * taps, outputs // groups * taps)
        self.weight = new_weight(self.init, shape, self.dtype, fans)
        self.bias = new_weight(0, (outputs,), self.dtype) if self.has_bias else None


class _Convolution(_Weighted):
    wants = "image"
    _deciding = ("channels", "kernel", "groups", "has_bias")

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
        with self._blamed(name or type(self).__name__.lower()):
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
        return Geometry.of(self._window(built_sizes(self), self.padding))

    @abstractmethod
    def _window(self, size: Shape, padding: Padding) -> Window: ...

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
        def rule(size: Shape, padding: Padding) -> Shape:
            return self._window(size, padding).output

        return self._infer(shape, self.weight.shape[1] * self.groups, rule)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        options = self._options()
        if mask is not None:
            mode = None if self.padding_mode == "zeros" else PADDING_MODES[self.padding_mode]
            # With a stride, how much "same" pads depends on the sample's length.
            if mode or (self.padding == "same" and self.geometry.stride[0] > 1):
                x, options["padding"] = pad_each_sample(
                    x, mask, lambda size: self._window(size, self.padding), mode
                )
            else:
                x = mask._fill(x)
        return ops.conv(x, self.weight, self.bias, padding_mode=self.padding_mode, **options)

    def _window(self, size: Shape, padding: Padding) -> Window:
        return window.sliding_window(size, self.kernel, self.stride, padding, self.dilation)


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
        def rule(size: Shape, padding: Padding) -> Shape:
            return self._window(size, padding).input

        return self._infer(shape, self.weight.shape[0], rule)

    def forward(self, x: Variable) -> Variable:
        return ops.conv_transpose(
            x, self.weight, self.bias, output_padding=self.output_padding, **self._options()
        )

    def _window(self, size: Shape, padding: Padding) -> Window:
        return window.transposed_window(
            size, self.kernel, self.stride, padding, self.dilation, self.output_padding
        )

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        """Chooses `output_padding`."""
        self.output_padding = 0
        least = infer_sizes(
            parent.shape[1:], lambda *given: self._window(*given).input, self.padding
        )
        pairs = zip(shape[1:], least, strict=False)
        self.output_padding = tuple(
            max(want - size, 0) if want and size else 0 for want, size in pairs
        )


class Dense(_Weighted):
    """x @ weight.T + bias, with `weight` (features, in).

    It acts on each step of a sequence. Any other input is flattened first. With None
    for `features` it gives the shape of its hint: `Dense(None)(code, hint=image)`.
    """

    wants = "flat"
    _deciding = ("features", "has_bias")

    def __init__(
        self,
        features: int | None,
        *,
        bias: bool = True,
        init: Init = DEFAULT,
        name: str | None = None,
    ) -> None:
        super().__init__(bias, init, name)
        self.features = 0 if features is None else checks.integer("Dense's features", features, 1)
        self._per_step = False

    def build(self, shape: SampleShape) -> None:
        if not self.features:
            raise ArgumentError("it needs its number of features, as in Dense(10), or a hint")
        inputs = self._input_features(shape)
        self._make_weights((self.features, inputs), inputs, self.features)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if self._input_features(shape) != self.weight.shape[1]:
            raise ShapeError(f"it was built for {self.weight.shape[1]} features, got shape {shape}")
        return (self.features, *shape[1:]) if self._per_step else (self.features,)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        if x.ndim > 2 and not self._per_step:
            x = ops.flatten(x if mask is None else mask._fill(x))
        return ops.dense(x, self.weight, self.bias)

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active() if self._per_step else None

    def _expect(self, given: InputType) -> None:
        if given.kind == SEQUENCE and not self._per_step:
            self._per_step = not self.built or given.shape[0] == self.weight.shape[1]

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        if not self.features:
            self.features = InputType(shape[:1] if self._per_step else shape).size

    def _as_hinted(self, result: Symbol, shape: SampleShape) -> Symbol:
        if len(shape) > len(result.shape):
            result = Reshape([extent or -1 for extent in shape]).connect(result)
        return super()._as_hinted(result, shape)

    def _new_twin(self) -> Self:
        twin = super()._new_twin()
        twin._per_step = self._per_step
        return twin

    def _input_features(self, shape: SampleShape) -> int:
        extents: Any = shape[:1] if self._per_step else shape
        if not extents or not all(extents):
            raise ShapeError(f"it wants (batch, features), got samples of shape {shape}")
        return int(math.prod(extents))
