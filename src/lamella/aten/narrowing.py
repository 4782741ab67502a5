"""Runs a transformer's last block only for the tokens that are read, such as a class token.

A slice of the steps moves up through all that treats each step alone, as far as the attention's
queries. The other tokens still serve as keys, so a NaN among them reaches the result as before.
What only their queries used, such as their rows of a bias, has a gradient of zero even then.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from lamella.aten.editing import ACTIVATIONS, ATTENTION, RESHAPES, unused_refs
from lamella.aten.graph import Graph, Node, Ref
from lamella.aten.probing import Tensor
from lamella.core.dtypes import Shape

_POINTWISE = ACTIVATIONS | {
    *("add", "sub", "rsub", "mul", "div", "neg", "pow", "square", "sqrt", "rsqrt", "exp"),
    *("masked_fill", "dropout", "contiguous", "clone", "alias", "detach", "_to_copy"),
}


class _Window(NamedTuple):
    """Some neighbouring positions along one axis."""

    axis: int
    start: int
    stop: int

    def of(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], self.stop - self.start, *shape[self.axis + 1 :])


#: For some of a node's arguments, by position, the part that it needs. It needs all of the others.
_Needs = dict[int, _Window]


def narrow_last_block(graph: Graph, known: Mapping[Ref, Any]) -> Graph:
    if not any(node.op in ATTENTION for node in graph.nodes):
        return graph
    windows, needs = _demand(graph, known)
    narrow = _around_attention([node for node in needs if node.outputs[0] in windows], windows)
    if not narrow:
        return graph
    refs = unused_refs(known)
    nodes: list[Node] = []

    def part(ref: Ref, window: _Window) -> Ref:
        if ref in narrow and windows[ref] == window:
            return ref
        first, cut = windows[ref].start if ref in narrow else 0, next(refs)
        bounds = window.start - first, window.stop - first
        nodes.append(Node("slice.Tensor", (ref, window.axis, *bounds, 1), (cut,)))
        return cut

    for node in graph.nodes:
        op, args = node.op, node.args
        y = node.outputs[0] if node in needs else None
        if y and y in narrow:
            args = tuple(
                part(x, needs[node][n]) if n in needs[node] else x for n, x in enumerate(args)
            )
            if node.name in RESHAPES:
                op, args = "reshape.default", (args[0], windows[y].of(known[y].shape))
        elif y and args[0] in narrow:  # A slice, which now takes all of its input.
            op, args = "reshape.default", (part(args[0], needs[node][0]), known[y].shape)
        nodes.append(Node(op, args, node.outputs))
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def _demand(
    graph: Graph, known: Mapping[Ref, Any]
) -> tuple[dict[Ref, _Window], dict[Node, _Needs]]:
    """The values of which a window will do, and the nodes that make those or ask for them."""
    asked: dict[Ref, list[_Window | None]] = {ref: [None] for ref in graph.outputs}
    windows, needs = {}, {}
    for node in reversed(graph.nodes):
        own: _Needs = {}
        y = node.outputs[0] if len(node.outputs) == 1 else None
        if y is not None and isinstance(known[y], Tensor) and 0 not in known[y].shape:
            if node.op in ("select.int", "slice.Tensor"):
                own = _sliced(node, known)
            elif (window := _hull(asked.get(y, []), known[y].shape)) and (
                own := _needed(node, window, known)
            ):
                windows[y] = window
        if own:
            needs[node] = own
        whole = list(node.reads)
        for slot, window in own.items():
            asked.setdefault(node.args[slot], []).append(window)
            whole.remove(node.args[slot])
        for ref in whole:
            asked.setdefault(ref, []).append(None)
    return windows, needs


def _hull(asked: list[_Window | None], shape: Shape) -> _Window | None:
    """One window around all, unless it would save little."""
    parts = [window for window in asked if window]
    if len(parts) < len(asked) or len({window.axis for window in parts}) != 1:
        return None
    hull = _Window(parts[0].axis, min(x.start for x in parts), max(x.stop for x in parts))
    return hull if 4 * (hull.stop - hull.start) <= 3 * shape[hull.axis] else None


def _sliced(node: Node, known: Mapping[Ref, Any]) -> _Needs:
    x, dim, *key = node.args
    if any(isinstance(number, Ref) for number in (dim, *key)):
        return {}
    shape = known[x].shape
    if node.op == "select.int":
        at = key[0] % shape[dim]
        return {0: _Window(dim % len(shape), at, at + 1)}
    line = range(shape[dim])[slice(*key)]
    return {0: _Window(dim % len(shape), line.start, line.stop)} if line.step == 1 else {}


def _needed(node: Node, window: _Window, known: Mapping[Ref, Any]) -> _Needs:
    """What this window of its result comes from. Empty if the node cannot be narrowed."""
    name, args = node.name, node.args
    shapes = {
        n: known[x].shape
        for n, x in enumerate(args)
        if isinstance(x, Ref) and isinstance(known[x], Tensor)
    }
    after = known[node.outputs[0]].shape  # type: ignore[index]
    if 0 not in shapes:
        return {}
    if name in RESHAPES:
        return _before_reshape(window, shapes[0], after)
    if any(not isinstance(known[ref], Tensor) for ref in node.reads):
        return {}
    ndim, from_end = len(after), len(after) - window.axis

    def broadcast(*slots: int) -> _Needs:
        return {
            n: window._replace(axis=len(shapes[n]) - from_end)
            for n in slots
            if len(shapes.get(n, ())) >= from_end and shapes[n][-from_end] > 1
        }

    if name in _POINTWISE or node.op == "to.dtype":
        return broadcast(*shapes)
    if node.op in ATTENTION:
        return broadcast(0, 3) if from_end == 2 and not args[5] else {}
    if node.op == "linear.default":
        return (
            broadcast(0)
            if from_end > 1 and len(shapes[1]) == 2 and len(shapes.get(2, ())) < 2
            else {}
        )
    if name in ("layer_norm", "rms_norm"):
        return broadcast(0) if from_end > len(args[1]) else {}
    if node.op == "mean.dim":
        return broadcast(0) if len(shapes[0]) == ndim else {}  # The window's axis is not reduced.
    if node.op == "transpose.int":
        first, second = args[1] % ndim, args[2] % ndim
        return {
            0: window._replace(axis={first: second, second: first}.get(window.axis, window.axis))
        }
    if node.op == "permute.default":
        return {0: window._replace(axis=args[1][window.axis] % ndim)}
    return {}


def _before_reshape(window: _Window, before: Shape, after: Shape) -> _Needs:
    """An axis must have begun at the same place, with whole steps at the ends of the window."""
    outer, extent = math.prod(after[: window.axis]), after[window.axis]
    for axis, own in enumerate(before):
        start, stop = window.start * own, window.stop * own
        if math.prod(before[:axis]) == outer and not start % extent and not stop % extent:
            return {0: _Window(axis, start // extent, stop // extent)}
    return {}


def _around_attention(nodes: list[Node], windows: Mapping[Ref, _Window]) -> set[Ref]:
    """The results of those nodes that such results link to an attention."""
    found = {node.outputs[0] for node in nodes if node.op in ATTENTION}
    groups = [{ref for ref in (*node.reads, *node.outputs) if ref in windows} for node in nodes]
    while touching := [group for group in groups if group & found and group - found]:
        found.update(*touching)
    return {ref for ref in found if ref}
