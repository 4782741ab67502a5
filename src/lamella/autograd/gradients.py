"""From results and their gradients, as users give them, to those of leaves."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lamella.autograd import tape
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.storage import Storage


def leaf_gradients(
    seeds: Iterable[tuple[Any, Any]], wrt: Iterable[Any] | None
) -> dict[Storage, Array]:
    """Walks back from pairs of a Variable and its gradient; see `tape.propagate`."""
    only = None
    if wrt is not None:
        leaves = checks.listed(wrt)
        if not all(hasattr(leaf, "edge") and leaf.is_leaf for leaf in leaves):
            raise ArgumentError(
                "wrt takes leaf Variables, such as parameters; for the gradient of an "
                "intermediate result, set its `persistent` to True"
            )
        only = {leaf.grad.storage for leaf in leaves}
    starts = []
    for result, delta in seeds:
        if (edge := result.edge) is not None:
            starts.append((edge, _seed(result.data, delta)))
            if isinstance(edge, tape.Result):
                edge.node.spent = True
    return tape.propagate(starts, only)


def add_gradients(seeds: Iterable[tuple[Any, Any]], wrt: Iterable[Any] | None) -> None:
    """Adds what `leaf_gradients` finds to the leaves' `grad` regions."""
    for storage, gradient in leaf_gradients(seeds, wrt).items():
        tape.accumulate(storage, gradient)


def _seed(result: Array, delta: Any) -> Callable[[], Array]:
    def evaluate() -> Array:
        given = delta() if callable(delta) else 1 if delta is None else delta
        values = as_numbers(given, "delta")
        if values.ndim and values.shape != result.shape:
            raise ShapeError(f"delta has shape {values.shape}, but the result has {result.shape}")
        # A copy, since delta may be a `grad` region that this very walk is about to change.
        with np.errstate(all="ignore"):
            copied = np.array(np.broadcast_to(values, result.shape), result.dtype)
        return Array.owning(copied)

    return evaluate
