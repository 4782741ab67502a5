"""Where the voxels of a scan lie in space."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ArgumentError
from lamella.data.columns import Box

Spacing = tuple[float, ...]

#: In voxels. Headers hold float32, and programs round them again when they save a label map.
TOLERANCE = 0.05


@dataclass(frozen=True)
class Grid:
    """The axes are (z, y, x) or (y, x), and so are those of space, which grow to S, A and R."""

    shape: Shape
    #: The three rows of `affine`.
    rows: tuple[tuple[float, ...], ...]
    has_spacing: bool = True
    #: Whether the file says how it lies in space, and not only how large its voxels are.
    oriented: bool = False
    #: The file's own unit of length in mm, if it names one.
    unit: float | None = field(default=None, compare=False)

    @classmethod
    def plain(
        cls, shape: Sequence[int], spacing: Sequence[float] | None = None, unit: float | None = None
    ) -> "Grid":
        """Along the axes of space, from its origin."""
        dims = len(shape)
        affine = np.zeros((max(dims, 3), dims + 1))
        affine[-dims:, :dims] = np.diag(checked_spacing(1 if spacing is None else spacing, dims))
        return cls(tuple(map(int, shape)), _rows(affine), spacing is not None, unit=unit)

    @property
    def dims(self) -> int:
        return len(self.shape)

    @property
    def affine(self) -> Buffer:
        """Takes a voxel's index, with a 1 appended, to the position of its centre."""
        return np.array(self.rows)

    @property
    def spacing(self) -> Spacing:
        return tuple(np.linalg.norm(self.affine[:, :-1], axis=0).tolist())

    def placed(self, affine: Buffer) -> "Grid":
        return replace(self, rows=_rows(affine))

    def canonical(self, spacing: float | Sequence[float] | None = None) -> "Grid":
        """The same region, with each axis turned to the nearest one of space.

        A whole number of voxels must fill the region, so the spacing is only about the one given.
        """
        grid = self._upright() if self.oriented else self
        if spacing is None:
            return grid
        wanted = checked_spacing(spacing, self.dims)
        if not self.has_spacing:
            return grid
        extents = np.multiply(grid.shape, grid.spacing) / wanted
        # The margin keeps the rounding of a header from deciding a tie.
        return grid.resized([max(int(extent + 0.501), 1) for extent in extents])

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same region, cut into another number of voxels."""
        if tuple(shape) == self.shape:
            return self
        steps = np.divide(self.shape, shape)
        change = np.diag([*steps, 1.0])
        change[:-1, -1] = (steps - 1) / 2
        return replace(self, shape=tuple(map(int, shape)), rows=_rows(self.affine @ change))

    def turned(self, order: Sequence[int], flipped: Sequence[int]) -> "Grid":
        """The same voxels, with some axes reversed and then all in another order."""
        affine = self.affine
        for axis in flipped:
            affine[:, -1] += affine[:, axis] * (self.shape[axis] - 1)
            affine[:, axis] *= -1
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, rows=_rows(affine[:, [*order, -1]]))

    def indices_of(self, other: "Grid") -> Buffer:
        """Takes an index of the other grid, with a 1 appended, to an index of this one."""
        own, moved = self.affine, other.affine
        moved[:, -1] -= own[:, -1]
        change: Buffer = np.linalg.pinv(own[:, :-1]) @ moved
        return change

    def coincides(self, other: "Grid") -> bool:
        """Whether each index means the same place in both."""
        if self.shape != other.shape:
            return False
        corners = np.array([[*at, 1] for at in itertools.product(*((0, n) for n in self.shape))])
        apart = np.linalg.norm(corners @ (self.affine - other.affine).T, axis=1)
        return bool(apart.max() <= TOLERANCE * min(self.spacing))

    def boxes(self, most_voxels: int) -> Iterator[Box]:
        """Slabs that cover it, and give its voxels in row-major order."""
        return slabs(self.shape, most_voxels)

    def _upright(self) -> "Grid":
        affine = self.affine
        cosines, axes = affine[:, :-1] / self.spacing, range(self.dims)
        nearest = max(
            itertools.permutations(range(len(affine)), self.dims),
            key=lambda rows: np.abs(cosines[rows, axes]).sum().round(4),
        )
        flipped = np.flatnonzero(cosines[nearest, axes] < 0)
        return self.turned(np.argsort(nearest).tolist(), flipped.tolist())

    def __str__(self) -> str:
        text = f"{_product(self.shape)} {'pixels' if self.dims == 2 else 'voxels'}"
        if self.has_spacing:
            text += f" of {_product(self.spacing)}" + " mm" * (self.unit is not None)
        return text


def checked_spacing(spacing: Any, dims: int) -> Spacing:
    """One number stands for all axes."""
    given = list(spacing) if np.ndim(spacing) else [spacing]
    steps = tuple(checks.real("the spacing", step) for step in given)
    if len(steps) not in (1, dims) or not all(0 < step < math.inf for step in steps):
        raise ArgumentError(
            f"the spacing must be one positive number, or one for each of the {dims} axes, "
            f"got {list(steps)}"
        )
    return steps * (dims // len(steps))


def slabs(shape: Shape, most: int, chunks: Shape | None = None) -> Iterator[Box]:
    """Boxes of whole chunks in row-major order, with at most so many cells if one chunk has."""
    extents = list(map(min, chunks or (1,) * len(shape), shape))
    for axis in reversed(range(len(shape))):
        extents[axis] = min(extents[axis] * max(most // math.prod(extents), 1), shape[axis])
        if extents[axis] < shape[axis]:
            break
    cuts = (
        [slice(start, min(start + extent, n)) for start in range(0, n, extent)]
        for n, extent in zip(shape, extents, strict=True)
    )
    return itertools.product(*cuts)


def extents_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def shifted(box: Box, by: Sequence[int]) -> Box:
    return tuple(slice(part.start + n, part.stop + n) for part, n in zip(box, by, strict=True))


def whole(shape: Shape) -> Box:
    return tuple(slice(0, n) for n in shape)


def _rows(affine: Buffer) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, affine.tolist()))


def _product(numbers: Sequence[float]) -> str:
    return " x ".join(f"{n:.5g}" if isinstance(n, float) else str(n) for n in numbers)
