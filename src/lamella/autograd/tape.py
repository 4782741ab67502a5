"""The graph that ops leave behind, which `gradients.py` walks backward.

Nodes point only upstream and hold only the arrays that their gradient declared. There are no
cycles, so a graph's memory goes at the moment its last handle does.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from lamella.core.array import Array
from lamella.core.devices import CUDA
from lamella.core.errors import StateError
from lamella.core.execute import call, cast
from lamella.core.op import Backward, Copy, Op
from lamella.core.recording import active_recorder, current_origin
from lamella.core.scoped import Scope
from lamella.primitives.reduce import sum_to

grad_enabled: ContextVar[bool] = ContextVar("lamella_grad_enabled", default=True)
_creation_order = itertools.count()


def grad_mode(enabled: bool) -> Scope:
    return Scope(grad_enabled, enabled)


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
                yield edge, cast(sum_to(result, spec.shape), spec.dtype)

    def _reads(self, wanted: Sequence[bool]) -> set[int]:
        needs = self.op.needs_inputs
        return {read for slot, reads in needs.items() if wanted[slot] for read in reads}
