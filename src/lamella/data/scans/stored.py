"""An array as a file stores it, and the scan that it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.core.paths import reading, unreadable
from lamella.data.columns import Box
from lamella.data.provenance import File
from lamella.data.scans.axes import spatial_axes
from lamella.data.scans.grid import Grid, extents_of, slabs, whole
from lamella.data.scans.scan import BLOCK_VALUES, Scan
from lamella.data.scans.store import RawArray, Unpacked, passing_allowance, zeros

#: In what Lamella writes, so that it knows which files it may replace.
MARK = "lamella"


@dataclass(frozen=True, eq=False)
class Stored:
    """What a format's reader finds."""

    format: str
    path: Path
    #: The array's name, in a file that may hold several.
    part: str | None
    #: It has a shape and a dtype, and is indexed by a slice for each axis.
    array: Any
    #: A letter for each axis, as in axes.py.
    kinds: str
    #: The distance between voxels along each axis, or along (z,) y and x: in mm, if it has a unit.
    steps: Sequence[float | None] | None = None
    steps_are_of_all_axes: bool = False
    unit: float | None = None
    #: That of a grid of its three axes of space.
    affine: Buffer | None = None
    #: Where its first voxel lies along (z,) y and x, in voxels, if that is all that is known.
    position: Sequence[float] | None = None
    chunks: Shape | None = None
    #: The factor and the offset that give the true values.
    scaling: tuple[float, float] | None = None
    #: The red, green and blue that each value stands for.
    palette: Buffer | None = None
    #: Whether the channels are red, green and blue, and perhaps an opacity that means nothing.
    is_colour: bool = False
    is_lossy: bool = False
    #: What the format's writer needs in order to write a file like this one.
    header: Any = None

    @property
    def origin(self) -> str:
        return f"{self.path}:{self.part}" if self.part else str(self.path)


class FileScan(Scan):
    """The values as they are stored."""

    def __init__(self, stored: Stored, dims: int | None, channels: int | None = None) -> None:
        shape, dtype = tuple(stored.array.shape), np.dtype(stored.array.dtype)
        if dtype.kind not in "biuf":
            raise unreadable(stored.origin, f"it must hold real numbers, but has {dtype}")
        self.stored, self.spatial = (
            stored,
            spatial_axes(shape, stored.kinds, dims, channels, stored.origin),
        )
        if None in self.spatial and stored.format == "PNG":
            raise unreadable(stored.origin, "it is a flat picture, but volumes are expected")
        self._others = [axis for axis in range(len(shape)) if axis not in self.spatial]
        channels = math.prod(shape[axis] for axis in self._others)
        dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        super().__init__(stored.origin, self._grid(), channels, dtype)
        self.chunks = stored.chunks and self._of_space(stored.chunks, 1)
        self.is_quick = isinstance(stored.array, RawArray | Unpacked)
        #: Which file it is, whatever becomes of the working folder.
        self.real_path, self.file = stored.path.resolve(), File(stored.path)

    @property
    def place(self) -> tuple[Path, str | None]:
        return self.real_path, self.stored.part

    @property
    def has_channels_last(self) -> bool:
        long = [axis for axis in self._others if self.stored.array.shape[axis] > 1]
        return bool(long) and long[0] > max(axis or 0 for axis in self.spatial)

    def values(self, box: Box) -> Buffer:
        key, present = list(whole(self.stored.array.shape)), []
        for axis, part in zip(self.spatial, box, strict=True):
            if axis is not None:
                key[axis] = part
                present.append(axis)
        with reading(self.origin):
            values = np.asarray(self.stored.array[tuple(key)], self.dtype)
        return values.transpose(*self._others, *present).reshape(-1, *extents_of(box))

    def release(self) -> None:
        if hasattr(self.stored.array, "release"):
            self.stored.array.release()

    def _of_space(self, each: Sequence[Any], absent: Any) -> tuple[Any, ...]:
        return tuple(absent if axis is None else each[axis] for axis in self.spatial)

    def _grid(self) -> Grid:
        stored = self.stored
        shape = self._of_space(stored.array.shape, 1)
        if stored.affine is not None:
            affine = stored.affine[:, [*self._of_three(range(3)), -1]]
            return replace(Grid.plain(shape, [1], stored.unit).placed(affine), oriented=True)
        given = stored.steps or ()
        if stored.steps_are_of_all_axes:
            given = self._of_space(given, None)
        elif len(given) == stored.kinds.count("X") == 3:
            given = self._of_three(given)
        steps = [_usable(step) for step in [None, None, None, *given][-len(shape) :]]
        if steps[-1] is None:
            return Grid.plain(shape)
        return Grid.plain(shape, [step or steps[-1] for step in steps], stored.unit)

    def _of_three(self, each: Sequence[Any]) -> list[Any]:
        """From one for each of the file's three axes of space."""
        certain = [axis for axis, kind in enumerate(self.stored.kinds) if kind == "X"]
        return [item for item, axis in zip(each, certain, strict=True) if axis in self.spatial]


def files_of(scan: Scan) -> Iterator[FileScan]:
    """Those that a scan is made from."""
    if isinstance(scan, FileScan):
        yield scan
    for source in scan.sources:
        yield from files_of(source)


def in_file_order(scan: Scan, channels_last: bool = False) -> Iterator[Buffer]:
    """Pieces that make up the scan in row-major order, with the channels first or last."""
    if channels_last or (scan.channels == 1 and not scan.chunks):
        boxes = scan.grid.boxes(BLOCK_VALUES // scan.channels)
        return (np.ascontiguousarray(np.moveaxis(scan.values(box), 0, -1)) for box in boxes)
    array = spooled(scan)
    return (array[box] for box in slabs(scan.shape, BLOCK_VALUES))


def spooled(scan: Scan) -> Buffer | RawArray:
    """A copy in which a part of one channel can be read without computing the others."""
    array = zeros(scan.shape, scan.dtype, passing_allowance(), scan.origin)
    for box, values in scan.blocks():
        array[slice(0, scan.channels), *box] = values
    return array


def _usable(step: float | None) -> float | None:
    return abs(step) if step and math.isfinite(step) else None
