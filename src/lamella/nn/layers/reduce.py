"""Sums, means and extremes over some axes of a sample."""

import math

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ShapeError
from lamella.nn.layers.axes import sample_axes
from lamella.nn.layers.base import SingleInput
from lamella.nn.masks import TIME_AXIS, Mask
from lamella.nn.symbol import SampleShape

# What stands in for padding, so that it changes nothing.
_NEUTRAL = {"sum": 0.0, "mean": 0.0, "max": -math.inf, "min": math.inf}


class Reduce(SingleInput):
    """The "sum", "mean", "max" or "min" over `axes`, which count the batch as axis 0.

    Without `axes` it reduces all but the channels. Padding is left out, and a sample that is all
    padding gives zero.
    """

    def __init__(
        self,
        kind: str,
        axes: Ints | None = None,
        keepdims: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.kind = checks.choice("kind", kind, _NEUTRAL)
        self.axes = None if axes is None else checks.integers("axes", axes)
        self.keepdims = checks.flag("keepdims", keepdims)

    def reduced_axes(self, shape: SampleShape) -> tuple[int, ...]:
        """The axes of a batch of such samples that it reduces, in rising order."""
        return sample_axes(range(2, len(shape) + 1) if self.axes is None else self.axes, shape)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        axes = self.reduced_axes(shape)
        if self.keepdims:
            return tuple(1 if axis in axes else n for axis, n in enumerate(shape, 1))
        return tuple(n for axis, n in enumerate(shape, 1) if axis not in axes)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        axes = self.reduced_axes(x.shape[1:])
        if mask and TIME_AXIS in axes:
            return self._over_real_steps(x, axes, mask)
        if mask and 1 in axes and not self.keepdims:
            raise ShapeError("dropping axis 1 would move the masked time axis; use keepdims=True")
        return getattr(x, self.kind)(axes, self.keepdims)  # type: ignore[no-any-return]

    def _over_real_steps(self, x: Variable, axes: tuple[int, ...], mask: Mask) -> Variable:
        filled = mask.apply_unless_zero(x, _NEUTRAL[self.kind])
        y: Variable = getattr(filled, "sum" if self.kind == "mean" else self.kind)(axes, True)
        steps = mask.over(x).astype(x.dtype).sum(TIME_AXIS, keepdims=True)
        if self.kind == "mean":
            y = y / ops.maximum(steps, 1) / math.prod(x.shape[a] for a in axes if a != TIME_AXIS)
        elif self.kind != "sum":
            y = ops.where(steps > 0, y, 0)
        return y.reshape(len(x), *self.output_shape(x.shape[1:]))
