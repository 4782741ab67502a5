"""Clears the padding before a stack of layers whose result is masked, as in a deep set.

The padded rows are then equal in every layer, and a product computes equal rows once. They are
cleared by a multiplication, so that a NaN among them spreads as before.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from lamella.aten.graph import Graph, Node, Ref
from lamella.aten.narrowing import ACTIVATIONS
from lamella.aten.probing import Tensor

_KEEP_VALUES = {"unsqueeze", "view", "reshape", "to", "_to_copy", "type_as"}
# Clearing one number costs as much as a few of the layers' multiplications.
_LEAST_WORK = 128


def clear_masked_rows(graph: Graph, known: Mapping[Ref, Any]) -> Graph:
    makers = {ref: node for node in graph.nodes for ref in node.outputs if ref}
    reads = Counter([*(ref for node in graph.nodes for ref in node.reads), *graph.outputs])
    numbers = itertools.count(max((ref.number for ref in known), default=0) + 1)
    nodes = {node: [node] for node in graph.nodes}
    if len(nodes) < len(graph.nodes) or any(node.op == "copy_.default" for node in nodes):
        return graph  # Some nodes are about to move.
    changed = False
    for node in graph.nodes:
        if not (found := _masking(node, known, makers)):
            continue
        y, mask, hides = found
        stack = _layers_before(y, known, makers, reads)
        weights = [known[layer.args[1]].shape for layer in stack if layer.op == "linear.default"]
        if not weights or sum(map(math.prod, weights)) < _LEAST_WORK * weights[0][1]:
            continue
        # The mask may be made after the first layers, so they move to just before its use.
        first, added = stack[0], []
        if hides:
            added.append(Node("logical_not.default", (mask,), (mask := Ref(next(numbers)),)))
        cleared = Ref(next(numbers))
        added.append(Node("mul.Tensor", (first.args[0], mask), (cleared,)))
        added.append(Node(first.op, (cleared, *first.args[1:]), first.outputs))
        nodes |= {layer: [] for layer in stack} | {node: [*added, *stack[1:], node]}
        changed = True
    if not changed:
        return graph
    return Graph(graph.inputs, tuple(itertools.chain(*nodes.values())), graph.outputs)


def _name(node: Node) -> str:
    return node.op.partition(".")[0]


def _masking(
    node: Node, known: Mapping[Ref, Any], makers: Mapping[Ref, Node]
) -> tuple[Ref, Ref, bool] | None:
    """The value whose rows it masks, the mask, and whether that is true for the padding."""
    if node.op == "mul.Tensor":
        pairs = [node.args[:2], node.args[1::-1]]
    elif _name(node) == "masked_fill":
        pairs = [node.args[:2]]
    else:
        pairs = [node.args[1::-1]] if _name(node) == "where" and len(node.args) == 3 else []
    for y, mask in pairs:
        rows, flags = known.get(y), known.get(mask)
        if (
            isinstance(rows, Tensor)
            and isinstance(flags, Tensor)
            and flags.shape == (*rows.shape[:-1], 1)
            and flags.dtype in ("bool", rows.dtype)
            and _is_boolean(mask, known, makers)
        ):
            return y, mask, _name(node) == "masked_fill"
    return None


def _is_boolean(ref: Ref, known: Mapping[Ref, Any], makers: Mapping[Ref, Node]) -> bool:
    """Or converted from that, so that it holds only 0 and 1, and has no gradient."""
    while known[ref].dtype != "bool" and ref in makers and _name(makers[ref]) in _KEEP_VALUES:
        ref = makers[ref].args[0]
    return bool(known[ref].dtype == "bool")


def _layers_before(
    y: Ref, known: Mapping[Ref, Any], makers: Mapping[Ref, Node], reads: Counter[Ref]
) -> list[Node]:
    """From a product on, those that make only y, row by row, and stay finite on a row of zeros."""
    stack: list[Node] = []
    while reads[y] == 1 and (node := makers.get(y)):
        if not (
            _name(node) in ACTIVATIONS
            or (node.op == "linear.default" and len(known[node.args[1]].shape) == 2)
            or (node.op == "layer_norm.default" and len(node.args[1]) == 1 and node.args[4] > 0)
            or (node.op == "dropout.default" and not (node.args[1] and node.args[2]))
        ):
            break
        stack.insert(0, node)
        y = node.args[0]
    return list(itertools.dropwhile(lambda node: node.op != "linear.default", stack))
