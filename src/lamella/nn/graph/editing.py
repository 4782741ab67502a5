"""New graphs from old ones, with the same layers and so the same weights."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lamella.core import checks
from lamella.core.dtypes import FLOAT64
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.nn.graph.graph import Graph
from lamella.nn.graph.meaning import inherit
from lamella.nn.graph.names import assign_names, ordered
from lamella.nn.layer import Layer
from lamella.nn.symbol import Input, Symbol

#: Given a call's new parents, and a function that calls its own layer again, gives its new result.
Change = Callable[[list[Symbol], Callable[[list[Symbol]], Symbol]], Symbol]


def replace(graph: Graph, name: str, layer: Layer, reinitialize: bool) -> Graph:
    old = graph.layer(name)
    if _checked(layer).name is None:
        layer.name = name
    return _rebuilt(graph, old, lambda parents, _: layer.connect(*parents), reinitialize)


def insert(
    graph: Graph, layer: Layer, after: str | None, before: str | None, reinitialize: bool
) -> Graph:
    _checked(layer)
    if before is not None and after is None:
        return _rebuilt(
            graph,
            graph.layer(before),
            lambda parents, again: again([layer.connect(parent) for parent in parents]),
            reinitialize,
        )
    if after is None or before is not None:
        raise ArgumentError("say where to insert the layer, by either after= or before=")
    return _rebuilt(
        graph, graph.node(after), lambda parents, again: layer.connect(again(parents)), reinitialize
    )


def remove(graph: Graph, name: str, reinitialize: bool) -> Graph:
    def bypass(parents: list[Symbol], _: Any) -> Symbol:
        if len(parents) != 1:
            raise ArgumentError(
                f"layer {name!r} has {len(parents)} parents, so what would take its place is "
                "ambiguous; replace it, or cut the model before it"
            )
        return parents[0]

    if getattr(graph.layer(name), "inserted", False):
        raise ArgumentError(
            f"layer {name!r} was inserted because the next one needs it; replace it instead"
        )
    return _rebuilt(graph, graph.layer(name), bypass, reinitialize)


def cut(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph up to these layers, with the inputs that they need."""
    outputs = [symbol for name in names for symbol in graph.results_of(name)]
    whole = Graph(graph.inputs, outputs)
    used = {*outputs, *(parent for call in whole.calls for parent in call.parents)}
    part = Graph([item for item in graph.inputs if item in used], outputs)
    part.lengths_declared = graph.lengths_declared
    return part


def wire(inputs: Sequence[Any], edges: Any, outputs: Sequence[str]) -> list[Symbol]:
    """The outputs of a graph of (layer, parent name or names) pairs in any order."""
    pairs = list(edges.items() if isinstance(edges, Mapping) else checks.listed(edges))
    if not all(isinstance(item, Input) for item in inputs) or not all(
        checks.is_sequence(pair) and len(pair) == 2 for pair in pairs
    ):
        raise ArgumentTypeError(
            "expected nn.Inputs, and a dict from each layer to its parents' names"
        )
    layers = [_checked(layer) for layer, _ in pairs]
    if len(set(layers)) < len(layers):
        raise ArgumentError("a layer is listed twice; to share weights, use share_weights")
    names = assign_names([*inputs, *layers])
    by_name = {names[layer]: layer for layer in layers}
    parents = {
        names[layer]: [given] if isinstance(given, str) else list(map(str, checks.listed(given)))
        for layer, given in pairs
    }
    symbols: dict[str, Symbol] = {names[item]: item for item in inputs}
    for name in ordered(parents, symbols):
        symbols[name] = by_name[name].connect(*(symbols[parent] for parent in parents[name]))
    read = {parent for listed in parents.values() for parent in listed}
    last = outputs or [name for name in parents if name not in read]
    return [symbols[checks.choice("each output", name, symbols)] for name in last]


def pass_on(old: Any, new: Any) -> None:
    """Gives an edited model what still holds of the old one's settings."""
    new.dtype, new.name, new.metadata = old.dtype, old.name, copy.deepcopy(old.metadata)
    new.device = old.device
    new.pass_device_to([layer for _, layer in new.walk() if layer not in old.graph.names])
    for layer in new.layers:
        if layer not in old.graph.names and old.dtype == FLOAT64:
            layer.astype(FLOAT64)
    inherit(new, old)


def _rebuilt(graph: Graph, target: Any, change: Change, reinitialize: bool) -> Graph:
    """Calls every layer again. Inserted preprocessors stay for as long as their input does."""
    new: dict[Symbol, Symbol] = {}
    refitted: dict[Layer, Layer] = {}
    bypassed: dict[Symbol, Symbol] = {}

    def again(call: Symbol, parents: list[Symbol]) -> Symbol:
        layer, name = refitted.get(call.layer, call.layer), graph.name_of(call)
        try:
            return layer.connect(*parents, name=name)
        except ShapeError as error:
            if not layer.variables():
                raise
            if not reinitialize:
                raise ShapeError(
                    f"after this edit, {error}; pass reinitialize=True for new weights in the "
                    "layers that no longer fit"
                ) from None
        fresh = refitted[call.layer] = layer.unbuilt_copy()
        fresh.name, fresh.dtype = layer.name, layer.dtype
        return fresh.connect(*parents, name=name)

    for item in graph.inputs:
        new[item] = change([item], lambda given: given[0]) if item is target else item
    for call in graph.calls:
        parents = [new[parent] for parent in call.parents]
        if call.layer is target:
            # What was inserted for the old layer may not suit the new one.
            bare = [bypassed.get(parent, new[parent]) for parent in call.parents]
            new[call] = change(bare, lambda given, call=call: again(call, given))  # type: ignore[misc]
        elif not getattr(call.layer, "inserted", False):
            new[call] = again(call, parents)
        else:
            bypassed[call] = bypassed.get(call.parents[0], parents[0])
            unchanged = parents[0].type == call.parents[0].type
            new[call] = again(call, parents) if unchanged else bypassed[call]
    result = Graph(graph.inputs, [new[symbol] for symbol in graph.outputs])
    result.lengths_declared = graph.lengths_declared
    return result


def _checked(layer: Any) -> Layer:
    if not isinstance(layer, Layer):
        raise ArgumentTypeError(f"expected a layer, such as nn.Dense(10), got {layer!r}")
    return layer
