"""The embedding of ids."""

from typing import Any

from lamella.autograd.variable import Variable, apply, as_variable
from lamella.core.errors import ShapeError
from lamella.ops.arrays import as_float
from lamella.primitives.lookup import Lookup


def embedding(ids: Any, table: Any) -> Variable:
    """The rows of `table` (count, features) for ids (batch, *steps): (batch, features, *steps)."""
    ids, table = as_variable(ids), as_float(table)
    if not ids.ndim or table.ndim != 2:
        raise ShapeError(
            "embedding wants ids (batch, ...) and a table (count, features), "
            f"got {ids.shape} and {table.shape}"
        )
    return apply(Lookup(), ids, table)
