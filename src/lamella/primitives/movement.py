"""Ops that move elements without changing them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import BOOL, Buffer, Shape
from lamella.core.errors import IndexingError, ShapeError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs


def resized(x: Spec, axis: int, extent: int) -> Spec:
    return Spec((*x.shape[:axis], extent, *x.shape[axis + 1 :]), x.dtype)


@dataclass(frozen=True)
class Reshape(Op):
    """The same elements in row-major order. Both the tape and a plan make it a view."""

    shape: Shape

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(self.shape, x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x.reshape(self.shape)

    def gradient(self, step: Backward) -> Gradients:
        return [step.grad.reshaped(step.specs[0].shape)]


@dataclass(frozen=True)
class Transpose(Op):
    axes: tuple[int, ...]

    def infer(self, x: Spec) -> Sequence[Spec]:
        if len(self.axes) != len(x.shape):
            raise ShapeError(f"transpose: axes {self.axes} do not fit shape {x.shape}")
        return [Spec(tuple(x.shape[axis] for axis in self.axes), x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x.transpose(self.axes)

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        return self.axes.index(axis)

    def gradient(self, step: Backward) -> Gradients:
        inverse = tuple(self.axes.index(axis) for axis in range(len(self.axes)))
        return [call(Transpose(inverse), step.grad)]


@dataclass(frozen=True, eq=False)
class Index(Op):
    """x[key], for any key that NumPy takes."""

    key: tuple[Any, ...]

    def infer(self, x: Spec) -> Sequence[Spec]:
        try:
            shape = np.broadcast_to(np.empty((), BOOL), x.shape)[self.key].shape
        except (IndexError, TypeError, ValueError, OverflowError) as error:
            raise IndexingError(f"cannot index shape {x.shape}: {error}") from None
        return [Spec(shape, x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x[self.key]

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        # An empty axis shows where a slice puts it, and refuses any other index.
        marked = np.empty([0 if n == axis else extent or 1 for n, extent in enumerate(before)])
        try:
            return int(marked[self.key].shape.index(0))
        except IndexError:
            gathered = any(isinstance(part, np.ndarray) and part.ndim for part in self.key)
            return axis if gathered and len(after) == len(before) else None

    def part(self, axis: int, ndim: int) -> Any:
        """What the key takes along one of `ndim` axes."""
        parts = [
            part
            for part in self.key
            if part is not None
            for _ in range(part.ndim if getattr(part, "dtype", None) == BOOL else 1)
        ]
        gap = next((n for n, part in enumerate(parts) if part is Ellipsis), len(parts))
        before, after = parts[:gap], parts[gap + 1 :]
        return [*before, *[slice(None)] * (ndim - len(before) - len(after)), *after][axis]

    def gradient(self, step: Backward) -> Gradients:
        return [call(IndexGradient(self.key, step.specs[0].shape), step.grad)]


@dataclass(frozen=True, eq=False)
class IndexGradient(Op):
    key: tuple[Any, ...]
    shape: Shape

    def infer(self, grad: Spec) -> Sequence[Spec]:
        return [Spec(self.shape, grad.dtype)]

    def compute(self, out: Outputs, grad: Buffer) -> None:
        out[0].fill(0)
        if any(isinstance(part, np.ndarray) for part in self.key):
            np.add.at(out[0], self.key, grad)  # An element can be picked more than once.
        else:
            out[0][self.key] = grad


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *parts: Spec) -> Sequence[Spec]:
        before, after = parts[0].shape[: self.axis], parts[0].shape[self.axis + 1 :]
        for part in parts:
            if len(part.shape) != len(parts[0].shape) or (
                (part.shape[: self.axis], part.shape[self.axis + 1 :]) != (before, after)
            ):
                raise ShapeError(
                    f"concat: shapes {parts[0].shape} and {part.shape} "
                    f"must agree on every axis but {self.axis}"
                )
        return [resized(parts[0], self.axis, sum(part.shape[self.axis] for part in parts))]

    def compute(self, out: Outputs, *parts: Buffer) -> None:
        np.concatenate(parts, self.axis, out=out[0])

    def pieces(self, parts: Sequence[Any]) -> list["Narrow"]:
        """Where each part lies in the result."""
        edges = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [Narrow(self.axis, start, stop) for start, stop in itertools.pairwise(edges)]

    def gradient(self, step: Backward) -> Gradients:
        pieces = zip(self.pieces(step.specs), step.wanted, strict=True)
        return [call(piece, step.grad) if wanted else None for piece, wanted in pieces]


@dataclass(frozen=True)
class Narrow(Op):
    """The positions from `start` up to `stop` along one axis."""

    axis: int
    start: int
    stop: int

    @property
    def key(self) -> tuple[slice, ...]:
        return (slice(None),) * self.axis + (slice(self.start, self.stop),)

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [resized(x, self.axis, self.stop - self.start)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x[self.key]
