"""NumPy's .npy files, and the arrays in .npz files."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.paths import reading, unreadable
from lamella.data.columns import Box
from lamella.data.readers import arrays
from lamella.data.scans import store
from lamella.data.scans.formats import parts
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import FileScan, Stored, in_file_order

NAME = "NumPy"
SUFFIXES = (".npy", ".npz")

_NPY, _ZIP = b"\x93NUMPY", b"PK\x03\x04"
# The format has no place for a mark, but NumPy pads a header to far less than this.
_HEADER_BYTES = 4096


class _ByColumn:
    """The transpose of a row-major array."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype, self._array = array.shape[::-1], array.dtype, array

    def release(self) -> None:
        if isinstance(self._array, store.Unpacked):
            self._array.release()

    def __getitem__(self, box: Box) -> Buffer:
        values: Buffer = self._array[box[::-1]].T
        return values


def recognises(start: bytes) -> bool:
    return start.startswith((_NPY, _ZIP))


def read(path: Path, part: str | None, labels: bool) -> Stored:
    opened = store.opener(path)
    with reading(path), opened() as file:
        if file.read(len(_NPY)) == _NPY:
            file.seek(0)
            shape, dtype, by_row = _header(file, path)
            array: Any = store.in_file(path, file.tell(), shape, dtype)
        elif not zipfile.is_zipfile(file):
            raise unreadable(path, "it is gzipped or damaged; of scans, only NIfTI may be gzipped")
        else:
            with zipfile.ZipFile(file) as archive:
                members = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
                names = [n for n in members if len(arrays.header(archive.open(f"{n}.npy"))[0]) > 1]
                part = parts.chosen(path, names, part, labels)
                shape, dtype, by_row = _header(archive.open(f"{part}.npy"), path)

            def pieces() -> Iterator[tuple[Box, Buffer]]:
                with opened() as file, zipfile.ZipFile(file).open(f"{part}.npy") as stream:
                    arrays.header(stream)
                    yield from store.streamed(stream, shape, dtype, str(path))

            array = store.Unpacked(f"{path}:{part}", shape, dtype, pieces)
    return Stored(NAME, path, part, array if by_row else _ByColumn(array), "?" * len(shape))


def write(path: Path, scan: Scan, like: FileScan | None) -> None:
    shape, channel_axis = parts.arranged(scan, like)
    described = {"descr": scan.dtype.str, "fortran_order": False, "shape": shape}
    start = _NPY + b"\1\0" + (_HEADER_BYTES - len(_NPY) - 4).to_bytes(2, "little")
    with replacing(path) as stream:
        stream.write((start + repr(described).encode()).ljust(_HEADER_BYTES - 1) + b"\n")
        for values in in_file_order(scan, channels_last=bool(channel_axis)):
            stream.write(values.data)


def is_marked(path: Path) -> bool:
    with path.open("rb") as stream:
        return not arrays.header(stream)[1].names and stream.tell() == _HEADER_BYTES


def _header(stream: IO[bytes], path: Path) -> tuple[Shape, DType, bool]:
    """With the shape of the array as it lies in the file."""
    shape, dtype, by_row = arrays.header(stream)
    if dtype.hasobject:
        reason = "it holds pickled Python objects, which could run code; save plain numbers"
        raise unreadable(path, reason)
    return shape if by_row else shape[::-1], np.dtype(dtype), by_row
