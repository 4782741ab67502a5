"""Arithmetic on whole numbers that neither wraps round nor rounds.

Up to 2**53 they are int64, which converts to float64 without loss. An array with a larger one,
such as an event number or a time in nanoseconds, holds Python's integers, which have no limit.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer

Function = Callable[..., Any]

EXACT_IN_FLOAT64 = 2.0**53
#: Beyond this a result is as good as infinite, and 9**9**9 would take hours.
LARGEST = 1e300


def widened(values: Any) -> Buffer:
    """Floats as float64, and whole numbers in the form that is described above."""
    array = np.asarray(values)
    if array.dtype.kind in "UO":
        return array
    if array.dtype.kind == "f":
        return array.astype(np.float64, copy=False)
    large = array.itemsize > 4 and magnitude(array) >= EXACT_IN_FLOAT64
    return array.astype(object if large else np.int64, copy=False)


def magnitude(values: Buffer) -> float:
    """The largest, of those that are not missing."""
    if values.dtype.kind == "f":
        return float(np.fmax.reduce(np.abs(values), axis=None, initial=0))
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def is_large(*operands: Buffer) -> bool:
    return any(item.dtype.kind == "O" for item in operands)


def rounded(values: Buffer) -> Buffer:
    return values.astype(np.float64) if is_large(values) else values


def in_floats(function: Function) -> Function:
    return lambda *operands: function(*map(rounded, operands))


def exactly(function: Function, estimate: Function, large: Function | None = None) -> Function:
    """`estimate` is `function` for floats, and `large` is it for Python's numbers."""

    def compute(*operands: Buffer) -> Buffer:
        kinds = {item.dtype.kind for item in operands}
        if "U" in kinds or ("f" in kinds and "O" not in kinds):
            return np.asarray(function(*operands))
        rough = np.asarray(estimate(*(item.astype(np.float64) for item in operands)))
        if not rough.size:  # The trial that finds a formula's type.
            return np.asarray(function(*(_small(item) for item in operands)))
        if (size := magnitude(rough)) > LARGEST:
            return rough
        if size < EXACT_IN_FLOAT64 and "O" not in kinds:
            return np.asarray(function(*operands))
        return np.asarray((large or function)(*map(_pythonic, operands)), object)

    return compute


def fits_int64(values: Buffer) -> bool:
    if not is_large(values):
        return values.dtype.kind != "f"
    return all(type(value) is int and -(2**63) <= value < 2**63 for value in values.flat)


def are_whole(values: Buffer) -> bool:
    """Python's integers may have floats among them."""
    return not is_large(values) or all(type(value) is int for value in values.flat)


def remainder(a: Any, b: Any) -> Any:
    """Of two of Python's numbers, with the sign of the first as in C."""
    return math.nan if b == 0 or a != a else abs(a) % abs(b) * (-1 if a < 0 else 1)


def _small(values: Buffer) -> Buffer:
    return np.ones(values.shape, np.int64) if is_large(values) else values


def _pythonic(values: Buffer) -> Buffer:
    """A whole float becomes an integer, so that `event % 1e6` is exact too."""
    if values.dtype.kind != "f":
        return values.astype(object, copy=False)
    whole = np.frompyfunc(lambda value: int(value) if value.is_integer() else value, 1, 1)
    return np.asarray(whole(values), object)
