"""Runs a graph as calls of Lamella's ops, which are computed or recorded like any others."""

from collections.abc import Callable, Sequence
from typing import Any

from lamella.aten.graph import Graph, Node, Ref, substituted
from lamella.aten.table import CONVERTERS, Unsupported
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError


def run(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """The graph's outputs. Tensors are Variables, and sizes are Python numbers."""
    if len(inputs) != len(graph.inputs):
        raise ArgumentError(f"the graph takes {len(graph.inputs)} inputs, got {len(inputs)}")
    values: dict[Ref, Any] = dict(zip(graph.inputs, map(_plain, inputs), strict=True))
    last_reads = graph.last_reads
    for position, node in enumerate(graph.nodes):
        wanted = [ref in last_reads for ref in node.outputs]
        results = converted(node, values.__getitem__, wanted)
        values.update((ref, x) for ref, x in zip(node.outputs, results, strict=True) if ref)
        for ref in (*node.reads, *node.outputs):
            if ref and last_reads.get(ref, position) == position:
                values.pop(ref, None)
    return [values[ref] for ref in graph.outputs]


def converted(node: Node, value_of: Callable[[Ref], Any], wanted: Sequence[bool]) -> list[Any]:
    """A result for each of the node's outputs, or None for one that is not wanted."""
    if node.op not in CONVERTERS:
        raise Unsupported(f"Lamella has no {node.op}")
    given = CONVERTERS[node.op](*substituted(node.args, value_of))
    results = given if isinstance(given, list | tuple) else [given]
    if any(wanted[len(results) :]):
        raise Unsupported(f"a result of {node.op} beyond the first {len(results)} is read")
    return [
        None if not read else results[slot]() if callable(results[slot]) else results[slot]
        for slot, read in enumerate(wanted)
    ]


def _plain(value: Any) -> Any:
    """Without time axes and masks, which mean nothing to PyTorch."""
    if isinstance(value, Variable) and value.time_axes:
        value = value.reshape(value.shape)
        value.time_axes = ()
    return value
