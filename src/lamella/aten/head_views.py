"""Shortens the chains of views around attention, so that its heads are read where they lie.

torch.nn's attention puts the steps first, merges the batch with the heads, and undoes both again.
One by one those views take copies, but as a whole they only split and reorder axes. So they are
composed, through the linear layers and the selects between them, and written out once. Keys that
are repeated for a group of heads are read once too.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from lamella.aten.editing import ATTENTION, RESHAPES, Emitter
from lamella.aten.graph import Graph, Node, Ref, needed_nodes
from lamella.aten.probing import Tensor
from lamella.aten.rows import Digit
from lamella.core.dtypes import Shape

#: The digits of a source's row-major index that make one axis of a view, the outermost first.
_Axis = tuple[Digit, ...]


class _View(NamedTuple):
    source: Ref
    axes: tuple[_Axis, ...]

    @classmethod
    def plain(cls, source: Ref, shape: Shape) -> "_View":
        digits = (Digit.of(shape, n) for n in range(len(shape)))
        return cls(source, tuple((digit,) if digit.extent > 1 else () for digit in digits))

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(digit.extent for digit in axis) for axis in self.axes)

    @property
    def digits(self) -> list[Digit]:
        return list(itertools.chain(*self.axes))

    @property
    def needs_no_copy(self) -> bool:
        return all(len(axis) <= 1 for axis in self.axes)

    def reshaped(self, shape: Shape) -> "_View | None":
        """None if an axis would end within a digit, at no whole factor of it."""
        left: list[Digit] = []
        for digit in reversed(self.digits):
            joins = left and digit.stride == left[-1].stride * left[-1].extent
            inner = left.pop() if joins else Digit(digit.stride, 1)
            left.append(Digit(inner.stride, inner.extent * digit.extent))
        axes = []
        for extent in shape:
            axis, lacking = [], extent
            while lacking > 1:
                stride, own = left.pop()
                taken = min(lacking, own)
                if max(lacking, own) % taken:
                    return None
                left += [Digit(stride, own // taken)] * (taken < own)
                axis.append(Digit(stride * own // taken, taken))
                lacking //= taken
            axes.append(tuple(axis))
        return self._replace(axes=tuple(axes))

    def permuted(self, order: Sequence[int]) -> "_View":
        return self._replace(axes=tuple(self.axes[axis] for axis in order))


def compose_head_views(graph: Graph, known: Mapping[Ref, Any]) -> Graph:
    ops = {node.op for node in graph.nodes}
    if not ops & ATTENTION or "copy_.default" in ops:
        return graph
    in_place: set[Node] = set()
    while True:
        composer = _Composer(graph, known, in_place)
        nodes = needed_nodes(composer.nodes, graph.outputs)
        # A layer that has moved, and is still read where it was, would run twice.
        twice = {old for old, new in composer.moved.items() if old in nodes and new in nodes}
        if not twice:
            new = Graph(graph.inputs, tuple(nodes), graph.outputs)
            return graph if new == graph else new
        in_place |= twice


class _Composer(Emitter):
    """Adds the shorter forms beside the old nodes, which go if nothing reads them any more."""

    def __init__(self, graph: Graph, known: Mapping[Ref, Any], in_place: Collection[Node]) -> None:
        super().__init__(known)
        self._views: dict[Ref, _View] = {}
        self._expanded = {
            node.outputs[0]: node.args[0] for node in graph.nodes if node.op == "expand.default"
        }
        self._attended = {node.outputs[0] for node in graph.nodes if node.op in ATTENTION}
        #: For a linear layer on reordered rows, the one on the rows in the order of their source.
        self.moved: dict[Node, Node] = {}
        self._moved_results: set[Ref] = set()
        for node in graph.nodes:
            x = self._view(node.args[0]) if node.args else None
            if x and node.op in ATTENTION:
                self.nodes.append(Node(node.op, self._attention_args(*node.args), node.outputs))
            elif not (x and node not in in_place and self._replace(node, x)):
                self.nodes.append(node)

    def _view(self, arg: Any) -> _View | None:
        value = self._known[arg] if isinstance(arg, Ref) else None
        if not isinstance(value, Tensor) or math.prod(value.shape) <= 1:
            return None
        return self._views.get(arg) or _View.plain(arg, value.shape)

    def _attention_args(self, q: Ref, k: Ref, v: Ref, *rest: Any) -> tuple[Any, ...]:
        keys, values = self._unrepeated(k, q), self._unrepeated(v, q)
        if keys and values and self._known[keys].shape[1] == self._known[values].shape[1]:
            return self._shortest(q), keys, values, *rest
        return *map(self._shortest, (q, k, v)), *rest

    def _shortest(self, ref: Ref) -> Ref:
        view = self._views.get(ref)
        return self._written(view) if view and view.needs_no_copy else ref

    def _unrepeated(self, ref: Ref, q: Ref) -> Ref | None:
        """Keys or values as they were before each was repeated for a group of q's heads."""
        view = self._views.get(ref)
        if not (view and view.source in self._expanded and len(view.axes) == 4):
            return None
        (batch, heads, *matrix), source = view.shape, self._expanded[view.source]
        groups = self._known[source].shape[1:2]
        before, after = (self._known[x].shape for x in (source, view.source))
        if (
            view.digits != sorted(view.digits, reverse=True)
            or self._known[q].shape[-3:-2] != (heads,)
            or before != (batch, *groups, 1, *matrix)
            or after != (batch, *groups, heads // math.prod(groups), *matrix)
        ):
            return None
        return self._reshaped(source, (batch, *groups, *matrix))

    def _replace(self, node: Node, x: _View) -> bool:
        """Notes what the node's results are views of. True if it has written them anew."""
        name, y = node.name, next(iter(node.outputs), None)
        args = [self._known.get(arg, arg) if isinstance(arg, Ref) else arg for arg in node.args]
        view: _View | None = None
        if name in ("select", "unbind"):
            return self._select(node, x, args[1] % len(x.axes))
        if y is None:
            return False
        if name in RESHAPES | {"contiguous", "alias"}:
            view = x.reshaped(self._known[y].shape)
        elif name == "permute" and not node.reads[1:]:
            view = x.permuted(args[1])
        elif name in ("transpose", "mT"):
            order, (first, second) = list(range(len(x.axes))), args[1:] or (-2, -1)
            order[first], order[second] = order[second], order[first]
            view = x.permuted(order)
        elif (
            name == "linear" and len(args[1].shape) == 2 and len(getattr(args[2], "shape", ())) < 2
        ):
            view = self._linear(node, x, self._known[y].shape[-1])
        if view is None:
            return False
        self._views[y] = view
        is_back = view.source in self._moved_results and view.digits == sorted(view.digits)[::-1]
        if is_back:
            self._write(view, y)
        return is_back

    def _linear(self, node: Node, x: _View, features: int) -> _View | None:
        rows = _View(x.source, x.axes[:-1]).digits
        ordered = sorted(rows, reverse=True)
        operand = _View(x.source, (*((digit,) for digit in ordered), x.axes[-1]))
        if rows == ordered or not (operand.needs_no_copy or x.source in self._attended):
            return None
        y = self._emit(node.op, self._written(operand), *node.args[1:])
        self.moved[node] = Node(node.op, (self._written(operand), *node.args[1:]), (y,))
        self._moved_results.add(y)
        *own, last = _View.plain(y, (*operand.shape[:-1], features)).axes
        new = dict(zip(ordered, itertools.chain(*own), strict=True))
        return _View(y, (*(tuple(new[digit] for digit in axis) for axis in x.axes[:-1]), last))

    def _select(self, node: Node, x: _View, axis: int) -> bool:
        """Selects from the source, so that the gradients too are put together in its order."""
        if not (x.needs_no_copy and x.axes[axis]) or x.digits == sorted(x.digits)[::-1]:
            return False
        (chosen,), digits = x.axes[axis], sorted(x.digits, reverse=True)
        split = self._reshaped(x.source, tuple(digit.extent for digit in digits))
        axes = tuple(
            tuple(Digit(s // chosen.extent if s > chosen.stride else s, n) for s, n in own)
            for own in (*x.axes[:axis], *x.axes[axis + 1 :])
        )
        positions = node.args[2:] or range(chosen.extent)
        for position, y in zip(positions, node.outputs, strict=True):
            if y is not None:
                piece = self._emit("select.int", split, digits.index(chosen), position)
                self._views[y] = _View(piece, axes)
                self._write(self._views[y], y)
        return True

    def _reshaped(self, ref: Ref, shape: Shape) -> Ref:
        return ref if self._known[ref].shape == shape else self._emit("reshape.default", ref, shape)

    def _written(self, view: _View) -> Ref:
        ref, digits = view.source, sorted(view.digits, reverse=True)
        if digits != view.digits:
            split = self._reshaped(ref, tuple(digit.extent for digit in digits))
            ref = self._emit("permute.default", split, tuple(map(digits.index, view.digits)))
        return self._reshaped(ref, view.shape)

    def _write(self, view: _View, result: Ref) -> None:
        self.nodes.append(Node("alias.default", (self._written(view),), (result,)))
