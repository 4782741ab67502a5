""".npy and .npz files, and IDX as in MNIST: an element type, the extents, big-endian values."""

import io
import math
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import ShapeError
from lamella.core.paths import reading, unreadable
from lamella.data.columns import PIECE_BYTES, Column
from lamella.data.readers.cells import SharedRecords, decoded, field_paths
from lamella.data.scratch import Binary
from lamella.data.table import (
    Columnwise,
    Content,
    Entry,
    Reader,
    Resources,
    Table,
    unzipped,
)

_NPY = b"\x93NUMPY"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# Enough for 100,000 fields.
_LONGEST_HEADER = 2**22


def recognises(start: bytes) -> bool:
    """Whether a file that begins so is one array."""
    idx = len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES
    return idx or start.startswith(_NPY)


def labels_beside(images: Path) -> Path | None:
    """train-labels-idx1-ubyte for train-images-idx3-ubyte, if it exists, compressed or not."""
    name, found = re.subn(r"images([-.])idx\d", r"labels\1idx1", images.name)
    return existing_form(images.with_name(name)) if found else None


def existing_form(path: Path) -> Path | None:
    """The path itself, or the same with or without .gz: these files are kept both ways."""
    other = path.with_suffix("") if path.suffix == ".gz" else Path(f"{path}.gz")
    return next((form for form in (path, other) if form.exists()), None)


def read(path: Path, resources: Resources) -> Content:
    """A .npy or IDX file, which may be gzipped."""
    with unzipped(path) as stream:
        if isinstance(stream, io.BufferedReader):
            column = _in_place(stream, path, resources)
        else:
            column = _unpacked(stream, str(path), resources)
    return records(str(path), column) if column.dtype.names else decoded(column)


def records(origin: str, column: Column) -> Table:
    """Of an array with named fields."""
    shared, paths = SharedRecords(column), field_paths(column.dtype)
    entries = (Entry[Reader](".".join(p), partial(_field, lambda: shared, p)) for p in paths)
    return Columnwise(origin, entries)


class Archive(Columnwise):
    """A .npz file. Only the arrays that are asked for are read."""

    noun = "array"

    def __init__(self, path: Path, resources: Resources) -> None:
        self._path, self._absolute, self._resources = path, path.absolute(), resources
        with reading(path), resources.opened(self._absolute, zipfile.ZipFile) as archive:
            members = archive.namelist()
        names = [name[:-4] for name in dict.fromkeys(members) if name.endswith(".npy")]
        if not names:
            workbook = any(name.startswith("xl/") or name == "content.xml" for name in members)
            found = "a spreadsheet; save it as CSV" if workbook else "a zip with no NumPy arrays"
            raise unreadable(path, f"it is {found}")
        entries = (entry for name in names for entry in self._entries(name, len(names) == 1))
        super().__init__(str(path), entries)

    def _entries(self, name: str, alone: bool) -> Iterator[Entry[Reader]]:
        with self._member(name) as stream:
            shape, dtype, _ = header(stream)
        whole = cache(lambda: SharedRecords(self._column(name)))
        for path in field_paths(dtype):
            # A single number or text describes the file. A single object may be a dict of arrays.
            listed = bool(shape) or dtype.hasobject or alone
            yield Entry(".".join((name, *path)), partial(_field, whole, path), listed)

    def _column(self, name: str) -> Column:
        with self._member(name) as stream:
            return _unpacked(stream, f"{self._path}:{name}", self._resources)

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        with (
            reading(f"{self._path}:{name}"),
            self._resources.opened(self._absolute, zipfile.ZipFile) as archive,
            archive.open(f"{name}.npy") as stream,
        ):
            yield stream


def _field(whole: Callable[[], SharedRecords], path: tuple[str, ...]) -> Column:
    return decoded(whole().part(*path))


def header(stream: IO[bytes]) -> tuple[Shape, DType, bool]:
    """The shape, the type, and whether the values are in row-major order."""
    start = stream.read(len(_NPY))
    stream.seek(0)
    if start != _NPY:
        _, _, kind, ndim = stream.read(4)
        return struct.unpack(f">{ndim}I", stream.read(4 * ndim)), np.dtype(_IDX_TYPES[kind]), True
    npy: Any = np.lib.format
    version, _ = npy.read_magic(stream)
    size = int.from_bytes(stream.read(2 if version == 1 else 4), "little")
    # NumPy offers no reader of version 3, which differs only in its encoding.
    text = stream.read(min(size, _LONGEST_HEADER)).decode("utf-8" if version == 3 else "latin-1")
    escaped = text.encode("ascii", "backslashreplace")
    again = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
    shape, by_column, dtype = npy.read_array_header_2_0(again, max_header_size=len(escaped))
    return shape, dtype, not by_column


def _rows_header(stream: IO[bytes], origin: str) -> tuple[Shape, DType, bool]:
    shape, dtype, by_row = header(stream)
    if dtype.hasobject:
        reason = "it holds pickled Python objects, which could run code; save plain numbers or text"
        raise unreadable(origin, reason)
    if not shape:
        raise ShapeError(f"{origin} must have one row per sample, but is a single value")
    return shape, dtype, by_row


def _in_place(stream: IO[bytes], path: Path, resources: Resources) -> Column:
    shape, dtype, by_row = _rows_header(stream, str(path))
    offset = stream.tell()
    found = stream.seek(0, io.SEEK_END) - offset
    _check_size(str(path), shape, found - math.prod(shape) * dtype.itemsize)
    opened = partial(resources.opened, path.absolute(), _open)
    return Binary(str(path), opened, offset, shape, dtype, by_row)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb", buffering=0)


def _unpacked(stream: IO[bytes], origin: str, resources: Resources) -> Column:
    shape, dtype, by_row = _rows_header(stream, origin)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    step = max(PIECE_BYTES // max(row_bytes, 1) if by_row else shape[0], 1)

    def blocks() -> Iterator[Buffer]:
        for start in range(0, max(shape[0], 1), step):
            count = min(step, shape[0] - start)
            content = bytearray()
            # In pieces, so that memory follows what the file holds and not what it claims.
            while missing := count * row_bytes - len(content):
                piece = stream.read(min(missing, PIECE_BYTES))
                _check_size(origin, shape, 0 if piece else -missing)
                content += piece
            yield np.ndarray((count, *shape[1:]), dtype, content, order="C" if by_row else "F")
        # Reaching the end is also what makes gzip and zip compare their checksums.
        _check_size(origin, shape, len(stream.read(1)))

    return resources.scratch.column(blocks(), origin)


def _check_size(origin: str, shape: Shape, excess: int) -> None:
    if excess < 0:
        raise unreadable(origin, f"it is damaged or truncated: {-excess:,} bytes are missing")
    if excess > 0:
        raise unreadable(origin, f"it goes on after the array of shape {shape} that it announces")
