"""Functions that pick and reorder elements. Integer and boolean Variables keep their type."""

from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply, as_variable
from lamella.core import checks
from lamella.core.dtypes import INT64, as_numbers
from lamella.core.errors import ArgumentTypeError, ShapeError
from lamella.primitives.gather import Gather
from lamella.primitives.movement import Roll
from lamella.primitives.ranking import TopPositions


def as_indices(value: Any, what: str) -> Variable:
    """A Variable as it is, and anything else in its own type, in which no integer is rounded."""
    if isinstance(value, Variable):
        return value
    values = as_numbers(value, what)
    return Variable(values, dtype=values.dtype if values.size else INT64)


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Variable:
    """The elements of x at these positions along `axis`, or in the flattened x, as in NumPy.

    The indices have as many axes as x, and the other axes broadcast.
    """
    x, indices = as_variable(x), as_indices(indices, "the indices")
    if indices.dtype.kind not in "iu":
        raise ArgumentTypeError(
            f"take_along_axis takes integers as indices, got {indices.dtype}; "
            "pass a NumPy array or Variable(..., dtype=int)"
        )
    if axis is None:
        x, axis = x.reshape(x.size), 0
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"take_along_axis wants as many axes in the indices as in x, got shapes "
            f"{indices.shape} and {x.shape}"
        )
    return apply(Gather.along_axis(x.ndim, checks.axis(axis, x.ndim)), x, indices)


def top_k(x: Any, k: int, axis: int = -1) -> tuple[Variable, Variable]:
    """The k largest values along `axis` in falling order, and their positions as int64.

    Equal values come in their own order, and NaN counts as the largest.
    """
    x = as_variable(x)
    axis, k = checks.axis(axis, x.ndim), checks.integer("k", k, 0)
    if k > x.shape[axis]:
        raise ShapeError(f"top_k cannot take {k} values along axis {axis} of shape {x.shape}")
    positions = apply(TopPositions(axis, k), x)
    return apply(Gather.along_axis(x.ndim, axis), x, positions), positions


def roll(x: Any, shift: checks.Ints, axis: checks.Ints | None = None) -> Variable:
    """x shifted along some axes, or as if flattened. What leaves one end enters at the other."""
    x = as_variable(x)
    if axis is None:
        return roll(x.reshape(x.size), shift, 0).reshape(x.shape)
    shifts, axes = checks.integers("shift", shift), checks.integers("axis", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll wants a shift for each axis, got {shift!r} and {axis!r}")
    totals = [0] * x.ndim
    count = np.broadcast_shapes(len(shifts), len(axes))[0]
    for n in range(count):
        totals[checks.axis(axes[n % len(axes)], x.ndim)] += shifts[n % len(shifts)]
    return apply(Roll(tuple(n % (size or 1) for n, size in zip(totals, x.shape, strict=True))), x)
