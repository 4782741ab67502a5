"""HDF5 files, and groups and data sets that are open already."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.core.spelling import suggest
from lamella.data.columns import PIECE_BYTES, Box, Column, Stored, evenly
from lamella.data.ragged import Ragged, Values
from lamella.data.readers.arrays import decoded, field_of
from lamella.data.readers.table import Resources, Table

SIGNATURE = b"\x89HDF\r\n\x1a\n"

#: Gives the object at a path inside the file.
Opened = Callable[[str], AbstractContextManager[Any]]

_VARIABLE_ROWS_AT_ONCE = 256


def read(path: Path, inside: str | None, resources: Resources) -> Table:
    absolute = path.absolute()

    @contextmanager
    def opened(name: str) -> Iterator[Any]:
        with reading(path), resources.opened(absolute, _open) as find:
            yield find(name)

    return Group(str(path), opened, inside or "/", resources)


def adopt(item: Any, resources: Resources) -> Table:
    """From an h5py file, group or data set, which the caller keeps open."""
    if not item:
        raise ArgumentError("this HDF5 object's file is closed")
    file = item.file
    origin, find = file.filename, _finder(file)

    @contextmanager
    def opened(name: str) -> Iterator[Any]:
        if not file:
            raise unreadable(origin, "it has been closed; keep it open, or load it by its path")
        with reading(origin):
            yield find(name)

    return Group(origin, opened, item.name, resources)


class Group(Table):
    """The data sets in and below a group, and the fields of compound ones.

    Given one plain data set, that is the input, and labels are looked for beside it.
    """

    noun = "data set"

    def __init__(self, origin: str, opened: Opened, inside: str, resources: Resources) -> None:
        with opened(inside) as item:
            if hasattr(item, "keys"):
                found = _data_sets(item)
            elif item.dtype.names:
                found = {"": item}
            else:
                found, self.chosen = _data_sets(item.parent), [item.name.rpartition("/")[2]]
            #: For each column, the path of its data set and its field.
            self._places: dict[str, tuple[str, str | None]] = {}
            for name, values in found.items():
                prefix = f"{name}." if len(found) > 1 else ""
                fields = {prefix + field: field for field in values.dtype.names or ()}
                path = f"{item.name}/{name}" if hasattr(item, "keys") else values.name
                for column, field in (fields or {name: None}).items():
                    self._places[column] = (path, field)
        if not self._places:
            raise unreadable(origin, f"it has no arrays in {inside!r}")
        super().__init__(origin, list(self._places))
        self._opened, self._resources = opened, resources

    def find(self, name: str) -> str | None:
        return super().find(name.removeprefix("/"))  # As h5ls and h5py show it.

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        return {name: self._column(*self._places[name]) for name in names}

    def _column(self, path: str, field: str | None) -> Column:
        with self._opened(path) as values:
            dtype = values.dtype if field is None else values.dtype[field]
            text = _h5py().check_string_dtype(dtype)
            if text and text.length is None:
                return self._resources.scratch.column(_texts(values, field), self.origin)
            column = _DataSet(self.origin, self._opened, path, values)
        return decoded(column) if field is None else field_of(column, field)


class _DataSet(Stored):
    def __init__(self, origin: str, opened: Opened, path: str, values: Any) -> None:
        count, *extents = values.shape
        step = values.chunks[0] if values.chunks else None
        if (steps := _h5py().check_vlen_dtype(values.dtype)) is not None and not extents:
            super().__init__(origin, count, (1, None), np.dtype(steps))
            step = step or _VARIABLE_ROWS_AT_ONCE
        else:
            super().__init__(origin, count, (*extents, *values.dtype.shape), values.dtype.base)
        if step:
            self.edges = evenly(count, step)
        self._opened, self._path = opened, path

    def span(self, start: int, stop: int, box: Box) -> Values:
        with self._opened(self._path) as stored:
            values: Buffer = stored[start:stop, *box]
        if not self.ragged:
            return values
        return Ragged(np.concatenate(list(values)), np.array(list(map(len, values)), np.int32))


def _texts(values: Any, field: str | None) -> Iterator[Buffer]:
    step = PIECE_BYTES // 64
    for start in range(0, max(len(values), 1), step):
        block = (values if field is None else values.fields(field))[start : start + step]
        yield np.char.decode(block.astype("S"), "utf-8", "replace").astype("U")


def _data_sets(group: Any, ancestors: tuple[Any, ...] = ()) -> dict[str, Any]:
    """By path. Unlike h5py's own walk, this follows links."""
    found: dict[str, Any] = {}
    for name in group:
        item = group.get(name)
        if hasattr(item, "keys") and item not in (inside := (*ancestors, group)):
            found |= {f"{name}/{path}": values for path, values in _data_sets(item, inside).items()}
        elif getattr(item, "shape", None):
            found[name] = item
    return found


@contextmanager
def _open(path: Path) -> Iterator[Callable[[str], Any]]:
    # Reads are of whole chunks, so a cache of chunks would only copy them once more.
    with _h5py().File(path, "r", rdcc_nbytes=0) as file:
        yield _finder(file)


def _finder(file: Any) -> Callable[[str], Any]:
    @cache  # Opening a data set costs as much as reading a block of it.
    def find(name: str) -> Any:
        if name not in file:
            advice = suggest(name, _data_sets(file))
            raise ArgumentError(f"{file.filename} has no group or data set {name!r}; {advice}")
        return file[name]

    return find


def _h5py() -> Any:
    return require("h5py", "hdf5", "reading HDF5")
