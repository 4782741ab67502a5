"""HDF5 files, with those of netCDF-4, pandas and MATLAB, and objects that are open already."""

import posixpath
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.paths import reading, unreadable
from lamella.core.spelling import suggest
from lamella.data.columns import PIECE_BYTES, Box, Column, Stored, evenly
from lamella.data.derived import Derived
from lamella.data.provenance import File, Source
from lamella.data.ragged import Ragged, Values
from lamella.data.readers import hdf5_pandas, netcdf
from lamella.data.readers.cells import SharedRecords, as_text, decoded, field_paths
from lamella.data.readers.hdf5_storage import (
    check_were_read,
    checked_storage,
    filters,
    h5py,
    mapped_rows,
)
from lamella.data.table import (
    Columnwise,
    Entry,
    Reader,
    Resources,
    Table,
    UnreadableError,
    naming,
    refuse,
)

SIGNATURE = b"\x89HDF\r\n\x1a\n"

#: Gives the object at a path inside the file.
Opened = Callable[[str], AbstractContextManager[Any]]

_NOUN = "data set"
_SMALLEST_USER_BLOCK = 512
_VARIABLE_ROWS_AT_ONCE = 256
# The filters from this number on are not HDF5's own.
_FIRST_PLUGIN = 256
_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable"
# Before the name of a variable that is called as a dimension is.
_NO_COORDINATE = "_nc4_non_coord_"
_MATLAB_STORES = ("#refs#", "#subsystem#")
_PYTABLES_INDEX = b"TINDEX"


def recognises(path: Path) -> bool:
    """HDF5 may begin after a user block of 512, 1024, 2048, ... bytes, as in MATLAB's files."""
    with reading(path), path.open("rb") as stream:
        offset = 0
        while (found := stream.read(len(SIGNATURE))) and found != SIGNATURE:
            offset = stream.seek(max(2 * offset, _SMALLEST_USER_BLOCK))
    return bool(found)


def read(path: Path, inside: str | None, resources: Resources) -> Table:
    absolute = path.absolute()

    @contextmanager
    def opened(name: str) -> Iterator[Any]:
        with reading(path), resources.opened(absolute, _open) as find:
            yield find(name)

    return Group(_File(str(path), opened, resources), inside or "/")


def adopt(item: Any, resources: Resources) -> Table:
    """From an h5py file, group or data set, which the caller keeps open."""
    return Group(_adopted(item, resources), item.name)


def column(values: Any, resources: Resources) -> Column:
    """From an h5py data set, which the caller keeps open."""
    file = _adopted(values, resources)
    with naming(file.origin, _NOUN, values.name):
        return file.column(values.name, ())


def _adopted(item: Any, resources: Resources) -> "_File":
    if not item:
        raise ArgumentError("this HDF5 object's file is closed")
    file = item.file
    origin, find = file.filename, _finder(file)

    @contextmanager
    def opened(name: str) -> Iterator[Any]:
        if not file:
            raise unreadable(origin, "it has been closed; keep it open, or load it by its path")
        with reading(origin):
            yield item if name == item.name else find(name)

    return _File(origin, opened, resources)


