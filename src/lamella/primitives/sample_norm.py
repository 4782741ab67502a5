"""Group and layer normalisation, whose statistics never mix samples.

A *unit* is a set of elements that share statistics. Those are float64, of shape (3, units): the
count, the mean and the inverse deviation of each unit, in row-major order. A mask is boolean and
broadcasts to x. Cells where it is false count for nothing and give zero.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer, Shape
from lamella.core.execute import call_all
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.reduce import reduced_shape
from lamella.primitives.standardising import scaled_and_shifted, standardised


@dataclass(frozen=True)
class SampleNorm(Op):
    """(x - mean) * inverse deviation * scale + shift, and statistics."""

    operands = ("x", "scale", "shift", "mask")
    eps: float
    needs_inputs = {0: (0, 1, 3), 1: (0, 1, 3), 2: (0, 1, 3)}
    needs_outputs = (1,)
    keeps_layout = True

    @abstractmethod
    def units(self, shape: Shape) -> tuple[Shape, tuple[int, ...]]:
        """A shape to view x in, and the axes of that view along which a unit extends."""

    @abstractmethod
    def weight_axes(self) -> tuple[int, ...]: ...

    @abstractmethod
    def standardised(self, x: Array, mask: Array | None) -> Array:
        """The result before its scale and shift, written with simpler ops."""

    def shared_axes(self, ndim: int) -> tuple[int, ...]:
        """The axes of x along which the weights stay the same."""
        return tuple(axis for axis in range(ndim) if axis not in self.weight_axes())

    def spread(self, weight: Buffer, shape: Shape) -> Buffer:
        return weight.reshape(reduced_shape(shape, self.shared_axes(len(shape))))

    def infer(self, x: Spec, scale: Spec, shift: Spec, mask: Spec | None) -> Sequence[Spec]:
        return [x, Spec((3, math.prod(reduced_shape(*self.units(x.shape)))), FLOAT64)]

    def compute(
        self, out: Outputs, x: Buffer, scale: Buffer, shift: Buffer, mask: Buffer | None
    ) -> None:
        view, axes = self.units(x.shape)
        real = _real_cells(mask, x.shape)
        values, counted = x.reshape(view).astype(FLOAT64), real.reshape(view)
        count = np.maximum(counted.sum(axes, keepdims=True), 1)
        mean = values.sum(axes, keepdims=True, where=counted) / count
        centred = values - mean
        variance = (centred * centred).sum(axes, keepdims=True, where=counted) / count
        inverse = 1 / np.sqrt(variance + self.eps)
        y = (centred * inverse).reshape(x.shape) * self.spread(scale, x.shape)
        out[0][...] = np.where(real, y + self.spread(shift, x.shape), 0)
        out[1][...] = count.ravel(), mean.ravel(), inverse.ravel()

    def gradient(self, step: Backward) -> Gradients:
        x, scale, mask = step.inputs[0], step.inputs[1], step.inputs[3]
        return call_all(SampleNormGradient(self), step.grad, x, step.outputs[1], scale, mask)

    def expand(self, x: Array, scale: Array, shift: Array, mask: Array | None) -> Sequence[Array]:
        standard = self.standardised(x, mask)
        return [scaled_and_shifted(standard, scale, shift, mask, self.weight_axes())]


@dataclass(frozen=True)
class GroupNorm(SampleNorm):
    groups: int

    def mixes(self, axis: int) -> bool:
        return axis > 0

    def units(self, shape: Shape) -> tuple[Shape, tuple[int, ...]]:
        return (shape[0], self.groups, math.prod(shape[1:]) // self.groups), (2,)

    def weight_axes(self) -> tuple[int, ...]:
        return (1,)

    def standardised(self, x: Array, mask: Array | None) -> Array:
        batch, channels, *space = x.shape
        groups = x.reshaped((batch, self.groups, channels // self.groups, *space))
        mask = mask and mask.reshaped((mask.shape[0], 1, *mask.shape[1:]))
        axes = tuple(range(2, groups.ndim))
        return standardised(groups, mask, axes, self.eps).reshaped(x.shape)


@dataclass(frozen=True)
class LayerNorm(SampleNorm):
    axes: tuple[int, ...]  # in rising order

    def mixes(self, axis: int) -> bool:
        return axis in self.axes

    def units(self, shape: Shape) -> tuple[Shape, tuple[int, ...]]:
        return shape, self.axes

    def weight_axes(self) -> tuple[int, ...]:
        return self.axes

    def standardised(self, x: Array, mask: Array | None) -> Array:
        return standardised(x, mask, self.axes, self.eps)


@dataclass(frozen=True)
class SampleNormGradient(Op):
    """The gradients of x, of the scale and of the shift."""

    operands = ("grad", "x", "statistics", "scale", "mask")
    norm: SampleNorm
    keeps_layout = True

    @property
    def name(self) -> str:
        return f"{self.norm.name}Gradient"

    def infer(
        self, grad: Spec, x: Spec, statistics: Spec, scale: Spec, mask: Spec | None
    ) -> Sequence[Spec]:
        return [x, scale, scale]

    def compute(
        self,
        out: Outputs,
        grad: Buffer,
        x: Buffer,
        statistics: Buffer,
        scale: Buffer,
        mask: Buffer | None,
    ) -> None:
        view, axes = self.norm.units(x.shape)
        count, mean, inverse = statistics.reshape(3, *reduced_shape(view, axes))
        real = _real_cells(mask, x.shape)
        grad = np.where(real, grad, 0).astype(FLOAT64)
        standard = np.where(real.reshape(view), (x.reshape(view) - mean) * inverse, 0)
        scaled = (grad * self.norm.spread(scale, x.shape)).reshape(view)
        pull = standard * (scaled * standard).sum(axes, keepdims=True)
        dx = (scaled - (pull + scaled.sum(axes, keepdims=True)) / count) * inverse
        shared = self.norm.shared_axes(x.ndim)
        out[0][...] = np.where(real, dx.reshape(x.shape), 0)
        out[1][...] = (grad * standard.reshape(x.shape)).sum(shared)
        out[2][...] = grad.sum(shared)


def _real_cells(mask: Buffer | None, shape: Shape) -> Buffer:
    return np.broadcast_to(True if mask is None else mask, shape)
