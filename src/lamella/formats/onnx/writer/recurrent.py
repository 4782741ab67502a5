"""The writer of recurrences."""

from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, INT32
from lamella.formats.onnx.conventions import in_blocks
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.formats.onnx.writer.steps import counts, is_packed, packed, take_steps, unpacking
from lamella.onnx.operators.recurrent import GATES, PEEPHOLES, RECURRENT_ACTIVATIONS
from lamella.primitives.recurrent import Recurrence
from lamella.primitives.recurrent_cells import Cell, GRUCell, LSTMCell

_ROLES = ("gate_activation", "activation", "cell_activation")
# With those that are a special case of one that ONNX has.
_ACTIVATIONS = RECURRENT_ACTIVATIONS | {"abs": ("LeakyRelu", (-1.0,))}


def has_recurrence(op: Recurrence, x: Spec, *_: Spec | None) -> bool:
    """Any other is unrolled, which only a fixed length allows."""
    return x.dtype == FLOAT32 and all(item.name in _ACTIVATIONS for item in _activations(op.cell))


def _activations(cell: Cell) -> list[Any]:
    return [getattr(cell, role) for role in _ROLES if hasattr(cell, role)]


def _attributes(op: Recurrence, hidden: int) -> dict[str, Any]:
    found: dict[str, Any] = {
        "hidden_size": hidden,
        "direction": "reverse" if op.reverse else "forward",
    }
    for activation in _activations(op.cell):
        name, defaults = _ACTIVATIONS[activation.name]
        keys = ("activations", "activation_alpha", "activation_beta")
        for key, value in zip(keys, (name, *(activation.numbers or defaults)), strict=False):
            found.setdefault(key, []).append(value)
    if isinstance(op.cell, GRUCell):
        found["linear_before_reset"] = int(op.cell.reset_after)
    return found


def _recurrence(graph: Graph, op: Recurrence, x: Tensor, *others: Any) -> list[Tensor]:
    weight, recurrent, bias, extra, mask, *initial = others
    kind = {LSTMCell: "LSTM", GRUCell: "GRU"}.get(type(op.cell), "RNN")
    rows, hidden = graph.call["recurrent"].spec.shape
    initial = initial[: op.cell.state_count]

    # Nodes put the gates in ONNX's order, so that the file holds the weights as the model does.
    def reordered(values: Tensor) -> Tensor:
        order = in_blocks(np.arange(rows), GATES[kind]).tolist()
        return (values.op("Gather", order) if kind != "RNN" else values).unsqueezed([0])

    second = graph.tensor(np.zeros(rows), x.dtype)
    biases = peepholes = None
    if extra and kind == "GRU":
        second = second.sliced(0, 0, -hidden).op("Concat", extra, axis=0)
    elif extra:
        peepholes = extra.op("Gather", PEEPHOLES).reshaped([1, 3 * hidden])
    if bias or (extra and kind == "GRU"):
        first = reordered(bias or graph.tensor(np.zeros(rows), x.dtype))
        biases = first.op("Concat", second.unsqueezed([0]), axis=1)
    scattered = mask and not is_packed(graph, graph.call["mask"])
    if scattered:
        x = take_steps(x, 3, 2, packed(graph, mask, graph.shape[2])[0])
    # Without any step, onnxruntime would end the process.
    inputs = [
        graph.with_a_step(x, 2).transposed([2, 0, 1]),
        reordered(weight),
        reordered(recurrent),
        biases,
    ]
    inputs += [mask and counts(mask).squeezed([1]).astype(INT32)]
    inputs += [*(state and state.unsqueezed([0]) for state in initial), peepholes]
    y, *final = graph.add(kind, inputs, [x.dtype] * (1 + len(initial)), _attributes(op, hidden))
    y, final = y.squeezed([1]).transposed([1, 2, 0]), [state.squeezed([0]) for state in final]
    if empty := graph.may_be_empty(length := graph.shape[2]):
        y = y.sliced(2, 0, length)
    if mask or empty:  # ONNX does not say what a sample without steps ends in.
        real = (counts(mask) if mask else graph.size(length)) > 0
        final = [real.where(end, start or 0) for end, start in zip(final, initial, strict=True)]
    y = take_steps(y, 3, 2, unpacking(mask)) if scattered else y
    return [y, *final][not op.sequence :]


WRITERS: Writers = {Recurrence: _recurrence}
