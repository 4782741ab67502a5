"""The backward pass: from results and their gradients, over the tape, to those of their sources.

With `create_graph` the gradient rules are handed `Tracked` arrays, so that their calls extend the
tape, and the gradients can be differentiated in turn.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from lamella.autograd.tape import (
    Edge,
    Node,
    Result,
    Tracked,
    call_on_tape,
    restore,
    tracked,
    view_of,
)
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.execute import call, call_handler, cast, update
from lamella.core.op import Backward, Copy, Gradients
from lamella.core.recording import Origin, current_origin, on_behalf_of, running_trace
from lamella.core.scoped import Scope
from lamella.core.storage import Storage
from lamella.core.timers import timed
from lamella.primitives.elementwise import Add
from lamella.primitives.reduce import Broadcast, sum_to

#: What a gradient is asked for: a leaf, by the storage of its `grad` region, or a node's output.
Target = Storage | tuple[Node, int]
#: Where a backward pass starts, and a function that gives the gradient there.
Start = tuple[Edge, Callable[[], Array]]

_ADD = Add()


def target_of(edge: Edge) -> Target:
    return (edge.node, edge.slot) if isinstance(edge, Result) else edge.storage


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
                "intermediate result, use lm.grad or set its `persistent` to True"
            )
        only = {leaf.grad.storage for leaf in chosen}
    return gradients(seeds, only)


def add_gradients(seeds: Iterable[tuple[Any, Any]], wrt: Iterable[Any] | None) -> None:
    """Adds what `leaf_gradients` finds to the leaves' `grad` regions."""
    for storage, gradient in leaf_gradients(seeds, wrt).items():
        accumulate(storage, gradient)


def accumulate(storage: Storage, grad: Array | None) -> None:
    """Adds to a `grad` region, which is simply overwritten if it is known to be zero."""
    if grad is None:
        return
    region, grad = Array(storage), grad.reshaped(storage.shape)
    if trace := running_trace():
        trace.asks_if_zeroed(storage)
    if storage.zeroed and not storage.lent:
        update(Copy(region.dtype), [grad], [region])
    else:
        update(_ADD, [region, grad], [region])


def gradients(
    seeds: Iterable[tuple[Any, Any]], targets: Collection[Target] | None, create_graph: bool = False
) -> dict[Any, Array]:
    """The gradient of each target that is reached. With no `targets`, those of all leaves."""
    starts: list[Start] = []
    for result, delta in seeds:
        if (edge := result.edge) is not None:
            starts.append((edge, partial(_seed, result.data, delta, create_graph)))
            if isinstance(edge, Result) and not create_graph:
                edge.node.spent = True
    return _walk(starts, targets, create_graph)


def _walk(
    starts: Sequence[Start], targets: Collection[Target] | None, create_graph: bool
) -> dict[Any, Array]:
    inner = {target[0] for target in targets or () if isinstance(target, tuple)}
    # No node that is older than all targets can lead to one.
    bounded = inner and all(isinstance(target, tuple) for target in targets or ())
    oldest = min(node.order for node in inner) if bounded else 0
    wanted: dict[Node, list[bool]] = {}
    passing: set[Node] = set()

    def is_wanted(edge: Edge | None) -> bool:
        if isinstance(edge, Result):
            node = edge.node
            return node in passing or (node in inner and (node, edge.slot) in (targets or ()))
        return edge is not None and (targets is None or edge.storage in targets)

    for node in _upstream([edge for edge, _ in starts], oldest):
        flags = list(map(is_wanted, node.edges))
        if True in flags or (node.kept and not create_graph):
            node.check_unchanged(flags, create_graph)
            passing.add(node)
            wanted[node] = flags
        elif node in inner:
            wanted[node] = flags

    found: dict[Any, Array] = {}
    pending: dict[Node, list[Array | None]] = {}

    def send(edge: Edge, grad: Array) -> None:
        if isinstance(edge, Result):
            grads = pending.get(edge.node)
            if grads is None:
                grads = pending[edge.node] = [None] * edge.node.output_count
            total = grads[edge.slot]
            grads[edge.slot] = grad if total is None else call(_ADD, total, grad)
        else:
            storage = edge.storage
            if grad.shape != storage.shape:
                grad = grad.reshaped(storage.shape)
            total = found.get(storage)
            found[storage] = grad if total is None else call(_ADD, total, grad)

    def pass_through(node: Node, grads: Gradients, flags: list[bool]) -> None:
        results = _input_gradients(node, grads, flags, create_graph)
        for edge, spec, flag, grad in zip(node.edges, node.specs, flags, results, strict=False):
            if flag and grad is not None:
                assert edge is not None and spec is not None
                if grad.shape != spec.shape or grad.storage.dtype != spec.dtype:
                    grad = cast(sum_to(grad, spec.shape), spec.dtype)
                send(edge, grad)

    outer, forward = current_origin.get(), None
    trace = None if create_graph else running_trace()
    with on_behalf_of(outer), Scope(call_handler, call_on_tape if create_graph else None):
        for edge, seed in starts:
            if is_wanted(edge):
                send(edge, seed())
        for node, flags in reversed(wanted.items()):
            grads = pending.pop(node, None)
            if node.kept and not create_graph:
                with on_behalf_of(outer):
                    _keep(node, grads)
            if grads is None:
                continue
            if node in inner:
                found |= {(node, n): grad for n, grad in enumerate(grads) if grad is not None}
            if True not in flags:
                continue
            if node.origin is not forward:  # A layer's nodes share theirs.
                forward = node.origin
                current_origin.set(_backward_origin(forward))
            node.passed = node.passed or not create_graph
            if forward.timers:
                with timed(forward.timers, "backward"):
                    pass_through(node, grads, flags)
            else:
                pass_through(node, grads, flags)
            if trace:
                node.let_go(trace)
    return found