class Group(Columnwise):
    """The data sets in and below a group, the fields of compound ones, and the columns of frames.

    Given one plain data set, that is the input, and labels are looked for beside it.
    """

    noun = _NOUN

    def __init__(self, file: "_File", inside: str) -> None:
        inside = posixpath.normpath(inside)
        with file.opened(inside) as item:
            if _is_plain_group(item):
                found = _members(item)
            elif hasattr(item, "keys") or _field_paths(item) != [()]:
                found = {"": item}
            else:
                inside, name = posixpath.split(inside)
                with file.opened(inside or "/") as parent:
                    found, self.chosen = _members(parent), [_shown(name)]
            members = {}
            for name, member in found.items():
                with naming(file.origin, _NOUN, name or inside):
                    try:
                        members[name] = list(file.entries(_joined(inside, name), member))
                    except UnreadableError as error:
                        if len(found) == 1:
                            raise
                        members[name] = [Entry("", partial(refuse, str(error)))]
        several = sum(any(entry.listed for entry in own) for own in members.values()) > 1
        entries = []
        self._file, self._places = file, dict[str, tuple[str, str]]()
        for path, own in members.items():
            for entry in own:
                whole = ".".join(filter(None, (_shown(path), entry.name)))
                name = whole if several else entry.name or whole or posixpath.basename(inside)
                self._places[name] = (_joined(inside, path), entry.name)
                # h5ls and h5py show a path with a slash in front.
                entries.append(replace(entry, name=name, aliases=(whole, f"/{whole}", f"/{name}")))
        if not entries:
            raise unreadable(file.origin, f"it has no arrays in {inside!r}")
        super().__init__(file.origin, entries)

    def address(self, name: str) -> Hashable:
        """The same by whichever group or link a data set is reached."""
        if name not in self._places:
            return super().address(name)
        path, field = self._places[name]
        with self._file.opened(path) as item, self._file.opened("/") as top:
            linked = None if item.id.fileno == top.id.fileno else Path(item.file.filename).resolve()
            return linked, h5py().h5o.get_info(item.id).addr, field

    def sources(self, names: Collection[str]) -> list[Source]:
        # Columns that show the same rows of one file go together.
        found: dict[tuple[Path, bytes], tuple[set[Hashable], Buffer | None]] = {}
        for name in self._places.keys() & names:
            address: Any = self.address(name)
            linked, place, field = address
            with self._file.opened(self._places[name][0]) as item:
                shown: list[Any] = [*mapped_rows(item)] if getattr(item, "is_virtual", 0) else []
            for path, at, mapping in [(linked, place, None), *shown] if linked else shown:
                key = (path, b"" if mapping is None else mapping.tobytes())
                found.setdefault(key, (set(), mapping))[0].add((None, at, field))
        return [Source(File(path), frozenset(at), rows) for (path, _), (at, rows) in found.items()]


class _File:
    def __init__(self, origin: str, opened: Opened, resources: Resources) -> None:
        self.origin, self.opened, self._scratch = origin, opened, resources.scratch
        self._shared: dict[str, SharedRecords] = {}

    def entries(self, path: str, item: Any) -> Iterator[Entry[Reader]]:
        """The columns of one member of a group. A member that is one column gives it no name."""
        if hdf5_pandas.is_frame(item):
            frame = hdf5_pandas.entries(
                item, lambda name, *keys: self._part(f"{path}/{name}", keys)
            )
            yield from (replace(e, source=partial(_decoded, e.source)) for e in frame)
        elif not hasattr(item, "shape"):
            yield Entry("", partial(refuse, _no_array(item)))
        elif _NO_VARIABLE not in str(_attribute(item, "NAME")):
            listed = bool(_shape(item)) and not _is_later_axis(item) and not _is_matlab_note(item)
            for fields in _field_paths(item):
                yield Entry(".".join(fields), partial(self.column, path, fields), listed)

    def column(self, path: str, fields: tuple[str, ...]) -> Column:
        with self.opened(path) as values:
            if not _shape(values):
                refuse("is a single value, and has no rows")
            try:
                dtype = values.dtype
            except (TypeError, ValueError) as error:
                refuse(f"has a type that h5py cannot read ({error})")
            for field in fields:
                dtype = dtype.base[field]
            if "MATLAB_class" in values.attrs and (text := _matlab_text(values)) is not None:
                return self._scratch.column([text], self.origin)
            if dtype.hasobject:
                return self._variable_length(path, values, fields, dtype)
            column = self._part(path, fields)
            if not fields:
                column = _by_convention(column, values)
        return decoded(column)

    def _part(self, path: str, keys: tuple[Any, ...]) -> Column:
        if path not in self._shared:
            with self.opened(path) as values:
                self._shared[path] = SharedRecords(_DataSet(self.origin, self.opened, path, values))
        return self._shared[path].part(*keys)

    def _variable_length(
        self, path: str, values: Any, fields: tuple[str, ...], dtype: np.dtype[Any]
    ) -> Column:
        if "PSEUDOATOM" in values.attrs:
            refuse("holds objects that PyTables has pickled or encoded; store a plain array")
        column = self._part(path, fields)
        if h5py().check_string_dtype(dtype.base):
            # The width of text is known only once all of it has been read.
            step = PIECE_BYTES // 64
            starts = range(0, max(len(column), 1), step)
            blocks = (as_text(np.asarray(column[start : start + step])) for start in starts)
            return self._scratch.column(blocks, self.origin)
        steps = h5py().check_vlen_dtype(dtype)
        if steps is None or np.dtype(steps).kind not in "biuf" or column.sample_shape:
            found = (
                "references" if h5py().check_ref_dtype(dtype.base) else "nested lists or records"
            )
            refuse(f"holds {found}, and not numbers, text or one list of numbers a row")
        nothing = np.empty(0, np.dtype(steps).newbyteorder("="))

        def sequences(rows: Buffer) -> Ragged:
            # h5py leaves the bytes of such lists in the file's order, and calls them native.
            lists = [row.view(steps) for row in rows]
            flat = np.concatenate([nothing, *lists], dtype=nothing.dtype)
            return Ragged(flat, np.array(list(map(len, lists)), np.int32))

        return _by_convention(Derived([column], sequences), values)


