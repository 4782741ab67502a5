"""Scans in HDF5 files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer
from lamella.core.paths import reading, unreadable
from lamella.data.columns import Box
from lamella.data.readers.hdf5_storage import check_were_read, checked_storage, h5py
from lamella.data.scans import store
from lamella.data.scans.formats import parts
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import MARK, FileScan, Stored
from lamella.data.table import UnreadableError

NAME = "HDF5"
SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


class _Array:
    """Its file is open only during a read."""

    def __init__(self, path: Path, values: Any) -> None:
        self.shape, self.dtype, self._name = values.shape, values.dtype, values.name
        self._path, self._absolute, self._opened = path, path.absolute(), store.opener(path)
        with self._naming():
            self._sources = checked_storage(values)

    def __getitem__(self, box: Box) -> Buffer:
        self._opened().close()  # It refuses a file that has changed.
        with h5py().File(self._absolute, "r") as file, self._naming():
            values: Buffer = file[self._name][box]
            check_were_read(self._sources)
        return values

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            raise unreadable(self._path, f"the data set {self._name!r} {error}") from None


def read(path: Path, part: str | None, labels: bool) -> Stored:
    with reading(path), h5py().File(path, "r") as file:
        if part is None or not hasattr(file.get(part), "shape"):
            part = parts.chosen(path, _names(file), part, labels)
        values = file[part]
        array = _array(path if values.file == file else Path(values.file.filename), values)
        names = [axis.label for axis in values.dims]
        described = parts.described(values.shape, names, {**file.attrs, **values.attrs})
        return Stored(NAME, path, part.strip("/"), array, chunks=values.chunks, **described)


def write(path: Path, scan: Scan, like: FileScan | None) -> None:
    shape, channel_axis = parts.arranged(scan, like)
    with replacing(path) as stream, h5py().File(stream, "w") as file:
        chunks = parts.chunks_for(scan, channel_axis)
        array = file.create_dataset(
            parts.name_for(scan), shape, scan.dtype, chunks=chunks, compression=1
        )
        for axis, name in zip(array.dims, parts.axis_names(scan, channel_axis), strict=True):
            axis.label = name
        kept = parts.attributes_for(scan, {} if like is None else like.stored.header)
        array.attrs.update(kept | {"written_by": MARK})
        parts.fill(array, scan, channel_axis)


def is_marked(path: Path) -> bool:
    with h5py().File(path, "r") as file:
        return all(str(item.attrs.get("written_by")) == MARK for item in file.values())


def _array(path: Path, values: Any) -> Any:
    """One that lies in the file as it would in memory is read without HDF5."""
    usual = values.dtype.kind in "iuf" and values.id.get_type() == h5py().h5t.py_create(
        values.dtype
    )
    if usual and values.id.get_storage_size() and (offset := values.id.get_offset()):
        return store.in_file(path, offset, values.shape, values.dtype)
    return _Array(path, values)


def _names(file: Any) -> list[str]:
    names: list[str] = []
    file.visit_links(names.append)
    return [name for name in names if len(getattr(file.get(name), "shape", None) or ()) > 1]
