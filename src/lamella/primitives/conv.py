"""Convolution, its adjoint and its weight gradient, in any number of dimensions.

Their meaning is im2col and a matrix product, a sample at a time. With no spatial axes a
convolution is a dense layer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.matmul import product
from lamella.primitives.reduce import Sum
from lamella.primitives.window import Window

ALGORITHMS = ("auto", "im2col", "native", "direct", "winograd")

# Samples are unfolded together up to this many elements, so that small ones share a product.
_COLUMN_BUDGET = 2**22


@dataclass(frozen=True)
class ConvGeometry:
    """One validated record serves a convolution and both of its gradients."""

    window: Window
    in_channels: int
    out_channels: int
    groups: int = 1
    algorithm: str = "auto"
    #: What a kernel may round the factors of its products to: "float32", "tf32" or "bfloat16".
    precision: str = "float32"

    @property
    def bfloat16(self) -> bool:
        return self.precision == "bfloat16"

    @property
    def weight_shape(self) -> Shape:
        return (self.out_channels, self.in_channels // self.groups, *self.window.kernel)

    @property
    def depthwise(self) -> bool:
        return self.in_channels == self.out_channels == self.groups > 1

    @property
    def pointwise(self) -> bool:
        """Whether it mixes all channels of each cell, and nothing else."""
        window = self.window
        unit = all(value == 1 for value in (self.groups, *window.kernel, *window.stride))
        return unit and window.input == window.output and not any(window.before)

    def sample_ranges(self, batch: int) -> list[slice]:
        per_sample = self.in_channels * self.window.tap_count * math.prod(self.window.output)
        step = max(1, _COLUMN_BUDGET // (per_sample or 1))
        return [slice(start, start + step) for start in range(0, batch if per_sample else 0, step)]

    def unfold(self, x: Buffer) -> Buffer:
        """im2col: (batch, channels, *input) to (groups, channels * taps, batch * outputs)."""
        window = self.window
        columns = np.zeros((self.in_channels, window.tap_count, len(x), *window.output), x.dtype)
        for tap, outputs, inputs in window.taps():
            columns[:, tap][outputs] = x.swapaxes(0, 1)[inputs]
        return columns.reshape(self.groups, -1, len(x) * math.prod(window.output))

    def fold(self, columns: Buffer, x: Buffer) -> None:
        """col2im, the adjoint of `unfold`, into `x`."""
        window = self.window
        columns = columns.reshape(self.in_channels, window.tap_count, len(x), *window.output)
        x.fill(0)
        for tap, outputs, inputs in window.taps():
            x.swapaxes(0, 1)[inputs] += columns[:, tap][outputs]

    def by_group(self, values: Buffer) -> Buffer:
        """(output channels, ...) to (groups, output channels of a group, the rest)."""
        return values.reshape(self.groups, self.out_channels // self.groups, -1)


def _add_bias(y: Buffer, bias: Buffer | None) -> None:
    if bias is not None:
        y += bias.reshape(-1, *(1,) * (y.ndim - 2))


@dataclass(frozen=True)
class _Convolving(Op):
    geometry: ConvGeometry

    def flops(self, *specs: Any) -> int:
        """Those of the direct method."""
        cells: int = specs[0].shape[0] * math.prod(self.geometry.window.output)
        return 2 * cells * math.prod(self.geometry.weight_shape)


class _WithWeights(_Convolving):
    """A convolution or its adjoint. Each is the other's input gradient."""

    operands = ("x", "weight", "bias")
    needs_inputs = {0: (1,), 1: (0,)}

    def gradient(self, step: Backward) -> Gradients:
        grad, transposed = step.grad, isinstance(self, ConvTranspose)
        dx = dweight = dbias = None
        # The weights go first: it is the last use of x, whose memory the other can then have.
        if step.wanted[1]:
            factors = (grad, step.inputs[0]) if transposed else (step.inputs[0], grad)
            dweight = call(ConvWeightGradient(self.geometry), *factors)
        if step.wanted[2]:
            dbias = call(Sum((0, *range(2, grad.ndim))), grad).reshaped(grad.shape[1:2])
        if step.wanted[0]:
            adjoint = Conv if transposed else ConvTranspose
            dx = call(adjoint(self.geometry), grad, step.inputs[1], None)
        return [dx, dweight, dbias]


class Conv(_WithWeights):
    """Cross-correlation."""

    def infer(self, x: Spec, weight: Spec, bias: Spec | None) -> Sequence[Spec]:
        geometry = self.geometry
        return [Spec((x.shape[0], geometry.out_channels, *geometry.window.output), x.dtype)]

    def compute(self, out: Outputs, x: Buffer, weight: Buffer, bias: Buffer | None) -> None:
        geometry = self.geometry
        for samples in geometry.sample_ranges(len(x)):
            y = out[0][samples].swapaxes(0, 1)
            y[...] = product(geometry.by_group(weight), geometry.unfold(x[samples])).reshape(
                y.shape
            )
        _add_bias(out[0], bias)


class ConvTranspose(_WithWeights):
    """The adjoint of `Conv`."""

    def infer(self, y: Spec, weight: Spec, bias: Spec | None) -> Sequence[Spec]:
        geometry = self.geometry
        return [Spec((y.shape[0], geometry.in_channels, *geometry.window.input), y.dtype)]

    def compute(self, out: Outputs, y: Buffer, weight: Buffer, bias: Buffer | None) -> None:
        geometry = self.geometry
        for samples in geometry.sample_ranges(len(y)):
            rows = geometry.by_group(y[samples].swapaxes(0, 1))
            geometry.fold(product(geometry.by_group(weight).mT, rows), out[0][samples])
        _add_bias(out[0], bias)


class ConvWeightGradient(_Convolving):
    """The gradient of `Conv` for its weight."""

    operands = ("x", "grad")
    needs_inputs = {0: (1,), 1: (0,)}

    def infer(self, x: Spec, grad: Spec) -> Sequence[Spec]:
        return [Spec(self.geometry.weight_shape, x.dtype)]

    def compute(self, out: Outputs, x: Buffer, grad: Buffer) -> None:
        geometry, total = self.geometry, out[0]
        total.fill(0)
        for samples in geometry.sample_ranges(len(x)):
            rows = geometry.by_group(grad[samples].swapaxes(0, 1))
            total += product(rows, geometry.unfold(x[samples]).mT).reshape(total.shape)

    def gradient(self, step: Backward) -> Gradients:
        dx = dgrad = None
        if step.wanted[0]:
            dx = call(ConvTranspose(self.geometry), step.inputs[1], step.grad, None)
        if step.wanted[1]:
            dgrad = call(Conv(self.geometry), step.inputs[0], step.grad, None)
        return [dx, dgrad]


@dataclass(frozen=True)
class Fold(Op):
    """The end of a `ConvTranspose`. The channels of x are its terms, by taps and then channels."""

    operands = ("x", "bias")
    geometry: ConvGeometry

    def infer(self, x: Spec, bias: Spec | None) -> Sequence[Spec]:
        return [Spec((x.shape[0], self.geometry.in_channels, *self.geometry.window.input), x.dtype)]

    def compute(self, out: Outputs, x: Buffer, bias: Buffer | None) -> None:
        window = self.geometry.window
        terms = x.reshape(len(x), window.tap_count, self.geometry.in_channels, *window.output)
        self.geometry.fold(terms.swapaxes(0, 2), out[0])
        _add_bias(out[0], bias)
