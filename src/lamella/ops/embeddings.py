"""The embedding of ids."""

from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core.errors import ShapeError
from lamella.ops.arrays import as_float
from lamella.ops.indexing import as_indices
from lamella.primitives.gather import Gather, Role


def embedding(ids: Any, table: Any) -> Variable:
    """The rows of `table` (count, features) for ids (batch, *steps): (batch, features, *steps)."""
    ids, table = as_indices(ids, "the ids"), as_float(table)
    if not ids.ndim or table.ndim != 2:
        raise ShapeError(
            "embedding wants ids (batch, ...) and a table (count, features), "
            f"got {ids.shape} and {table.shape}"
        )
    return apply(Gather((None, 1), (0, *range(2, ids.ndim + 1)), Role.EMBEDDING_ID), table, ids)
