"""Opening a data file, whose format is told by its content."""

import gzip
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FileError, FormatError, OutOfMemoryError
from lamella.data import idx
from lamella.data.paths import file_errors

#: What a file holds: one array, or several by name. The first axis counts samples.
Content = Buffer | Mapping[str, Buffer]

_GZIP, _ZIP, _NPY = b"\x1f\x8b", b"PK", b"\x93NUMPY"
_DESCRIPTION_BYTES = 32
# What NumPy, zipfile and gzip raise on damaged input.
_DAMAGE = (
    *(ValueError, TypeError, EOFError, OverflowError, SyntaxError, RuntimeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error, gzip.BadGzipFile),
)


def read(path: Path) -> Content:
    with _reading(path):
        if path.is_dir():
            names = ", ".join(sorted(entry.name for entry in path.iterdir())[:8]) or "nothing"
            raise FileError(f"{path} is a folder; name a file in it. It holds {names}")
        with path.open("rb") as stream:
            start = stream.peek(2)
            if start.startswith(_ZIP):
                return _Archive(path)
            values = _read_array(gzip.GzipFile(fileobj=stream) if start[:2] == _GZIP else stream)
    if values.dtype.names:
        return {name: _plain(values[name]) for name in values.dtype.names}
    return _plain(values)


def has_names(path: Path) -> bool:
    """Whether `read` gives arrays by name. Only a .npy file's header is read to find out."""
    with _reading(path), path.open("rb") as stream:
        start = stream.read(_DESCRIPTION_BYTES)
    return start.startswith(_ZIP) or (start.startswith(_NPY) and b"'descr': [" in start)


class _Archive(Mapping[str, Buffer]):
    """A .npz file. Only the arrays that are asked for are read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            self._names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if not self._names:
            raise FormatError("it is a zip archive with no NumPy arrays in it")

    def __getitem__(self, name: str) -> Buffer:
        with (
            _reading(self._path, f"array {name!r} of "),
            zipfile.ZipFile(self._path) as archive,
            archive.open(f"{name}.npy") as stream,
        ):
            assert isinstance(stream, BufferedIOBase)
            return _plain(_read_array(stream))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _read_array(stream: BufferedIOBase) -> Buffer:
    start = stream.read(len(_NPY))
    stream.seek(0)
    if start == _NPY:
        values: Buffer = np.lib.format.read_array(stream, allow_pickle=False)
    elif idx.recognises(start):
        values = idx.read(stream)
    else:
        raise FormatError("it is not an IDX, .npy or .npz file" if start else "it is empty")
    # Reaching the end is also what makes gzip and zip compare their checksums.
    if stream.read(1):
        raise FormatError(f"it goes on after the array of shape {values.shape} that it announces")
    return values


def _plain(values: Buffer) -> Buffer:
    """Row-major and in this machine's byte order, since batches are gathered row by row."""
    return np.asarray(values, values.dtype.newbyteorder("="), order="C")


@contextmanager
def _reading(path: Path, part: str = "") -> Iterator[None]:
    with file_errors("read", path):
        try:
            yield
        except MemoryError as error:
            raise OutOfMemoryError(f"{part}{path} is damaged or too large: {error}") from None
        except _DAMAGE as error:
            if isinstance(error, FormatError):
                reason = str(error)
            elif "allow_pickle" in str(error):
                reason = "it holds pickled Python objects, which could run code; save plain numbers"
            else:
                reason = f"it is damaged or truncated ({error})"
            raise FormatError(f"cannot read {part}{path}: {reason}") from None
