"""Arrays in files, of which any box is read or written in little memory, and scratch space."""

import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.paths import file_errors, reading, unreadable
from lamella.data.columns import Box
from lamella.data.memory import budget
from lamella.data.scans.grid import extents_of, slabs
from lamella.data.scratch import Opened, is_in_memory

#: Gives the parts of an array, each after its box.
Pieces = Callable[[], Iterable[tuple[Box, Buffer]]]

# A map counts as the process's memory for as long as it lasts.
_LARGEST_MAP = 2**25
_PIECE_BYTES = 2**22
# Arrays share scratch files, since a process may have only so many open.
_SMALLEST_FULL_FILE, _FILES_AT_THAT_SIZE = 2**28, 16
_PASSING_SHARE = 8


class RawArray:
    """A row-major array that lies in a file from `offset` on. It is indexed by a whole box."""

    def __init__(self, opened: Opened, offset: int, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self._opened, self._offset = opened, offset
        self._strides = [math.prod(shape[n + 1 :]) * dtype.itemsize for n in range(len(shape))]

    def __getitem__(self, box: Box) -> Buffer:
        values = np.empty(extents_of(box), self.dtype.newbyteorder("="))
        with self._opened() as file:
            for stored, part in self._maps(file, box, values, mmap.ACCESS_READ):
                part[...] = stored
        return values

    def __setitem__(self, box: Box, values: Buffer) -> None:
        values = np.broadcast_to(values, extents_of(box))
        with self._opened() as file:
            for stored, part in self._maps(file, box, values, mmap.ACCESS_WRITE):
                stored[...] = part

    def _maps(
        self, file: IO[bytes], box: Box, values: Buffer, access: int
    ) -> Iterator[tuple[Buffer, Buffer]]:
        """Parts of the box in the file, each with the same part of `values`."""
        if not values.size:
            return
        first = self._offset + sum(s.start * n for s, n in zip(box, self._strides, strict=True))
        for inner in slabs(values.shape, self._cells_in_a_map(values.shape)):
            part = values[inner]
            start = first + sum(s.start * n for s, n in zip(inner, self._strides, strict=True))
            skipped = start % mmap.ALLOCATIONGRANULARITY
            last = sum((k - 1) * n for k, n in zip(part.shape, self._strides, strict=True))
            size = skipped + last + self.dtype.itemsize
            mapped = mmap.mmap(file.fileno(), size, access=access, offset=start - skipped)
            yield np.ndarray(part.shape, self.dtype, mapped, skipped, self._strides), part

    def _cells_in_a_map(self, extents: Shape) -> int:
        """How many of a box's first cells lie close enough together in the file."""
        span, cells = 0, 1
        for extent, stride in zip(extents[::-1], self._strides[::-1], strict=True):
            count = min(extent, (_LARGEST_MAP - span) // stride + 1)
            span, cells = span + (count - 1) * stride, cells * count
            if count < extent:
                break
        return cells


class Unpacked:
    """An array that can only be read from start to end, which is done at its first use."""

    def __init__(self, origin: str, shape: Shape, dtype: DType, pieces: Pieces) -> None:
        self.shape, self.dtype = shape, dtype.newbyteorder("=")
        self._origin, self._pieces = origin, pieces
        self._values: Any = None
        self._lock = threading.Lock()

    def __getitem__(self, box: Box) -> Buffer:
        with self._lock:
            values: Any = self._values
            if values is None:
                for part, piece in self._pieces():
                    if values is None:  # Only now, as a damaged header may claim any size.
                        values = zeros(self.shape, self.dtype, passing_allowance(), self._origin)
                    values[part] = piece
                self._values = values
        found: Buffer = values[box]
        return found

    def release(self) -> None:
        self._values = None


def in_file(path: Path, offset: int, shape: Shape, dtype: DType) -> RawArray:
    """The file is open only during a read, so there may be any number of them."""
    opened = opener(path)
    with reading(path):
        missing = offset + math.prod(shape) * dtype.itemsize - path.stat().st_size
    if missing > 0:
        raise unreadable(path, f"it is damaged or truncated: {missing:,} bytes are missing")
    return RawArray(opened, offset, shape, dtype)


def opener(path: Path) -> Callable[[], IO[bytes]]:
    """Opens the file again, whatever becomes of the working folder, unless it has changed."""
    absolute = path.absolute()
    with reading(path):
        first = absolute.stat()

    def opened() -> IO[bytes]:
        now = absolute.stat()
        if (now.st_size, now.st_mtime_ns) != (first.st_size, first.st_mtime_ns):
            raise unreadable(path, "it has changed since it was opened; load it again")
        return absolute.open("rb")

    return opened


def streamed(
    stream: IO[bytes], shape: Shape, dtype: DType, origin: str
) -> Iterator[tuple[Box, Buffer]]:
    """The pieces of a row-major array that starts where the stream stands."""
    for box in slabs(shape, _PIECE_BYTES // dtype.itemsize):
        size = math.prod(extents_of(box)) * dtype.itemsize
        if len(content := stream.read(size)) < size:
            raise unreadable(origin, "it is damaged or truncated: it ends before its last voxel")
        yield box, np.frombuffer(content, dtype).reshape(extents_of(box))
    stream.read(1)  # Reaching the end makes gzip and zip compare their checksums.


def zeros(shape: Shape, dtype: DType, allowed: int, origin: str) -> Buffer | RawArray:
    """In memory while all such arrays together take at most `allowed` bytes, and else on disk."""
    return _SPACE.zeros(shape, dtype, allowed, origin)


@cache  # Reading the limits takes longer than unpacking a small picture.
def passing_allowance() -> int:
    """The memory for what is kept only on the way to something else."""
    return budget(None) // _PASSING_SHARE


def has_room(size: int) -> bool:
    return size < shutil.disk_usage(_folder()).free // 2


def _folder() -> Path:
    """The temporary folder, unless that is in memory and the user has not chosen it."""
    usual, on_disk = Path(tempfile.gettempdir()), Path("/var/tmp")
    if "TMPDIR" not in os.environ and is_in_memory(usual) and os.access(on_disk, os.W_OK):
        return on_disk
    return usual


class _ScratchFile:
    """It has no name, so it goes with the last of its arrays or however the process ends."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.folder, self.size, self.process = folder, 0, os.getpid()

    def add(self, shape: Shape, dtype: DType) -> RawArray:
        offset, size = self.size, -(-math.prod(shape) * dtype.itemsize // 64) * 64
        if hasattr(os, "posix_fallocate"):  # A full disk under a map would kill the process.
            os.posix_fallocate(self._file.fileno(), offset, size)
        else:
            self._file.truncate(offset + size)
        self.size += size
        return RawArray(self._opened, offset, shape, dtype)

    def _opened(self) -> nullcontext[IO[bytes]]:
        return nullcontext(self._file)


class _Space:
    def __init__(self) -> None:
        self._held = 0
        self._files = weakref.WeakSet[_ScratchFile]()
        self._latest: Callable[[], _ScratchFile | None] = lambda: None
        self._lock = threading.RLock()

    def zeros(self, shape: Shape, dtype: DType, allowed: int, origin: str) -> Buffer | RawArray:
        size = math.prod(shape) * dtype.itemsize
        with self._lock:
            if self._held + size <= allowed:
                self._held += size
                values = np.zeros(shape, dtype)
                weakref.finalize(values, self._free, size)
                return values
            file = self._latest()
            full = max(_SMALLEST_FULL_FILE, sum(f.size for f in self._files) // _FILES_AT_THAT_SIZE)
            if file is not None and (file.size + size > full or file.process != os.getpid()):
                file = None
            folder = file.folder if file else _folder()
            action = f"keep {size / 1e6:,.0f} MB of {origin} (set TMPDIR for another folder) in"
            with file_errors(action, folder):
                if file is None:
                    self._files.add(file := _ScratchFile(folder))
                    self._latest = weakref.ref(file)
                return file.add(shape, dtype)

    def _free(self, size: int) -> None:
        with self._lock:
            self._held -= size


_SPACE = _Space()
