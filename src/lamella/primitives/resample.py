"""Padding, cropping, slicing and interpolation: one op, which maps each axis on its own.

The map of an axis is a sparse matrix. Its gradient is therefore the same op, with the matrices
transposed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs

#: What each padding mode is called by `np.pad`.
PADDING_MODES = {"zeros": "constant", "circular": "wrap", "reflect": "reflect", "replicate": "edge"}


class Taps(NamedTuple):
    """out[target] += weight * x[source], in rising order of the targets."""

    targets: Buffer
    sources: Buffer
    weights: Buffer

    @classmethod
    def of(cls, targets: Buffer, sources: Buffer, weights: Buffer) -> "Taps":
        order = np.argsort(targets, kind="stable")
        order = order[weights[order] != 0]  # Zero times infinity would be NaN.
        return cls(targets[order], sources[order], weights[order])


@dataclass(frozen=True)
class AxisMap(ABC):
    """From `size` cells along an axis to `length` cells."""

    size: int
    length: int

    @abstractmethod
    def taps(self) -> Taps: ...

    def taps_into(self, cells: Buffer) -> Taps:
        """Those of a run of consecutive results."""
        taps = self.taps()
        chosen = (taps.targets >= cells[0]) & (taps.targets <= cells[-1])
        return Taps(*(part[chosen] for part in taps))

    def adjoint(self) -> "AxisMap":
        return Adjoint(self.length, self.size, self)


class _CellByCell(AxisMap):
    """Finds the taps of some results without the others, since a tiled signal may have billions."""

    @abstractmethod
    def taps_into(self, cells: Buffer) -> Taps: ...

    def taps(self) -> Taps:
        return self.taps_into(np.arange(self.length))


class Selection(_CellByCell):
    """Each cell of the result is a copy of one cell, or is filled."""

    @abstractmethod
    def sources_of(self, cells: Buffer) -> Buffer:
        """The cell that each of these results comes from; -1 to fill."""

    def sources(self) -> Buffer:
        return self.sources_of(np.arange(self.length))

    def taps_into(self, cells: Buffer) -> Taps:
        sources = self.sources_of(cells)
        return Taps.of(cells, sources, np.where(sources < 0, 0.0, 1.0))


@dataclass(frozen=True)
class Padded(Selection):
    before: int
    mode: str

    def sources_of(self, cells: Buffer) -> Buffer:
        moved, last = cells - self.before, self.size - 1
        if self.mode == "zeros":
            return np.where((moved >= 0) & (moved <= last), moved, -1)
        if self.mode == "circular":
            return np.asarray(moved % self.size)
        if self.mode == "reflect" and last:
            moved = last - np.abs(moved % (2 * last) - last)
        return np.asarray(moved.clip(0, last))


@dataclass(frozen=True)
class Sliced(Selection):
    start: int
    step: int

    def sources_of(self, cells: Buffer) -> Buffer:
        return np.asarray(self.start + self.step * cells)


@dataclass(frozen=True)
class Nearest(Selection):
    #: Cells of the result for each cell of the input; None for length / size.
    scale: float | None

    def sources_of(self, cells: Buffer) -> Buffer:
        exact = cells * self.size // self.length if self.scale is None else cells / self.scale
        below: Buffer = np.minimum(exact.astype(int), self.size - 1)
        return below


@dataclass(frozen=True)
class RoundedNearest(Selection):
    """As PyTorch finds the cells: in float32, which at times puts one below the exact one."""

    scale: float | None
    #: Where in a cell of the result the point lies that picks: 0 or 0.5.
    centre: float

    def sources_of(self, cells: Buffer) -> Buffer:
        ratio = np.float32(self.size) / np.float32(self.length)
        step = np.float32(1 / self.scale) if self.scale else ratio
        positions: Buffer = (cells + self.centre).astype(np.float32) * step
        return positions.astype(int).clip(0, self.size - 1)


@dataclass(frozen=True)
class Listed(Selection):
    cells: tuple[int, ...]

    def sources_of(self, cells: Buffer) -> Buffer:
        return np.array(self.cells, int)[cells]


@dataclass(frozen=True)
class Linear(_CellByCell):
    scale: float | None
    align_corners: bool

    def neighbours(self, cells: Buffer | None = None) -> tuple[Buffer, Buffer, Buffer]:
        """For each result, or each of `cells`: the cell below, the one above, and its share."""
        cells = np.arange(self.length) if cells is None else cells
        positions = _positions(self, cells, self.scale, self.align_corners).clip(0, self.size - 1)
        below = positions.astype(int)
        return below, np.minimum(below + 1, self.size - 1), positions - below

    def taps_into(self, cells: Buffer) -> Taps:
        below, above, share = self.neighbours(cells)
        targets = np.tile(cells, 2)
        return Taps.of(targets, np.concatenate([below, above]), np.concatenate([1 - share, share]))


@dataclass(frozen=True)
class Cubic(_CellByCell):
    """Keys' cubic convolution with a = -0.75. Beyond the ends, the end cells repeat."""

    scale: float | None
    align_corners: bool

    def taps_into(self, cells: Buffer) -> Taps:
        positions = _positions(self, cells, self.scale, self.align_corners)[:, None]
        sources = np.floor(positions).astype(int) + np.arange(-1, 3)
        gap = np.abs(positions - sources)
        near, far = (1.25 * gap - 2.25) * gap * gap + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
        return Taps.of(
            np.repeat(cells, 4),
            sources.clip(0, self.size - 1).ravel(),
            np.where(gap <= 1, near, far).ravel(),
        )