class _DataSet(Stored):
    def __init__(self, origin: str, opened: Opened, path: str, values: Any) -> None:
        count, *extents = _shape(values)
        super().__init__(origin, count, (*extents, *values.dtype.shape), values.dtype.base)
        self._opened, self._path, self._sources = opened, path, checked_storage(values)
        #: MATLAB's axes are in reverse order.
        self._reversed = "MATLAB_class" in values.attrs
        bits = values.id.get_type().detect_class(h5py().h5t.BITFIELD)
        self._has_bits = bits and not values.dtype.hasobject
        self._axis = values.shape.index(count) if not extents else -1 if self._reversed else 0
        if values.chunks or values.dtype.hasobject:
            step = values.chunks[self._axis] if values.chunks else _VARIABLE_ROWS_AT_ONCE
            self.edges = evenly(count, step)

    def span(self, start: int, stop: int, box: Box) -> Values:
        with naming(self.origin, _NOUN, self._path), self._opened(self._path) as stored:
            try:
                values = self._rows(stored, start, stop, box)
            except OSError as error:
                plugins = [each.name for each in filters(stored) if each.number >= _FIRST_PLUGIN]
                if not plugins:
                    raise
                refuse(
                    f"cannot be unpacked by the filter {', '.join(plugins)}: the chunk is damaged, "
                    f"or needs another version of h5py or hdf5plugin ({error})"
                )
            check_were_read(self._sources)
        return values

    def _rows(self, stored: Any, start: int, stop: int, box: Box) -> Buffer:
        if self._has_bits:
            return _unconverted(stored, start, stop)[:, *box]
        if not self._reversed:
            return np.asarray(stored[start:stop, *box])
        rows = np.s_[start:stop, ...] if self._axis == 0 else np.s_[..., start:stop]
        return np.asarray(stored[rows].T.reshape(stop - start, *self.sample_shape)[:, *box])


def _unconverted(stored: Any, start: int, stop: int) -> Buffer:
    """PyTables stores a bool as a field of one bit in a byte, which h5py cannot convert."""
    shape, space = (stop - start, *stored.shape[1:]), stored.id.get_space()
    values = np.zeros(shape, stored.dtype)
    if values.size:
        space.select_hyperslab((start, *(0 for _ in shape[1:])), shape)
        stored.id.read(h5py().h5s.create_simple(shape), space, values, stored.id.get_type())
    return values


def _decoded(reader: Reader) -> Column:
    return decoded(reader())


def _by_convention(column: Column, values: Any) -> Column:
    """What netCDF makes of a data set."""
    if not len(values.attrs):
        return column
    fill = netcdf.default_fill(column.dtype) if values.dtype.kind in "iuf" else None
    if fill is not None and values.fillvalue != fill and "_NCProperties" not in values.file.attrs:
        fill = None
    if "DIMENSION_LIST" in values.attrs:
        column = netcdf.joined_characters(column)
    return netcdf.unpacked(column, values.attrs, fill)


def _shape(values: Any) -> tuple[int, ...]:
    """With the rows first. It is empty for a single value."""
    shape: tuple[int, ...] = values.shape or ()
    if "MATLAB_class" not in values.attrs:
        return shape
    if "MATLAB_empty" in values.attrs:  # It holds its own extents.
        return ()
    # MATLAB has no arrays with fewer than two axes.
    return tuple(n for n in shape if n != 1) if len(shape) == 2 and 1 in shape else shape[::-1]


def _matlab_class(item: Any) -> str:
    found = _attribute(item, "MATLAB_class")
    return found.decode() if isinstance(found, bytes) else str(found or "")


def _is_matlab_note(values: Any) -> bool:
    """One row of characters."""
    return _matlab_class(values) == "char" and values.shape[-1] == 1


