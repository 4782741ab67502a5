"""The graph that ops leave behind, which `gradients.py` walks backward.

Nodes point only upstream and hold only the arrays that their gradient declared. There are no
cycles, so a graph's memory goes at the moment its last handle does.
"""

import itertools
from collections.abc import Sequence
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any, NoReturn

from lamella.core.array import Array
from lamella.core.devices import CUDA
from lamella.core.dtypes import Shape
from lamella.core.errors import StateError
from lamella.core.execute import perform
from lamella.core.op import Copy, Op
from lamella.core.recording import current_origin, is_replayed, running_trace
from lamella.core.storage import Storage
from lamella.primitives.movement import Reshape

grad_enabled: ContextVar[bool] = ContextVar("lamella_grad_enabled", default=True)
#: Within `grad_mode(False)`, the storages of the `grad` regions of the leaves made since it began.
new_leaves: ContextVar[list[Storage] | None] = ContextVar("lamella_new_leaves", default=None)
_creation_order = itertools.count()


class _GradMode(ContextDecorator):
    def __init__(self, enabled: bool, on_demand: bool = False) -> None:
        self._enabled, self._on_demand = enabled, on_demand

    def _recreate_cm(self) -> "_GradMode":
        return _GradMode(self._enabled, self._on_demand)  # Calls may nest, or come from threads.

    def __enter__(self) -> None:
        leaves: list[Storage] | None = [] if self._on_demand else None
        self._tokens = grad_enabled.set(self._enabled), new_leaves.set(leaves)

    def __exit__(self, *exception: object) -> None:
        grad_enabled.reset(self._tokens[0])
        new_leaves.reset(self._tokens[1])


def no_grad() -> _GradMode:
    """Within this block or decorated function, in this thread, results carry no gradient."""
    return _GradMode(False)


def enable_grad() -> _GradMode:
    """Undoes an outer `no_grad`, within this block or decorated function."""
    return _GradMode(True)


def grad_mode(enabled: bool) -> _GradMode:
    """For running a user's model. If off, the tape still starts when the model makes a trainable
    leaf, since its `forward` may take the derivative for that.
    """
    return _GradMode(enabled, on_demand=not enabled)


class Result:
    """One output of a node."""

    __slots__ = ("node", "slot")

    def __init__(self, node: "Node", slot: int) -> None:
        self.node, self.slot = node, slot


#: Where a gradient goes next: into a node, or into the `grad` region of a leaf.
Edge = Result | Array
#: A value kept for backward, its version then, and a copy if NumPy can change it unseen.
Saved = tuple[Array, int, Array | None]


def _save(array: Array) -> Saved:
    storage = array.storage
    storage.saved = True
    if not storage.lent or is_replayed():
        return array, storage.version, None
    trace = running_trace()
    copy = trace.frozen(array) if trace else perform(Copy(array.dtype), [array])[0]
    return array, storage.version, copy


def restore(saved: Saved) -> Array:
    """The value as it was, once `Node.check_unchanged` has passed."""
    array, _, snapshot = saved
    if snapshot is not None:
        return snapshot
    original = array.storage.before_lending
    return array if original is None else Array.owning(original).reshaped(array.shape)


class Node:
    """One op call that a gradient can pass through."""

    __slots__ = (
        *("__weakref__", "edges", "expands", "inputs", "kept", "op", "order", "origin"),
        *("output_count", "outputs", "passed", "specs", "spent"),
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
        self.origin = origin = current_origin.get()
        if origin.device is None and outputs and outputs[0].storage.on_gpu:
            # The first gradient comes from the host.
            self.origin = origin._replace(device=CUDA)
        self.specs = [None if array is None else array.spec for array in inputs]
        self.output_count = len(outputs)
        self.inputs: dict[int, Saved | None] = {}
        self.outputs: dict[int, Saved] = {}
        #: Whether some backward pass could need the op's expansion.
        self.expands = op.expands_for(create_graph=True)
        for slot in self._reads(edges, self.expands):
            array = inputs[slot]
            self.inputs[slot] = None if array is None else _save(array)
        for slot in op.needs_outputs:
            self.outputs[slot] = _save(outputs[slot])
        #: The `grad` regions of persistent outputs.
        self.kept: dict[int, Array] = {}
        #: Whether a backward pass without `create_graph` has started here, and has come through.
        self.spent = self.passed = False

    def check_unchanged(self, wanted: Sequence[bool], create_graph: bool) -> None:
        for slot, saved in self.inputs.items():
            changed = saved is not None and saved[0].storage.version != saved[1]
            if changed and slot in self._reads(wanted, self.op.expands_for(create_graph)):
                self._refuse(f"input {slot}", self.specs[slot].shape)  # type: ignore[union-attr]
        for array, version, _ in self.outputs.values():
            if array.storage.version != version:
                self._refuse("the result", array.shape)

    def let_go(self, trace: Any) -> None:
        """After a backward pass, a compiled step need not keep what this has saved."""
        for held in (self.inputs, self.outputs):
            for slot, saved in held.items():
                if saved is not None:
                    held[slot] = trace.expendable(saved[0]), saved[1], saved[2]

    def _refuse(self, role: str, shape: Shape) -> NoReturn:
        raise StateError(
            f"a value saved for backward was overwritten: {role} of {self.op.name}, with shape "
            f"{shape}; call backward before changing it, or run the forward pass again"
        )

    def _reads(self, wanted: Sequence[Any], expanding: bool) -> Sequence[int]:
        if expanding:
            return range(len(wanted))
        reads: list[int] = []
        for slot, slots in self.op.needs_inputs.items():
            if wanted[slot]:
                reads += [read for read in slots if read not in reads] if reads else slots
        return reads


class Tracked(Array):
    """An array with its place on the tape. Through these, a gradient rule's own calls get there.

    They exist only during a backward pass: no node and no Variable holds one.
    """

    __slots__ = ("edge", "plain")

    def __init__(self, plain: Array, edge: Edge) -> None:
        super().__init__(plain.storage, plain.shape)
        self.plain, self.edge = plain, edge

    def reshaped(self, shape: Shape) -> Array:
        return self if shape == self.shape else view_of(self.plain, self.edge, shape)

    def read(self, context: Any = None) -> NoReturn:
        raise StateError(
            "create_graph=True cannot pass through a gradient that is computed in NumPy, such as "
            "that of a custom_op; write the function with lamella.ops"
        )


def tracked(array: Array, edge: Edge | None) -> Array:
    return array if edge is None or array.dtype.kind != "f" else Tracked(array, edge)


def view_of(array: Array, edge: Edge | None, shape: Shape) -> Tracked:
    """The same elements, as the result of a node of their own."""
    view = array.reshaped(shape)
    return Tracked(view, Result(Node(Reshape(shape), [edge], [array], [view]), 0))


def call_on_tape(op: Op, inputs: Sequence[Array | None]) -> list[Array]:
    """Makes a call, and a node for it if an input is `Tracked`."""
    edges = [x.edge if isinstance(x, Tracked) else None for x in inputs]
    plain = [x.plain if isinstance(x, Tracked) else x for x in inputs]
    outputs = perform(op, plain)
    if not (any(edges) and outputs and outputs[0].dtype.kind == "f"):
        return outputs
    node = Node(op, edges, plain, outputs)
    return [tracked(array, Result(node, slot)) for slot, array in enumerate(outputs)]
