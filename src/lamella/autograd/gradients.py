"""The backward pass: from results and their gradients, over the tape, to those of leaves."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lamella.autograd.tape import Edge, Node, Result
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.execute import call, update
from lamella.core.op import Copy
from lamella.core.recording import on_behalf_of
from lamella.core.storage import Storage
from lamella.core.timers import timed
from lamella.primitives.elementwise import Add


def leaf_gradients(
    seeds: Iterable[tuple[Any, Any]], wrt: Iterable[Any] | None
) -> dict[Storage, Array]:
    """The gradient of each leaf that is reached, by the storage of its `grad` region.

    A seed is a Variable and its gradient. `wrt` limits the leaves. A gradient that is a function
    is called only if it leads to one of them.
    """
    only = None
    if wrt is not None:
        chosen = checks.listed(wrt)
        if not all(hasattr(leaf, "edge") and leaf.is_leaf for leaf in chosen):
            raise ArgumentError(
                "wrt takes leaf Variables, such as parameters; for the gradient of an "
                "intermediate result, set its `persistent` to True"
            )
        only = {leaf.grad.storage for leaf in chosen}
    starts = []
    for result, delta in seeds:
        if (edge := result.edge) is not None:
            starts.append((edge, result.data, delta))
            if isinstance(edge, Result):
                edge.node.spent = True
    wanted: dict[Node, list[bool]] = {}

    def leads_to_leaf(edge: Edge | None) -> bool:
        if isinstance(edge, Array):
            return only is None or edge.storage in only
        return edge is not None and edge.node in wanted

    for node in _upstream([edge for edge, _, _ in starts]):
        flags = [leads_to_leaf(edge) for edge in node.edges]
        if any(flags) or node.kept:
            node.check_unchanged(flags)
            wanted[node] = flags

    leaves: dict[Storage, Array] = {}
    pending: dict[Result, Array] = {}

    def send(edge: Edge, grad: Array) -> None:
        if isinstance(edge, Array):
            grad = grad.reshaped(edge.storage.shape)
            leaves[edge.storage] = _plus(leaves.get(edge.storage), grad)
        else:
            pending[edge] = _plus(pending.get(edge), grad)

    for edge, data, delta in starts:
        if leads_to_leaf(edge):
            send(edge, _seed(data, delta))
    for node, flags in reversed(wanted.items()):
        grads = [pending.pop(Result(node, slot), None) for slot in range(node.output_count)]
        for slot, region in node.kept.items():
            region.zero()
            accumulate(region.storage, grads[slot])
        if any(grads) and any(flags):
            origin = node.origin._replace(phase="backward", before_update=None)
            with on_behalf_of(origin), timed(origin.timers, "backward"):
                for edge, gradient in node.gradients(grads, flags):
                    send(edge, gradient)
    return leaves


def add_gradients(seeds: Iterable[tuple[Any, Any]], wrt: Iterable[Any] | None) -> None:
    """Adds what `leaf_gradients` finds to the leaves' `grad` regions."""
    for storage, gradient in leaf_gradients(seeds, wrt).items():
        accumulate(storage, gradient)


def _seed(result: Array, delta: Any) -> Array:
    given = delta() if callable(delta) else 1 if delta is None else delta
    values = as_numbers(given, "delta")
    if values.ndim and values.shape != result.shape:
        raise ShapeError(f"delta has shape {values.shape}, but the result has {result.shape}")
    # A copy, since delta may be a `grad` region that this very walk is about to change.
    with np.errstate(all="ignore"):
        return Array.owning(np.array(np.broadcast_to(values, result.shape), result.dtype))


def accumulate(storage: Storage, grad: Array | None) -> None:
    """Adds to a `grad` region, which is simply overwritten if it is known to be zero."""
    if grad is None:
        return
    region, grad = Array(storage), grad.reshaped(storage.shape)
    if storage.zeroed and not storage.lent:
        update(Copy(region.dtype), [grad], [region])
    else:
        update(Add(), [region, grad], [region])


def _upstream(edges: Sequence[Edge]) -> list[Node]:
    """All nodes behind these edges, oldest first. It loops, since graphs can be very deep."""
    stack = [edge.node for edge in edges if isinstance(edge, Result)]
    seen = set(stack)
    while stack:
        for edge in stack.pop().edges:
            if isinstance(edge, Result) and edge.node not in seen:
                seen.add(edge.node)
                stack.append(edge.node)
    return sorted(seen, key=lambda node: node.order)


def _plus(total: Array | None, grad: Array) -> Array:
    return grad if total is None else call(Add(), total, grad)
