"""Readers of RNN, LSTM and GRU, and of Loop, as which Keras exports most recurrent layers.

A loop's body is run in NumPy on random steps, at the start and at the end of a sequence. It is read
as a recurrent layer only if that layer, given the loop's weights, has the same answers.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.onnx.conventions import in_blocks
from lamella.formats.onnx.reader.movement import check_whole_lengths
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import Missing, Operation, in_running_order
from lamella.formats.onnx.reader.sizes import constant_size, in_trial
from lamella.formats.onnx.reader.tensors import Tensor, group_of, has_batch, without_batch
from lamella.formats.refusals import UnsupportedError
from lamella.onnx.folding import FOLDS, fold_constants
from lamella.onnx.operators.recurrent import GATES, PEEPHOLES, directions_of

LAYERS: dict[str, Any] = {"RNN": nn.RNN, "LSTM": nn.LSTM, "GRU": nn.GRU}
#: The value of an input that only gives the lengths of sequences, which a mask does here.
LENGTHS = Missing("an input that gives the lengths of sequences")
LENGTHS_POSITION = 4
_LOOP_STEPS = 4
_MOST_NODES, _MOST_WEIGHTS = 500, 6
_LOOP_ACTIVATIONS = ("tanh", "relu", "identity", "sigmoid", "softsign", "softplus", "elu")
_LOOP_GATES = ("sigmoid", ("hard_sigmoid", 1 / 6, 0.5), ("hard_sigmoid", 0.2, 0.5))
_UNKNOWN_LOOP = (
    "a loop is read only if it is a Keras SimpleRNN, LSTM or GRU without a mask or a state"
)


def _as_sequence(net: Net, x: Tensor) -> Tensor:
    """x, which is (time, batch, features) in ONNX, as (features, time)."""
    time, batch, features = x.axes
    if has_batch(time) or without_batch(batch):
        raise FormatError(
            f"it takes axis 1 of {x.shape} as the batch, and that is not the model's batch; if the "
            "file's inputs have time first, give lm.load batch_axis=1, and the model your data "
            "with the batch first"
        )
    return net.laid_out(x, [features, time])


def _cell_weights(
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


def _last_state(net: Net, y: Tensor) -> Tensor:
    """The state that a recurrent layer ends in, as (batch, features)."""
    layer = y.symbol.layer
    last = net.apply(nn.LastStep(backward=layer.hidden if layer.reverse else 0), y)
    return replace(last, layout=y.layout[:1], axes=y.axes[1:])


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
    directions = directions_of(op)
    _check_initial_state(net, op.inputs[5:7])
    kernel, recurrent, biases = op.weight(1, "W"), op.weight(2, "R"), op.constant(3, "B")
    peepholes = op.constant(7, "P")
    hidden = op.get("hidden_size", recurrent.shape[-1])
    if recurrent.shape != (len(directions), len(GATES[kind]) * hidden, hidden):
        raise FormatError(f"its R of shape {recurrent.shape} does not fit {hidden} hidden units")
    x = _as_sequence(net, op.inputs[0].transposed([1, 0, 2]) if batch_first else op.inputs[0])
    if (lengths := op.input(LENGTHS_POSITION)) is not None and lengths is not LENGTHS:
        check_whole_lengths(lengths, x.sizes[0])
    ys = []
    for n, options in enumerate(directions):
        bias = None if biases is None else biases[n].reshape(2, -1)
        weights = _cell_weights(
            kind, kernel[n], recurrent[n], bias, options.get("reset_after", False)
        )
        if peepholes is not None:
            options["peepholes"] = True
            weights["peephole_weight"] = peepholes[n].reshape(3, -1)[PEEPHOLES]
        layer = LAYERS[kind](hidden, bias=bias is not None, **options)
        layer = net.shared(layer, (kernel, recurrent, biases, peepholes))
        ys.append(net.apply_resizing(layer, x, {2: 1}, **weights))
    steps = _stacked_directions(net, ys).transposed([2, 1, 0, 3] if batch_first else [1, 0, 2, 3])
    state = _stacked_directions(net, [_last_state(net, y) for y in ys])
    final = state.transposed([1, 0, 2]) if batch_first else state
    return [steps, final, Missing("the cell state of an LSTM")]


class _Unrolled:
    """A few iterations of the loop, in one trial, on its first or its last steps."""

    def __init__(self, net: Net, op: Operation, x: Tensor, trial: int, at_end: bool) -> None:
        self._net, self._body = net, op.get("body")
        self._nodes = in_running_order(self._body)
        data = _random(net, [size[trial] for size in x.sizes])

        def concrete(value: Any) -> Any:
            array = data if isinstance(value, Tensor) else in_trial(value, trial)
            is_weight = isinstance(array, np.ndarray) and array.dtype == np.float32
            return array.astype(np.float64) if is_weight and 0 not in array.strides else array

        self.scope = {name: concrete(value) for name, value in op.captured.items()}
        self.scope |= {
            item.name: concrete(net.array_reader.read(item)) for item in self._body.initializer
        }
        trip_count, keep_going, *states = map(concrete, op.inputs)
        #: The initial values of its loop-carried dependencies.
        self.states = list(states)
        total = len(data)
        first = max(total - _LOOP_STEPS, 0) if at_end else 0
        if first:
            later = self._iterate(0, states)[1:]
            states = [
                start + first if start.dtype.kind == "i" and np.all(after == start + 1) else start
                for start, after in zip(states, later, strict=False)
            ]
        self.steps = data[first : first + _LOOP_STEPS]
        iterations = []
        for iteration in range(first, first + len(self.steps)):
            if keep_going is not None and not keep_going:
                raise UnsupportedError(_UNKNOWN_LOOP)
            condition, *results = self._iterate(iteration, states)
            keep_going, states = None if keep_going is None else condition, results[: len(states)]
            iterations.append(results)
        stops = trip_count == total or (keep_going is not None and not keep_going)
        if (trip_count is not None and trip_count < total) or (at_end and not stops):
            raise UnsupportedError(_UNKNOWN_LOOP)
        #: For each output of the loop, its value after each iteration.
        self.outputs = list(zip(*iterations, strict=True))

    def _iterate(self, number: int, states: Sequence[Any]) -> list[Any]:
        given = [np.array(number), np.array(True), *states]
        names = [item.name for item in self._body.input]
        values = {"": None, **self.scope, **dict(zip(names, given, strict=True))}
        for node in self._nodes:
            inputs = [values[name] for name in node.input]
            op = Operation(node, inputs, self._net.opset, self._net.array_reader)
            if op.kind not in FOLDS:
                raise UnsupportedError(_UNKNOWN_LOOP)
            values.update(zip(node.output, fold_constants(op, self._net.budget), strict=False))
        return [values[item.name] for item in self._body.output]

    def gives(self, output: int, wanted: Buffer) -> bool:
        found = self.outputs[output]
        return found[0].shape == wanted[0].shape and np.allclose(found, wanted, 1e-5, 1e-6)


def _random(net: Net, shape: Sequence[int]) -> Buffer:
    """Steps that overlap in memory, since a trial has very many."""
    step = np.broadcast_to(0.0, shape[1:])
    net.budget.charge(step.size * _LOOP_STEPS + shape[0])
    numbers = np.random.default_rng(0).normal(size=step.size + shape[0])
    windows = np.lib.stride_tricks.sliding_window_view(numbers, step.size)
    return windows[: shape[0]].reshape(shape)


def _cells(run: _Unrolled) -> Iterator[tuple[str, dict[str, Any], dict[str, Buffer]]]:
    """The kind, options and weights of each layer that has a use for these arrays."""
    arrays = [x for x in (*run.states, *run.scope.values()) if x.dtype.kind == "f" and x.ndim < 3]
    arrays = [x for x in arrays if x.ndim and 0 not in x.strides and x.any()]
    if len(arrays) > _MOST_WEIGHTS:
        return
    matrices = [x for x in arrays if x.ndim == 2]
    shapes = []
    for kernel, inner in itertools.permutations(matrices, 2):
        units, hidden = inner.shape[1], len(inner)
        kind = next((name for name in GATES if len(GATES[name]) * hidden == units), None)
        if kind and kernel.shape == (run.steps.shape[-1], units):
            rest = [x for x in arrays if x is not kernel and x is not inner]
            biases = [x for x in rest if x.shape in ((units,), (2, units))]
            shapes += [(kind, kernel.T, inner.T, bias) for bias in biases or [np.zeros(units)]]
    for activation, gate, (kind, kernel, inner, bias) in itertools.product(
        _LOOP_ACTIVATIONS, _LOOP_GATES, shapes
    ):
        rows = [*np.atleast_2d(bias), np.zeros(len(kernel))][:2]
        # Keras has ONNX's order of gates in a GRU, but ours in an LSTM.
        order = GATES[kind] if kind == "LSTM" else range(len(GATES[kind]))
        kernel, inner, *rows = (in_blocks(x, order) for x in (kernel, inner, *rows))
        options: dict[str, Any] = {"activation": activation, "hidden": inner.shape[1]}
        options |= {} if kind == "RNN" else {"gate_activation": gate}
        for reset_after in (True, False) if kind == "GRU" else (False,):
            weights = _cell_weights(kind, kernel, inner, np.array(rows), reset_after)
            yield kind, options | ({"reset_after": reset_after} if kind == "GRU" else {}), weights


def _layer_outputs(net: Net, layer: nn.Layer, weights: dict[str, Buffer], steps: Buffer) -> Buffer:
    net.budget.charge(sum(x.size for x in weights.values()) / 16 + 2**14)
    layer.astype(np.float64).build_once([(steps.shape[-1], None)])
    layer.load_state(weights)
    with np.errstate(all="ignore"):
        return np.asarray(layer(steps.transpose(1, 2, 0).copy())).transpose(2, 0, 1)


def _loop(net: Net, op: Operation) -> list[Any]:
    found = {x for x in (*op.inputs, *op.captured.values()) if isinstance(x, Tensor)}
    if len(found) != 1 or (x := found.pop()).is_integer or x.rank != 3:
        raise UnsupportedError(_UNKNOWN_LOOP)
    limits.check_count("nodes in a loop", len(op.get("body").node), _MOST_NODES)
    try:
        runs = [_Unrolled(net, op, x, 0, at_end=False), _Unrolled(net, op, x, 1, at_end=True)]
    except FormatError:
        raise
    except (ValueError, IndexError):
        raise UnsupportedError(_UNKNOWN_LOOP) from None
    state_count, outputs = len(runs[0].states), range(len(runs[0].outputs))
    results: list[Any] = [Missing("a counter or an inner state of a loop") for _ in outputs]
    for kind, options, weights in _cells(runs[0]):
        make = LAYERS[kind]
        wanted = [_layer_outputs(net, make(**options), weights, run.steps) for run in runs]
        if matches := [n for n in outputs if all(map(_Unrolled.gives, runs, [n, n], wanted))]:
            layer = make(**options)
            y = net.apply_resizing(layer, _as_sequence(net, x), {2: 1}, **weights)
            for n in matches:
                results[n] = y if n >= state_count else _last_state(net, y)
            return results
    raise UnsupportedError(_UNKNOWN_LOOP)


READERS: Readers = {**dict.fromkeys(LAYERS, _recurrent), "Loop": _loop}
