"""Finding data files, and telling their format by their content."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from lamella.core.errors import ArgumentError, FileError
from lamella.core.paths import as_path, reading, unreadable
from lamella.data import idx
from lamella.data.readers import arrays, arrow, hdf5, root, text
from lamella.data.readers.table import Content, Resources, unzipped

#: A file, and the tree, group or data set inside it.
Location = tuple[Path, str | None]

_ZIP = b"PK\x03\x04"
# HDF5 may begin after a block of 512, 1024, ... bytes, as in MATLAB's files.
_HDF5_OFFSETS = (0, 512, 1024, 2048)
_START_BYTES = 4096


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def are_paths(value: Any) -> bool:
    several = isinstance(value, list | tuple) and len(value) > 0 and all(map(is_path, value))
    return several or is_path(value)


def located(source: Any) -> list[Location]:
    """The files that a path or a list of them names. Each may be a pattern, and end in ":name"."""
    if not is_path(source):
        return [location for item in source for location in located(item)]
    whole = str(as_path(source))
    before, _, inside = whole.rpartition(":")
    for pattern, name in ((whole, None), (before, inside)):
        if pattern and (found := _matches(pattern)):
            return [(path, name or None) for path in found]
    if "://" in os.fsdecode(source):
        raise FileError(f"cannot read {source}: only local files are read; download it first")
    missing = before if Path(before).suffix else whole
    reason = "no file matches" if re.search(r"[*?\[]", missing) else "No such file or directory"
    raise FileError(f"cannot read {missing}: {reason}")


def _matches(pattern: str) -> list[Path]:
    """In natural order, with part9 before part10."""
    if os.path.exists(pattern):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return [Path(pattern)]
    names = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (takes absolute patterns)
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [path for path in map(Path, names) if path.is_file()]


def read(location: Location, resources: Resources) -> Content:
    path, inside = location
    start = _start(path)
    if start.startswith(root.SIGNATURE):
        return root.Tree(path, inside, resources)
    if any(start.startswith(hdf5.SIGNATURE, offset) for offset in _HDF5_OFFSETS):
        return hdf5.read(path, inside, resources)
    if inside is not None:
        raise ArgumentError(f"{path} is not a ROOT or HDF5 file, so it has no part {inside!r}")
    if start.startswith(_ZIP):
        return arrays.Archive(path, resources)
    if _is_array(start):
        return arrays.read(path, resources)
    if start.startswith(arrow.PARQUET) and b"\0" in start:
        return arrow.read_parquet(path, resources)
    if start.startswith(text.UTF16_MARKS) or (start and b"\0" not in start):
        return text.Text(path, resources)
    formats = "ROOT, HDF5, Parquet, CSV, .npy, .npz or IDX"
    raise unreadable(
        path, f"it is not a {formats} file (text has no NUL bytes)" if start else "it is empty"
    )


def has_names(source: Any) -> bool:
    """Whether a file's columns have names. Only its first bytes are read to find out."""
    start = _start(located(source)[0][0])
    return not _is_array(start) or b"'descr': [" in start[:32]


def _is_array(start: bytes) -> bool:
    return start.startswith(arrays.NPY) or idx.recognises(start)


def _start(path: Path) -> bytes:
    with reading(path):
        if path.is_dir():
            names = ", ".join(sorted(entry.name for entry in path.iterdir())[:8]) or "nothing"
            raise FileError(f"{path} is a folder; name a file or a pattern in it. It holds {names}")
        if not path.is_file():
            raise FileError(f"cannot read {path}: it is a pipe or a device; save it as a file")
    with unzipped(path) as stream:
        return stream.read(_START_BYTES)
