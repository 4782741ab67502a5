"""Plain binary data on disk, and a place for what can only be read from start to end."""

import math
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import IO

import numpy as np

from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.paths import file_errors, reading, unreadable
from lamella.data.columns import Box, Column, Joined, Sliced, Stored, rows_of
from lamella.data.ragged import Ragged, Values, cells, starts_of

Opened = Callable[[], AbstractContextManager[IO[bytes]]]


class Binary(Stored):
    """An array that lies in a file from `offset` on, in row-major order or else column-major."""

    def __init__(
        self, origin: str, opened: Opened, offset: int, shape: Shape, dtype: DType, by_row: bool
    ) -> None:
        super().__init__(origin, shape[0], shape[1:], dtype)
        self._opened, self._offset, self._by_row = opened, offset, by_row
        self._stored_shape, self._stored_dtype = shape, dtype

    def span(self, start: int, stop: int, box: Box) -> Buffer:
        count, *extents = self._stored_shape
        dtype = self._stored_dtype
        shape = (stop - start, *extents)
        offset = self._offset + start * math.prod(extents) * dtype.itemsize
        with reading(self.origin), self._opened() as file:
            if not self._by_row:
                whole = np.memmap(file, dtype, "r", self._offset, (count, *extents), "F")
                return np.array(whole[start:stop][:, *box], order="C")
            if box:  # Through a map, so that pages outside the box stay on disk.
                return np.array(np.memmap(file, dtype, "r", offset, shape)[:, *box])
            values = np.empty(shape, dtype)
            rest = values.reshape(-1).view(np.uint8)
            while len(rest):
                if not (done := os.preadv(file.fileno(), [rest.data], offset)):
                    raise unreadable(self.origin, "it is truncated")
                rest, offset = rest[done:], offset + done
        return values


class _Sequences(Stored):
    def __init__(self, steps: Binary, lengths: Buffer) -> None:
        features, *rest = steps.sample_shape
        super().__init__(steps.origin, len(lengths), (features, None, *rest), steps.dtype)
        self._steps, self.lengths = steps, lengths

    def span(self, start: int, stop: int, box: Box) -> Ragged:
        first, last = starts_of(np.append(self.lengths[:stop], 0))[[start, stop]]
        return Ragged(self._steps.span(int(first), int(last), ()), self.lengths[start:stop])


class Scratch:
    """Keeps blocks in memory up to an allowance, and the rest in a temporary file.

    The file has no name, so that it is gone when the process ends, however it ends.
    """

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._file: IO[bytes] | None = None

    def column(self, blocks: Iterable[Values], origin: str) -> Column:
        return Joined([self.keep(block, origin) for block in blocks], rows_of(origin))

    def keep(self, block: Values, origin: str) -> Column:
        size = cells(block).nbytes
        if size <= self._allowance:
            self._allowance -= size
            return Sliced(block, origin)
        if isinstance(block, Ragged):
            return _Sequences(self._written(block.values, origin), block.lengths)
        return self._written(block, origin)

    def _written(self, block: Buffer, origin: str) -> Binary:
        folder = Path(tempfile.gettempdir())
        with file_errors(f"unpack {origin} (set TMPDIR to choose another folder) into", folder):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            rest = np.ascontiguousarray(block).reshape(-1).view(np.uint8)
            while len(rest):
                rest = rest[self._file.write(rest.data) :]
        return Binary(origin, self._opened, offset, block.shape, block.dtype, by_row=True)

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        assert self._file is not None
        return nullcontext(self._file)


def has_room(size: int) -> bool:
    """Whether the temporary folder can spare `size` bytes, and is not itself in memory."""
    folder = Path(tempfile.gettempdir())
    return not is_in_memory(folder) and size < shutil.disk_usage(folder).free // 2


def is_in_memory(folder: Path) -> bool:
    device = folder.stat().st_dev
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_text()
        return bool(re.search(rf" {os.major(device)}:{os.minor(device)} .* - (tmp|ram)fs ", mounts))
    return False
