"""Checks that whatever the records of a file refer to is in it."""

from collections.abc import Container, Iterable
from typing import Any

from lamella.core.errors import FormatError
from lamella.formats.native.schema import GraphRecord, ModelRecord


def check_references(model: ModelRecord, tensors: Container[str]) -> None:
    layers = range(len(model.layers))
    _check("its list of variables", "tensor", model.variables, tensors)
    for position, record in enumerate(model.layers):
        owner = f"layer {record.name!r:.80}" if record.name else f"layer {position}"
        _check(owner, "variable", record.variables.values(), model.variables)
        _check(owner, "layer", [*record.sublayers.values(), *record.row], layers)
        if record.graph:
            _check_graph(f"the graph of {owner}" if position else "its graph", record.graph, layers)


def _check_graph(owner: str, graph: GraphRecord, layers: range) -> None:
    _check(owner, "layer", graph.layers.values(), layers)
    _check(owner, "layer", (call.layer for call in graph.calls), graph.layers)
    for earlier, call in enumerate(graph.calls, len(graph.inputs)):
        _check(f"the call of {call.layer!r:.80}", "earlier value", call.inputs, range(earlier))
    _check(owner, "value", graph.outputs, range(len(graph.inputs) + len(graph.calls)))


def _check(owner: str, kind: str, wanted: Iterable[Any], present: Container[Any]) -> None:
    for item in wanted:
        if item not in present:
            raise FormatError(
                f"it is damaged: {owner} refers to the {kind} {item!r:.80}, which it lacks"
            )
