"""The batch normalisation layer."""

import math

import numpy as np

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.checks import Ints
from lamella.core.dtypes import FLOAT64, INT64, Buffer
from lamella.core.errors import StateError
from lamella.core.execute import call, update
from lamella.core.op import Copy
from lamella.nn.initializers import Init, checked_init, new_weight
from lamella.nn.layer import adapted
from lamella.nn.layers.axes import check_weight_shape, sample_axes, weight_shape
from lamella.nn.layers.base import SingleInput
from lamella.nn.masks import Mask
from lamella.nn.mode import is_training
from lamella.nn.symbol import SampleShape, Symbol
from lamella.ops.arrays import as_floats
from lamella.ops.normalization import batch_statistics
from lamella.primitives import norm


class BatchNorm(SingleInput):
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each unit along `axis`.

    `axis` counts the batch as axis 0 and may name several. Training uses the batch's mean and
    biased variance, and moves `running_mean` and `running_variance` (unbiased) towards them:
    `momentum` weighs the old value, and None gives the cumulative average.

    Inference, a frozen layer, and a batch with a single value per unit use the running statistics
    and leave them as they are.

    Three options give TMVA's rules. `overwrite_first`: the first batch since the count restarted
    replaces the running statistics. `restart_on_inference`: inference restarts the count.
    `eps_in_count`: the variance is made unbiased by n / (n - 1 + eps).
    """

    stepwise = needs_row_mask = takes_cell_mask = True
    needs_packed_steps = False
    fixed_settings = ("axis",)

    def __init__(
        self,
        *,
        axis: Ints = 1,
        momentum: float | None = 0.9,
        eps: float = 1e-5,
        overwrite_first: bool = False,
        restart_on_inference: bool = False,
        eps_in_count: bool = False,
        init: Init = "ones",
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        checks.integers("axis", axis)
        self.axis = axis
        self.momentum = None if momentum is None else checks.number("momentum", momentum, 0, 1)
        self.eps = checks.number("eps", eps, 0)
        self.overwrite_first = checks.flag("overwrite_first", overwrite_first)
        self.restart_on_inference = checks.flag("restart_on_inference", restart_on_inference)
        self.eps_in_count = checks.flag("eps_in_count", eps_in_count)
        self.init = checked_init(init)

    def build(self, shape: SampleShape) -> None:
        units = weight_shape(self.axis, shape)
        self.weight = new_weight(self.init, units, self.dtype)
        self.bias = new_weight(0, units, self.dtype)
        self.running_mean = Variable(shape=units, dtype=self.dtype)
        self.running_variance = Variable(shape=units, dtype=self.dtype)
        self.running_variance.data.fill(1)
        self.batches = Variable(shape=(), dtype=INT64)
        self._last = Array.zeros((4, math.prod(units)), FLOAT64)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        self.checked_axes(shape)
        return shape

    def forward(
        self, x: Variable, training: bool | None = None, mask: Mask | None = None
    ) -> Variable:
        training = is_training(training)
        x, weight, bias = as_floats(x, self.weight, self.bias)
        axes, cells = self.checked_axes(x.shape[1:]), None if mask is None else mask.over(x)
        running = [self.running_mean.data, self.running_variance.data, self.batches.data]
        from_batch = training and not self.frozen and x.size > weight.size
        if from_batch:
            statistics = batch_statistics(x, axes, self.eps, cells)
            offset = self.eps if self.eps_in_count else 0.0
            track = norm.TrackStatistics(self.momentum, self.overwrite_first, offset)
            update(track, [statistics, *running], [*running, self._last])
        else:
            statistics = call(norm.StoredStatistics(self.eps), *running[:2])
            if self.restart_on_inference and not (training or self.frozen):
                update(Copy(INT64), [Array.scalar(0, INT64)], [self.batches.data])
        op = norm.Normalize(axes, from_batch, self.eps)
        return apply(op, x, Variable(statistics), weight, bias, cells)

    def _cost_per_row(self, training: bool) -> int | None:
        return 0 if self.axis == 1 else None

    def _adapt(self, parent: Symbol) -> Symbol:
        return adapted(parent, "image") if parent.type.image else parent

    @property
    def trained_batches(self) -> int:
        """How many batches the running statistics have seen since the count last restarted."""
        return int(self.batches) if self.built else 0

    def reset_training(self) -> None:
        """Restarts the count, and so the cumulative average. The statistics stay until then."""
        if self.built:
            self.batches.assign(0)

    @property
    def batch_mean(self) -> Buffer:
        """The mean of the latest training batch."""
        return self._latest(norm.MEAN)

    @property
    def batch_variance(self) -> Buffer:
        """The biased variance of the latest training batch."""
        return self._latest(norm.VARIANCE)

    @property
    def batch_inverse_deviation(self) -> Buffer:
        """1 / sqrt(batch_variance + eps)."""
        return self._latest(norm.INVERSE_DEVIATION)

    def _latest(self, row: int) -> Buffer:
        if not self.built or not self._last.read()[norm.COUNT].any():
            raise StateError("this BatchNorm has not seen a training batch yet")
        return np.array(self._last.read()[row], self.dtype).reshape(self.weight.shape)

    def checked_axes(self, shape: SampleShape) -> tuple[int, ...]:
        check_weight_shape(self.weight.shape, self.axis, shape)
        return sample_axes(self.axis, shape)
