"""The reader of Loop, as which Keras exports most recurrent layers.

A loop's body is run in NumPy on random steps, at the start and at the end of a sequence. It is read
as a recurrent layer only if that layer, given the loop's weights, has the same answers.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.onnx.conventions import GATES, in_blocks
from lamella.formats.onnx.reader import recurrent
from lamella.formats.onnx.reader.folding import FOLDS, fold_constants
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import Missing, Operation, in_running_order
from lamella.formats.onnx.reader.sizes import in_trial
from lamella.formats.onnx.reader.tensors import Tensor
from lamella.formats.refusals import UnsupportedError

_STEPS = 4
_MOST_NODES, _MOST_WEIGHTS = 500, 6
_ACTIVATIONS = ("tanh", "relu", "identity", "sigmoid", "softsign", "softplus", "elu")
_GATES = ("sigmoid", ("hard_sigmoid", 1 / 6, 0.5), ("hard_sigmoid", 0.2, 0.5))
_UNKNOWN = "a loop is read only if it is a Keras SimpleRNN, LSTM or GRU without a mask or a state"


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
        first = max(total - _STEPS, 0) if at_end else 0
        if first:
            later = self._iterate(0, states)[1:]
            states = [
                start + first if start.dtype.kind == "i" and np.all(after == start + 1) else start
                for start, after in zip(states, later, strict=False)
            ]
        self.steps = data[first : first + _STEPS]
        iterations = []
        for iteration in range(first, first + len(self.steps)):
            if keep_going is not None and not keep_going:
                raise UnsupportedError(_UNKNOWN)
            condition, *results = self._iterate(iteration, states)
            keep_going, states = None if keep_going is None else condition, results[: len(states)]
            iterations.append(results)
        stops = trip_count == total or (keep_going is not None and not keep_going)
        if (trip_count is not None and trip_count < total) or (at_end and not stops):
            raise UnsupportedError(_UNKNOWN)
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
                raise UnsupportedError(_UNKNOWN)
            values.update(zip(node.output, fold_constants(op, self._net.budget), strict=False))
        return [values[item.name] for item in self._body.output]

    def gives(self, output: int, wanted: Buffer) -> bool:
        found = self.outputs[output]
        return found[0].shape == wanted[0].shape and np.allclose(found, wanted, 1e-5, 1e-6)


def _random(net: Net, shape: Sequence[int]) -> Buffer:
    """Steps that overlap in memory, since a trial has very many."""
    step = np.broadcast_to(0.0, shape[1:])
    net.budget.charge(step.size * _STEPS + shape[0])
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
        _ACTIVATIONS, _GATES, shapes
    ):
        rows = [*np.atleast_2d(bias), np.zeros(len(kernel))][:2]
        # Keras has ONNX's order of gates in a GRU, but ours in an LSTM.
        order = GATES[kind] if kind == "LSTM" else range(len(GATES[kind]))
        kernel, inner, *rows = (in_blocks(x, order) for x in (kernel, inner, *rows))
        options: dict[str, Any] = {"activation": activation, "hidden": inner.shape[1]}
        options |= {} if kind == "RNN" else {"gate_activation": gate}
        for reset_after in (True, False) if kind == "GRU" else (False,):
            weights = recurrent.cell_weights(kind, kernel, inner, np.array(rows), reset_after)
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
        raise UnsupportedError(_UNKNOWN)
    limits.check_count("nodes in a loop", len(op.get("body").node), _MOST_NODES)
    try:
        runs = [_Unrolled(net, op, x, 0, at_end=False), _Unrolled(net, op, x, 1, at_end=True)]
    except FormatError:
        raise
    except (ValueError, IndexError):
        raise UnsupportedError(_UNKNOWN) from None
    state_count, outputs = len(runs[0].states), range(len(runs[0].outputs))
    results: list[Any] = [Missing("a counter or an inner state of a loop") for _ in outputs]
    for kind, options, weights in _cells(runs[0]):
        make = recurrent.LAYERS[kind]
        wanted = [_layer_outputs(net, make(**options), weights, run.steps) for run in runs]
        if matches := [n for n in outputs if all(map(_Unrolled.gives, runs, [n, n], wanted))]:
            layer = make(**options)
            y = net.apply_resizing(layer, recurrent.as_sequence(net, x), {2: 1}, **weights)
            for n in matches:
                results[n] = y if n >= state_count else recurrent.last_state(net, y)
            return results
    raise UnsupportedError(_UNKNOWN)


READERS: Readers = {"Loop": _loop}
