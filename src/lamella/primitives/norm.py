"""Batch normalisation: partial moments, their merge, and the apply.

A *unit* is one position along the kept `axes`; it has statistics of its own. The small arrays
that pass between these ops are float64, with one column per unit in row-major order:

    moments     (parts, 3, units)   count, mean, sum of squared deviations
    statistics  (4, units)          count, mean, biased variance, inverse deviation

A mask is boolean and broadcasts to x. Cells where it is false count for nothing and give zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer, Shape
from lamella.core.execute import call, call_all, cast
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Multiply, Subtract
from lamella.primitives.movement import Slice
from lamella.primitives.standardising import scaled_and_shifted, spread_over, standardised
from lamella.primitives.steps import masked

COUNT, MEAN, VARIANCE, INVERSE_DEVIATION = range(4)


def _select(mask: Buffer | None, values: Buffer) -> Buffer:
    return values if mask is None else np.where(mask, values, 0)


@dataclass(frozen=True)
class _PerUnit(Op):
    axes: tuple[int, ...]  # in rising order

    def unit_shape(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.axes)

    def spread(self, per_unit: Buffer, x: Buffer) -> Buffer:
        """One value per unit, shaped to broadcast against x."""
        return per_unit.reshape([n if axis in self.axes else 1 for axis, n in enumerate(x.shape)])

    def total(self, values: Buffer) -> Buffer:
        others = tuple(axis for axis in range(values.ndim) if axis not in self.axes)
        return np.reshape(values.sum(others, dtype=FLOAT64), -1)

    def standardise(self, x: Buffer, statistics: Buffer) -> Buffer:
        centred = x - self.spread(statistics[MEAN], x)
        result: Buffer = centred * self.spread(statistics[INVERSE_DEVIATION], x)
        return result


class Moments(_PerUnit):
    """The moments of one part of a batch."""

    operands = ("x", "mask")

    def infer(self, x: Spec, mask: Spec | None) -> Sequence[Spec]:
        return [Spec((1, 3, math.prod(self.unit_shape(x.shape))), FLOAT64)]

    def compute(self, out: Outputs, x: Buffer, mask: Buffer | None) -> None:
        count = self.total(np.broadcast_to(True if mask is None else mask, x.shape))
        mean = self.total(_select(mask, x)) / np.maximum(count, 1)
        out[0][0] = count, mean, self.total(_select(mask, x - self.spread(mean, x)) ** 2)


@dataclass(frozen=True)
class MergeMoments(Op):
    """The statistics of a whole batch, from the moments of its parts."""

    eps: float

    def infer(self, moments: Spec) -> Sequence[Spec]:
        return [Spec((4, moments.shape[2]), FLOAT64)]

    def compute(self, out: Outputs, moments: Buffer) -> None:
        counts, means, squares = moments.swapaxes(0, 1)
        count = counts.sum(0)
        mean = (counts * means).sum(0) / np.maximum(count, 1)
        variance = (squares + counts * (means - mean) ** 2).sum(0) / np.maximum(count, 1)
        out[0][...] = count, mean, variance, 1 / np.sqrt(variance + self.eps)


@dataclass(frozen=True)
class StoredStatistics(Op):
    """(running mean, running variance) as statistics."""

    eps: float

    def infer(self, mean: Spec, variance: Spec) -> Sequence[Spec]:
        return [Spec((4, mean.size), FLOAT64)]

    def compute(self, out: Outputs, mean: Buffer, variance: Buffer) -> None:
        statistics = out[0]
        statistics[COUNT] = 0
        statistics[MEAN] = mean.reshape(-1)
        statistics[VARIANCE] = variance.reshape(-1)
        statistics[INVERSE_DEVIATION] = 1 / np.sqrt(statistics[VARIANCE] + self.eps)


@dataclass(frozen=True)
class TrackStatistics(Op):
    """(statistics, running mean, running variance, batches) to the next values of the last three,
    and a copy of the statistics. A unit with fewer than two values is left as it was.
    """

    momentum: float | None
    overwrite_first: bool = False
    #: The variance is made unbiased by count / (count - 1 + count_offset).
    count_offset: float = 0.0

    def infer(self, statistics: Spec, mean: Spec, variance: Spec, batches: Spec) -> Sequence[Spec]:
        return [mean, variance, batches, statistics]

    def compute(
        self, out: Outputs, statistics: Buffer, mean: Buffer, variance: Buffer, batches: Buffer
    ) -> None:
        seen = int(batches)
        keep = seen / (seen + 1) if self.momentum is None else self.momentum
        if self.overwrite_first and seen == 0:
            keep = 0
        count = statistics[COUNT]
        unbiased = statistics[VARIANCE] * count / (count - 1 + self.count_offset)
        for target, old, new in ((out[0], mean, statistics[MEAN]), (out[1], variance, unbiased)):
            flat = old.reshape(-1).astype(FLOAT64)
            blended = keep * flat + (1 - keep) * new if keep else new
            target[...] = np.where(count > 1, blended, flat).reshape(old.shape)
        out[2][...] = seen + bool((count > 1).any())
        out[3][...] = statistics


@dataclass(frozen=True)
class Normalize(_PerUnit):
    """(x - mean) * inverse deviation * scale + shift.

    With `from_batch` the statistics are those of x, and the gradient goes through them too.
    """

    operands = ("x", "statistics", "scale", "shift", "mask")
    from_batch: bool
    #: The one in those statistics, for the expansion to work them out again.
    eps: float = 0.0
    needs_inputs = {0: (0, 1, 2, 4), 2: (0, 1, 4), 3: (0, 1, 4)}
    keeps_layout = True

    def mixes(self, axis: int) -> bool:
        return self.from_batch and axis not in self.axes

    def compute(
        self,
        out: Outputs,
        x: Buffer,
        statistics: Buffer,
        scale: Buffer,
        shift: Buffer,
        mask: Buffer | None,
    ) -> None:
        y = self.standardise(x, statistics) * self.spread(scale, x) + self.spread(shift, x)
        out[0][...] = _select(mask, y)

    def gradient(self, step: Backward) -> Gradients:
        grad, x, statistics, mask = step.grad, step.inputs[0], step.inputs[1], step.inputs[4]
        sums: Gradients = [None, None]
        if self.from_batch or step.wanted[2] or step.wanted[3]:
            sums = call_all(NormalizeSums(self.axes), grad, x, statistics, mask)
        if not step.wanted[0]:
            return [None, None, *sums]
        terms = sums if self.from_batch else [None, None]
        scale = step.inputs[2]
        dx = call(NormalizeGradient(self.axes), grad, x, statistics, scale, *terms, mask)
        return [dx, None, *sums]

    def expand(
        self, x: Array, statistics: Array, scale: Array, shift: Array, mask: Array | None
    ) -> Sequence[Array]:
        if self.from_batch:
            others = tuple(axis for axis in range(x.ndim) if axis not in self.axes)
            standard = standardised(x, mask, others, self.eps)
        else:
            rows = cast(statistics, x.dtype)
            mean, inverse = (
                spread_over(call(Slice.along(rows.shape, 0, row, row + 1), rows), x, self.axes)
                for row in (MEAN, INVERSE_DEVIATION)
            )
            standard = call(Multiply(), masked(call(Subtract(), x, mean), mask), inverse)
        return [scaled_and_shifted(standard, scale, shift, mask, self.axes)]


class NormalizeSums(_PerUnit):
    """The gradients of the scale and of the shift."""

    operands = ("grad", "x", "statistics", "mask")

    def infer(self, grad: Spec, x: Spec, statistics: Spec, mask: Spec | None) -> Sequence[Spec]:
        return [Spec(self.unit_shape(x.shape), x.dtype)] * 2

    def compute(
        self, out: Outputs, grad: Buffer, x: Buffer, statistics: Buffer, mask: Buffer | None
    ) -> None:
        for target, values in zip(out, (grad * self.standardise(x, statistics), grad), strict=True):
            target[...] = self.total(_select(mask, values)).reshape(target.shape)


class NormalizeGradient(_PerUnit):
    """The gradient of x.

    The two gradients are None when the statistics did not come from x.
    """

    operands = ("grad", "x", "statistics", "scale", "scale_gradient", "shift_gradient", "mask")
    keeps_layout = True

    def compute(
        self,
        out: Outputs,
        grad: Buffer,
        x: Buffer,
        statistics: Buffer,
        scale: Buffer,
        scale_gradient: Buffer | None,
        shift_gradient: Buffer | None,
        mask: Buffer | None,
    ) -> None:
        if scale_gradient is not None and shift_gradient is not None:
            pull = self.standardise(x, statistics) * self.spread(scale_gradient, x)
            count = self.spread(np.maximum(statistics[COUNT], 1), x)
            grad = grad - (pull + self.spread(shift_gradient, x)) / count
        gain = self.spread(statistics[INVERSE_DEVIATION], x) * self.spread(scale, x)
        out[0][...] = _select(mask, grad * gain)
