"""Finding data files, and telling their format by their content."""

import glob
import gzip
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lamella.core.errors import ArgumentError, FileError
from lamella.core.paths import as_path, reading, unreadable
from lamella.data.provenance import Location
from lamella.data.readers import arrays, arrow, hdf5, netcdf, partitions, root, text
from lamella.data.table import Content, Resources, unzipped

_ZIP = b"PK\x03\x04"
_START_BYTES = 4096
_WILDCARD = re.compile(r"[*?\[]")
#: Sound files of kinds that are not read, and what to do with them.
_OTHER_FORMATS = {
    b"MATLAB 5.0": "a MATLAB file of version 5 to 7; save it with -v7.3",
    b"\x0e\x03\x13\x01": "an HDF4 file; convert it with h4toh5",
    b"FEA1": "a Feather file of version 1; save it as version 2",
    b"PARE": "an encrypted Parquet file; save it decrypted",
    b"\x80\x04\x95": "a pickle, which could run code; save the data in another format",
    b"\x80\x05\x95": "a pickle, which could run code; save the data in another format",
    b"\xfd7zXZ\0": "compressed with xz; unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    **{b"BZh%d1AY&SY" % level: "compressed with bzip2; unpack it" for level in range(1, 10)},
}


class _Partition(tuple[Path, str | None]):
    """The location of a file that has columns in the names of its folders."""

    keys: Mapping[str, partitions.Key]


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def are_paths(value: Any) -> bool:
    several = isinstance(value, list | tuple) and len(value) > 0 and all(map(is_path, value))
    return several or is_path(value)


def located(source: Any) -> list[Location]:
    """The files that a path or a list of them names. Each may be a pattern, and end in ":name".

    A folder of Parquet or Feather files that are parts of one data set stands for those files.
    """
    found = list(_found(source))
    if not any("=" in str(path.absolute().parent) for _, (path, _) in found):
        return [location for _, location in found]
    top = Path(os.path.commonpath([folder.absolute() for folder, _ in found]))
    locations = [_Partition(location) for _, location in found]
    keys = partitions.keys([path for path, _ in locations], top)
    for location, own in zip(locations, keys, strict=True):
        location.keys = own
    return [*locations]


def absolute(location: Location) -> Location:
    """The same place, whatever becomes of the working folder."""
    moved = location[0].absolute(), location[1]
    if not isinstance(location, _Partition):
        return moved
    partition = _Partition(moved)
    partition.keys = location.keys
    return partition


def _found(source: Any) -> Iterator[tuple[Path, Location]]:
    """Each location, after the last folder that its name spells out."""
    if not is_path(source):
        for item in source:
            yield from _found(item)
        return
    whole = str(as_path(source))
    colons = [colon.start() for colon in re.finditer(":", whole)]
    for end in (len(whole), *reversed(colons)):
        if end and (paths := _matches(whole[:end])):
            named = Path(whole[:end])
            folder = next(filter(os.path.isdir, (named, *named.parents)), Path())
            yield from ((folder, (path, whole[end + 1 :] or None)) for path in paths)
            return
    if "://" in os.fsdecode(source):
        raise FileError(f"cannot read {source}: only local files are read; download it first")
    before = whole.rpartition(":")[0]
    missing = before if Path(before).suffix else whole
    reason = "no file matches" if _WILDCARD.search(missing) else "No such file or directory"
    raise FileError(f"cannot read {missing}: {reason}")


def _matches(pattern: str) -> list[Path]:
    """In natural order, with part9 before part10."""
    if os.path.exists(pattern):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        paths = _parts(Path(pattern)) or [Path(pattern)]
    else:
        paths = []
        for path in map(Path, glob.glob(pattern, recursive=True)):  # noqa: PTH207 (may be absolute)
            if path.is_file():
                paths += [path] if path.name not in partitions.NOTES else []
            elif "=" in path.name or path.suffix == ".parquet":
                paths += _parts(path)
    return sorted(set(paths), key=natural_order)


def natural_order(path: Path | str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)


def _parts(folder: Path) -> list[Path]:
    """The files of a data set that is a folder, or none."""
    paths = partitions.members(folder) if folder.is_dir() else []
    return paths if paths and arrow.recognises(_start(min(paths))) else []


def read(location: Location, resources: Resources) -> Content:
    path, inside = location
    start = _start(path)
    if hdf5.recognises(path):
        return hdf5.read(path, inside, resources)
    needs_seeking = start.startswith((root.SIGNATURE, hdf5.SIGNATURE, _ZIP, *netcdf.SIGNATURES))
    if (needs_seeking or arrow.recognises(start)) and _is_gzipped(path):
        raise unreadable(path, "of gzipped files only text, .npy and IDX are read; gunzip it")
    if start.startswith(root.SIGNATURE):
        return root.Tree(path, inside, resources)
    if inside is not None:
        raise ArgumentError(f"{path} is not a ROOT or HDF5 file, so it has no part {inside!r}")
    if start.startswith(_ZIP):
        return arrays.Archive(path, resources)
    if arrays.recognises(start):
        return arrays.read(path, resources)
    if start.startswith(netcdf.SIGNATURES):
        return netcdf.Classic(path, resources)
    if arrow.recognises(start):
        keys = location.keys if isinstance(location, _Partition) else {}
        return arrow.read(path, start, keys, resources)
    for signature, kind in _OTHER_FORMATS.items():
        if start.startswith(signature) and b"\0" in start:
            raise unreadable(path, f"it is {kind}")
    if text.recognises(start):
        return text.Text(path, resources)
    formats = "ROOT, HDF5, Parquet, Feather, netCDF, CSV, .npy, .npz or IDX"
    raise unreadable(
        path, f"it is not a {formats} file (text has no NUL bytes)" if start else "it is empty"
    )


def _is_gzipped(path: Path) -> bool:
    with unzipped(path) as stream:
        return isinstance(stream, gzip.GzipFile)


def has_names(source: Any) -> bool:
    """Whether a file's columns have names. Only its first bytes are read to find out."""
    start = _start(located(source)[0][0])
    return not arrays.recognises(start) or b"'descr': [" in start[:32]


def _start(path: Path) -> bytes:
    with reading(path):
        if path.is_dir():
            names = ", ".join(sorted(entry.name for entry in path.iterdir())[:8]) or "nothing"
            raise FileError(f"{path} is a folder; name a file or a pattern in it. It holds {names}")
        if not path.is_file():
            raise FileError(f"cannot read {path}: it is a pipe or a device; save it as a file")
    with unzipped(path) as stream:
        return stream.read(_START_BYTES)
