"""Which rank holds which cells of a value."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import Shape

#: The dimensions of a grid of ranks. Neighbours in space are close in rank, and so share nodes.
SAMPLE, FILTER, CHANNEL, *SPACE = range(6)
DIMENSION_NAMES = ("sample", "filter", "channel", "space 1", "space 2", "space 3")

#: Rising positions along one axis: a range wherever they have no gaps.
Cells = range | tuple[int, ...]
#: Cells for each axis.
Region = tuple[Cells, ...]


@dataclass(frozen=True)
class Grid:
    """Consecutive ranks from `first`, in row-major order over the dimensions."""

    first: int
    extents: Shape

    @cached_property
    def ranks(self) -> range:
        return range(self.first, self.first + math.prod(self.extents))

    def coordinates(self, rank: int) -> Shape:
        """A rank outside of the grid is given those of one inside."""
        position, digits = rank - self.first, []
        for extent in reversed(self.extents):
            position, digit = divmod(position, extent)
            digits.append(digit)
        return tuple(reversed(digits))

    def along(self, rank: int, dimensions: Iterable[int]) -> tuple[int, ...]:
        """The ranks that differ from this one only in these dimensions."""
        own, free = self.coordinates(rank), set(dimensions)
        key = tuple(slice(None) if d in free else place for d, place in enumerate(own))
        ranks = np.arange(self.ranks.start, self.ranks.stop).reshape(self.extents)
        return tuple(ranks[key].ravel().tolist())


class Split(NamedTuple):
    """An axis of `outer * n * inner` cells, whose n is dealt out in blocks along a dimension.

    It is kept where the dimension has one rank too, since it also says what the axis means.
    """

    dimension: int
    outer: int = 1
    inner: int = 1

    def count(self, extent: int) -> int:
        return extent // (self.outer * self.inner)


@dataclass(frozen=True)
class Placement:
    """Along a dimension that no axis is split over, ranks hold copies or, if it is `partial`, terms
    that `combine` makes the value of.
    """

    grid: Grid
    splits: tuple[Split | None, ...]
    partial: frozenset[int] = frozenset()
    combine: np.ufunc = np.add

    @classmethod
    def copies(cls, grid: Grid, ndim: int) -> "Placement":
        return cls(grid, (None,) * ndim)

    def parts(self, axis: int) -> int:
        split = self.splits[axis]
        return 1 if split is None else self.grid.extents[split.dimension]

    @property
    def dimensions(self) -> set[int]:
        """Those along which the value is really cut."""
        return {s.dimension for s in self.splits if s and self.grid.extents[s.dimension] > 1}

    def summed(self) -> "Placement":
        return replace(self, partial=frozenset(), combine=np.add)

    def region(self, shape: Shape, rank: int) -> Region | None:
        if rank not in self.grid.ranks:
            return None
        own = self.grid.coordinates(rank)
        return tuple(
            range(extent)
            if split is None
            else _block(extent, split, own[split.dimension], self.parts(axis))
            for axis, (extent, split) in enumerate(zip(shape, self.splits, strict=True))
        )

    def supplies(self, holder: int, rank: int) -> bool:
        """Whether `holder` has the one of the copies that `rank` is served from."""
        if holder not in self.grid.ranks:
            return False
        distinct = self.dimensions | self.partial
        pairs = zip(self.grid.coordinates(holder), self.grid.coordinates(rank), strict=True)
        return all(a == b or d in distinct for d, (a, b) in enumerate(pairs))


def _block(extent: int, split: Split, position: int, parts: int) -> Cells:
    if parts == 1 or not extent:
        return range(extent)
    count = split.count(extent)
    each, spare = divmod(count, parts)
    start, stop = (
        (edge * each + min(edge, spare)) * split.inner for edge in (position, position + 1)
    )
    if split.outer == 1:
        return range(start, stop)
    return cells_of(np.arange(extent).reshape(split.outer, -1)[:, start:stop].ravel())


def cells_of(positions: Any) -> Cells:
    """From rising positions, none of them twice."""
    listed = np.asarray(positions, int).tolist()
    if listed and listed[-1] - listed[0] + 1 != len(listed):
        return tuple(listed)
    return range(listed[0], listed[-1] + 1) if listed else range(0)


def overlap(first: Cells, second: Cells) -> Cells:
    if isinstance(first, range) and isinstance(second, range):
        return range(max(first.start, second.start), min(first.stop, second.stop))
    return cells_of(np.intersect1d(first, second))


def common(first: Region | None, second: Region | None) -> Region | None:
    """The cells that are in both, or None if there is none."""
    if first is None or second is None:
        return None
    shared = tuple(map(overlap, first, second))
    return shared if all(shared) else None


def within(part: Region, whole: Region) -> Region:
    """Where the cells of `part` lie in an array that holds `whole`."""
    return tuple(
        range(a.start - b.start, a.stop - b.start)
        if isinstance(a, range) and isinstance(b, range)
        else cells_of(np.searchsorted(b, a))
        for a, b in zip(part, whole, strict=True)
    )


def shape_of(region: Sequence[Cells]) -> Shape:
    return tuple(map(len, region))


def key_of(region: Region) -> tuple[Any, ...]:
    """What a NumPy array is indexed with for these cells."""
    if all(isinstance(cells, range) for cells in region):
        return (
            *(slice(cells[0], cells[-1] + 1) if cells else slice(0, 0) for cells in region),
            ...,
        )
    return np.ix_(*(np.array(cells, int) for cells in region))
