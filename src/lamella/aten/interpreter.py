"""Runs a graph as calls of Lamella's ops, which are computed or recorded like any others."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lamella.aten.graph import Graph, Node, Ref, refs_in
from lamella.aten.recipes import recipe_of
from lamella.aten.rewriting import rewritten
from lamella.aten.table import VIEWS, WRITES, converted
from lamella.aten.values import copied
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError


def run(
    graph: Graph,
    inputs: Sequence[Any],
    within: Callable[[Node], AbstractContextManager[Any]] = nullcontext,
) -> list[Any]:
    """The graph's outputs. Tensors are Variables, and sizes are Python numbers.

    Each node runs in the context that `within` gives for it.
    """
    if len(inputs) != len(graph.inputs):
        raise ArgumentError(f"the graph takes {len(graph.inputs)} inputs, got {len(inputs)}")
    graph = rewritten(graph, inputs)
    frame = _Frame(graph, inputs)
    for position, node in enumerate(graph.nodes):
        with within(node):
            frame.step(position, node)
    return [_plain(frame.read(ref)) for ref in graph.outputs]


class _Frame:
    """The values that are alive.

    Converters hand on a Variable wherever PyTorch would copy it for no other gain, so this makes
    the copies that matter: those of memory which is overwritten.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self._values: dict[Ref, Any] = dict(zip(graph.inputs, map(_plain, inputs), strict=True))
        self._last_reads = graph.last_reads
        self._overwritten = {ref for node in graph.nodes for ref in _written_by(node)}
        # Inputs and their views. The caller may overwrite those before the backward pass.
        self._borrowed = set(graph.inputs)

    def read(self, ref: Ref) -> Any:
        return copied(self._values[ref]) if ref in self._overwritten else self._values[ref]

    def step(self, position: int, node: Node) -> None:
        values, targets = self._values, _written_by(node)
        wanted = [ref in self._last_reads for ref in node.outputs]
        results = converted(node, lambda r: values[r] if r in targets else self.read(r), wanted)
        source = node.reads[0] if node.reads and node.reads[0] in self._borrowed else None
        for ref, result in zip(node.outputs, results, strict=True):
            if ref is None or result is None:
                continue
            if ref in self._overwritten or (source and node.op == "clone.default"):
                result = copied(result)
            elif source and (node.op in VIEWS or result is values[source]):
                self._borrowed.add(ref)
            values[ref] = result
        for ref in node.reads:
            if self._last_reads[ref] == position:
                values.pop(ref, None)


def _written_by(node: Node) -> list[Ref]:
    return list(refs_in(tuple(node.args[slot] for slot in WRITES.get(node.op, ()))))


def _plain(value: Any) -> Any:
    """A bare Variable. Time axes and masks mean nothing to PyTorch."""
    if isinstance(value, Variable) and (value.time_axes or recipe_of(value)):
        value = value.reshape(value.shape)
        value.time_axes = ()
    return value