def _matlab_text(values: Any) -> Buffer | None:
    """The rows of a matrix of characters, or the cells of a cell array of text."""

    def lines(characters: Any) -> list[str]:
        if _matlab_class(characters) != "char" or characters.ndim > 2:
            refuse("is a MATLAB cell array of more than text; save a matrix")
        if "MATLAB_empty" in characters.attrs:
            return [""]
        rows = np.ascontiguousarray(characters[()].T, "<u2")
        return [row.tobytes().decode("utf-16-le", "replace").rstrip() for row in rows]

    if "MATLAB_object_decode" in values.attrs:
        refuse(f"is a MATLAB {_matlab_class(values)}; save it as a matrix or a cell array of text")
    if _matlab_class(values) == "cell":
        texts = ["\n".join(lines(values.file[cell])) for cell in values[()].T.flat]
        return np.array(texts, "U").reshape(_shape(values))
    return np.array(lines(values), "U") if _matlab_class(values) == "char" else None


def _is_later_axis(values: Any) -> bool:
    """Whether it labels an axis of other data sets other than the rows, as latitudes do."""
    uses = _attribute(values, "REFERENCE_LIST")
    return uses is not None and any(axis > 0 for _, axis in uses.tolist())


def _attribute(item: Any, name: str) -> Any:
    return item.attrs[name] if name in item.attrs else None  # noqa: SIM401 (a miss is slow)


def _field_paths(values: Any) -> list[tuple[str, ...]]:
    try:
        return list(field_paths(values.dtype))
    except (TypeError, ValueError):  # It is said when the column is asked for.
        return [()]


def _joined(group: str, path: str) -> str:
    return posixpath.join(group, path) if path else group


def _shown(path: str) -> str:
    return path.replace(_NO_COORDINATE, "")


def _no_array(item: Any) -> str:
    if isinstance(item, bytes):
        return "has a name that is not UTF-8; rename it"
    if hasattr(item, "keys"):
        return f"is a sparse MATLAB matrix or an object ({_matlab_class(item)}); save a full matrix"
    file = f"{item.filename}:" if hasattr(item, "filename") else ""
    return f"is a link to {file}{item.path}, which is not there"


def _is_plain_group(item: Any) -> bool:
    return (
        hasattr(item, "keys")
        and not hdf5_pandas.is_frame(item)
        and _matlab_class(item) in ("", "struct")
    )


def _members(group: Any, ancestors: tuple[Any, ...] = ()) -> dict[str, Any]:
    """By path: data sets, groups that stand for one thing, dead links, and names that are no text.

    Unlike h5py's own walk, this follows links.
    """
    found: dict[str, Any] = {}
    inside = (*ancestors, group)
    for name in group:
        if isinstance(name, bytes):
            found[name.decode(errors="backslashreplace")] = name
        elif _is_plain_group(item := _member(group, name)):
            internal = name in _MATLAB_STORES or _attribute(item, "CLASS") == _PYTABLES_INDEX
            if item not in inside and not internal:
                found |= {f"{name}/{path}": each for path, each in _members(item, inside).items()}
        elif not isinstance(item, h5py().Datatype):
            found[name] = item
    return found


def _member(group: Any, name: str) -> Any:
    """The object, or the link if that leads nowhere."""
    try:
        return group[name]
    except (KeyError, OSError, RuntimeError):
        if hasattr(link := group.get(name, getlink=True), "path"):
            return link
        raise


@contextmanager
def _open(path: Path) -> Iterator[Callable[[str], Any]]:
    try:
        # Reads are of whole chunks, so a cache of chunks would only copy them once more.
        file = h5py().File(path, "r", rdcc_nbytes=0)
    except OSError as error:
        if not isinstance(error, BlockingIOError) and "already open for write" not in str(error):
            raise
        remedy = "close it there, or run h5clear -s on it if that program has crashed"
        raise unreadable(path, f"another program is writing it; {remedy}") from error
    with file:
        yield _finder(file)


def _finder(file: Any) -> Callable[[str], Any]:
    @cache  # Opening a data set costs as much as reading a block of it.
    def find(name: str) -> Any:
        if name not in file:
            advice = suggest(name, _members(file))
            raise ArgumentError(f"{file.filename} has no group or data set {name!r}; {advice}")
        if not hasattr(item := _member(file, name), "attrs"):
            raise unreadable(file.filename, f"{name!r} {_no_array(item)}")
        return item

    return find
