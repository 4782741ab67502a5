"""Writes a graph without mutation, from calls that may write to tensors and to views of them.

A view is a way to compute a tensor from its parent. A write gives the root of the tensor's lineage
a new value, after which each view of that root is computed anew. Sizes may be symbolic.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lamella.aten.editing import RESHAPES
from lamella.aten.graph import Node, Ref, substituted

_IN_ORDER = RESHAPES | {"view_as", "reshape_as", "ravel", "alias", "contiguous", "to", "type_as"}
_OWN_INVERSES = {"t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"}
_SPLITS = {
    *("split", "split_with_sizes", "chunk"),
    *("unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"),
}
#: By `Node.name`. A write through any other view takes a slow scatter of single elements.
REVERSIBLE = (
    _IN_ORDER | _OWN_INVERSES | _SPLITS | {"permute", "slice", "narrow", "select", "unbind"}
)


@dataclass(eq=False, kw_only=True)
class Mutable:
    """One of PyTorch's tensors, whatever is later written to it."""

    #: A size that is no int is symbolic.
    shape: Sequence[Any]
    #: Of a root: what it holds now, and whether a gradient may pass through that.
    contents: Ref | None = None
    tracked: bool = False
    #: Of a view: the call that takes it from its parent, and which result it is.
    parent: "Mutable | None" = None
    view: Node | None = None
    slot: int = 0

    @property
    def root(self) -> "Mutable":
        return self if self.parent is None else self.parent.root

    def detached(self) -> "Mutable":
        view = Node("detach.default", (None,), (None,))
        return Mutable(shape=self.shape, parent=self, view=view)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        #: The nodes that change state, and so are needed whatever reads them.
        self.updating: set[Node] = set()
        self._numbers = itertools.count()
        #: The results of a view's call on given contents of its parent.
        self._viewed: dict[tuple[Node, Ref], tuple[Any, ...]] = {}

    def new_ref(self) -> Ref:
        return Ref(next(self._numbers))

    def add(self, node: Node) -> None:
        self.nodes.append(node)

    def emit(self, op: str, *args: Any) -> Ref:
        result = self.new_ref()
        self.add(Node(op, args, (result,)))
        return result

    def note_view(self, view: Node, parent: Mutable) -> None:
        """The node has just been added, so its results hold until the next write."""
        self._viewed[view, self.read(parent)] = view.outputs

    def read(self, item: Any) -> Any:
        """The same nesting, with the present contents of each tensor."""
        if isinstance(item, tuple | list):
            return tuple(map(self.read, item))
        if not isinstance(item, Mutable):
            return item
        if item.view is None:
            return item.contents
        key = item.view, self.read(item.parent)
        if key not in self._viewed:
            self._viewed[key] = self._take_view(*key)
        return self._viewed[key][item.slot]

    def write(self, tensor: Mutable, source: Mutable, *, grad: bool = True) -> None:
        """A write without `grad` changes the values, and lets gradients pass as before."""
        contents = self.read(source)
        while tensor.view is not None:
            assert tensor.parent is not None
            whole = self._parent_with(tensor, contents)
            if tensor.view.name == "detach":
                grad = False
            else:
                # The view now holds these contents, and the other pieces of a split are as before.
                pieces = list(self._pieces(tensor))
                pieces[tensor.slot] = contents
                self._viewed[tensor.view, whole] = tuple(pieces)
            tensor, contents = tensor.parent, whole
        if not grad and tensor.tracked:
            old = tensor.contents
            zero = self.emit("sub.Tensor", old, self.emit("detach.default", old), 1)
            contents = self.emit("add.Tensor", self.emit("detach.default", contents), zero, 1)
        tensor.contents = contents
        tensor.tracked |= grad and source.root.tracked

    def needed_for(self, outputs: Collection[Ref]) -> dict[Node, Node]:
        """The nodes that lead to an output or update state, and each without its unread results."""
        kept, needed = [], set(outputs)
        for node in reversed(self.nodes):
            if node in self.updating or not needed.isdisjoint(node.outputs):
                results = substituted(node.outputs, lambda ref: ref if ref in needed else None)
                kept.append((node, Node(node.op, node.args, results)))
                needed.update(node.reads)
        return dict(reversed(kept))

    def _take_view(self, view: Node, parent: Ref) -> tuple[Ref, ...]:
        results = tuple([self.new_ref() for _ in view.outputs])
        self.add(Node(view.op, (parent, *view.args[1:]), results))
        return results

    def _pieces(self, tensor: Mutable) -> tuple[Ref, ...]:
        """The present contents of all results of the call that made this view."""
        assert tensor.view is not None
        parent = self.read(tensor.parent)
        known = self._viewed.get((tensor.view, parent), (None,))
        return self._take_view(tensor.view, parent) if None in known else known

    def _parent_with(self, tensor: Mutable, contents: Ref) -> Ref:
        """What the parent of a view holds, once the view holds `contents`."""
        assert tensor.view is not None and tensor.parent is not None
        op, name, settings = tensor.view.op, tensor.view.name, tensor.view.args[1:]
        old = self.read(tensor.parent)
        if name == "detach":
            return contents
        if name in _OWN_INVERSES:
            return self.emit(op, contents, *settings)
        if name == "permute":
            order = [axis % len(settings[0]) for axis in settings[0]]
            return self.emit(op, contents, tuple(map(order.index, range(len(order)))))
        if name in ("slice", "select"):
            return self.emit(f"{name}_scatter.default", old, contents, *settings)
        if name == "unbind":
            return self.emit("select_scatter.default", old, contents, settings[0], tensor.slot)
        if name == "narrow" and not any(isinstance(setting, Ref) for setting in settings):
            axis, start, length = settings
            end = None if start < 0 and start + length == 0 else start + length
            return self.emit("slice_scatter.default", old, contents, axis, start, end, 1)
        if name in _SPLITS:
            pieces = list(self._pieces(tensor))
            pieces[tensor.slot] = contents
            return self.emit("cat.default", tuple(pieces), settings[1])
        shape = tuple(
            size if isinstance(size, int) else self.emit("sym_size.int", old, axis)
            for axis, size in enumerate(tensor.parent.shape)
        )
        if name not in _IN_ORDER:
            # The same view of each element's number tells where the contents belong.
            count = self.emit("sym_numel.default", old)
            numbers = self.emit("arange.default", count, "int64", None, None, None)
            places = self._take_view(tensor.view, self.emit("reshape.default", numbers, shape))
            flat = self.emit("reshape.default", old, (-1,))
            contents = self.emit("index_put.default", flat, (places[tensor.slot],), contents, False)
        return self.emit("reshape.default", contents, shape)
