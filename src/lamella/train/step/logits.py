"""A classification loss takes logits. This refuses outputs that are probabilities already."""

from collections.abc import Sequence
from typing import NoReturn

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError
from lamella.nn.interface import is_built_in, last_layer
from lamella.ops.losses import activation_behind


def check_layers(model: nn.Model, activations: Sequence[str | None]) -> None:
    """`activations` are those of the losses. A model that has them already is meant to be so."""
    for slot, (wanted, present) in enumerate(
        zip(activations, model.activation_names(), strict=True)
    ):
        layer = last_layer(model, slot) if wanted and wanted != present else None
        if isinstance(layer, nn.Softmax | nn.Sigmoid):
            kind = type(layer).__name__
            _refuse(model, slot, f"a {kind}", "leave the layer out, or cut the model before it")


def ends_in_custom_layer(model: nn.Model, output: int) -> bool:
    """Such a layer shows what it does only on the tape."""
    layer = last_layer(model, output)
    return layer is not None and not is_built_in(layer.forward)


def check_tape(model: nn.Model, output: int, y: Variable) -> None:
    if ends_in_custom_layer(model, output) and (kind := activation_behind(y)):
        layer = type(last_layer(model, output)).__name__
        _refuse(model, output, f"a {kind}", f"leave it out of {layer}.forward")


def _refuse(model: nn.Model, output: int, what: str, remedy: str) -> NoReturn:
    raise ArgumentError(
        f"this loss takes logits, but the output {model.graph.output_names[output]!r} ends in "
        f"{what}, so probabilities would be made twice; {remedy}. Once the model is trained, "
        "predict gives probabilities by itself"
    )
