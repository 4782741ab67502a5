"""HDF5, .npy and .npz files."""

import copy
import zipfile
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.array_files import (
    HDF5_RESERVED,
    adding_to_hdf5,
    npy_header,
    renamed,
    replacing_npy,
)
from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer, DType
from lamella.core.extras import require
from lamella.core.overwriting import Destination, has_content, inspecting
from lamella.data.columns import PIECE_BYTES, Column, Joined, cells_in_pieces
from lamella.data.derived import Derived
from lamella.data.memory import budget
from lamella.data.ragged import Ragged, Values
from lamella.data.scratch import Scratch
from lamella.data.writers import TIMES, Block, arrays_of, items, refuse_columns


def write_hdf5(destination: Destination, empty: Block, blocks: Iterator[Block]) -> None:
    h5py, names = require("h5py", "hdf5", "writing HDF5"), renamed(empty, HDF5_RESERVED)
    refuse_columns(empty, "an HDF5 file", _not_for_hdf5)
    with adding_to_hdf5(destination, names) as file:
        for block in blocks:
            for name, given in zip(names, block.values(), strict=True):
                values = _for_hdf5(h5py, given)
                count, *extents = values.shape
                if name not in file:
                    shapes = {"maxshape": (None, *extents), "chunks": (max(count, 1), *extents)}
                    file.create_dataset(name, (0, *extents), values.dtype, **shapes)
                start = len(file[name])
                file[name].resize(start + count, 0)
                if count:  # An assignment would take lists of one length for a further axis.
                    file[name].write_direct(values, dest_sel=np.s_[start:])


def _not_for_hdf5(values: Values) -> str | None:
    if values.dtype.kind in "Mm":
        return TIMES
    if not isinstance(values, Ragged):
        return None
    if values.dtype.kind == "U":
        return "lists of texts"
    return "lists of arrays" if items(values).ndim > 1 else None


def _for_hdf5(h5py: Any, values: Values) -> Buffer:
    if isinstance(values, Ragged):
        lists, flat = np.empty(len(values), h5py.vlen_dtype(values.dtype)), items(values)
        for row, (start, length) in enumerate(zip(values.starts, values.lengths, strict=True)):
            lists[row] = flat[start : start + length]
        return lists
    return np.ascontiguousarray(values, h5py.string_dtype() if values.dtype.kind == "U" else None)


def write_npy(destination: Destination, empty: Block, blocks: Iterator[Block]) -> None:
    """One column is a plain array, and several are a record array."""

    def record_type(columns: Iterable[Buffer | Column]) -> DType:
        fields = zip(empty, columns, strict=True)
        return np.dtype([(name, item.dtype, item.shape[1:]) for name, item in fields])

    def records(*parts: Buffer) -> Buffer:
        rows = np.empty(len(parts[0]), record_type(columns))
        for name, values in zip(empty, parts, strict=True):
            rows[name] = values
        return rows

    first, *others = arrays_of(empty, "a .npy file").values()
    row = np.empty(0, record_type([first, *others])) if others else first
    with replacing_npy(destination, row.dtype, row.shape[1:]) as stream:
        columns = _collected(blocks)
        _write_array(stream, Derived(columns, records) if others else columns[0], destination.mark)


def write_npz(destination: Destination, empty: Block, blocks: Iterator[Block]) -> None:
    names = renamed(arrays_of(empty, "a .npz file"), r"[/\0]")
    with replacing(destination.path, adding=True) as stream, zipfile.ZipFile(stream, "w") as new:
        if has_content(destination.path):
            _copy_others(destination, set(names), new)
        mark = destination.array_mark(names).encode()
        for name, column in zip(names, _collected(blocks), strict=True):
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.comment = mark
            with new.open(entry, "w", force_zip64=True) as member:
                _write_array(member, column)


def _copy_others(destination: Destination, names: Collection[str], new: zipfile.ZipFile) -> None:
    path = destination.path
    with inspecting(path, "a .npz file"):
        old = zipfile.ZipFile(path)
    with old:
        entries = [(entry.filename.removesuffix(".npy"), entry) for entry in old.infolist()]
        marks = {name: entry.comment.decode(errors="replace") for name, entry in entries}
        replaced = destination.replaced_arrays(marks, names)
        new.comment = old.comment
        for entry in (entry for name, entry in entries if name not in replaced):
            with new.open(copy.copy(entry), "w", force_zip64=True) as member:
                member.writelines(_unpacked(old, entry, path))


def _unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> Iterator[bytes]:
    with inspecting(path, "a .npz file"), archive.open(entry) as stream:
        yield from iter(partial(stream.read, PIECE_BYTES), b"")


def _collected(blocks: Iterable[Block]) -> list[Column]:
    """NumPy's header comes first, and needs the number of rows and the width of text."""
    scratch = Scratch(budget(None) // 4)
    parts: dict[str, list[Column]] = {}
    for block in blocks:
        for name, values in block.items():
            parts.setdefault(name, []).append(scratch.keep(values, "the results"))
    return [Joined(columns) for columns in parts.values()]


def _write_array(stream: IO[bytes], column: Column, mark: str | None = None) -> None:
    shape: Any = column.shape
    stream.write(npy_header(column.dtype, shape, mark))
    for piece in cells_in_pieces(column):
        stream.write(piece.tobytes())
