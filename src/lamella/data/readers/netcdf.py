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
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.data.columns import Box, Column, Stored
from lamella.data.derived import Derived
from lamella.data.ragged import cells, mapped
from lamella.data.readers.catalog import Entry, Reader, Separate, refuse
from lamella.data.readers.cells import decoded, with_missing
from lamella.data.readers.table import Resources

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

    return Derived(
        [column], lambda values: mapped(values, unpack), inner_box=lambda x: x, same_lengths=True
    )


def _factor(attributes: Mapping[str, Any], name: str, neutral: int) -> Any:
    if name not in attributes:
        return neutral
    given = np.ravel(attributes[name])
    if given.dtype.kind not in "iuf" or len(given) != 1:
        refuse(f"has the {name} {attributes[name]!r}, which is not one number")
    return given[0]


def joined_characters(column: Column) -> Column:
    """netCDF stores text as single characters along a last axis."""
    if column.dtype != "S1" or not column.sample_shape:
        return column
    text = f"S{column.sample_shape[-1]}"
    return Derived([column], lambda letters: np.ascontiguousarray(letters).view(text)[..., 0])


class Classic(Separate):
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
            column, attributes = _Variable(self, variable), _attributes(variable)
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
            lacking = _least_size(file) - path.stat().st_size
        if lacking > 0:  # The library would read zeros.
            raise unreadable(path, f"it is truncated: {lacking:,} bytes are missing")
        yield file
    finally:
        with _LIBRARY:
            file.close()


def _attributes(item: Any) -> dict[str, Any]:
    return {name: item.getncattr(name) for name in item.ncattrs()}


def _least_size(file: Any) -> int:
    """The bytes that the header and the values take, by the grammar in netCDF's file format."""
    word = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    address = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def counted(value: Any) -> int:
        size = len(value) if isinstance(value, str | bytes) else np.asarray(value).nbytes
        return word + size + -size % 4

    def attributes(item: Any) -> int:
        each = (counted(name) + 4 + counted(value) for name, value in _attributes(item).items())
        return 4 + word + sum(each)

    size = 3 * (4 + word) + sum(counted(name) + word for name in file.dimensions) + attributes(file)
    for name, variable in file.variables.items():
        size += counted(name) + (2 + variable.ndim) * word + attributes(variable) + 4 + address
        size += math.prod(variable.shape) * variable.dtype.itemsize
    return size
