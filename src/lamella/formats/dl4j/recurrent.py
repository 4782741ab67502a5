"""DL4J's recurrent layers."""

from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.dl4j.activations import cell_activation, with_dropout
from lamella.formats.dl4j.configuration import Settings
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.refusals import UnsupportedError

Weights = dict[str, Buffer]

KINDS = ("LSTM", "GravesLSTM", "SimpleRnn")
# DL4J stores the candidate and then the forget, output and input gates. Ours are i, f, g, o.
_GATES = [3, 1, 0, 2]
# Its peepholes are those of the forget, output and input gates. Ours are i, f, o.
_PEEPHOLES = [2, 0, 1]
_MERGES = {"CONCAT": "concat", "ADD": "sum", "MUL": "multiply", "AVERAGE": "average"}


def _layer(context: Context, settings: Settings) -> tuple[Any, Weights]:
    inputs, hidden = settings.integer("nin"), settings.integer("nout")
    activation = cell_activation(settings, "activationFn", "tanh")
    if settings.kind == "SimpleRnn":
        if not settings.flag("useBias", True):
            raise UnsupportedError("useBias=false is not supported")
        return nn.RNN(hidden, activation=activation), {
            "weight": context.take(hidden, inputs),
            "recurrent_weight": context.take(hidden, hidden),
            "bias": context.take(hidden),
        }
    # A matrix in Fortran's order is its transpose in ours.
    weights: Weights = {
        "weight": context.take(4, hidden, inputs)[_GATES].reshape(-1, inputs),
        "recurrent_weight": context.take(4, hidden, hidden)[_GATES].reshape(-1, hidden),
    }
    if peepholes := settings.kind.startswith("Graves"):
        weights["peephole_weight"] = context.take(3, hidden)[_PEEPHOLES]
    weights["bias"] = context.take(4, hidden)[_GATES].ravel()
    gate = cell_activation(settings, "gateActivationFn", "sigmoid")
    layer = nn.LSTM(hidden, activation=activation, gate_activation=gate, peepholes=peepholes)
    return layer, weights


def unidirectional(context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, 1)
    layer, weights = _layer(context, settings)
    return Value(context.add(layer, x.symbol, **weights), x.channels_last)


def graves_bidirectional(context: Context, settings: Settings, x: Value) -> Value:
    return _both_directions(context, settings, settings, "sum", x)


def bidirectional(context: Context, settings: Settings, x: Value) -> Value:
    forward, backward = settings.part("fwd"), settings.part("bwd")
    merge = _MERGES[checks.choice("mode", settings.get("mode", "CONCAT"), _MERGES)]
    # Imports from Keras ask for the two final states in this way.
    if last_step := forward.kind == backward.kind == "LastTimeStep":
        forward, backward = forward.part("underlying"), backward.part("underlying")
    if forward.kind not in KINDS or backward.kind != forward.kind:
        raise UnsupportedError(f"a {forward.kind} inside it is not supported")
    x = with_dropout(context, forward, x)
    y = _both_directions(context, forward, backward, merge, x, last_step)
    context.check_read(forward)
    context.check_read(backward.without_dropout())
    return y


def _both_directions(
    context: Context,
    forward: Settings,
    backward: Settings,
    merge: str,
    x: Value,
    last_step: bool = False,
) -> Value:
    x = context.arranged(x, forward, 1)
    layer, forward_weights = _layer(context, forward)
    backward_layer, backward_weights = _layer(context, backward)
    if backward_layer.config() != layer.config():
        raise FormatError("its two directions differ in their settings")
    weights = {f"forward_layer.{key}": values for key, values in forward_weights.items()}
    weights |= {f"backward_layer.{key}": values for key, values in backward_weights.items()}
    y = context.add(nn.Bidirectional(layer, merge, last_step=last_step), x.symbol, **weights)
    return Value(y, x.channels_last and not last_step)
