"""Layers that normalise within each sample, and so train and predict alike."""

from abc import abstractmethod

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.nn.initializers import Init, checked_init, new_weight
from lamella.nn.layers.axes import check_weight_shape, includes_time, sample_axes, weight_shape
from lamella.nn.layers.base import SameLength, SameShape
from lamella.nn.masks import Mask
from lamella.nn.symbol import SampleShape
from lamella.ops.normalization import checked_groups, normalized
from lamella.primitives import sample_norm


class _SampleNorm(SameLength):
    weight: Variable | None = None
    bias: Variable | None = None
    fixed_settings = ("axis", "affine", "has_bias")

    def __init__(
        self, axis: Ints, eps: float, affine: bool, bias: bool, init: Init, name: str | None
    ) -> None:
        super().__init__(name=name)
        self.axis = checks.integers("axis", axis)
        self.eps = checks.number("eps", eps, 0)
        self.affine = checks.flag("affine", affine)
        self.has_bias = checks.flag("bias", bias) and self.affine
        self.init = checked_init(init)

    def build(self, shape: SampleShape) -> None:
        if self.affine:
            units = weight_shape(self.axis, shape)
            self.weight = new_weight(self.init, units, self.dtype)
            self.bias = new_weight(0, units, self.dtype) if self.has_bias else None

    def output_shape(self, shape: SampleShape) -> SampleShape:
        self._op(shape)
        if self.weight is not None:
            check_weight_shape(self.weight.shape, self.axis, shape)
        return shape

    @abstractmethod
    def _op(self, shape: SampleShape) -> sample_norm.SampleNorm: ...

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        op = self._op(self.output_shape(x.shape[1:]))
        return normalized(op, x, self.weight, self.bias, None if mask is None else mask.over(x))


class GroupNorm(_SampleNorm):
    """(x - mean) / sqrt(variance + eps) * weight + bias, over each group of channels of a sample.

    `groups=None` makes each channel a group, which is instance normalisation. `weight` and `bias`
    have one value per channel; without `affine` there are neither.
    """

    def __init__(
        self,
        groups: int | None,
        *,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
        init: Init = "ones",
        name: str | None = None,
    ) -> None:
        super().__init__(1, eps, affine, bias, init, name)
        self.groups = None if groups is None else checks.integer("groups", groups, 1)

    def _op(self, shape: SampleShape) -> sample_norm.SampleNorm:
        (channels,) = weight_shape(1, shape)
        return sample_norm.GroupNorm(self.eps, checked_groups(self.groups or channels, channels))


class LayerNorm(_SampleNorm):
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the statistics taken over `axis`.

    `axis` counts the batch as axis 0 and may name several. By default each step or pixel is
    normalised over its channels. `weight` and `bias` have the extents of those axes; without
    `affine` there are neither.
    """

    def __init__(
        self,
        axis: Ints = 1,
        *,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
        init: Init = "ones",
        name: str | None = None,
    ) -> None:
        super().__init__(axis, eps, affine, bias, init, name)
        checks.integer("the number of axes", len(self.axis), 1)

    def _op(self, shape: SampleShape) -> sample_norm.SampleNorm:
        return sample_norm.LayerNorm(self.eps, sample_axes(self.axis, shape))

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        return super().forward(x, mask if includes_time(self.axis, x) else None)

    def _cost_per_row(self, training: bool) -> int | None:
        return 0 if self.axis == (1,) else None


class LocalResponseNorm(SameShape):
    """x / (k + alpha / size * s) ** beta, where s sums x**2 over `size` neighbouring channels."""

    wants = "image"

    def __init__(
        self,
        size: int = 5,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.size = checks.integer("size", size, 1)
        self.alpha = checks.number("alpha", alpha, 0)
        self.beta = checks.number("beta", beta, 0)
        self.k = checks.number("k", k, 0)

    def forward(self, x: Variable) -> Variable:
        return ops.local_response_norm(x, self.size, alpha=self.alpha, beta=self.beta, k=self.k)
