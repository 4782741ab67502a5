"""A scan, which is read a box at a time, and the views that its methods make of it."""

import itertools
import math
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import ArgumentTypeError, IndexingError, ShapeError
from lamella.core.memory import require_room
from lamella.data.columns import Box
from lamella.data.memory import budget
from lamella.data.scans import store
from lamella.data.scans.grid import Grid, extents_of, shifted, slabs
from lamella.data.scans.resampling import Resampling

#: How many values are read at once in a pass over a scan.
BLOCK_VALUES = 2**22
# A larger scan is cached only where it is read, in blocks with about so many voxels.
_MOST_BYTES_CACHED_AT_ONCE, _CACHED_BLOCK = 2**30, 2**18
_LARGE_READ = 2**27


class Scan(ABC):
    """An image or a volume, (channels, y, x) or (channels, z, y, x), that is read on demand."""

    def __init__(self, origin: str, grid: Grid, channels: int, dtype: Any) -> None:
        self.origin, self.grid, self.channels = origin, grid, channels
        self.shape: Shape = (channels, *grid.shape)
        self.dtype: DType = np.dtype(dtype).newbyteorder("=")
        #: The boxes in which it is stored, if it is best read in those.
        self.chunks: Shape | None = None
        #: Whether any box comes at about the speed of memory, so that a cache would not help.
        self.is_quick = False
        #: The scans that it is made from.
        self.sources: Sequence[Scan] = ()

    @abstractmethod
    def values(self, box: Box) -> Buffer:
        """Of a box that has all its bounds and is not empty. They may be a view; do not write."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, box: Box = ()) -> Buffer:
        """All channels within slices of the spatial axes, as a new array."""
        box = self._bounded(box)
        shape = (self.channels, *extents_of(box))
        if (size := math.prod(shape) * self.dtype.itemsize) > _LARGE_READ:
            require_room(size, self.origin, "read a part of it at a time")
        if not size:
            return np.empty(shape, self.dtype)
        return np.require(self.values(box), self.dtype, ["C", "W", "O", "E"])

    def blocks(self, most_voxels: int | None = None) -> Iterator[tuple[Box, Buffer]]:
        """One pass over all of it, in whole chunks if it is stored in such."""
        boxes = slabs(self.grid.shape, most_voxels or BLOCK_VALUES // self.channels, self.chunks)
        return ((box, self.read(box)) for box in boxes)

    def on(self, grid: Grid, labels: bool = False) -> "Scan":
        """The same space on another grid. With `labels`, no new value is made."""
        return self if grid == self.grid else _Resampled(self, grid, labels)

    def at(self, spacing: float | Sequence[float] | None = None, labels: bool = False) -> "Scan":
        """In canonical orientation, at about that spacing."""
        return self.on(self.grid.canonical(spacing), labels)

    def mapped(
        self, function: Callable[[Buffer], Buffer], channels: int | None = None, dtype: Any = None
    ) -> "Scan":
        """With a function applied to each block, (channels, ...), which it may change."""
        dtype = self.dtype if dtype is None else dtype
        return _Mapped(self, function, channels or self.channels, dtype)

    def placed(self, grid: Grid) -> "Scan":
        """The same array, said to lie on another grid of its shape."""
        return self if grid == self.grid else _Stacked([self], grid)

    def cached(self, memory: float | str | None = None) -> "Scan":
        """Computed once, and kept in memory or in a scratch file."""
        return self if self.is_quick else _Cached(self, budget(memory))

    def release(self) -> None:
        """Frees what has been unpacked or cached. A later read makes it again."""
        for source in self.sources:
            source.release()

    def __getitem__(self, key: Any) -> Buffer:
        parts = list(key) if isinstance(key, tuple) else [key]
        at = next((n for n, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[at : at + 1] = [slice(None)] * (self.ndim - len(parts) + (at < len(parts)))
        if len(parts) != self.ndim:
            raise IndexingError(f"too many indices for a scan of shape {self.shape}")
        box, picks = [], [parts[0]]
        for part, extent in zip(parts[1:], self.grid.shape, strict=True):
            try:
                chosen = range(extent)[part if isinstance(part, slice) else operator.index(part)]
            except (IndexError, TypeError):
                raise IndexingError(
                    f"a scan of shape {self.shape} takes slices and integers within it, got {key!r}"
                ) from None
            ends = [chosen] if isinstance(chosen, int) else [*chosen[:1], *chosen[-1:]]
            box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
            picks.append(0 if isinstance(chosen, int) else slice(None, None, chosen.step))
        values: Buffer = self.read(tuple(box))[:, *picks[1:]][picks[0]]
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        channels = f"{self.channels} channel{'s' * (self.channels > 1)}"
        return f"<{self.origin}: {self.grid}, {channels} of {self.dtype}>"

    def _bounded(self, box: Box) -> Box:
        if len(box) > self.grid.dims:
            raise IndexingError(f"a box has a slice for each of {self.grid.dims} axes, got {box}")
        bounded = []
        for part, extent in itertools.zip_longest(box, self.grid.shape, fillvalue=slice(None)):
            if not isinstance(part, slice) or part.step not in (None, 1):
                raise IndexingError(f"a box is a tuple of slices without steps, got {box}")
            start, stop, _ = part.indices(extent)  # type: ignore[arg-type]
            bounded.append(slice(start, max(start, stop)))
        return tuple(bounded)


class ArrayScan(Scan):
    """Of anything that is sliced like an array of shape (channels, ...)."""

    def __init__(self, array: Any, grid: Grid | None = None, origin: str = "an array") -> None:
        shape = tuple(array.shape)
        if np.dtype(array.dtype).kind not in "biuf":
            raise ArgumentTypeError(f"{origin} must hold real numbers, got {array.dtype}")
        if len(shape) < 2 or not all(shape) or (grid and grid.shape != shape[1:]):
            wanted = ", ".join(map(str, grid.shape)) if grid else "..."
            raise ShapeError(f"{origin} must have the shape (channels, {wanted}), got {shape}")
        super().__init__(origin, grid or Grid.plain(shape[1:]), shape[0], array.dtype)
        self._array, self.is_quick = array, isinstance(array, np.ndarray | store.RawArray)

    def values(self, box: Box) -> Buffer:
        return np.asarray(self._array[slice(0, self.channels), *box])

    def write(self, box: Box, values: Buffer) -> None:
        self._array[slice(0, self.channels), *self._bounded(box)] = values


def blank(grid: Grid, channels: int, dtype: Any, memory: float | str | None = None) -> ArrayScan:
    """Zeros to be written over, in memory or in a scratch file."""
    origin = f"a result on {grid}"
    array = store.zeros((channels, *grid.shape), np.dtype(dtype), budget(memory), origin)
    return ArrayScan(array, grid, origin)


def stacked(scans: Sequence[Scan]) -> Scan:
    """The channels of several, on the grid of the first."""
    return scans[0] if len(scans) == 1 else _Stacked(scans, scans[0].grid)


class _Stacked(Scan):
    def __init__(self, scans: Sequence[Scan], grid: Grid) -> None:
        dtype = np.result_type(*(scan.dtype for scan in scans))
        super().__init__(scans[0].origin, grid, sum(scan.channels for scan in scans), dtype)
        self.sources, self.chunks = scans, scans[0].chunks
        self.is_quick = all(scan.is_quick for scan in scans)

    def values(self, box: Box) -> Buffer:
        parts = [scan.values(box) for scan in self.sources]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


class _Mapped(Scan):
    def __init__(
        self, scan: Scan, function: Callable[[Buffer], Buffer], channels: int, dtype: Any
    ) -> None:
        super().__init__(scan.origin, scan.grid, channels, dtype)
        self.sources, self.chunks, self._function = [scan], scan.chunks, function

    def values(self, box: Box) -> Buffer:
        (source,) = self.sources
        values = np.empty((self.channels, *extents_of(box)), self.dtype)
        # In parts, as there may be many more channels before the function than after it.
        for inner in slabs(values.shape[1:], BLOCK_VALUES // source.channels):
            part = shifted(inner, [outer.start for outer in box])
            values[:, *inner] = self._function(source.read(part))
        return values


class _Resampled(Scan):
    def __init__(self, scan: Scan, grid: Grid, labels: bool) -> None:
        self._resampling = Resampling(scan.grid, grid, labels)
        super().__init__(scan.origin, grid, scan.channels, self._resampling.dtype(scan.dtype))
        # Neighbouring boxes need some of the same chunks, which are then unpacked only once.
        self.sources = [scan.cached() if scan.chunks else scan]

    def values(self, box: Box) -> Buffer:
        values = np.empty((self.channels, *extents_of(box)), self.dtype)
        self._resampling.read(self.sources[0].values, box, values)
        return values


class _Cached(Scan):
    def __init__(self, scan: Scan, allowed: int) -> None:
        super().__init__(scan.origin, scan.grid, scan.channels, scan.dtype)
        self.sources, self.is_quick, self._allowed = [scan], True, allowed
        self._block = scan.grid.shape
        if self.nbytes > _MOST_BYTES_CACHED_AT_ONCE:
            edge = round(_CACHED_BLOCK ** (1 / scan.grid.dims))
            self._block = tuple(-(-edge // n) * n for n in scan.chunks or (1,) * scan.grid.dims)
        self._kept: Scan | None = None
        self._missing = np.ones((), bool)
        self._lock = threading.Lock()

    def values(self, box: Box) -> Buffer:
        with self._lock:
            kept = self._kept = self._kept or self._room()
            if isinstance(kept, ArrayScan) and kept is not self.sources[0]:
                self._fill(kept, box)
        return kept.values(box)

    def release(self) -> None:
        with self._lock:
            self._kept = None
        super().release()

    def _room(self) -> Scan:
        """The source itself, if there is none."""
        if self.nbytes > self._allowed and not store.has_room(self.nbytes):
            return self.sources[0]
        self._missing = np.ones(-(-np.array(self.grid.shape) // self._block), bool)
        array = store.zeros(self.shape, self.dtype, self._allowed, self.origin)
        return ArrayScan(array, self.grid, self.origin)

    def _fill(self, kept: ArrayScan, box: Box) -> None:
        (source,) = self.sources
        touched = [
            slice(part.start // n, -(-part.stop // n))
            for part, n in zip(box, self._block, strict=True)
        ]
        if not self._missing[*touched].any():
            return
        for index in np.argwhere(self._missing[*touched]) + [part.start for part in touched]:
            start = index * self._block
            extents = tuple(np.minimum(self._block, self.grid.shape - start).tolist())
            for inner in slabs(extents, BLOCK_VALUES // self.channels, source.chunks):
                part = shifted(inner, start.tolist())
                kept.write(part, source.values(part))
            self._missing[*index] = False
        if not self._missing.any():
            source.release()
