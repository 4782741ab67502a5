"""Rewrites a graph, for the shapes that it is about to run on, into a faster one."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from lamella.aten.attention_patterns import fuse_attention
from lamella.aten.graph import Graph, Ref
from lamella.aten.head_views import compose_head_views
from lamella.aten.masked_rows import clear_masked_rows
from lamella.aten.narrowing import narrow_last_block
from lamella.aten.probing import described, probe
from lamella.aten.table import Unsupported

#: Takes a graph and a `Tensor` or a number for each of its values. It keeps the inputs, the Refs of
#: the values that it leaves, and the results, and gives the very same graph if it changes nothing.
Rewrite = Callable[[Graph, Mapping[Ref, Any]], Graph]

_REWRITES: tuple[Rewrite, ...] = (
    fuse_attention,
    compose_head_views,
    narrow_last_block,
    clear_masked_rows,
)


def rewritten(graph: Graph, inputs: Sequence[Any]) -> Graph:
    return _rewritten(graph, *map(described, inputs))


def values_of(graph: Graph, inputs: Sequence[Any]) -> dict[Ref, Any]:
    """A `Tensor` or a number for each value, given one for each input."""
    known = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        results = zip(node.outputs, probe(node, known), strict=True)
        known.update((ref, result) for ref, result in results if ref)
    return known


@lru_cache(maxsize=64, typed=True)
def _rewritten(graph: Graph, *inputs: Any) -> Graph:
    try:
        known = values_of(graph, inputs)
    except Unsupported:  # Running it will raise the error at its own node, and with its own type.
        return graph
    for rewrite in _REWRITES:
        before, graph = graph, rewrite(graph, known)
        known = known if graph is before else values_of(graph, inputs)
    return graph
