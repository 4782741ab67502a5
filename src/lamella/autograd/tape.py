"""The graph that ops leave behind, and the backward walk over it.

Nodes point only upstream and hold only the arrays that their gradient declared. There are no
cycles, so a graph's memory goes at the moment its last handle does.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from lamella.core.array import Array, Spec
from lamella.core.devices import CUDA
from lamella.core.errors import StateError
from lamella.core.execute import call, cast, update
from lamella.core.op import Backward, Copy, Op
from lamella.core.recording import active_recorder, current_origin, on_behalf_of
from lamella.core.scoped import Scope, assigned
from lamella.core.storage import Storage
from lamella.core.timers import timed
from lamella.primitives.elementwise import Add
from lamella.primitives.reduce import sum_to

grad_enabled: ContextVar[bool] = ContextVar("lamella_grad_enabled", default=True)
_creation_order = itertools.count()


def grad_mode(enabled: bool) -> Scope:
    return assigned(grad_enabled, enabled)


def no_grad() -> Scope:
    """Within this block or decorated function, in this thread, results carry no gradient."""
    return grad_mode(False)


class Result(NamedTuple):
    """One output of a node."""

    node: "Node"
    slot: int


#: Where a gradient goes next: into a node, or into the `grad` region of a leaf.
Edge = Result | Array


class _Saved:
    """A value kept for backward, which is either given back as it was or refused."""

    __slots__ = ("array", "snapshot", "version")

    def __init__(self, array: Array) -> None:
        self.array = array
        self.version = array.version
        self.snapshot: Array | None = None
        array.storage.saved = True
        if array.storage.lent and active_recorder.get() is None:
            self.snapshot = call(Copy(array.dtype), array)  # NumPy can change it unseen.

    def restore(self) -> Array:
        if self.snapshot is not None:
            return self.snapshot
        original = self.array.storage.before_lending
        return self.array if original is None else Array.owning(original).reshaped(self.array.shape)


class Node:
    """One op call that a gradient can pass through."""

    __slots__ = (
        "edges",
        "inputs",
        "kept",
        "op",
        "order",
        "origin",
        "output_count",
        "outputs",
        "specs",
        "spent",
    )

    def __init__(
        self,
        op: Op,
        edges: Sequence[Edge | None],
        inputs: Sequence[Array | None],
        outputs: Sequence[Array],
    ) -> None:
        self.op = op
        self.edges = edges
        self.order = next(_creation_order)
        self.origin = current_origin.get()
        if self.origin.device is None and outputs and outputs[0].storage.on_gpu:
            # The first gradient comes from the host.
            self.origin = self.origin._replace(device=CUDA)
        self.specs = [None if array is None else array.spec for array in inputs]
        self.output_count = len(outputs)
        self.inputs = {
            slot: None if (array := inputs[slot]) is None else _Saved(array)
            for slot in self._reads([edge is not None for edge in edges])
        }
        self.outputs = {slot: _Saved(outputs[slot]) for slot in op.needs_outputs}
        #: The `grad` regions of persistent outputs.
        self.kept: dict[int, Array] = {}
        #: Whether a backward pass has started here.
        self.spent = False

    def check_unchanged(self, wanted: Sequence[bool]) -> None:
        needed = [(f"input {slot}", self.inputs[slot]) for slot in self._reads(wanted)]
        needed += [("the result", saved) for saved in self.outputs.values()]
        for role, saved in needed:
            if saved is not None and saved.array.version != saved.version:
                raise StateError(
                    f"a value saved for backward was overwritten: {role} of {self.op.name}, with "
                    f"shape {saved.array.shape}; call backward before changing it, or run the "
                    "forward pass again"
                )

    def gradients(
        self, grads: Sequence[Array | None], wanted: Sequence[bool]
    ) -> Iterator[tuple[Edge, Array]]:
        inputs = {slot: saved and saved.restore() for slot, saved in self.inputs.items()}
        outputs = {slot: saved.restore() for slot, saved in self.outputs.items()}
        results = self.op.gradient(Backward(grads, wanted, self.specs, inputs, outputs))
        for edge, spec, is_wanted, result in zip(
            self.edges, self.specs, wanted, results, strict=False
        ):
            if is_wanted and edge is not None and spec is not None and result is not None:
                yield edge, _conform(result, spec)

    def _reads(self, wanted: Sequence[bool]) -> set[int]:
        needs = self.op.needs_inputs
        return {read for slot, reads in needs.items() if wanted[slot] for read in reads}


def propagate(
    seeds: Sequence[tuple[Edge, Callable[[], Array]]], only: Collection[Storage] | None = None
) -> dict[Storage, Array]:
    """The gradient of each leaf that is reached, by the storage of its `grad` region.

    `only` limits the leaves. A seed's function is called only if it leads to one of them.
    """
    wanted: dict[Node, list[bool]] = {}

    def leads_to_leaf(edge: Edge | None) -> bool:
        if isinstance(edge, Array):
            return only is None or edge.storage in only
        return edge is not None and edge.node in wanted

    for node in _upstream([edge for edge, _ in seeds]):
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

    for edge, grad in seeds:
        if leads_to_leaf(edge):
            send(edge, grad())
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


def _conform(gradient: Array, spec: Spec) -> Array:
    return cast(sum_to(gradient, spec.shape), spec.dtype)