def _positions(rule: AxisMap, cells: Buffer, scale: float | None, align_corners: bool) -> Buffer:
    """Where among the input's cells the centre of each of these results lies."""
    if align_corners:
        return np.asarray(cells * (rule.size - 1) / max(rule.length - 1, 1))
    return (cells + 0.5) / (scale or rule.length / rule.size) - 0.5


class Shares(AxisMap):
    """The mean of the cells that each of `length` equal shares of the axis touches."""

    def bounds(self) -> tuple[Buffer, Buffer]:
        """The first cell of each share, and the one after its last."""
        edges = np.arange(self.length + 1) * self.size
        return edges[:-1] // self.length, -(-edges[1:] // self.length)

    def taps(self) -> Taps:
        starts, stops = self.bounds()
        targets = np.repeat(np.arange(self.length), stops - starts)
        sources = np.concatenate([np.arange(*ends) for ends in zip(starts, stops, strict=True)])
        return Taps.of(targets, sources, 1 / (stops - starts)[targets])


@dataclass(frozen=True)
class WindowSum(AxisMap):
    """The sum of the cells from `before` below each cell to `after` above it."""

    before: int
    after: int

    def taps(self) -> Taps:
        offsets = np.arange(-min(self.before, self.size), min(self.after, self.size) + 1)
        targets = np.repeat(np.arange(self.length), offsets.size)
        sources = targets + np.tile(offsets, self.length)
        return Taps.of(targets, sources, np.where((sources >= 0) & (sources < self.size), 1.0, 0.0))


@dataclass(frozen=True)
class Adjoint(AxisMap):
    forward: AxisMap

    def taps(self) -> Taps:
        targets, sources, weights = self.forward.taps()
        return Taps.of(sources, targets, weights)

    def adjoint(self) -> AxisMap:
        return self.forward


@dataclass(frozen=True)
class Resample(Op):
    """Applies a map to each axis that has one. A cell that no tap reaches holds `fill`."""

    maps: tuple[AxisMap | None, ...]
    fill: float = 0.0

    def infer(self, x: Spec) -> Sequence[Spec]:
        pairs = zip(self.maps, x.shape, strict=True)
        return [Spec(tuple(n if rule is None else rule.length for rule, n in pairs), x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        mapped = [(axis, rule.taps()) for axis, rule in enumerate(self.maps) if rule is not None]
        for axis, taps in mapped:
            x = _along(x, axis, taps, out[0].shape[axis])
        out[0][...] = x
        for axis, taps in mapped:
            unreached = np.bincount(taps.targets, minlength=x.shape[axis]) == 0
            np.moveaxis(out[0], axis, 0)[unreached] = self.fill

    def gradient(self, step: Backward) -> Gradients:
        return [call(Resample(tuple(rule and rule.adjoint() for rule in self.maps)), step.grad)]


@dataclass(frozen=True)
class Repeat(Op):
    """Each cell so many times along each axis: what `Nearest` does for whole ratios."""

    counts: tuple[int, ...]

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(tuple(n * m for n, m in zip(x.shape, self.counts, strict=True)), x.dtype)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        for axis, count in enumerate(self.counts):
            x = x.repeat(count, axis)
        out[0][...] = x


def _along(x: Buffer, axis: int, taps: Taps, length: int) -> Buffer:
    x = np.moveaxis(x, axis, -1)
    result = np.zeros((*x.shape[:-1], length), x.dtype)
    # An indexed += adds once to each target, so each round takes one tap of every target.
    rounds = np.arange(taps.targets.size) - np.searchsorted(taps.targets, taps.targets)
    for number in range(rounds.max(initial=-1) + 1):
        targets, sources, weights = (part[rounds == number] for part in taps)
        result[..., targets] += x[..., sources] * weights.astype(x.dtype)
    return np.moveaxis(result, -1, axis)
