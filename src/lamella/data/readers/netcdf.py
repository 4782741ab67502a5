"""netCDF-3 files, and the conventions that say what the numbers of any netCDF variable mean.

A netCDF-4 file is an HDF5 file, and is read as one.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import RLock
from typing import IO, Any

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.data.columns import Box, Column, Stored
from lamella.data.derived import Derived, cell_by_cell
from lamella.data.ragged import cells, mapped
from lamella.data.readers.cells import decoded, with_missing
from lamella.data.table import Columnwise, Entry, Reader, Resources, refuse

SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")

#: What a cell that was never written holds. Bytes have no value to spare.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
_TYPE_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
_LONGEST_NAME = 256
# The netCDF library must not be entered by two threads, even for different files.
_LIBRARY = RLock()
_PLUGIN_PATH = "HDF5_PLUGIN_PATH"


def default_fill(dtype: DType) -> float | None:
    return _DEFAULT_FILLS.get(dtype.str[1:])


def unpacked(column: Column, attributes: Mapping[str, Any], fill: float | None) -> Column:
    """Scaled, and NaN where missing. `fill` is missing if the attributes name no _FillValue."""
    stored = column.dtype
    if stored.kind not in "iuf":
        return column
    unsigned = stored.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower()
    dtype = np.dtype(f"u{stored.itemsize}") if unsigned else stored

    def marks(name: str, otherwise: Any = None) -> Buffer:
        """The values of an attribute as the variable would hold them, if it can."""
        given = np.ravel(attributes.get(name, otherwise))
        if given.dtype.kind not in "iuf":
            return np.empty(0, dtype)
        with np.errstate(all="ignore"):
            held = given.astype(dtype)
            fitting = (held == given) | (given.astype(stored) == given) | (dtype.kind == "f")
            held = np.where(given < 0, given.astype(stored).astype(dtype), held)
        return np.compress(fitting, held)

    absent = [*marks("_FillValue", fill), *marks("missing_value")]
    limits = marks("valid_range")
    lows, highs = limits[:, None] if len(limits) == 2 else (marks("valid_min"), marks("valid_max"))

    def missing(values: Buffer) -> Buffer:
        found = np.isin(values, np.array(absent, dtype))
        for low in lows:
            found |= values < low
        for high in highs:
            found |= values > high
        return found

    scale, offset = _factor(attributes, "scale_factor", 1), _factor(attributes, "add_offset", 0)
    packed = bool(scale != 1 or offset != 0)
    masked = bool(absent or len(lows) or len(highs))
    if masked and not packed and dtype.kind != "f":
        # Integers, which may be classes, stay integers unless one of them is missing.
        blocks = (cells(piece).astype(dtype) for piece in column.pieces())
        masked = any(missing(block).any() for block in blocks)
    if not (unsigned or packed or masked):
        return column

    def unpack(values: Buffer) -> Buffer:
        values = values.astype(dtype, copy=False)
        if masked or packed:
            values = with_missing(values, missing(values))
        return values * scale + offset if packed else values

    return cell_by_cell(column, lambda values: mapped(values, unpack))


def _factor(attributes: Mapping[str, Any], name: str, neutral: int) -> Any:
    if name not in attributes:
        return neutral
    given = np.ravel(attributes[name])
    if given.dtype.kind not in "iuf" or len(given) != 1:
        refuse(
            f"has the {name} {attributes[name]!r}, which is not one number; "
            "for the numbers as they are stored, rename that attribute"
        )
    return given[0]


def joined_characters(column: Column) -> Column:
    """netCDF stores text as single characters along a last axis."""
    if column.dtype != "S1" or not column.sample_shape:
        return column
    text = f"S{column.sample_shape[-1]}"
    return Derived([column], lambda letters: np.ascontiguousarray(letters).view(text)[..., 0])


class Classic(Columnwise):
    """A netCDF-3 file."""

    noun = "variable"

    def __init__(self, path: Path, resources: Resources) -> None:
        self.origin, self._path, self._resources = str(path), path.absolute(), resources
        with self.opened() as file:
            axes = {name: variable.dimensions for name, variable in file.variables.items()}
        grid = {axis for own in axes.values() for axis in own[1:]}
        entries = (
            Entry[Reader](name, partial(self._column, name), bool(own) and name not in grid)
            for name, own in axes.items()
        )
        super().__init__(str(path), entries)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with reading(self.origin), self._resources.opened(self._path, _open) as file, _LIBRARY:
            yield file

    def _column(self, name: str) -> Column:
        with self.opened() as file:
            variable = file.variables[name]
            if not variable.shape:
                refuse("is a single value, and has no rows")
            column = _Variable(self, variable)
            attributes = {key: variable.getncattr(key) for key in variable.ncattrs()}
        return decoded(joined_characters(unpacked(column, attributes, default_fill(column.dtype))))


class _Variable(Stored):
    def __init__(self, file: Classic, variable: Any) -> None:
        super().__init__(file.origin, variable.shape[0], variable.shape[1:], variable.dtype)
        self._file, self._name = file, variable.name

    def span(self, start: int, stop: int, box: Box) -> Buffer:
        with self._file.opened() as file:
            return np.asarray(file.variables[self._name][start:stop, *box])


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    size = path.stat().st_size
    with path.open("rb") as stream:
        header = _header_size(stream, size)
    with _LIBRARY:
        plugins = os.environ.get(_PLUGIN_PATH)
        try:
            file = require("netCDF4", "netcdf", "reading netCDF-3").Dataset(path)
        finally:
            # Importing netCDF4 sets this, and by now it has taken note. Left so, h5py would load
            # filters that were built for netCDF4's own copy of HDF5.
            if plugins is None:
                os.environ.pop(_PLUGIN_PATH, None)
    try:
        with _LIBRARY:
            file.set_auto_maskandscale(False)
            file.set_auto_chartostring(False)
            values = (math.prod(v.shape) * v.dtype.itemsize for v in file.variables.values())
            lacking = header + sum(values) - size
        if lacking > 0:  # The library would read zeros.
            raise unreadable(path, f"it is truncated: {lacking:,} bytes are missing")
        yield file
    finally:
        with _LIBRARY:
            file.close()


def _header_size(stream: IO[bytes], file_size: int) -> int:
    """By the grammar of the format. The library crashes on a count that the file cannot hold."""
    version = stream.read(4)[3]
    word = 8 if version == 5 else 4

    def skip(size: int) -> None:
        if stream.tell() + size > file_size:
            raise EOFError("its header goes on past its end")
        stream.seek(size + -size % 4, os.SEEK_CUR)

    def number(size: int = word) -> int:
        if len(digits := stream.read(size)) < size:
            raise EOFError("its header goes on past its end")
        return int.from_bytes(digits, "big")

    def named_items() -> Iterator[None]:
        skip(4)  # Which kind of list it is.
        for _ in range(number()):
            if not 0 < (length := number()) <= _LONGEST_NAME:
                raise ValueError(f"its header has a name of {length} bytes")
            skip(length)
            yield

    def skip_attributes() -> None:
        for _ in named_items():
            skip(_TYPE_SIZES[number(4)] * number())

    skip(word)  # The number of records.
    for _ in named_items():  # Dimensions.
        skip(word)
    skip_attributes()
    for _ in named_items():  # Variables: their dimensions, attributes, type, size and address.
        skip(number() * word)
        skip_attributes()
        if (kind := number(4)) not in _TYPE_SIZES:
            raise ValueError(f"its header has the unknown type {kind}")
        skip(word + (4 if version == 1 else 8))
    return stream.tell()
