"""Layers that apply a function to each element, and the softmax."""

import math
from abc import abstractmethod

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.nn.initializers import Init, checked_init, new_weight
from lamella.nn.layers.axes import check_weight_shape, includes_time, sample_axes, weight_shape
from lamella.nn.layers.base import Elementwise, SameLength
from lamella.nn.masks import Mask
from lamella.nn.symbol import SampleShape
from lamella.ops.activations import clip_bounds
from lamella.primitives.reduce import reduced_shape


class Identity(Elementwise):
    """x."""

    def forward(self, x: Variable) -> Variable:
        return x


class ReLU(Elementwise):
    """max(x, 0)."""

    def forward(self, x: Variable) -> Variable:
        return ops.relu(x)


class Tanh(Elementwise):
    """tanh(x)."""

    def forward(self, x: Variable) -> Variable:
        return ops.tanh(x)


class Sigmoid(Elementwise):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Variable) -> Variable:
        return ops.sigmoid(x)


class LeakyReLU(Elementwise):
    """x where it is positive, and slope * x elsewhere."""

    def __init__(self, slope: float = 0.01, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.slope = checks.number("slope", slope, -math.inf)

    def forward(self, x: Variable) -> Variable:
        return ops.leaky_relu(x, self.slope)


class PReLU(Elementwise):
    """A leaky ReLU with a trained slope, `weight`, for each position along `axis`.

    `axis` counts the batch as axis 0 and may name several; () gives one slope for all.
    """

    fixed_settings = ("axis",)

    def __init__(self, *, axis: Ints = 1, init: Init = 0.25, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis, self.init = checks.integers("axis", axis), checked_init(init)

    def build(self, shape: SampleShape) -> None:
        self.weight = new_weight(self.init, weight_shape(self.axis, shape), self.dtype)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        check_weight_shape(self.weight.shape, self.axis, shape)
        return shape

    def forward(self, x: Variable) -> Variable:
        own = sample_axes(self.axis, self.output_shape(x.shape[1:]))
        shared = tuple(axis for axis in range(x.ndim) if axis not in own)
        return ops.prelu(x, self.weight.reshape(reduced_shape(x.shape, shared)))

    def _cost_per_row(self, training: bool) -> int | None:
        return 0 if self.axis in ((), (1,)) else None


class ELU(Elementwise):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.alpha = checks.number("alpha", alpha, 0)

    def forward(self, x: Variable) -> Variable:
        return ops.elu(x, self.alpha)


class SELU(Elementwise):
    """1.0507 * elu(x, 1.6733)."""

    def forward(self, x: Variable) -> Variable:
        return ops.selu(x)


class GELU(Elementwise):
    """x times the normal distribution function of x, or times its approximation by a tanh."""

    def __init__(self, approximate: bool = False, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.approximate = checks.flag("approximate", approximate)

    def forward(self, x: Variable) -> Variable:
        return ops.gelu(x, self.approximate)


class SiLU(Elementwise):
    """x * sigmoid(x), also called swish."""

    def forward(self, x: Variable) -> Variable:
        return ops.silu(x)


class Mish(Elementwise):
    """x * tanh(softplus(x))."""

    def forward(self, x: Variable) -> Variable:
        return ops.mish(x)


class Softplus(Elementwise):
    """log(1 + exp(x))."""

    def forward(self, x: Variable) -> Variable:
        return ops.softplus(x)


class SoftSign(Elementwise):
    """x / (1 + |x|)."""

    def forward(self, x: Variable) -> Variable:
        return ops.softsign(x)


class Gauss(Elementwise):
    """exp(-x**2)."""

    def forward(self, x: Variable) -> Variable:
        return ops.gauss(x)


class Abs(Elementwise):
    """|x|. `slope_at_zero` is 0, or 1 as in TMVA's SYMMRELU."""

    def __init__(self, *, slope_at_zero: int = 0, name: str | None = None) -> None:
        super().__init__(name=name)
        self.slope_at_zero = checks.integer("slope_at_zero", slope_at_zero, 0, 1)

    def forward(self, x: Variable) -> Variable:
        return ops.where(x < 0, -x, x) if self.slope_at_zero else ops.abs(x)


class HardSigmoid(Elementwise):
    """slope * x + offset, clipped to [0, 1]. The defaults are PyTorch's; ONNX's slope is 0.2."""

    def __init__(
        self, slope: float = 1 / 6, offset: float = 0.5, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.slope = checks.number("slope", slope, -math.inf)
        self.offset = checks.number("offset", offset, -math.inf)

    def forward(self, x: Variable) -> Variable:
        return ops.hard_sigmoid(x, self.slope, self.offset)


class HardSwish(Elementwise):
    """x * clip(x / 6 + 1 / 2, 0, 1)."""

    def forward(self, x: Variable) -> Variable:
        return ops.hard_swish(x)


class Clip(Elementwise):
    """x limited to [low, high], where None is no limit. The slope at both bounds is 1."""

    def __init__(
        self, low: float | None = None, high: float | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        clip_bounds(low, high)
        self.low, self.high = low, high

    def forward(self, x: Variable) -> Variable:
        return ops.clip(x, self.low, self.high)


class _Unbounded(Elementwise):
    """A function that could turn the padding, or its gradient of zero, into NaN."""

    needs_row_mask = True

    @abstractmethod
    def _function(self, x: Variable) -> Variable: ...

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        return self._function(x if mask is None else mask.apply(x, 1))


class Exp(_Unbounded):
    """exp(x)."""

    def _function(self, x: Variable) -> Variable:
        return ops.exp(x)


class Log(_Unbounded):
    """The natural logarithm."""

    def _function(self, x: Variable) -> Variable:
        return ops.log(x)


class Sqrt(_Unbounded):
    """The square root."""

    def _function(self, x: Variable) -> Variable:
        return ops.sqrt(x)


class Power(_Unbounded):
    """x ** exponent."""

    def __init__(self, exponent: float, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.exponent = checks.number("exponent", exponent, -math.inf)

    def _function(self, x: Variable) -> Variable:
        return x**self.exponent


class _AlongAxis(SameLength):
    def __init__(self, axis: int = 1, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        sample_axes(self.axis, shape)
        return shape


class Softmax(_AlongAxis):
    """exp(x) / sum(exp(x)) along `axis`, which counts the batch as axis 0."""

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        return ops.softmax(_unlikely_padding(x, self.axis, mask), self.axis)


class LogSoftmax(_AlongAxis):
    """The logarithm of `Softmax`."""

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        y = ops.log_softmax(_unlikely_padding(x, self.axis, mask), self.axis)
        return mask.apply(y) if mask and includes_time(self.axis, x) else y


def _unlikely_padding(x: Variable, axis: int, mask: Mask | None) -> Variable:
    # With minus infinity, a sample that is all padding would give NaN.
    lowest = float(np.finfo(np.float32).min)
    return mask.apply(x, lowest) if includes_time(axis, x) and mask else x
