"""Writes the steps of a region as a graph without mutation.

A view is a way to compute a value from its parent. A write to a view gives a new value to the root
of its lineage, and after that each view of that root is computed anew.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lamella.aten import Graph, Node, Ref, substituted
from lamella.torch.steps import OVERWRITES, Call, Step, Value

_RESHAPES = {
    *("view", "_unsafe_view", "reshape", "flatten", "unflatten", "ravel"),
    *("squeeze", "unsqueeze", "alias", "contiguous"),
}
_OWN_INVERSES = {"t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"}
_SLICES = {
    *("slice", "narrow", "split", "split_with_sizes", "chunk"),
    *("unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"),
}
_SELECTIONS = {"select", "unbind"}
_REVERSIBLE = _RESHAPES | _OWN_INVERSES | _SLICES | _SELECTIONS | {"permute"}


def can_write_through(value: Value, grad: bool) -> bool:
    # Such a write changes the values, while their gradient passes as if it had not.
    if not grad and value.root.requires_grad:
        return False
    views = [ancestor.view for ancestor in value.lineage() if ancestor.view]
    return all(view.name in _REVERSIBLE and view.grad == grad for view in views)


def functional(
    steps: Sequence[Step], outputs: Sequence[Value], is_input: Callable[[Value], bool]
) -> tuple[Graph, list[Value]]:
    """The graph, and the values that are its inputs."""
    calls = [call for step in steps for call in step.calls]
    writer = _Writer(is_input, any(call.grad for call in calls if not call.is_view))
    for call in calls:
        if not call.is_view:
            writer.compute(call)
    results = tuple([writer.read(value) for value in outputs])

    nodes, needed = [], set(results)
    for node in reversed(writer.nodes):
        if node in writer.updating or not needed.isdisjoint(node.outputs):
            first, *others = node.outputs
            first = first if node in writer.updating or first in needed else None
            kept = (first, *[ref if ref in needed else None for ref in others])
            nodes.append(Node(node.op, node.args, kept))
            needed.update(node.reads)
    inputs = {value: ref for value, ref in writer.inputs.items() if ref in needed}
    return Graph(tuple(inputs.values()), tuple(reversed(nodes)), results), list(inputs)


class _Writer:
    def __init__(self, is_input: Callable[[Value], bool], grad: bool) -> None:
        self.is_input, self.grad = is_input, grad
        self.nodes: list[Node] = []
        self.updating: set[Node] = set()
        self.inputs: dict[Value, Ref] = {}
        self._numbers = itertools.count()
        self._writes: Counter[Value] = Counter()
        #: What a value holds, after so many writes to its root.
        self._contents: dict[tuple[Value, int], Ref] = {}

    def compute(self, call: Call) -> None:
        refs = self._emit_call(call)
        for value, ref in zip(call.outputs, refs, strict=True):
            if call.writes:
                self._write(value, ref, call.name in OVERWRITES)
            else:
                self._contents[value, self._writes[value.root]] = ref

    def _write(self, value: Value, ref: Ref, overwrites: bool) -> None:
        root = value.root
        before, after = self._writes[root], self._writes[root] + 1
        while value.view is not None:
            # The other pieces of a split are as they were, so the whole may never be needed.
            for piece in value.view.outputs:
                if piece is not value and (piece, before) in self._contents:
                    self._contents[piece, after] = self._contents[piece, before]
            if not overwrites:  # Or else it would no longer need a gradient, as its root does.
                self._contents[value, after] = ref
            value, ref = value.parent, self._parent_with(value, ref)
        self._contents[root, after], self._writes[root] = ref, after

    def read(self, value: Value) -> Ref:
        key = value, self._writes[value.root]
        if key not in self._contents:
            if self.is_input(value):
                self._contents[key] = self.inputs[value] = Ref(next(self._numbers))
            else:
                assert value.view is not None
                refs = self._emit_call(value.view)
                self._contents[key] = refs[value.view.outputs.index(value)]
                for other, ref in zip(value.view.outputs, refs, strict=True):
                    if not self.is_input(other):
                        self._contents.setdefault((other, key[1]), ref)
        return self._contents[key]

    def _emit_call(self, call: Call) -> list[Ref]:
        assert call.node is not None
        refs = {value.number: self.read(value) for value in call.reads}
        if self.grad and not call.grad:
            for value in call.reads:
                if value.requires_grad:
                    refs[value.number] = self._emit("detach.default", refs[value.number])
        args = substituted(call.node.args, lambda ref: refs[ref.number])
        outputs = [Ref(next(self._numbers)) for _ in call.outputs]
        self.nodes.append(Node(call.node.op, args, tuple(outputs)))
        if call.updates:
            self.updating.add(self.nodes[-1])
        return outputs

    def _emit(self, op: str, *args: Any) -> Ref:
        result = Ref(next(self._numbers))
        self.nodes.append(Node(op, args, (result,)))
        return result

    def _parent_with(self, value: Value, contents: Ref) -> Ref:
        """What the parent of a view holds, once the view holds `contents`."""
        call, parent = value.view, value.parent
        assert call and call.node and value.shape is not None and parent.shape is not None
        settings, rank = call.node.args[1:], len(parent.shape)
        if call.name in _RESHAPES:
            return self._emit("reshape.default", contents, parent.shape)
        if call.name in _OWN_INVERSES:
            return self._emit(call.node.op, contents, *settings)
        if call.name == "permute":
            order = [axis % rank for axis in settings[0]]
            return self._emit("permute.default", contents, tuple(map(order.index, range(rank))))
        shift = value.offset - parent.offset
        if call.name in _SELECTIONS:
            axis = settings[0] % rank
            index = shift // parent.strides[axis]
            return self._emit("select_scatter.default", self.read(parent), contents, axis, index)
        if value.shape == parent.shape:
            return contents
        (axis,) = [axis for axis in range(rank) if value.shape[axis] != parent.shape[axis]]
        start, count = shift // parent.strides[axis], value.shape[axis]
        step = value.strides[axis] // parent.strides[axis] if count > 1 else 1
        end = start + (count - 1) * step + 1
        return self._emit(
            "slice_scatter.default", self.read(parent), contents, axis, start, end, step
        )
