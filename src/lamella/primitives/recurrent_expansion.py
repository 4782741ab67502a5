"""A recurrent cell unrolled into plain ops, for derivatives beyond the first.

The states and gates that the tuned gradient reads from its trace are on the tape here.
"""

from collections.abc import Sequence
from functools import partial

from lamella.core.array import Array
from lamella.core.execute import call
from lamella.primitives.elementwise import Add, Multiply, Subtract, Where, like
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Concat, Slice, Transpose
from lamella.primitives.recurrent_cells import Cell, GRUCell, LSTMCell
from lamella.primitives.reduce import Broadcast

_plus, _times = partial(call, Add()), partial(call, Multiply())
#: (x, weight): x @ weight.T
_product = partial(call, MatMul(transpose_b=True))


def unrolled(
    cell: Cell,
    times: range,
    x: Array,
    weight: Array,
    recurrent: Array,
    bias: Array | None,
    extra: Array | None,
    mask: Array | None,
    *initial: Array | None,
) -> list[Array]:
    """The output sequence and the final states, from the inputs of a `Recurrence`."""
    (batch, _, count), hidden, zero = x.shape, recurrent.shape[1], like(x, 0)
    blank = call(Broadcast((batch, hidden)), zero)
    states = [blank if state is None else state for state in initial[: cell.state_count]]
    if not count:
        return [call(Broadcast((batch, hidden, 0)), zero), *states]
    steps = call(Transpose((2, 0, 1)), x)
    if mask is not None:
        mask = call(Transpose((1, 0)), mask).reshaped((count, batch, 1))
        steps = call(Where(), mask, steps, zero)
    driven = _product(steps, weight)
    drives = _rows(driven if bias is None else _plus(driven, bias))
    real = None if mask is None else _rows(mask)
    outputs = [blank] * count
    for t in times:
        new = _step(cell, drives[t], states, recurrent, extra)
        outputs[t] = new[0]
        if real is not None:
            outputs[t] = call(Where(), real[t], new[0], zero)
            new = [call(Where(), real[t], *pair) for pair in zip(new, states, strict=True)]
        states = new
    sequence = call(Concat(0), *[y.reshaped((1, batch, hidden)) for y in outputs])
    return [call(Transpose((1, 2, 0)), sequence), *states]


def _step(
    cell: Cell, driven: Array, states: Sequence[Array], recurrent: Array, extra: Array | None
) -> list[Array]:
    if isinstance(cell, LSTMCell):
        return _lstm(cell, _plus(driven, _product(states[0], recurrent)), states[1], extra)
    if isinstance(cell, GRUCell):
        return [_gru(cell, driven, states[0], recurrent, extra)]
    return [call(cell.activation.op, _plus(driven, _product(states[0], recurrent)))]


def _lstm(cell: LSTMCell, total: Array, c: Array, peepholes: Array | None) -> list[Array]:
    to_i, to_f, to_g, to_o = _split(total, 1, 4)
    weights = None if peepholes is None else _rows(peepholes)

    def gate(x: Array, slot: int, seen: Array) -> Array:
        x = x if weights is None else _plus(x, _times(weights[slot], seen))
        return call(cell.gate_activation.op, x)

    c = _plus(_times(gate(to_f, 1, c), c), _times(gate(to_i, 0, c), call(cell.activation.op, to_g)))
    return [_times(gate(to_o, 2, c), call(cell.cell_activation.op, c)), c]


def _gru(cell: GRUCell, driven: Array, h: Array, recurrent: Array, bias: Array | None) -> Array:
    (to_r, to_z, to_n), (for_r, for_z, for_n) = _split(driven, 1, 3), _split(recurrent, 0, 3)
    r = call(cell.gate_activation.op, _plus(to_r, _product(h, for_r)))
    z = call(cell.gate_activation.op, _plus(to_z, _product(h, for_z)))
    if cell.reset_after:
        product = _product(h, for_n)
        product = _times(r, product if bias is None else _plus(product, bias))
    else:
        product = _product(_times(r, h), for_n)
    n = call(cell.activation.op, _plus(to_n, product))
    return _plus(n, _times(z, call(Subtract(), h, n)))


def _split(x: Array, axis: int, parts: int) -> list[Array]:
    size = x.shape[axis] // parts
    return [call(Slice.along(x.shape, axis, n * size, (n + 1) * size), x) for n in range(parts)]


def _rows(x: Array) -> list[Array]:
    """By halving, since the gradient of each slice is as large as what it was cut from."""
    count = x.shape[0]
    if count == 1:
        return [x.reshaped(x.shape[1:])]
    halves = (Slice.along(x.shape, 0, 0, count // 2), Slice.along(x.shape, 0, count // 2, count))
    return [row for half in halves for row in _rows(call(half, x))]
