"""Ops on padded sequences, in which each sample has a length of its own.

A mask is boolean (batch, time). *Sources* are integers (batch, steps): for each step of a result,
the step of the input that it comes from, or -1 for none.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import BOOL, INT64, Buffer
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import Where, like
from lamella.primitives.movement import resized

#: Sources are integers, so the shares of an interpolation are in fixed point, with this as 1.
WHOLE_SHARE = 2**53


def masked(x: Array, mask: Array | None) -> Array:
    """Zero where a mask that broadcasts to x is false."""
    return x if mask is None else call(Where(), mask, x, like(x, 0))


@dataclass(frozen=True)
class TakeSteps(Op):
    """(x, sources): each sample's own choice of steps along `axis`, or `fill` for none."""

    axis: int
    fill: float = 0.0
    needs_inputs = {0: (1,)}
    keeps_layout = True

    def infer(self, x: Spec, sources: Spec) -> Sequence[Spec]:
        return [resized(x, self.axis, sources.shape[1])]

    def compute(self, out: Outputs, x: Buffer, sources: Buffer) -> None:
        result, given = np.moveaxis(out[0], self.axis, 1), np.moveaxis(x, self.axis, 1)
        if given.shape == result.shape and _in_place(sources):
            result[...] = given
        elif given.size:
            result[...] = given[np.arange(len(x))[:, None], sources]
        result[sources < 0] = self.fill

    def gradient(self, step: Backward) -> Gradients:
        op = ReturnSteps(self.axis, step.specs[0].shape[self.axis])
        return [call(op, step.grad, step.inputs[1])]


@dataclass(frozen=True)
class ReturnSteps(Op):
    """(grad, sources): the adjoint of `TakeSteps`, for an input of `length` steps."""

    axis: int
    length: int
    needs_inputs = {0: (1,)}
    keeps_layout = True

    def infer(self, grad: Spec, sources: Spec) -> Sequence[Spec]:
        return [resized(grad, self.axis, self.length)]

    def compute(self, out: Outputs, grad: Buffer, sources: Buffer) -> None:
        result, given = np.moveaxis(out[0], self.axis, 1), np.moveaxis(grad, self.axis, 1)
        result.fill(0)
        # A step may have been taken several times, but not twice within one column of sources.
        for step, column in enumerate(sources.T):
            samples = np.flatnonzero(column >= 0)
            result[samples, column[samples]] += given[samples, step]

    def gradient(self, step: Backward) -> Gradients:
        return [call(TakeSteps(self.axis), step.grad, step.inputs[1])]


@dataclass(frozen=True)
class PackedSources(Op):
    """mask: the sources that move each sample's real steps to the front, and the mask then."""

    def infer(self, mask: Spec) -> Sequence[Spec]:
        return [Spec(mask.shape, INT64), mask]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        out[1][...] = np.arange(mask.shape[1]) < mask.sum(1, keepdims=True)
        out[0][...] = np.where(out[1], np.argsort(~mask, 1, kind="stable"), -1)


@dataclass(frozen=True)
class UnpackedSources(Op):
    """(original mask, packed mask): undoes `PackedSources` for each sample that kept its length.

    If the padded length has changed, all steps stay where they are.
    """

    def infer(self, original: Spec, packed: Spec) -> Sequence[Spec]:
        return [Spec(packed.shape, INT64), packed]

    def compute(self, out: Outputs, original: Buffer, packed: Buffer) -> None:
        kept = original.sum(1, keepdims=True) == packed.sum(1, keepdims=True)
        out[1][...] = np.where(kept, original, packed) if original.shape == packed.shape else packed
        out[0][...] = np.where(out[1], out[1].cumsum(1) - 1, -1)


