"""The element types, and how users' values become arrays of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamella.core.errors import ArgumentTypeError, LamellaError

DType = np.dtype[Any]
Buffer = NDArray[Any]
Shape = tuple[int, ...]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
BOOL: DType = np.dtype(np.bool_)

LARGEST_EXACT_IN_FLOAT32 = 2**24


def as_dtype(value: Any) -> DType:
    """The boolean, integer or floating-point type that `value` names."""
    try:
        dtype: DType = np.dtype("none" if value is None else value)  # NumPy reads None as float64.
    except (TypeError, ValueError, SyntaxError, OverflowError):
        raise ArgumentTypeError(f"{value!r} is not a dtype") from None
    if dtype.kind not in "biuf":
        raise ArgumentTypeError(f"the dtype must be boolean, integer or real, got {dtype}")
    return dtype.newbyteorder("=")


def as_numbers(value: Any, what: str = "the value") -> Buffer:
    """`value` as a NumPy array of real numbers, in whatever type it has."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ArgumentTypeError(f"{what} has masked cells: give them values with .filled() first")
    try:
        foreign = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if foreign else np.asarray(value)
    except LamellaError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ArgumentTypeError(f"{what} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        found = type(value).__name__ if array.dtype.kind == "O" else f"dtype {array.dtype}"
        raise ArgumentTypeError(f"{what} must hold real numbers, got {found}")
    return array


def on_disk(values: object) -> bool:
    """Whether this is a memory map, or an array such as HDF5's that is read by slicing it."""
    return isinstance(values, np.memmap) or all(
        hasattr(values, name) for name in ("chunks", "shape", "dtype", "__getitem__")
    )


def sliceable(values: Any, what: str) -> Any:
    """A NumPy array of numbers, unless making one would read a whole array from disk."""
    foreign = on_disk(values) and not isinstance(values, np.ndarray)
    return values if foreign else as_numbers(values, what)


def float_dtype_for(array: Buffer) -> DType:
    """float32, unless that would round away digits that the array has."""
    if array.dtype.kind == "f":
        return FLOAT64 if array.itemsize > 4 else FLOAT32
    if array.itemsize > 2 and array.size:
        largest = max(int(array.max()), -int(array.min()))
        if largest > LARGEST_EXACT_IN_FLOAT32:
            return FLOAT64
    return FLOAT32


def common_float(*dtypes: DType) -> DType:
    """The type in which arithmetic on these types is done."""
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def common_type(*dtypes: DType) -> DType:
    """The type of a sum or a product: an integer if they are, and a float for booleans alone."""
    if all(dtype.kind != "f" for dtype in dtypes) and any(dtype.kind != "b" for dtype in dtypes):
        return np.result_type(*dtypes)
    return common_float(*dtypes)
