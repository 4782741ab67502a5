"""Writes a graph without mutation, from calls that may write to tensors and to views of them.

A view is a way to compute a tensor from its parent. A write gives the root of the tensor's lineage
a new value, after which each view of that root is computed anew. Sizes stay symbolic throughout.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lamella.aten import Node, Ref, substituted

_RESHAPES = {
    *("view", "view_as", "_unsafe_view", "reshape", "reshape_as", "flatten", "unflatten"),
    *("ravel", "squeeze", "unsqueeze"),
}
_OWN_INVERSES = {"t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"}


@dataclass(eq=False)
class Value:
    """One of PyTorch's tensors, whatever is later written to it."""

    #: A fake tensor with its sizes and its layout.
    fake: Any
    #: What it held after `writes` writes to its root.
    ref: Ref
    #: Whether a gradient may pass through it.
    tracked: bool = False
    writes: int = 0
    parent: "Value | None" = None
    #: The call that takes it from its parent, and which result it is.
    view: Node | None = None
    slot: int = 0

    @property
    def root(self) -> "Value":
        return self if self.parent is None else self.parent.root


class Writer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        #: For each node, the name of the module that it belongs to.
        self.modules: list[str] = []
        self.module = ""
        self._numbers = itertools.count()

    def new_ref(self) -> Ref:
        return Ref(next(self._numbers))

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.modules.append(self.module)

    def emit(self, op: str, *args: Any) -> Ref:
        result = self.new_ref()
        self.add(Node(op, args, (result,)))
        return result

    def read(self, item: Any) -> Any:
        """The same nesting, with each Value's present contents."""
        if isinstance(item, tuple | list):
            return tuple(map(self.read, item))
        if not isinstance(item, Value):
            return item
        if item.view is not None and item.writes != item.root.writes:
            item.ref = self._viewed(item, self.read(item.parent))
            item.writes = item.root.writes
        return item.ref

    def write(self, value: Value, source: Value, *, grad: bool) -> None:
        """A write without `grad` changes the values, and lets gradients pass as before."""
        contents = self.read(source)
        while value.view is not None:
            assert value.parent is not None
            grad = grad and value.view.op != "detach.default"
            value, contents = value.parent, self._parent_with(value, contents)
        if not grad and value.tracked:
            zero = self.emit("sub.Tensor", value.ref, self.emit("detach.default", value.ref), 1)
            contents = self.emit("add.Tensor", self.emit("detach.default", contents), zero, 1)
        value.ref, value.tracked = contents, value.tracked or (grad and source.tracked)
        value.writes += 1

    def _sizes(self, ref: Ref, shape: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            size if isinstance(size, int) else self.emit("sym_size.int", ref, axis)
            for axis, size in enumerate(shape)
        )

    def _viewed(self, value: Value, parent: Ref) -> Ref:
        assert value.view is not None
        result, op, args, outputs = (
            self.new_ref(),
            value.view.op,
            value.view.args,
            value.view.outputs,
        )
        results = [result if slot == value.slot else None for slot in range(len(outputs))]
        self.add(Node(op, (parent, *args[1:]), tuple(results)))
        return result

    def _parent_with(self, value: Value, contents: Ref) -> Ref:
        """What the parent of a view holds, once the view holds `contents`."""
        assert value.view is not None and value.parent is not None
        op, settings = value.view.op, value.view.args[1:]
        name, old = op.partition(".")[0], self.read(value.parent)
        if _layout(value.fake) == _layout(value.parent.fake) and name not in ("slice", "expand"):
            return contents
        if name in _OWN_INVERSES:
            return self.emit(op, contents, *settings)
        if name == "permute":
            order = [axis % len(settings[0]) for axis in settings[0]]
            return self.emit(op, contents, tuple(map(order.index, range(len(order)))))
        if name in ("slice", "select"):
            return self.emit(f"{name}_scatter.default", old, contents, *settings)
        shape = self._sizes(old, value.parent.fake.shape)
        if name not in _RESHAPES:
            # The same view of each element's number tells where the contents belong.
            count = self.emit("sym_numel.default", old)
            numbers = self.emit("arange.default", count, "int64", None, None, None)
            places = self._viewed(value, self.emit("reshape.default", numbers, shape))
            flat = self.emit("reshape.default", old, (-1,))
            contents = self.emit("index_put.default", flat, (places,), contents, False)
        return self.emit("reshape.default", contents, shape)

    def needed_for(self, outputs: Sequence[Ref], updating: set[Node]) -> list[tuple[Node, str]]:
        """The nodes and their modules, without what leads to no output and updates no state."""
        kept, needed = [], set(outputs)
        for node, module in zip(reversed(self.nodes), reversed(self.modules), strict=True):
            if node in updating or not needed.isdisjoint(node.outputs):
                results = substituted(node.outputs, lambda ref: ref if ref in needed else None)
                kept.append((Node(node.op, node.args, results), module))
                needed.update(node.reads)
        return kept[::-1]


def _layout(fake: Any) -> str:
    """As text, since comparing symbolic sizes would make an assumption of them."""
    return str((fake.shape, fake.stride(), fake.storage_offset()))
