"""What a model's inputs and outputs mean, which outlasts an edit or wrapping it in another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lamella.nn.layer import Layer
from lamella.nn.layers.activations import Identity
from lamella.nn.layers.bidirectional import LastStep
from lamella.nn.layers.dropout import Dropout
from lamella.nn.layers.merge import Average, Concat
from lamella.nn.layers.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from lamella.nn.layers.resample import Crop, Slice, Upsample
from lamella.nn.layers.time_distributed import TimeDistributed
from lamella.nn.preprocessors.base import Preprocessor
from lamella.nn.signatures import is_built_in
from lamella.nn.symbol import Symbol

# These make logits of logits, and probabilities of probabilities.
_PASSING = (
    *(Identity, Dropout, Preprocessor, Slice, Crop, Upsample, LastStep),
    *(MaxPool, AvgPool, GlobalMaxPool, GlobalAvgPool, Average, Concat),
)


class Meaning(NamedTuple):
    """Of one output. `targets` is None if it has never been fitted."""

    activation: str | None = None
    classes: tuple[str, ...] | None = None
    targets: Sequence[str] | None = None


def last_layer(model: Any, output: int) -> Layer | None:
    """The last that computes an output, however it is nested."""
    return _behind(model.graph.outputs[output])[1] if is_built_in(model.forward) else model


def inherit(model: Any, edited: Any = None) -> None:
    """Fills in what holds of the models within a new one, and of the one that was `edited`."""
    graph = model.graph
    if model.feature_names is None:
        names = {name: _features(graph, name, edited) for name in graph.input_names}
        model.feature_names = {name: list(own) for name, own in names.items() if own} or None
    if not model.masked_inputs:
        names = graph.input_names
        model.masked_inputs = tuple(name for name in names if _had_mask(graph, name, edited))
    each = {name: _meaning(model, slot, edited) for slot, name in enumerate(graph.output_names)}
    activations = {name: meaning.activation for name, meaning in each.items()}
    if model.output_activation is None:
        kinds = set(activations.values())
        model.output_activation = activations if len(kinds) > 1 else kinds.pop()
    if model.class_names is None:
        model.class_names = next((item.classes for item in each.values() if item.classes), None)
    if model.target_names is None and any(item.targets is not None for item in each.values()):
        model.target_names = {name: list(it.targets) for name, it in each.items() if it.targets}


def _features(graph: Any, name: str, edited: Any) -> Sequence[str] | None:
    if edited:
        return (edited.feature_names or {}).get(name)
    columns = {graph.node(name)}
    for call in graph.calls:
        for slot, parent in enumerate(call.parents):
            if parent not in columns:
                continue
            if names := getattr(call.layer, "feature_names", None):
                return list(names.get(call.layer.graph.input_names[slot], ()))
            if call.shape == parent.shape and not call.layer.existing_parameters():
                columns.add(call)
    return None


def _had_mask(graph: Any, name: str, edited: Any) -> bool:
    if edited:
        return name in edited.masked_inputs
    steps = {graph.node(name)}
    for call in graph.calls:
        for slot in (slot for slot, parent in enumerate(call.parents) if parent in steps):
            masked = getattr(call.layer, "masked_inputs", ())
            if masked and call.layer.graph.input_names[slot] in masked:
                return True
            if call.shape[1:] == call.parents[slot].shape[1:] != ():
                steps.add(call)
    return False


def _meaning(model: Any, slot: int, edited: Any) -> Meaning:
    """An edited output means what it did if it has the same head, or one of that name and type."""
    output, name = model.graph.outputs[slot], model.graph.output_names[slot]
    head, alike = _head(output), []
    for place, own in enumerate(edited.graph.output_names if edited else ()):
        if _described(edited, place) == _described(model, slot):
            same = _head(edited.graph.outputs[place]).layer is head.layer
            alike.append((same, own == name, place))
    inner, nested = _unwrapped(head), Meaning()
    if inner and inner.has_layer_graph and head.shape[:1] == output.shape[:1]:
        nested = _of_output(inner, 0)
    same, _, place = max(alike, default=(False, False, 0))
    return _of_output(edited, place) if same or (alike and not any(nested)) else nested


def _described(model: Any, slot: int) -> tuple[Any, ...]:
    output = model.graph.outputs[slot]
    return model.graph.name_of(_head(output)), type(last_layer(model, slot)), output.shape[:1]


def _of_output(model: Any, slot: int) -> Meaning:
    activations, targets = model.activation_names(), model.target_names
    classifies = activations[slot] or not any(activations)
    return Meaning(
        activations[slot],
        model.class_names if classifies else None,
        None if targets is None else targets.get(model.graph.output_names[slot], ()),
    )


def _head(symbol: Symbol) -> Symbol:
    return _behind(symbol)[0]


def _behind(symbol: Symbol) -> tuple[Symbol, Layer | None]:
    """The call that computes a value, and the layer within it that does."""
    while (layer := _unwrapped(symbol)) is not None:
        if layer.has_layer_graph:
            layer = last_layer(layer, 0)
        if layer and not (isinstance(layer, _PASSING) and is_built_in(layer.forward)):
            break
        symbol = symbol.parents[0]
    return symbol, layer


def _unwrapped(symbol: Symbol) -> Layer | None:
    layer: Layer | None = symbol.layer
    while isinstance(layer, TimeDistributed):
        layer = layer.layer
    return layer
