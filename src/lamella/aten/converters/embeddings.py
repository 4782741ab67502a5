"""Rows of a table by their ids, alone or summed in bags."""

from typing import Any

from lamella import ops
from lamella.aten.converters.comparisons import masked_fill, where
from lamella.aten.converters.views import sliced, unsqueezed
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import detached, filled, require_floats, typed
from lamella.autograd.variable import Variable, apply
from lamella.core.dtypes import FLOAT64
from lamella.primitives.gather import Gather, Role

_SUM, _MEAN = 0, 1


@converts("embedding")
def _embedded(table: Variable, ids: Variable, padding: int, by_count: bool, sparse: bool) -> Any:
    require(not sparse, "Lamella has no sparse gradients")
    require(not by_count, "Lamella does not scale gradients by how often an id occurs")
    rows = apply(Gather.of_rows(table.ndim, ids.ndim, Role.EMBEDDING_ID), table, ids)
    if padding < 0 or not rows.requires_grad:
        return rows
    return where(unsqueezed(ids == padding, -1), detached(rows), rows)


@converts("embedding_bag", "embedding_bag.padding_idx")
def _bags(table: Variable, ids: Variable, starts: Variable, *rest: Any) -> Variable:
    by_count, mode, sparse, weights, with_end = rest[:5]
    padding = rest[5] if rest[5:] else None
    require_floats(table, weights)
    require(mode in (_SUM, _MEAN), "Lamella's bags give only sums and means")
    require(ids.ndim == 1 and starts.size > with_end, "there are no bags")
    prefer(False, "PyTorch's own kernel never stores the rows")
    rows, count = _embedded(table, ids, -1, by_count, sparse), starts.size - with_end
    # An id's bag is the number of bags that start at or before it. Any after the end go last.
    marks = ops.segment_sum(filled(starts.shape, 1, FLOAT64), starts, ids.size + 1)
    bags = ops.cumsum(sliced(marks, 0, 0, ids.size), 0) - 1
    rows = rows if weights is None else rows * unsqueezed(weights, 1)
    skipped = unsqueezed(ids == (-1 if padding is None else padding % len(table)), 1)
    sums, sizes = (
        sliced(ops.segment_sum(terms, bags, starts.size), 0, 0, count)
        for terms in (masked_fill(rows, skipped, 0), typed(~skipped, table.dtype))
    )
    return sums / sizes.clip(1) if mode == _MEAN else sums