@dataclass(frozen=True)
class PaddedSources(Op):
    """mask: `length` sources that pad each sample at its own ends, by a mode of `np.pad`.

    A negative side cuts steps off.
    """

    length: int
    mode: str
    before: int
    after: int
    #: If not 0, the two sides are those for a stride of 1, and shrink as "same" padding does.
    stride: int = 0
    #: How often each step is then taken.
    repeats: int = 1

    def infer(self, mask: Spec) -> Sequence[Spec]:
        return [Spec((mask.shape[0], self.length), INT64)]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        _by_length(out[0], mask, self._sources)

    def _sources(self, count: int) -> Buffer:
        sides = (self.before, self.after)
        if self.stride:
            cells = max(sum(sides) + 1 - self.stride + -count % self.stride, 0)
            sides = (cells // 2, cells - cells // 2)
        mode: Any = self.mode
        padded = np.pad(np.arange(1, count + 1), [max(side, 0) for side in sides], mode) - 1
        kept: Buffer = padded[max(-sides[0], 0) :][: max(count + sum(sides), 0)]
        return kept.repeat(self.repeats)


@dataclass(frozen=True)
class WindowMask(Op):
    """mask: one of `length` steps, in which n real steps become (n * times + plus) // per."""

    length: int
    times: int
    plus: int
    per: int
    #: Whether the division must leave nothing over.
    exact: bool
    #: The error for a sample that is left with no step, or does not divide. Its n replaces "{}".
    complaint: str
    can_refuse = True

    def infer(self, mask: Spec) -> Sequence[Spec]:
        return [Spec((mask.shape[0], self.length), BOOL)]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        ResizeMask(self._length, self.length).compute(out, mask)

    def _length(self, count: int) -> int:
        length, rest = divmod(count * self.times + self.plus, self.per)
        if length < 1 or (self.exact and rest):
            raise bad_length(self.complaint, count)
        return length


def bad_length(complaint: str, count: int) -> ShapeError:
    return ShapeError(complaint.replace("{}", str(count)))


@dataclass(frozen=True)
class Rule:
    """A function of a sample's length, which equals any other with its key.

    A closure is new at each call of a layer. With a key of all that it refers to, a plan that
    holds the old one still serves. An `id` is safe in it, as the closure keeps the object alive.
    """

    key: Hashable
    function: Callable[[int], Any] = field(compare=False)

    def __call__(self, count: int) -> Any:
        return self.function(count)


@dataclass(frozen=True)
class SourcesByLength(Op):
    """mask: a part of the map `rule(n)` for each sample of n real steps, cut or filled to `length`.

    The part is the sources of a `Selection`, or else one of a `Linear` map's `neighbours`.
    """

    rule: Callable[[int], Any]
    length: int
    part: Literal["sources", "below", "above", "share"] = "sources"

    def infer(self, mask: Spec) -> Sequence[Spec]:
        return [Spec((mask.shape[0], self.length), INT64)]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        _by_length(out[0], mask, self._sources)

    def _sources(self, count: int) -> Any:
        if self.part == "sources":
            return self.rule(count).sources()
        below, above, share = self.rule(count).neighbours()
        return {"below": below, "above": above, "share": share * WHOLE_SHARE}[self.part]


def _by_length(out: Buffer, mask: Buffer, sources_for: Callable[[int], Buffer]) -> None:
    counts = mask.sum(1)
    out.fill(-1)
    for count in set(counts.tolist()) - {0}:
        sources = sources_for(count)[: out.shape[1]]
        out[counts == count, : len(sources)] = sources


@dataclass(frozen=True)
class ResizeMask(Op):
    """mask: one of `length` steps, in which a sample of n real steps has `rule(n)`."""

    rule: Callable[[int], int]
    length: int

    def infer(self, mask: Spec) -> Sequence[Spec]:
        return [Spec((mask.shape[0], self.length), BOOL)]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        counts, which = np.unique(mask.sum(1), return_inverse=True)
        lengths = np.array([count and self.rule(count) for count in counts.tolist()], INT64)
        out[0][...] = np.arange(self.length) < lengths[which, None]


def _in_place(sources: Buffer) -> bool:
    return bool(((sources < 0) | (sources == np.arange(sources.shape[1]))).all())
