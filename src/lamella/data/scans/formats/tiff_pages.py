"""The pages of a TIFF file as one array, of which only the needed strips or tiles are decoded."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.data.columns import Box
from lamella.data.scans.grid import extents_of

JPEG = (6, 7, 33007, 34892)


class Pages:
    """The last axes of `shape` are those of a page, and the others count the pages.

    Within a page, tifffile's axes are always: planes, depth, rows, columns, interleaved channels.
    """

    def __init__(self, opened: Callable[[], IO[bytes]], pages: Sequence[Any], shape: Shape) -> None:
        first = pages[0].keyframe
        self.shape, self.dtype = shape, first.dtype
        self._opened, self._nodata = opened, first.nodata
        if first.is_tiled:
            inner = (first.tiledepth, first.tilelength, first.tilewidth)
        else:
            inner = (1, min(first.rowsperstrip, first.imagelength), first.imagewidth)
        self._segment = (1, *inner, first.shaped[-1])
        self._counts = [-(-n // k) for n, k in zip(first.shaped, self._segment, strict=True)]
        # Either shape may have axes of length 1 that the other lacks.
        long = [axis for axis, n in enumerate(shape) if n > 1]
        own = [axis for axis, n in enumerate(first.shaped) if n > 1]
        self._leading = long[: len(long) - len(own)]
        self._axes = dict(zip(own, long[len(self._leading) :], strict=True))
        if any(shape[axis] != first.shaped[at] for at, axis in self._axes.items()):
            raise ValueError(f"pages of shape {first.shape} cannot make up the shape {shape}")
        chunks = {axis: self._segment[at] for at, axis in self._axes.items()}
        self.chunks = tuple(chunks.get(axis, 1) for axis in range(len(shape)))
        self._pages = [_Page(page, math.prod(self._counts)) for page in pages]

    def __getitem__(self, box: Box) -> Buffer:
        inner = tuple(box[self._axes[at]] if at in self._axes else slice(0, 1) for at in range(5))
        numbers = np.arange(len(self._pages)).reshape([self.shape[axis] for axis in self._leading])
        numbers = np.ravel(numbers[*(box[axis] for axis in self._leading)])
        values = np.empty((len(numbers), *extents_of(inner)), self.dtype)
        with self._opened() as file:
            for number, plane in zip(numbers, values, strict=True):
                self._read(file, self._pages[number], inner, plane)
        return values.reshape(extents_of(box))

    def _read(self, file: IO[bytes], page: "_Page", box: Box, out: Buffer) -> None:
        touched = (
            range(part.start // n, -(-part.stop // n))
            for part, n in zip(box, self._segment, strict=True)
        )
        for place in itertools.product(*touched):
            values = page.decoded(file, int(np.ravel_multi_index(place, self._counts)))
            source, target = [], []
            for index, n, part in zip(place, self._segment, box, strict=True):
                start, stop = max(index * n, part.start), min(index * n + n, part.stop)
                source.append(slice(start - index * n, stop - index * n))
                target.append(slice(start - part.start, stop - part.start))
            out[*target] = self._nodata if values is None else values[None][*source]


class _Page:
    def __init__(self, page: Any, segments: int) -> None:
        self._places = np.array([page.dataoffsets, page.databytecounts], np.int64).T
        if len(self._places) < segments:
            raise ValueError("a page lacks some of its strips or tiles")
        self._decode, self._options = page.keyframe.decode, {}
        if page.keyframe.compression in JPEG:
            self._options = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}

    def decoded(self, file: IO[bytes], index: int) -> Buffer | None:
        """None for one that the file leaves out as empty."""
        offset, size = self._places[index].tolist()
        if not offset or not size:
            return None
        if (missing := offset + size - file.seek(0, 2)) > 0:
            raise ValueError(f"{missing:,} bytes are missing")
        file.seek(offset)
        values: Buffer = self._decode(file.read(size), index, **self._options)[0]
        return values
