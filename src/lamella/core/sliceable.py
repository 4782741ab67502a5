"""Arrays that stay on disk, of which only the slices that are asked for are read."""

from typing import Any

import numpy as np

from lamella.core.dtypes import as_numbers


def on_disk(values: object) -> bool:
    """Whether this is a memory map, or an array such as HDF5's that is read by slicing it."""
    return isinstance(values, np.memmap) or all(
        hasattr(type(values), name) for name in ("chunks", "shape", "dtype", "__getitem__")
    )


def sliceable(values: Any, what: str) -> Any:
    """An array on disk as it is, and anything else as a NumPy array of numbers."""
    return values if on_disk(values) else as_numbers(values, what)
