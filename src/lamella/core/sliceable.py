"""Arrays that stay on disk, of which only the slices that are asked for are read."""

from typing import Any

import numpy as np

from lamella.core.dtypes import as_numbers


def on_disk(values: object) -> bool:
    """Whether this is a memory map, or an array such as HDF5's that is read by slicing it."""
    return isinstance(values, np.memmap) or all(
        hasattr(values, name) for name in ("chunks", "shape", "dtype", "__getitem__")
    )


def sliceable(values: Any, what: str) -> Any:
    """A NumPy array of numbers, unless making one would read a whole array from disk."""
    foreign = on_disk(values) and not isinstance(values, np.ndarray)
    return values if foreign else as_numbers(values, what)
