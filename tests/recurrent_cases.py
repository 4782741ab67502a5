"""Random problems for the recurrent ops, and a way to get all their results and gradients."""

import numpy as np
from support import normal, trainable

from lamella import ops

#: For each cell: its op with its options, and its number of gates.
CELLS = {
    "rnn": (ops.rnn, {}, 1),
    "rnn_relu": (ops.rnn, {"activation": "relu"}, 1),
    "lstm": (ops.lstm, {}, 4),
    "gru": (ops.gru, {}, 3),
    "gru_reset_before": (ops.gru, {"reset_after": False}, 3),
}


def problem(cell, batch, features, hidden, time, *, bias=True, state=True, seed=0):
    """The arrays that the cell takes, by name."""
    units = CELLS[cell][2] * hidden
    shapes = {"x": (batch, features, time), "weight": (units, features)}
    shapes["recurrent_weight"] = (units, hidden)
    if bias:
        shapes |= {"bias": (units,)} | ({"recurrent_bias": (hidden,)} if cell == "gru" else {})
    if state:
        shapes |= {"h": (batch, hidden)} | ({"c": (batch, hidden)} if cell == "lstm" else {})
    rng = np.random.default_rng(seed)
    scales = {"weight": features**-0.5, "recurrent_weight": 0.7 * hidden**-0.5}
    return {
        name: (rng.normal(size=shape) * scales.get(name, 1)).astype(np.float32)
        for name, shape in shapes.items()
    }


def run(cell, arrays, **options):
    """The output and the final states, by name."""
    function, fixed, _ = CELLS[cell]
    arrays = dict(arrays)
    h, c = arrays.pop("h", None), arrays.pop("c", None)
    y, state = function(**arrays, state=h if c is None else (h, c), **fixed | options)
    return {"y": y, "h": state[0], "c": state[1]} if cell == "lstm" else {"y": y, "h": state}


def delta_for(name, shape):
    return normal(*shape, seed=ord(name))


def results(cell, arrays, dtype=np.float32, *, through="yhc", fixed=(), **options):
    """The results, and the gradients that reach all but `fixed` from the results in `through`."""
    leaves = {name: trainable(values, dtype) for name, values in arrays.items()}
    for name in fixed:
        leaves[name].requires_grad = False
    outputs = run(cell, leaves, **options)
    used = [(name, value) for name, value in outputs.items() if name in through]
    sum((value * delta_for(name, value.shape)).sum() for name, value in used).backward()
    gradients = {f"d{name}": np.array(leaf.grad) for name, leaf in leaves.items()}
    return {name: value.numpy() for name, value in outputs.items()} | gradients
