"""Ops that move elements without changing them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ShapeError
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


@dataclass(frozen=True)
class Slice(Op):
    """Along each axis, `shape` positions from `starts` on, `steps` apart. Steps may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    @classmethod
    def of(cls, positions: Sequence[range]) -> "Slice":
        """Equal positions give equal ops."""
        return cls(
            tuple([line.start if line else 0 for line in positions]),
            tuple([line.step if len(line) > 1 else 1 for line in positions]),
            tuple(map(len, positions)),
        )

    @classmethod
    def along(cls, shape: Shape, axis: int, start: int, stop: int) -> "Slice":
        """The positions from `start` up to `stop` on one axis of this shape, and all the others."""
        length = max(stop - start, 0)
        starts = [start if n == axis and length else 0 for n in range(len(shape))]
        return cls(tuple(starts), (1,) * len(shape), (*shape[:axis], length, *shape[axis + 1 :]))

    @property
    def positions(self) -> list[range]:
        lines = zip(self.starts, self.steps, self.shape, strict=True)
        return [range(start, start + step * extent, step) for start, step, extent in lines]

    @property
    def key(self) -> tuple[Any, ...]:
        """The NumPy key that does the same. It gives a view, even of a scalar."""
        parts = [slice(n.start, n.stop if n.stop >= 0 else None, n.step) for n in self.positions]
        return tuple(parts) or (...,)

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(self.shape, x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        out[0][...] = x[self.key]

    def gradient(self, step: Backward) -> Gradients:
        if self.shape == step.specs[0].shape and -1 not in self.steps:
            return [step.grad]
        return [call(SliceGradient((self,), step.specs[0].shape), step.grad)]


@dataclass(frozen=True)
class SliceGradient(Op):
    """Zeros of `shape`, with each input written into its piece. The pieces do not overlap."""

    pieces: tuple[Slice, ...]
    shape: Shape

    @property
    def has_gaps(self) -> bool:
        return sum(math.prod(piece.shape) for piece in self.pieces) != math.prod(self.shape)

    def infer(self, *grads: Spec) -> Sequence[Spec]:
        return [Spec(self.shape, grads[0].dtype)]

    def compute(self, out: Outputs, *grads: Buffer) -> None:
        out[0].fill(0)
        for piece, grad in zip(self.pieces, grads, strict=True):
            out[0][piece.key] = grad

    def gradient(self, step: Backward) -> Gradients:
        return [call(piece, step.grad) for piece in self.pieces]


@dataclass(frozen=True)
class Roll(Op):
    """As `np.roll`, with a shift for each axis from 0 to its extent, both included."""

    shifts: tuple[int, ...]
    keeps_layout = True

    def pieces(self, shape: Shape) -> list[tuple[Slice, Slice]]:
        """The blocks that move as one: where each lies in the input, and where in the result."""
        lines = []
        for n, shift in zip(shape, self.shifts, strict=True):
            lines.append([x for x in ((0, shift, n - shift), (n - shift, 0, shift)) if x[2]])
        ones, found = (1,) * len(shape), []
        for block in itertools.product(*lines):
            old, new, extents = (tuple(line[part] for line in block) for part in range(3))
            found.append((Slice(old, ones, extents), Slice(new, ones, extents)))
        return found

    def compute(self, out: Outputs, x: Buffer) -> None:
        for old, new in self.pieces(x.shape):
            out[0][new.key] = x[old.key]

    def gradient(self, step: Backward) -> Gradients:
        pairs = zip(self.shifts, step.grad.shape, strict=True)
        return [call(Roll(tuple(shift and n - shift for shift, n in pairs)), step.grad)]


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

    def pieces(self, parts: Sequence[Any]) -> list[Slice]:
        """Where each part lies in the result."""
        edges = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [Slice.along(parts[0].shape, self.axis, *ends) for ends in itertools.pairwise(edges)]

    def gradient(self, step: Backward) -> Gradients:
        pieces = zip(self.pieces(step.specs), step.wanted, strict=True)
        return [call(piece, step.grad) if wanted else None for piece, wanted in pieces]
