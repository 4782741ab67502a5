"""Reductions and their adjoint, broadcasting. Reduced axes stay, with extent 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, INT64, Buffer, Shape, common_float
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Compare, Divide, Where, like
from lamella.primitives.pointwise import broadcast_shape


def reduced_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


def sum_to(array: Array, shape: Shape) -> Array:
    """Undoes broadcasting: sums over the axes that `shape` lacks or has with extent 1."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent != array.shape[axis])
    return (call(Sum(axes), array) if axes else array).reshaped(shape)


def _check_not_empty(name: str, shape: Shape, axes: tuple[int, ...]) -> None:
    if any(shape[axis] == 0 for axis in axes):
        raise ShapeError(f"{name} of no elements: shape {shape} is empty along axes {axes}")


@dataclass(frozen=True)
class Sum(Op):
    operands = ("x",)
    axes: tuple[int, ...]

    def infer(self, x: Spec) -> Sequence[Spec]:
        whole = x.dtype.kind in "iu"
        dtype = (x.dtype if x.dtype.itemsize == 8 else INT64) if whole else common_float(x.dtype)
        return [Spec(reduced_shape(x.shape, self.axes), dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        # NumPy sums pairwise only along the innermost axis, so float32 would drift on the others.
        wide = FLOAT64 if out[0].dtype.kind == "f" else out[0].dtype
        out[0][...] = x.sum(self.axes, dtype=wide, keepdims=True)

    def gradient(self, step: Backward) -> Gradients:
        return [call(Broadcast(step.specs[0].shape), step.grad)]


@dataclass(frozen=True)
class Broadcast(Op):
    shape: Shape

    def infer(self, x: Spec) -> Sequence[Spec]:
        result = Spec(self.shape, x.dtype)
        if broadcast_shape(self.name, x, result) != self.shape:
            raise ShapeError(f"cannot broadcast shape {x.shape} to {self.shape}")
        return [result]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad]


@dataclass(frozen=True)
class Extremum(Op):
    """The maximum or minimum. Ties share the gradient equally."""

    axes: tuple[int, ...]
    largest: bool
    needs_inputs = {0: (0,)}
    needs_outputs = (0,)

    def infer(self, x: Spec) -> Sequence[Spec]:
        _check_not_empty("max" if self.largest else "min", x.shape, self.axes)
        return [Spec(reduced_shape(x.shape, self.axes), x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = (np.max if self.largest else np.min)(x, self.axes, keepdims=True)

    def gradient(self, step: Backward) -> Gradients:
        x = step.inputs[0]
        equal = call(Compare(np.equal), x, step.outputs[0])
        hit = call(Compare(np.logical_or), equal, call(Compare(np.isnan), x))
        share = call(Divide(), step.grad, call(Sum(self.axes), hit))
        return [call(Where(), hit, share, like(share, 0))]


@dataclass(frozen=True)
class ArgExtremum(Op):
    """The position of the first maximum or minimum."""

    axis: int
    largest: bool

    def infer(self, x: Spec) -> Sequence[Spec]:
        _check_not_empty("argmax" if self.largest else "argmin", x.shape, (self.axis,))
        return [Spec(reduced_shape(x.shape, (self.axis,)), INT64)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = (np.argmax if self.largest else np.argmin)(x, self.axis, keepdims=True)
