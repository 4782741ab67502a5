"""Reductions over the rows that share an id: a node's edges, or an event's particles."""

from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.errors import ShapeError
from lamella.ops.arrays import as_float
from lamella.ops.indexing import as_indices
from lamella.primitives.gather import Gather, Role, Scatter, ScatterAdd, ScatterMax
from lamella.primitives.segments import Ones, OverCount


def segment_sum(x: Any, ids: Any, count: int) -> Variable:
    """Row i of the result, (count, ...), is the sum of the rows of x (rows, ...) whose id is i.

    The ids, (rows,), are whole numbers from 0 to count - 1, in any order. They may also span
    several leading axes of x. An empty segment gives 0.
    """
    return _scattered(ScatterAdd, as_float(x), as_indices(ids, "the ids"), count)


def segment_mean(x: Any, ids: Any, count: int) -> Variable:
    """As `segment_sum`, but the mean. An empty segment gives 0."""
    x, ids = as_float(x), as_indices(ids, "the ids")
    sums = _scattered(ScatterAdd, x, ids, count)
    sizes = _scattered(ScatterAdd, apply(Ones(x.dtype), ids), ids, count)
    return apply(OverCount(), sums, sizes.reshape(len(sums), *[1] * (sums.ndim - 1)))


def segment_max(x: Any, ids: Any, count: int) -> Variable:
    """As `segment_sum`, but the maximum. An empty segment gives 0, and ties share the gradient."""
    return _scattered(ScatterMax, as_float(x), as_indices(ids, "the ids"), count)


def _scattered(kind: type[Scatter], x: Variable, ids: Variable, count: int) -> Variable:
    if not ids.ndim or x.shape[: ids.ndim] != ids.shape:
        raise ShapeError(
            f"segments want an id for each row, got ids of shape {ids.shape} for shape {x.shape}"
        )
    shape = checks.shape((checks.integer("count", count, 0, 2**62), *x.shape[ids.ndim :]))
    return apply(kind(Gather.of_rows(len(shape), ids.ndim, Role.SEGMENT_ID), shape), x, ids)
