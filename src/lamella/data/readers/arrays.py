"""IDX, .npy and .npz files."""

import io
import math
import zipfile
from collections.abc import Collection, Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import ShapeError
from lamella.core.paths import reading, unreadable
from lamella.data import idx
from lamella.data.columns import PIECE_BYTES, Column
from lamella.data.derived import Derived
from lamella.data.readers.table import Content, Resources, Table, unzipped
from lamella.data.scratch import Binary

NPY = b"\x93NUMPY"


def read(path: Path, resources: Resources) -> Content:
    """A .npy or IDX file, which may be gzipped."""
    with unzipped(path) as stream:
        if isinstance(stream, io.BufferedReader):
            column = _in_place(stream, path, resources)
        else:
            column = _unpacked(stream, str(path), resources)
    return Records(str(path), column) if column.dtype.names else decoded(column)


class Records(Table):
    """An array with named fields."""

    def __init__(self, origin: str, records: Column) -> None:
        super().__init__(origin, list(records.dtype.names or ()))
        self._records = records

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        return {name: field_of(self._records, name) for name in names}


class Archive(Table):
    """A .npz file. Only the arrays that are asked for are read."""

    noun = "array"

    def __init__(self, path: Path, resources: Resources) -> None:
        with reading(path), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        super().__init__(str(path), [name[:-4] for name in members if name.endswith(".npy")])
        if not self.names:
            workbook = any(name.startswith("xl/") or name == "content.xml" for name in members)
            found = "a spreadsheet; save it as CSV" if workbook else "a zip with no NumPy arrays"
            raise unreadable(path, f"it is {found}")
        self._path, self._resources = path, resources

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        origin = f"{self._path}:{name}"
        with (
            reading(origin),
            zipfile.ZipFile(self._path) as archive,
            archive.open(f"{name}.npy") as stream,
        ):
            return decoded(_unpacked(stream, origin, self._resources))


def field_of(records: Column, name: str) -> Column:
    return decoded(Derived([records], itemgetter(name)))


def decoded(column: Column) -> Column:
    """Bytes become text."""
    if column.dtype.kind != "S":
        return column
    text = f"U{column.dtype.itemsize}"
    return Derived([column], lambda values: np.char.decode(values, "utf-8", "replace").astype(text))


def _header(stream: IO[bytes], origin: str) -> tuple[Shape, DType, bool]:
    """The shape, the type, and whether the values are in row-major order."""
    start, by_column = stream.read(len(NPY)), False
    stream.seek(0)
    if start == NPY:
        npy: Any = np.lib.format
        first = npy.read_magic(stream) == (1, 0)
        header = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
        shape, by_column, dtype = header
    else:
        shape, dtype = idx.read_header(stream)
    if dtype.hasobject:
        reason = "it holds pickled Python objects, which could run code; save plain numbers"
        raise unreadable(origin, reason)
    if not shape:
        raise ShapeError(f"{origin} must have one row per sample, but is a single value")
    return shape, dtype, not by_column


def _in_place(stream: IO[bytes], path: Path, resources: Resources) -> Column:
    shape, dtype, by_row = _header(stream, str(path))
    offset = stream.tell()
    found = stream.seek(0, io.SEEK_END) - offset
    _check_size(str(path), shape, found - math.prod(shape) * dtype.itemsize)
    opened = partial(resources.opened, path.absolute(), _open)
    return Binary(str(path), opened, offset, shape, dtype, by_row)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb", buffering=0)


def _unpacked(stream: IO[bytes], origin: str, resources: Resources) -> Column:
    shape, dtype, by_row = _header(stream, origin)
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
