"""RNN, LSTM and GRU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella import aten, ops
from lamella.core.errors import FormatError
from lamella.onnx.calls import Call, operator
from lamella.onnx.operation import Operation
from lamella.onnx.values import Value, concat, stacked_alike

#: For each of ONNX's blocks of weights, which of ours it is. Its LSTM has i, o, f, g and its GRU
#: z, r, n.
GATES = {"RNN": [0], "LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}
PEEPHOLES = [0, 2, 1]
#: ONNX's names for the activations of recurrent layers, with the defaults of their numbers.
RECURRENT_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "tanh": ("Tanh", ()),
    "sigmoid": ("Sigmoid", ()),
    "relu": ("Relu", ()),
    "softsign": ("Softsign", ()),
    "softplus": ("Softplus", ()),
    "hard_sigmoid": ("HardSigmoid", (0.2, 0.5)),
    "leaky_relu": ("LeakyRelu", (0.01,)),
    "elu": ("Elu", (1.0,)),
    "identity": ("Affine", (1.0, 0.0)),
}
_NAMES = {theirs.lower(): ours for ours, (theirs, _) in RECURRENT_ACTIVATIONS.items()}
_ROLES = {
    "RNN": {"activation": "Tanh"},
    "LSTM": {"gate_activation": "Sigmoid", "activation": "Tanh", "cell_activation": "Tanh"},
    "GRU": {"gate_activation": "Sigmoid", "activation": "Tanh"},
}


def directions_of(op: Operation) -> list[dict[str, Any]]:
    """The options of a layer for each direction."""
    direction = op.choice("direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    op.choice("input_forget", 0)
    op.choice("clip", None)
    roles = _ROLES[op.kind]
    names = op.get("activations", [*roles.values()] * len(reversals))
    given = [iter(op.get(f"activation_{key}", ())) for key in ("alpha", "beta")]
    settings: list[Any] = []
    for name in names:
        if (ours := _NAMES.get(name.lower())) is None:
            raise FormatError(f"the activation {name} is not supported")
        defaults = RECURRENT_ACTIVATIONS[ours][1]
        numbers = tuple(next(each, usual) for each, usual in zip(given, defaults, strict=False))
        if ours == "identity" and numbers != defaults:
            raise FormatError("the activation Affine is supported only as the identity")
        settings.append((ours, *numbers) if numbers and ours != "identity" else ours)
    if len(settings) < (count := len(roles) * len(reversals)):
        raise FormatError(f"it needs {count} activations, got {len(settings)}")
    own = {"reset_after": bool(op.get("linear_before_reset"))} if op.kind == "GRU" else {}
    return [
        dict(zip(roles, settings[n * len(roles) :], strict=False), reverse=reverse, **own)
        for n, reverse in enumerate(reversals)
    ]


@aten.converts("lamella.recurrent")
def _cell(kind: str, x: Any, weights: Any, states: Any, options: Any) -> Any:
    if kind == "LSTM":
        y, last = ops.lstm(x, *weights, state=states, **dict(options))
        return y, *last
    return {"RNN": ops.rnn, "GRU": ops.gru}[kind](x, *weights, state=states[0], **dict(options))


def _reordered(weights: Value, order: Sequence[int]) -> Value:
    rows = weights.shape[0] // len(order)
    return concat([weights.sliced(0, n * rows, (n + 1) * rows) for n in order], 0)


@operator(*GATES)
def _recurrent(call: Call, x: Value, kernel: Value, inner: Value, *_: Any) -> list[Value]:
    batch_first, order = call.choice("layout", 0, 1), np.argsort(GATES[call.kind]).tolist()
    biases, lengths, peepholes = call.input(3), call.input(4), call.input(7)
    hidden = call.choice("hidden_size", inner.shape[-1])
    x = x.transpose(0, 2, 1) if batch_first else x.transpose(1, 2, 0)
    mask = lengths and call.builder.arange(x.shape[2]) < lengths.unsqueeze(1)
    zeros = call.builder.constant(0, x.dtype).broadcast_to((x.shape[0], hidden))
    results = []
    for n, options in enumerate(directions_of(call)):
        weights = [_reordered(w.at(0, n), order) for w in (kernel, inner)]
        if biases:
            first, second = (
                biases.at(0, n).reshape(2, inner.shape[1]).at(0, row) for row in (0, 1)
            )
            if options.get("reset_after"):
                options["recurrent_bias"] = second.sliced(0, -hidden, None)
                second = second.sliced(0, 0, -hidden).each("constant_pad_nd", (0, hidden), 0)
            weights.append(_reordered(first + second, order))
        if peepholes:
            options["peephole_weight"] = _reordered(
                peepholes.at(0, n).reshape(3, hidden), PEEPHOLES
            )
        given = map(call.input, (5, 6) if call.kind == "LSTM" else (5,))
        states = [state.at(batch_first, n) if state else zeros for state in given]
        results.append(_run(call.kind, x, weights, states, mask, options))
    steps, *last = (concat([y.unsqueeze(1) for y in ys], 1) for ys in zip(*results, strict=True))
    if batch_first:
        return [steps.transpose(0, 3, 1, 2), *last]
    return [steps.transpose(3, 1, 0, 2), *(state.transpose(1, 0, 2) for state in last)]


def _run(
    kind: str, x: Value, weights: list[Value], states: list[Value], mask: Any, options: Any
) -> list[Value]:
    if any(isinstance(w, Value) and w.stack for w in (*weights, *options.values())):
        raise FormatError("its weights depend on the data, which needs a free batch size")
    given = stacked_alike([x, *states, *([mask] if mask else [])])
    stack = given[0].stack
    x, *rest = (y.unstacked() if stack else y for y in given)
    settings = [*options.items(), ("mask", rest.pop() if mask else None)]
    args = kind, x, weights, rest, settings
    results: list[Value] = x.builder.call("lamella.recurrent", *args, results=1 + len(rest))
    x.builder.count_work(results[0], (weights[0].size + weights[1].size) / weights[1].shape[1])
    return [y.restacked(stack) if stack else y for y in results]
