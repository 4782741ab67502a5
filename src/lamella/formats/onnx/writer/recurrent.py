"""Writers of the recurrent layers."""

from typing import Any

import numpy as np

from lamella import nn
from lamella.formats.exporting import entry_for
from lamella.formats.onnx.conventions import GATES, PEEPHOLES, RECURRENT_ACTIVATIONS, in_blocks
from lamella.formats.onnx.writer.graph import END, Graph, Writers
from lamella.formats.refusals import UnsupportedError

_KINDS: dict[type, str] = {nn.RNN: "RNN", nn.LSTM: "LSTM", nn.GRU: "GRU"}
_ROLES = ("gate_activation", "activation", "cell_activation")
# Activations that are a special case of one that ONNX has.
_SPECIAL_CASES = {"abs": ("LeakyRelu", (-1.0,))}


def _recurrent(graph: Graph, layer: Any, x: str) -> str:
    if layer.stateful:
        raise UnsupportedError(
            "an ONNX model carries no state between calls; set the layer's stateful to False"
        )
    kind = entry_for(layer, _KINDS)

    def weight(label: str, values: Any) -> str:
        return graph.weight(layer, label, values[None])

    inputs = [
        weight(label, in_blocks(getattr(layer, label).numpy(), GATES[kind]))
        for label in ("weight", "recurrent_weight")
    ]
    if layer.has_bias:
        bias = in_blocks(layer.bias.numpy(), GATES[kind])
        second = np.zeros_like(bias)
        if getattr(layer, "recurrent_bias", None) is not None:
            second[-layer.hidden :] = layer.recurrent_bias.numpy()
        inputs.append(weight("bias", np.concatenate([bias, second])))
    if getattr(layer, "peepholes", False):
        peepholes = layer.peephole_weight.numpy()[PEEPHOLES].reshape(-1)
        inputs += [""] * (6 - len(inputs)) + [weight("peephole_weight", peepholes)]
    attributes = _activations(layer.checked_cell())
    attributes |= {"linear_before_reset": int(layer.reset_after)} if kind == "GRU" else {}
    direction = "reverse" if layer.reverse else "forward"
    steps = graph.transpose(x, [2, 0, 1])
    y = graph.op(kind, steps, *inputs, hidden_size=layer.hidden, direction=direction, **attributes)
    return graph.transpose(graph.op("Squeeze", y, [1]), [1, 2, 0])


def _activations(cell: Any) -> dict[str, Any]:
    attributes: dict[str, list[Any]] = {}
    known = RECURRENT_ACTIVATIONS | _SPECIAL_CASES
    for activation in (getattr(cell, role) for role in _ROLES if hasattr(cell, role)):
        if activation.name not in known:
            raise UnsupportedError(f"ONNX's recurrent layers lack the activation {activation.name}")
        name, defaults = known[activation.name]
        keys = ("activations", "activation_alpha", "activation_beta")
        for key, value in zip(keys, (name, *(activation.numbers or defaults)), strict=False):
            attributes.setdefault(key, []).append(value)
    return attributes


def _bidirectional(graph: Graph, layer: nn.Bidirectional, x: str) -> str:
    forward, backward = (
        _recurrent(graph, part, x) for part in (layer.forward_layer, layer.backward_layer)
    )
    if layer.last_step:
        forward = graph.op("Gather", forward, -1, axis=2)
        backward = graph.op("Gather", backward, 0, axis=2)
    if layer.merge == "concat":
        return graph.op("Concat", forward, backward, axis=1)
    merged = graph.op("Mul" if layer.merge == "multiply" else "Add", forward, backward)
    return graph.op("Mul", merged, 0.5) if layer.merge == "average" else merged


def _last_step(graph: Graph, layer: nn.LastStep, x: str) -> str:
    forward_features = (graph.shape[0] or 0) - layer.backward_features
    if not forward_features or not layer.backward_features:
        return graph.op("Gather", x, -1 if forward_features else 0, axis=2)
    last = graph.op("Gather", graph.slice(x, 1, 0, forward_features), -1, axis=2)
    first = graph.op("Gather", graph.slice(x, 1, forward_features, END), 0, axis=2)
    return graph.op("Concat", last, first, axis=1)


WRITERS: Writers = {
    **dict.fromkeys(_KINDS, _recurrent),
    nn.Bidirectional: _bidirectional,
    nn.LastStep: _last_step,
}
