"""Describes a part of a batch of sequences: for each sample, some of its steps.

For x of shape (batch, steps, features), `x[:, 0]` reads the run of steps from 0 up to 1, and
`x * mask[..., None]` the steps that the mask keeps. The description holds on through reshapes, and
can be carried over to the same elements of a tensor that has its axes elsewhere.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lamella.aten.graph import Ref
from lamella.core.dtypes import Shape


class Digit(NamedTuple):
    """An axis, as one digit of the row-major number of an element. No reshape changes that."""

    stride: int
    extent: int

    @classmethod
    def of(cls, shape: Shape, position: int) -> "Digit":
        return cls(math.prod(shape[position + 1 :]), shape[position])

    @property
    def span(self) -> int:
        return self.stride * self.extent

    def moved(self, old: Shape, new: Shape, places: Mapping[int, int]) -> "Digit | None":
        """In a tensor of the `new` shape. `places` says where each unchanged axis is there."""
        for position in range(len(old)):
            holder = Digit.of(old, position)  # A reshape may have merged it with others.
            if not self.stride % holder.stride and not holder.span % self.span:
                if position not in places:
                    return None
                within = self.stride // holder.stride
                return Digit(within * Digit.of(new, places[position]).stride, self.extent)
        return None


class Mask(NamedTuple):
    """A tensor that tells which steps of each sample count: flags, or an attention's bias."""

    ref: Ref
    kind: Literal["keeps", "hides", "bias", "causal bias"]


class Run(NamedTuple):
    """The steps t from `start` up to `stop`, or those of them that a mask keeps at t + offset."""

    start: int
    stop: int
    mask: Mask | None = None
    offset: int = 0


@dataclass(frozen=True)
class Rows:
    """The steps that are in any of the runs. Where a result cannot be so described, it is None."""

    #: None as long as no run has a mask.
    samples: Digit | None
    steps: Digit
    runs: frozenset[Run]

    @property
    def masks(self) -> set[Mask]:
        return {run.mask for run in self.runs if run.mask}

    def joined(self, other: "Rows") -> "Rows | None":
        if self.steps != other.steps or len({self.samples, other.samples} - {None}) > 1:
            return None
        return Rows(self.samples or other.samples, self.steps, self.runs | other.runs)

    def moved(self, old: Shape, new: Shape, places: Mapping[int, int]) -> "Rows | None":
        """See `Digit.moved`."""
        steps = self.steps.moved(old, new, places)
        return steps and self._on(steps, self.runs, old, new, places)

    def shifted(self, old: Shape, new: Shape, position: int, shift: int) -> "Rows | None":
        """If the steps are the axis at this position, and step t becomes step t + shift."""
        if self.steps != Digit.of(old, position) or new[position] == 1:
            return None
        runs = (
            Run(max(start + shift, 0), min(stop + shift, new[position]), mask, offset - shift)
            for start, stop, mask, offset in self.runs
        )
        kept = frozenset(run for run in runs if run.start < run.stop)
        return self._on(Digit.of(new, position), kept, old, new, in_place(old, but=position))

    def _on(
        self, steps: Digit, runs: frozenset[Run], old: Shape, new: Shape, places: Mapping[int, int]
    ) -> "Rows | None":
        samples = self.samples and self.samples.moved(old, new, places)
        return None if self.samples and not samples else Rows(samples, steps, runs)


def in_place(shape: Shape, but: int | None = None) -> dict[int, int]:
    """The `places` of axes that do not move."""
    return {position: position for position in range(len(shape)) if position != but}
