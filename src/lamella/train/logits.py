"""A classification loss takes logits. This refuses outputs that are probabilities already."""

from collections.abc import Sequence
from typing import NoReturn

from lamella import nn
from lamella.autograd.tape import Result
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError
from lamella.core.op import Copy
from lamella.nn.preprocessors.base import Preprocessor
from lamella.nn.signatures import is_built_in
from lamella.primitives import activation, dropout, movement, pool, resample, steps

# What makes probabilities of probabilities: as layers, and as the ops of a hand-written layer.
_PASSING_LAYERS = (
    *(nn.Identity, nn.Dropout, Preprocessor, nn.Slice, nn.Crop, nn.Upsample, nn.LastStep),
    *(nn.MaxPool, nn.AvgPool, nn.GlobalMaxPool, nn.GlobalAvgPool, nn.Average, nn.Concat),
)
_PASSING_OPS = (
    *(Copy, movement.Reshape, movement.Transpose, movement.Index, movement.Narrow),
    *(dropout.Dropout, pool.MaxPool, pool.AvgPool, resample.Resample, steps.TakeSteps),
)


def last_layer(model: nn.Model, output: int) -> nn.Layer | None:
    """The last that computes an output, however it is nested. Others only move its values."""
    if not is_built_in(model.forward):
        return model
    symbol = model.graph.outputs[output]
    while symbol.layer is not None:
        layer: nn.Layer | None = symbol.layer
        while isinstance(layer, nn.TimeDistributed):
            layer = layer.layer
        if isinstance(layer, nn.Model):
            layer = last_layer(layer, 0)
        if layer and not (isinstance(layer, _PASSING_LAYERS) and is_built_in(layer.forward)):
            return layer
        symbol = symbol.parents[0]
    return None


def check_layers(model: nn.Model, activations: Sequence[str | None]) -> None:
    """`activations` are those of the losses. A model that has them already is meant to be so."""
    for slot, (wanted, present) in enumerate(
        zip(activations, model.activation_names(), strict=True)
    ):
        layer = last_layer(model, slot) if wanted and wanted != present else None
        if isinstance(layer, nn.Softmax | nn.Sigmoid):
            kind = type(layer).__name__
            _refuse(model, slot, f"a {kind}", "leave the layer out, or cut the model before it")


def check_tape(model: nn.Model, output: int, y: Variable) -> None:
    """A hand-written layer shows what it does only when it runs."""
    layer, edge = last_layer(model, output), y._edge()
    if layer is None or is_built_in(layer.forward):
        return
    while isinstance(edge, Result) and isinstance(edge.node.op, _PASSING_OPS):
        edge = edge.node.edges[0]
    if isinstance(edge, Result) and isinstance(
        edge.node.op, activation.Softmax | activation.Sigmoid
    ):
        kind = type(edge.node.op).__name__.lower()
        _refuse(model, output, f"a {kind}", f"leave it out of {type(layer).__name__}.forward")


def _refuse(model: nn.Model, output: int, what: str, remedy: str) -> NoReturn:
    raise ArgumentError(
        f"this loss takes logits, but the output {model.graph.output_names[output]!r} ends in "
        f"{what}, so probabilities would be made twice; {remedy}. Once the model is trained, "
        "predict gives probabilities by itself"
    )
