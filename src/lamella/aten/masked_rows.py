"""Clears the padded steps that enter a linear layer, where they cannot reach a result.

The padded rows are then equal, also in the layers that follow, and a product computes equal rows
once. NaN and infinity among them stay, and spread as before. Their gradients are zero already.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from lamella.aten.editing import ATTENTION, Emitter
from lamella.aten.graph import Graph, Node, Ref
from lamella.aten.needed_rows import needed_rows
from lamella.aten.rows import Mask, Rows, Run
from lamella.core.dtypes import Shape

# Clearing one number costs as much as a few of the layer's multiplications.
_LEAST_OUTPUTS = 64
# No product of a query and a key makes up for a bias that is this much lower.
_HIDING = 1e8
_LARGEST = float(np.finfo(np.float32).max)


def clear_masked_rows(graph: Graph, known: Mapping[Any, Any]) -> Graph:
    needs: dict[Any, Rows] = {x: own for x, own in needed_rows(graph, known).items() if own.masks}
    if not needs or _order_matters(graph):
        return graph
    layers = [n for n in graph.nodes if n.op == "linear.default" and n.outputs[0] in needs]
    # Only where the steps are the last axis of the rows are padded rows neighbours.
    if not any(
        needs[y].steps.stride == known[y].shape[-1] for layer in layers for y in layer.outputs
    ):
        return graph
    masks = {mask.ref for rows in needs.values() for mask in rows.masks}
    makers = _makers(graph.nodes)
    making_masks = set(_ordered((makers[ref] for ref in masks if ref in makers), makers))
    worthwhile = {node for node in layers if _gains(node, needs, known)} - making_masks

    clearing, nodes = _Clearing(known), []
    #: The values whose padded rows are equal already.
    equal: set[Ref | None] = set()
    for node in graph.nodes:
        if node in worthwhile and (x := node.args[0]) not in equal:
            # What all readers of x need is cleared once for all of them.
            basis = x if x in needs else node.outputs[0]
            cleared = clearing.cleared(x, needs[basis], known[basis].shape)
            equal.add(cleared)
            node = Node(node.op, (cleared, *node.args[1:]), node.outputs)
        if _keeps_rows_equal(node, equal, known):
            equal.update(node.outputs)
        nodes.append(node)
    if not clearing.nodes:
        return graph
    # A mask may be made after the first layers, and then moves ahead of them.
    ordered = _ordered(nodes, _makers([*nodes, *clearing.nodes]))
    return Graph(graph.inputs, tuple(ordered), graph.outputs)


def _gains(layer: Node, needs: Mapping[Any, Rows], known: Mapping[Any, Any]) -> bool:
    """Whether it is wide enough, and whole rows of its input and result are unneeded."""
    x, (y,) = layer.args[0], layer.outputs
    width, axes = known[y].shape[-1], (needs[y].samples, needs[y].steps)
    if known[x].shape[:-1] != known[y].shape[:-1] or width < _LEAST_OUTPUTS:
        return False
    return all(axis and not axis.stride % width for axis in axes)


def _makers(nodes: Iterable[Node]) -> dict[Ref, Node]:
    return {ref: node for node in nodes for ref in node.outputs if ref}


def _order_matters(graph: Graph) -> bool:
    """Whether a node writes what another reads, so that nodes may not move."""
    reads = Counter(ref for node in graph.nodes for ref in node.reads)
    norms = [node for node in graph.nodes if "batch_norm" in node.op or "instance_norm" in node.op]
    shared = any(reads[ref] > 1 for node in norms for ref in node.args[3:5])
    return shared or any(node.op == "copy_.default" for node in graph.nodes)


def _ordered(nodes: Iterable[Node], makers: Mapping[Ref, Node]) -> list[Node]:
    """These nodes, each after all that it reads from."""
    done: dict[Node, None] = {}
    waiting = list(nodes)[::-1]
    while waiting:
        sources = [makers[ref] for ref in waiting[-1].reads if ref in makers]
        if missing := [node for node in sources if node not in done]:
            waiting += missing[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)


def _keeps_rows_equal(node: Node, equal: set[Ref | None], known: Mapping[Ref, Any]) -> bool:
    """Whether the padded rows of its result are `equal` too. A wrong guess costs only time."""
    if node.op in ATTENTION or (node.name == "dropout" and node.args[1] and node.args[2]):
        return False
    if node.name in ("add", "sub", "mul"):
        with_rows = (x for x in node.reads if math.prod(getattr(known[x], "shape", ())[:-1]) > 1)
        if not equal.issuperset(with_rows):
            return False
    return not equal.isdisjoint(node.reads)


class _Clearing(Emitter):
    """Makes the nodes that work out which rows are needed and clear the others, each once."""

    def cleared(self, x: Ref, rows: Rows, shape: Shape) -> Ref:
        """x with zero for what is finite in its other rows. `rows` refers to `shape`."""
        needed = self._of_rows(rows, shape)
        finite = self._emit("clamp.default", self._emit("detach.default", x), -_LARGEST, _LARGEST)
        unneeded = self._emit("mul.Tensor", finite, self._emit("logical_not.default", needed))
        return self._emit("sub.Tensor", x, unneeded, 1)

    def _of_rows(self, rows: Rows, shape: Shape) -> Ref:
        """A flag for each row of that shape, with a last axis of 1."""
        assert rows.samples is not None
        runs = [self._of_run(run, rows) for run in sorted(rows.runs, key=repr)]
        flags = reduce(lambda a, b: self._emit("logical_or.default", a, b), runs)
        inner, outer = sorted((rows.samples, rows.steps))
        if outer == rows.steps:
            flags = self._emit("t.default", flags)
        # Other axes, such as heads, may lie before these two, between them and after them.
        before, between = math.prod(shape) // outer.span, outer.stride // inner.span
        spread = before, outer.extent, between, inner.extent, inner.stride // shape[-1]
        flags = self._emit("reshape.default", flags, (1, outer.extent, 1, inner.extent, 1))
        flags = self._emit("expand.default", flags, spread, False)
        return self._emit("reshape.default", flags, (*shape[:-1], 1))

    def _of_run(self, run: Run, rows: Rows) -> Ref:
        """(samples, steps), true for the steps in the run."""
        assert rows.samples is not None
        start, stop, mask, offset = run
        if mask is None:
            shape = rows.samples.extent, stop - start
            flags = self._emit("full.default", shape, True, "bool", None, None, None)
        else:
            flags = self._emit("reshape.default", self._of_mask(mask), (rows.samples.extent, -1))
            flags = self._emit("slice.Tensor", flags, 1, start + offset, stop + offset, 1)
        return self._emit("constant_pad_nd.default", flags, (start, rows.steps.extent - stop), 0)

    def _of_mask(self, mask: Mask) -> Ref:
        """True for each sample's steps that it keeps. Of a bias, those that any query sees."""
        ref, kind = mask
        if kind in ("keeps", "hides"):
            return self._emit("ne.Scalar" if kind == "keeps" else "eq.Scalar", ref, 0)
        if self._known[ref].dtype == "bool":
            return self._emit("any.dims", ref, (1, 2), False)
        bias = self._emit("detach.default", ref)
        highest = self._emit("amax.default", bias, (1, 2), False)
        hidden = self._emit("eq.Scalar", highest, -math.inf)
        if kind == "bias":  # A finite one hides a key only if each query has a far better one.
            best = self._emit("amax.default", bias, (3,), False)
            least = self._emit("amin.default", best, (1, 2), False)
            gap = self._emit("sub.Tensor", self._emit("unsqueeze.default", least, 1), highest, 1)
            hidden = self._emit("logical_or.default", hidden, self._emit("gt.Scalar", gap, _HIDING))
        return self._emit("logical_not.default", hidden)
