"""The recurrent layers, with any number of layers and directions, and their single cells."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lamella import ops
from lamella.aten.converters.joining import joined
from lamella.aten.converters.noise import dropout
from lamella.aten.converters.products import linear
from lamella.aten.converters.views import chunk, permuted, selected, sliced
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import filled, require_floats
from lamella.autograd.variable import Variable

#: Of (x, the states, whether it runs backward, a mask, its weights): y and the last states.
_Direction = Callable[..., Sequence[Variable]]


def _plain(
    activation: Any, x: Variable, states: Any, reverse: bool, mask: Any, *weights: Variable
) -> Any:
    bias = weights[2] + weights[3] if weights[2:] else None
    settings: Any = {"state": states[0], "reverse": reverse, "activation": activation}
    return ops.rnn(x, weights[0], weights[1], bias, mask=mask, **settings)


def _lstm(x: Variable, states: Any, reverse: bool, mask: Any, *weights: Variable) -> Any:
    bias = weights[2] + weights[3] if weights[2:] else None
    y, last = ops.lstm(x, weights[0], weights[1], bias, state=states, mask=mask, reverse=reverse)
    return y, *last


def _projected_lstm(x: Variable, states: Any, reverse: bool, mask: Any, *weights: Variable) -> Any:
    """No kernel has the projection, so this goes step by step."""
    require(mask is None, "an LSTM with a projection takes no packed sequence")
    *own, projection = weights
    (h, c), outputs, order = states, [], -1 if reverse else 1
    for step in range(x.shape[2])[::order]:
        h, c = _lstm_cell(selected(x, 2, step), (h, c), *(*own, None, None)[:4])
        outputs.append(h := linear(h, projection, None))
    return ops.stack(outputs[::order], 2), h, c


def _gru(x: Variable, states: Any, reverse: bool, mask: Any, *weights: Variable) -> Any:
    bias = inner = None
    if weights[2:]:
        # The recurrent bias of the two gates joins the other. The reset gate acts on the rest.
        hidden = weights[1].shape[1]
        gates, inner = sliced(weights[3], 0, 0, 2 * hidden), sliced(weights[3], 0, 2 * hidden, None)
        bias = weights[2] + joined([gates, filled([hidden], 0, x.dtype)], 0)
    settings: Any = {"recurrent_bias": inner, "state": states[0], "reverse": reverse}
    return ops.gru(x, weights[0], weights[1], bias, mask=mask, **settings)


def _stacked(
    direction: _Direction, mask: Any, x: Variable, first: Any, weights: Any, *settings: Any
) -> Any:
    biased, layers, p, train, both_ways, batch_first = settings
    states = first if isinstance(first, tuple) else (first,)
    require_floats(x, *states, *weights)
    ways = 1 + both_ways
    count = len(weights) // (layers * ways)
    if count > (4 if biased else 2):
        prefer(False, "Lamella has no kernel for an LSTM with a projection")
        direction = _projected_lstm
    x, finals = permuted(x, (0, 2, 1) if batch_first else (1, 2, 0)), []
    for layer in range(layers):
        outputs = []
        for at in range(layer * ways, (layer + 1) * ways):
            own = [selected(state, 0, at) for state in states]
            cell = weights[at * count : (at + 1) * count]
            y, *last = direction(x, own, at % ways == 1, mask, *cell)
            outputs.append(y)
            finals.append(last)
        x = dropout(joined(outputs, 1), p, train and layer + 1 < layers)
    y = permuted(x, (0, 2, 1) if batch_first else (2, 0, 1))
    return [y, *(partial(ops.stack, parts) for parts in zip(*finals, strict=True))]


_DIRECTIONS: dict[str, _Direction] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": partial(_plain, "tanh"),
    "rnn_relu": partial(_plain, "relu"),
}
for _kind, _direction in _DIRECTIONS.items():
    converts(f"{_kind}.input")(partial(_stacked, _direction, None))
    # For a packed sequence: its mask, (batch, time), and then the same arguments.
    converts(f"lamella.masked_{_kind}")(partial(_stacked, _direction))


def _sums(x: Variable, h: Variable, weights: Sequence[Any]) -> tuple[Variable, Variable]:
    """What a cell's input and its state give to the gates."""
    return linear(x, weights[0], weights[2]), linear(h, weights[1], weights[3])


@converts("lstm_cell")
def _lstm_cell(x: Variable, states: Sequence[Variable], *weights: Any) -> list[Variable]:
    driven, fed_back = _sums(x, states[0], weights)
    write, keep, new, show = (gate() for gate in chunk(fed_back + driven, 4, -1))
    c = ops.sigmoid(keep) * states[1] + ops.sigmoid(write) * ops.tanh(new)
    return [ops.sigmoid(show) * ops.tanh(c), c]


@converts("gru_cell")
def _gru_cell(x: Variable, h: Variable, *weights: Any) -> Variable:
    driven, fed_back = ([gate() for gate in chunk(y, 3, -1)] for y in _sums(x, h, weights))
    reset, keep = (ops.sigmoid(driven[gate] + fed_back[gate]) for gate in (0, 1))
    new = ops.tanh(driven[2] + reset * fed_back[2])
    return (h - new) * keep + new


def _plain_cell(
    activation: Callable[..., Variable], x: Variable, h: Variable, *weights: Any
) -> Any:
    driven, fed_back = _sums(x, h, weights)
    return activation(fed_back + driven)


converts("rnn_tanh_cell")(partial(_plain_cell, ops.tanh))
converts("rnn_relu_cell")(partial(_plain_cell, ops.relu))
