"""Arrays of any size, in memory or on disk, that are read and written a box at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.dtypes import Buffer, DType, Shape, as_numbers
from lamella.nn.symbol import Input

Key = tuple[slice, ...]


def is_lazy(values: Any) -> bool:
    """Whether it is read by slicing it, as memory maps, HDF5, Zarr and scans are."""
    if isinstance(values, np.ndarray | Variable):
        return isinstance(values, np.memmap)
    has_type = isinstance(getattr(values, "dtype", None), np.dtype)
    return has_type and hasattr(values, "shape") and hasattr(values, "__getitem__")


class WithAxes:
    """An array with more axes of one cell, which one on disk cannot be given by reshaping it."""

    def __init__(self, values: Any, added: Sequence[int]) -> None:
        self._values, self._added = values, tuple(added)
        own = iter(values.shape)
        axes = range(len(values.shape) + len(added))
        self.shape: Shape = tuple(1 if axis in added else int(next(own)) for axis in axes)
        self.dtype = getattr(values, "dtype", None)

    def __getitem__(self, key: Key) -> Buffer:
        return np.expand_dims(as_numbers(self._values[self._own(key)], "the input"), self._added)

    def __setitem__(self, key: Key, values: Buffer) -> None:
        self._values[self._own(key)] = values.squeeze(self._added)

    def _own(self, key: Key) -> Key:
        return tuple(part for axis, part in enumerate(key) if axis not in self._added)


def as_batch(values: Any, item: Input) -> Any:
    """A single sample may come without the batch axis, and a single channel without its axis."""
    values = values if is_lazy(values) else as_numbers(values, "the input")
    shape, wanted = tuple(values.shape), item.data_shape
    place = len(wanted) - 1 if item.channels_last else 0
    added: tuple[int, ...] = ()
    if len(wanted) > 1 and len(shape) == len(wanted):
        is_sample = wanted[place] in (None, shape[place])
        added = (0,) if is_sample else (place + 1,) if wanted[place] == 1 else ()
    elif len(wanted) > 1 and len(shape) == len(wanted) - 1 and wanted[place] == 1:
        added = (0, place + 1)
    if isinstance(values, np.ndarray):
        return np.expand_dims(values, added)
    return WithAxes(values, added)


def read_padded(values: Any, box: Sequence[range], dtype: DType) -> Buffer:
    """The box may pass the ends of the array, beyond which are zeros."""
    inside = [
        range(n)[cells.start : cells.stop] for cells, n in zip(box, values.shape, strict=True)
    ]
    shape = tuple(map(len, box))
    if not all(inside):
        return np.zeros(shape, dtype)
    with np.errstate(all="ignore"):
        found = np.asarray(values[tuple(slice(x.start, x.stop) for x in inside)], dtype)
    gaps = [(0, whole - own) for whole, own in zip(shape, found.shape, strict=True)]
    return found if found.shape == shape else np.pad(found, gaps)
