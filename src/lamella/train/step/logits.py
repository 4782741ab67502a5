"""A classification loss takes logits. This refuses outputs that are probabilities already."""

from collections.abc import Sequence
from typing import Any, NoReturn

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError
from lamella.nn.interface import is_built_in, last_layer
from lamella.ops.losses import activation_behind
from lamella.train.objective import Objective


def checked_activations(model: nn.Model, objectives: Sequence[Objective]) -> list[str | None]:
    """What turns each output into probabilities. A model that has it already is meant to be so."""
    activations = []
    for slot, present in enumerate(model.activation_names()):
        shape: Any = (1, *model.graph.outputs[slot].shape)
        wanted = objectives[slot].activation_for(shape)
        activations.append(wanted)
        layer = last_layer(model, slot) if wanted and wanted != present else None
        if isinstance(layer, nn.Softmax | nn.Sigmoid):
            kind = type(layer).__name__
            _refuse(model, slot, kind, "leave the layer out, or cut the model before it")
        if wanted and (name := _activation_in_inference(model, last_layer(model, slot))):
            _refuse(model, slot, name, "leave it out of the PyTorch module, in both modes")
    return activations


def _activation_in_inference(model: nn.Model, layer: nn.Layer | None) -> str | None:
    """That of a PyTorch module, which the tape of a training step need not show."""
    if isinstance(layer, nn.TorchGraph):
        return layer.activation_in_inference(0)
    if isinstance(layer, nn.TorchOutput):
        graphs = (part.graph for _, part in model.walk() if part.has_layer_graph)
        call = next(call for graph in graphs for call in graph.calls if call.layer is layer)
        if isinstance(source := call.parents[0].layer, nn.TorchGraph):
            return source.activation_in_inference(layer.index)
    return None


def ends_in_custom_layer(model: nn.Model, output: int) -> bool:
    """Such a layer shows what it does only on the tape."""
    layer = last_layer(model, output)
    if isinstance(layer, nn.TorchGraph | nn.TorchOutput | nn.OnnxGraph):
        return True
    return layer is not None and not is_built_in(layer.forward)


def check_tape(model: nn.Model, output: int, y: Variable) -> None:
    if ends_in_custom_layer(model, output) and (kind := activation_behind(y)):
        layer = last_layer(model, output)
        own = layer is not None and not is_built_in(layer.forward)
        place = f"{type(layer).__name__}.forward" if own else "the PyTorch module"
        place = "the exported net" if isinstance(layer, nn.OnnxGraph | nn.OnnxOutput) else place
        _refuse(model, output, kind, f"leave it out of {place}")


def _refuse(model: nn.Model, output: int, kind: str, remedy: str) -> NoReturn:
    raise ArgumentError(
        f"this loss takes logits, but the output {model.graph.output_names[output]!r} ends in "
        f"a {kind}, so probabilities would be made twice; {remedy}. Once the model is trained, "
        "predict gives probabilities by itself"
    )
