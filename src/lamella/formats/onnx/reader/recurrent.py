"""Readers of RNN, LSTM and GRU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.onnx.conventions import GATES, PEEPHOLES, RECURRENT_ACTIVATIONS, in_blocks
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import Missing, Operation
from lamella.formats.onnx.reader.sizes import constant_size, in_trial
from lamella.formats.onnx.reader.slicing import check_whole_lengths
from lamella.formats.onnx.reader.tensors import Tensor, group_of, has_batch, without_batch
from lamella.formats.refusals import UnsupportedError

LAYERS: dict[str, Any] = {"RNN": nn.RNN, "LSTM": nn.LSTM, "GRU": nn.GRU}
_ROLES = {
    "RNN": {"activation": "Tanh"},
    "LSTM": {"gate_activation": "Sigmoid", "activation": "Tanh", "cell_activation": "Tanh"},
    "GRU": {"gate_activation": "Sigmoid", "activation": "Tanh"},
}
_NAMES = {theirs.lower(): ours for ours, (theirs, _) in RECURRENT_ACTIVATIONS.items()}
#: The value of an input that only gives the lengths of sequences, which a mask does here.
LENGTHS = Missing("an input that gives the lengths of sequences")
LENGTHS_POSITION = 4


def as_sequence(net: Net, x: Tensor) -> Tensor:
    """x, which is (time, batch, features) in ONNX, as (features, time)."""
    time, batch, features = x.axes
    if has_batch(time) or without_batch(batch):
        raise FormatError(
            f"it takes axis 1 of {x.shape} as the batch, and that is not the model's batch; if the "
            "file's inputs have time first, give lm.load batch_axis=1, and the model your data "
            "with the batch first"
        )
    return net.laid_out(x, [features, time])


def cell_weights(
    kind: str, kernel: Buffer, recurrent: Buffer, biases: Any, reset_after: bool
) -> Any:
    """A layer's weights, from ONNX's order of gates. `biases` has two rows, or is None."""
    order, hidden = np.argsort(GATES[kind]).tolist(), recurrent.shape[1]
    weights = {"weight": in_blocks(kernel, order), "recurrent_weight": in_blocks(recurrent, order)}
    if biases is not None:
        first, second = biases.astype(np.float64)
        if reset_after:
            weights["recurrent_bias"] = second[-hidden:].copy()
            second[-hidden:] = 0
        weights["bias"] = in_blocks(first + second, order)
    return weights


def last_state(net: Net, y: Tensor) -> Tensor:
    """The state that a recurrent layer ends in, as (batch, features)."""
    layer = y.symbol.layer
    last = net.apply(nn.LastStep(backward=layer.hidden if layer.reverse else 0), y)
    return replace(last, layout=y.layout[:1], axes=y.axes[1:])


def _activations(op: Operation, directions: int) -> list[dict[str, Any]]:
    roles = _ROLES[op.kind]
    names = op.get("activations", [*roles.values()] * directions)
    given = [iter(op.get(f"activation_{key}", ())) for key in ("alpha", "beta")]
    settings: list[Any] = []
    for name in names:
        if (ours := _NAMES.get(name.lower())) is None:
            raise UnsupportedError(f"the activation {name} is not supported")
        defaults = RECURRENT_ACTIVATIONS[ours][1]
        numbers = tuple(next(each, usual) for each, usual in zip(given, defaults, strict=False))
        if ours == "identity" and numbers != defaults:
            raise UnsupportedError("the activation Affine is supported only as the identity")
        settings.append((ours, *numbers) if numbers and ours != "identity" else ours)
    if len(settings) < len(roles) * directions:
        raise FormatError(f"it needs {len(roles) * directions} activations, got {len(settings)}")
    return [dict(zip(roles, settings[n * len(roles) :], strict=False)) for n in range(directions)]


def _check_initial_state(net: Net, states: Sequence[Any]) -> None:
    for state in (in_trial(state, 0) for state in states if state is not None):
        if not isinstance(state, Tensor):
            net.budget.charge(state.size)
        if isinstance(state, Tensor) or state.any():
            raise UnsupportedError("its initial state must be zero")


def _stacked_directions(net: Net, ys: Sequence[Tensor]) -> Tensor:
    """The directions' results, with a new axis in front for the direction."""
    y, directions = ys[0], group_of(constant_size(len(ys)))
    y = net.apply(nn.Concat(), *ys) if directions else y
    return replace(y, layout=(directions + y.layout[0], *y.layout[1:]), axes=(directions, *y.axes))


def _recurrent(net: Net, op: Operation) -> list[Any]:
    kind, batch_first = op.kind, op.choice("layout", 0, 1)
    direction = op.choice("direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    op.choice("input_forget", 0)
    op.choice("clip", None)
    _check_initial_state(net, op.inputs[5:7])
    kernel, recurrent, biases = op.weight(1, "W"), op.weight(2, "R"), op.constant(3, "B")
    peepholes, reset_after = op.constant(7, "P"), bool(op.get("linear_before_reset"))
    hidden = op.get("hidden_size", recurrent.shape[-1])
    if recurrent.shape != (len(reversals), len(GATES[kind]) * hidden, hidden):
        raise FormatError(f"its R of shape {recurrent.shape} does not fit {hidden} hidden units")
    x = as_sequence(net, op.inputs[0].transposed([1, 0, 2]) if batch_first else op.inputs[0])
    if (lengths := op.input(LENGTHS_POSITION)) is not None and lengths is not LENGTHS:
        check_whole_lengths(lengths, x.sizes[0])
    ys = []
    for n, options in enumerate(_activations(op, len(reversals))):
        bias = None if biases is None else biases[n].reshape(2, -1)
        weights = cell_weights(kind, kernel[n], recurrent[n], bias, reset_after)
        if kind == "GRU":
            options["reset_after"] = reset_after
        if peepholes is not None:
            options["peepholes"] = True
            weights["peephole_weight"] = peepholes[n].reshape(3, -1)[PEEPHOLES]
        layer = LAYERS[kind](hidden, bias=bias is not None, reverse=reversals[n], **options)
        layer = net.shared(layer, (kernel, recurrent, biases, peepholes))
        ys.append(net.apply_resizing(layer, x, {2: 1}, **weights))
    steps = _stacked_directions(net, ys).transposed([2, 1, 0, 3] if batch_first else [1, 0, 2, 3])
    state = _stacked_directions(net, [last_state(net, y) for y in ys])
    final = state.transposed([1, 0, 2]) if batch_first else state
    return [steps, final, Missing("the cell state of an LSTM")]


READERS: Readers = dict.fromkeys(LAYERS, _recurrent)
