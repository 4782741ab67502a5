"""New tensors. An empty one holds zeros."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.aten.table import converts, require
from lamella.aten.values import constant, dtype_named, filled, positions, require_cpu, result_type
from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT32, INT64, DType

# Larger tables are not worth holding while a graph is only being probed.
_MOST_LISTED = 2**27


def chosen_type(default: DType, dtype: str | None, *options: Any) -> DType:
    """From the options that all of these ops end in: layout, device, pinning, memory format."""
    require_cpu(*options[:3])
    return default if dtype is None else dtype_named(dtype)


def _new(value: float, size: Sequence[int], *options: Any) -> Variable:
    return filled(size, value, chosen_type(FLOAT32, *options))


def _new_from(value: float, x: Variable, size: Sequence[int], *options: Any) -> Variable:
    return filled(size, value, chosen_type(x.dtype, *options))


def _like(value: float, x: Variable, *options: Any) -> Variable:
    return _new_from(value, x, x.shape, *options)


for _name, _value in {"zeros": 0, "ones": 1, "empty": 0}.items():
    converts("empty.memory_format" if _name == "empty" else _name)(partial(_new, _value))
    converts(f"new_{_name}")(partial(_new_from, _value))
    converts(f"{_name}_like")(partial(_like, _value))
converts("new_full")(lambda x, size, value, *options: _new_from(value, x, size, *options))
converts("full_like")(lambda x, value, *options: _like(value, x, *options))
converts("empty_strided", "empty_permuted")(lambda size, order, *options: _new(0, size, *options))
converts("scalar_tensor")(lambda value, *options: _new(value, (), *options))


@converts("full")
def _full(size: Sequence[int], value: float, *options: Any) -> Variable:
    return filled(size, value, chosen_type(result_type(value), *options))


def _counted(count: int) -> Any:
    require(0 <= count <= _MOST_LISTED, f"Lamella lists from 0 to {_MOST_LISTED} numbers")
    return np.arange(count)


@converts("arange.start_step")
def _range(start: float, end: float, step: float, *options: Any) -> Variable:
    whole = not any(isinstance(number, float) for number in (start, end, step))
    dtype = chosen_type(INT64 if whole else FLOAT32, *options)
    require(whole or dtype.kind == "f", "a range of integers must have whole numbers as its ends")
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    return constant(start + _counted(int(count)) * step, dtype)


converts("arange.start")(lambda start, end, *options: _range(start, end, 1, *options))
converts("arange")(lambda end, *options: _range(0, end, 1, *options))


@converts("linspace")
def _spaced(start: float, end: float, count: int, *options: Any) -> Variable:
    dtype = chosen_type(FLOAT32, *options)
    require(dtype.kind == "f", "Lamella spaces only floats evenly")
    return constant(np.linspace(start, end, len(_counted(count))), dtype)


def _triangle(indices: Any, rows: int, columns: int, offset: int, *options: Any) -> Variable:
    _counted(rows * columns)
    return constant(indices(rows, offset, columns), chosen_type(INT64, *options))


converts("tril_indices")(partial(_triangle, np.tril_indices))
converts("triu_indices")(partial(_triangle, np.triu_indices))


@converts("eye.m")
def _identity(rows: int, columns: int, *options: Any) -> Variable:
    ones = positions(rows, 0, 2) == positions(columns, 1, 2)
    return filled(ones.shape, ones, chosen_type(FLOAT32, *options))


converts("eye")(lambda rows, *options: _identity(rows, rows, *options))