def _backward_origin(forward: Origin) -> Origin:
    return Origin(forward.path, "backward", forward.recompute, forward.timers, forward.device)


def _keep(node: Node, grads: Gradients | None) -> None:
    for slot, region in node.kept.items():
        region.zero()
        accumulate(region.storage, grads[slot] if grads else None)


def _input_gradients(
    node: Node, grads: Gradients, wanted: list[bool], create_graph: bool
) -> Gradients:
    inputs: dict[int, Any] = {}
    for slot, saved in node.inputs.items():
        inputs[slot] = saved and restore(saved)
    if node.expands and node.op.expands_for(create_graph):
        return _through_expansion(node, list(inputs.values()), grads, wanted, create_graph)
    outputs = {}
    for slot, saved in node.outputs.items():
        outputs[slot] = restore(saved)
    if create_graph:
        inputs = {slot: x and tracked(x, node.edges[slot]) for slot, x in inputs.items()}
        outputs = {slot: tracked(y, Result(node, slot)) for slot, y in outputs.items()}
    return node.op.gradient(Backward(grads, wanted, node.specs, inputs, outputs))


def _through_expansion(
    node: Node, inputs: list[Any], grads: Gradients, wanted: list[bool], create_graph: bool
) -> Gradients:
    """Runs the op again as its expansion, and walks back over that alone."""
    # The time of these calls counts to the layer already.
    with on_behalf_of(current_origin.get()._replace(timers=())):
        sources = [
            view_of(x, edge, x.shape) if flag or (edge and create_graph) else x
            for x, edge, flag in zip(inputs, node.edges, wanted, strict=True)
        ]
        with Scope(call_handler, call_on_tape):
            outputs = node.op.expand(*sources)
    starts: list[Start] = [
        (y.edge, partial(cast, grad, y.dtype))
        for y, grad in zip(outputs, grads, strict=False)
        if grad is not None and isinstance(y, Tracked)
    ]
    targets = [target_of(x.edge) if flag else None for x, flag in zip(sources, wanted, strict=True)]
    found = _walk(starts, {target for target in targets if target}, create_graph)
    return [found.get(target) for target in targets]


def _seed(result: Array, delta: Any, create_graph: bool) -> Array:
    given: Any = delta() if callable(delta) else 1 if delta is None else delta
    if hasattr(given, "edge"):  # A Variable.
        given = tracked(given.data, given.edge if create_graph else None)
    # A copy, since delta may be a `grad` region that this very walk is about to change.
    if isinstance(given, Array):
        seed = call(Copy(result.dtype), given)
    else:
        with np.errstate(all="ignore"):
            seed = Array.owning(np.array(as_numbers(given, "delta"), result.dtype))
    if seed.shape == result.shape:
        return seed
    if seed.ndim:
        raise ShapeError(f"delta has shape {seed.shape}, but the result has {result.shape}")
    return call(Broadcast(result.shape), seed)


def _upstream(edges: Sequence[Edge], oldest: int) -> list[Node]:
    """All nodes behind these edges, oldest first. It loops, since graphs can be very deep."""
    stack = [edge.node for edge in edges if isinstance(edge, Result)]
    seen = set(stack)
    while stack:
        for edge in stack.pop().edges:
            if (
                isinstance(edge, Result)
                and (node := edge.node) not in seen
                and node.order >= oldest
            ):
                seen.add(node)
                stack.append(node)
    return sorted(seen, key=attrgetter("order"))
