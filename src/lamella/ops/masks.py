"""The check of a mask that a user gives."""

from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, converted
from lamella.core.dtypes import BOOL, Buffer, as_numbers
from lamella.core.errors import ArgumentError, ShapeError


def mask_values(given: Any) -> Buffer:
    """Booleans. Other numbers than 0 and 1 are refused: they may be lengths or weights."""
    values = as_numbers(given, "the mask")
    if not values.ndim:
        raise ShapeError("a mask has shape (batch, time), got a single value")
    if values.dtype != BOOL and (wrong := (values != 0) & (values != 1)).any():
        raise ArgumentError(
            f"a mask holds 1 or True for a real step and 0 or False for padding, got "
            f"{values[wrong][0]}; from lengths, make it by np.arange(time) < lengths[:, None]"
        )
    return np.asarray(values, BOOL)


def as_mask(given: Any) -> Variable:
    """A boolean Variable. One that is a Variable already is not read, as it may be recorded."""
    if isinstance(given, Variable):
        return converted(given, BOOL)
    return Variable(mask_values(given), dtype=BOOL)
