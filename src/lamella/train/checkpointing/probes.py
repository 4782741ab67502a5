"""What the user's own layers, losses, metrics and schedule compute, by which edits are noticed.

Each runs in float64 on fixed inputs and weights, which leaves rounding far below the tolerance on
any processor. It runs again on the same and on slightly different numbers. A result that does not
repeat, as it is random or chaotic, is left out, and the code itself is compared in its place.
Checkpoints hold these results, so the inputs must never change.
"""

import copy
import math
import random
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.backends.cpu.machine import current_isa
from lamella.core.array import Array
from lamella.core.devices import CPU
from lamella.core.dtypes import FLOAT64, Buffer, Shape
from lamella.core.storage import Storage
from lamella.data import Dataset
from lamella.data.fields import keyed, rough_size
from lamella.nn import Layer, Model
from lamella.nn.interface import accepts, by_name, fixed_randomness, is_built_in
from lamella.optim import Optimizer
from lamella.train.checkpointing import bytecode
from lamella.train.checkpointing.bytecode import Code
from lamella.train.metrics.collection import MetricCollection, by_output, listed_metrics
from lamella.train.metrics.metric import Mean, Metric
from lamella.train.objective import Objective, are_absent
from lamella.train.source import Source
from lamella.train.step import recurrent_state
from lamella.version import __version__

SCHEDULE = "the optimizer's schedule"
#: With the name of its owner, the name of a digest.
CODE_OF = "the code of "

_ARITHMETIC = "the arithmetic"
# The user's code may round to float32, which another processor does in another way.
_TOLERANCE, _ON_SAME_ARITHMETIC, _NUDGE = 1e-5, 1e-11, 1e-9
_NEAR = 0.01
# Beyond so many, noise repeats and results are added up. It is prime, so that rows still differ.
_MOST_NUMBERS = 65521
_SAMPLES, _MOST_TARGETS = 4, 64
_SMALL_SAMPLE, _MOST_CELLS = 2**12, 2**20
_SIDES, _USUAL_SIDE = (8, 16, 64), 16
# Code may refuse negative numbers, or want indices. The first kind of input that it takes is used.
_SIGNED, _FRACTIONS, _BITS = _KINDS = range(3)
_CONTAINERS = (list, dict, set, np.ndarray)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

#: Gives arrays, from a kind of input and a factor of nearly 1.
Run = Callable[[int, float], Sequence[Any]]
#: Summaries of results, and digests.
Probes = dict[str, Any]
Attributes = list[tuple[Layer, dict[str, Any]]]


def of_run(training: Source, metrics: Any, steps: int) -> Probes:
    """`metrics` are as `fit` takes them. The model and the random state stay as they are."""
    stepper, model = training.stepper, training.stepper.model
    found: Probes = {}
    given = by_output(metrics, model.graph.output_names)
    own = {name: list(filter(_is_own_metric, listed_metrics(given[name]))) for name in given}
    functions = any(own.values()) or any(item.kind is None for item in stepper.objectives)
    if functions or not all(is_built_in(type(layer)) for _, layer in model.walk()):
        # A loss may read the weights too, or what a layer has kept from its latest call.
        with _stand_in_state(model), grad_mode(True), np.errstate(all="ignore"):
            found |= _of_layers(model, "")
            _set_weights(model, 1)
            found |= _of_outputs(training, own) if functions else {}
        found[_ARITHMETIC] = _arithmetic()
    if callable(stepper.optimizer.lr_or_schedule):
        found[SCHEDULE] = _rates(stepper.optimizer, steps)
    return found


def differing(saved: Probes, now: Probes) -> list[str]:
    return [name for name in now if name in saved and _differs(name, saved, now)]


def _differs(name: str, saved: Probes, now: Probes) -> bool:
    first, second = saved[name], now[name]
    if name == _ARITHMETIC:
        return False
    if name == SCHEDULE:  # More epochs add steps.
        count = min(len(first), len(second))
        scale = 1e-12 * first.max(initial=0)
        return not np.allclose(first[:count], second[:count], _TOLERANCE**2, scale)
    if name.startswith(CODE_OF):
        results = (side.get(name.removeprefix(CODE_OF), np.nan) for side in (saved, now))
        return any(np.isnan(rows).any() for rows in results) and bytecode.differ(first, second)
    alike = saved.get(_ARITHMETIC) == now[_ARITHMETIC]
    return first.shape != second.shape or bool(
        _apart(first, second, _ON_SAME_ARITHMETIC if alike else _TOLERANCE).any()
    )


def _apart(first: Buffer, second: Buffer, tolerance: float) -> Any:
    """For each row that `_summary` has made, where NaN stands for unknown."""
    return (abs(first - second) > tolerance * first[:, :1]).any(axis=1)


def _arithmetic() -> str:
    """The same wherever the kernels and NumPy round alike."""
    x = _noise((64, 64), 0).astype(np.float32)
    results = np.array([np.exp(x), np.log(x + 2), np.sin(x), np.tanh(x), x @ x])
    return f"{__version__} {current_isa()} {zlib.crc32(results.tobytes())}"


def _rates(optimizer: Optimizer, count: int) -> Buffer:
    """At each of the first steps, and later at steps that are a hundredth apart."""
    clone, rates = copy.copy(optimizer), []
    clone.steps = 0
    with suppress(Exception):  # A list of rates may end, if the run is to stop early.
        while clone.steps < optimizer.steps + count:
            rates.append(clone.lr)
            clone.steps += max(clone.steps // 100, 1)
    return np.array(rates, FLOAT64)


def _of_layers(layer: Layer, path: str) -> Probes:
    """The outermost of the user's layers that can be run alone."""
    label, found = f"layer {path[:-1]!r}" if path else "the model", Probes()
    if not is_built_in(type(layer)):
        found[CODE_OF + label] = Code(*(type(item) for _, item in layer.walk())).digest()
    if (layer.watched or not is_built_in(type(layer))) and layer.input_shapes is not None:
        saved = _attributes(layer)
        runs = [partial(_run_layer, saved, shapes) for shapes in _sizes(layer.input_shapes)]
        if (result := _measured(runs)) is not None:
            return {} if is_built_in(type(layer)) else found | {label: result}
    for name, child in layer.children().items():
        assert isinstance(child, Layer)
        found |= _of_layers(child, f"{path}{name}.")
    return found


def _sizes(shapes: Sequence[Any]) -> Iterator[list[Shape]]:
    """Large samples are cut down, for a layer that allows it."""
    whole = [tuple(extent or _USUAL_SIDE for extent in shape) for shape in shapes]
    large = sum(map(math.prod, whole)) > _SMALL_SAMPLE
    for side in (*_SIDES, None) if large else (None,):
        cut = [(*shape[:1], *(min(n, side or n) for n in shape[1:])) for shape in whole]
        if sum(map(math.prod, cut)) <= _MOST_CELLS:
            yield cut


def _run_layer(saved: Attributes, shapes: Sequence[Shape], kind: int, factor: float) -> list[Any]:
    """In training, backward, after the `update` hook, in inference, and with a mask."""
    layer = saved[0][0]
    _restore(saved, _CONTAINERS)  # Generators go on, which shows a result to be random.
    _set_weights(layer, factor)
    inputs = [_input((_SAMPLES, *shape), kind, factor, n) for n, shape in enumerate(shapes)]
    trained = layer(*inputs, training=True)
    results = [_flat(trained), _flat(_gradients(trained, [*inputs, *layer.parameters()]))]
    layer.update_layers()
    results += [_flat(layer.variables()), _flat(layer(*inputs, training=False))]
    masked = np.zeros(0)
    if len(shapes[0]) > 1 and any(accepts(layer.forward, name) for name in ("mask", "masks")):
        mask = np.arange(shapes[0][1]) <= np.arange(_SAMPLES)[:, None]
        with suppress(Exception):
            masked = _flat(layer(*inputs, training=False, mask=mask))
    return [*results, masked]


def _of_outputs(training: Source, metrics: Mapping[str, Sequence[Any]]) -> Probes:
    graph, found = training.stepper.model.graph, Probes()
    names = graph.output_names
    targets = by_name("y", names, _targets(training.data))
    for name, output, objective, given in zip(
        names, graph.outputs, training.stepper.objectives, targets, strict=True
    ):
        where = f" of output {name!r}" if len(names) > 1 else ""
        space = len(output.shape) - 1
        shape = tuple(extent or _USUAL_SIDE for extent in output.shape)
        large = None in output.shape or math.prod(shape) > _SMALL_SAMPLE
        if large and are_absent(given.shape):
            shape = (shape[0], *(min(extent, _USUAL_SIDE) for extent in shape[1:]))
        elif large and 0 < space < given.ndim:
            shape = (shape[0], *given.shape[-space:])
        functions = {}
        if objective.kind is None:
            functions[f"the loss{where}"] = partial(_run_loss, False)
            functions[f"the loss{where} near the targets"] = partial(_run_loss, True)
            found[f"{CODE_OF}the loss{where}"] = Code(objective.loss_function).digest()
        for number, metric in enumerate(metrics[name], start=1):
            functions[f"your metric {number}{where}"] = partial(_run_metric, metric)
            found[f"{CODE_OF}your metric {number}{where}"] = Code(metric).digest()
        # A loader's first targets may be others each time, which leaves the code to go by.
        if training.is_on_demand:
            continue
        for label, function in functions.items():
            runs = [
                partial(function, objective, shape, values)
                for values in (given, np.resize(given, (_SAMPLES, *given.shape[1:])))
                if len(values) * math.prod(shape) <= _SAMPLES * _MOST_CELLS
            ]
            if (result := _measured(runs)) is not None:
                found[label] = result
    return found


def _targets(data: Dataset) -> Any:
    """Of the first samples, or else labels from across their range, so that each class counts."""
    size = rough_size(data.shapes) + rough_size(data.label_shape or ())
    count = min(max(_MOST_CELLS // size, 1), _MOST_TARGETS)
    boxes = {"x_box": _corners(data.shapes), "y_box": _corners(data.label_shape)}
    with closing(data.batches(count, **boxes)) as batches:
        first = next(batches).y
    targets, stored = keyed("y", first), keyed("y", data.y)
    for key, values in targets.items():
        if isinstance(stored[key], np.ndarray) and stored[key].size == len(data):
            labels = np.unique(stored[key])
            chosen = labels[np.linspace(0, len(labels) - 1, _MOST_TARGETS).round().astype(int)]
            values = chosen.reshape(-1, *values.shape[1:])
        targets[key] = np.nan_to_num(values)  # Padding may hold anything.
    named = {name: values for (_, name), values in targets.items()}
    return named if isinstance(first, dict) else named[None]


def _corners(shapes: Any) -> Any:
    """Boxes, since a whole sample may be too large for one rank."""
    if isinstance(shapes, Mapping):
        return {name: _corners(shape) for name, shape in shapes.items()}
    if None in shapes or math.prod(shapes) <= _MOST_CELLS:
        return ()
    return (slice(None), *(slice(0, min(extent, _USUAL_SIDE)) for extent in shapes[1:]))


def _run_loss(
    near: bool, objective: Objective, shape: Shape, given: Buffer, kind: int, factor: float
) -> list[Any]:
    """Outputs `near` the targets show small terms and thresholds, which large errors hide."""
    outputs = _input((len(given), *shape), kind, factor)
    targets = objective.checked_targets(given, outputs.shape)
    if near:
        centre = targets if targets.shape == outputs.shape else 0
        outputs = Variable(centre + _NEAR * outputs.numpy(), requires_grad=True)
    dtype = FLOAT64 if targets.dtype.kind == "f" else targets.dtype
    loss = objective(outputs, Variable(targets.copy(), dtype=dtype), None)
    return [_flat(loss), _flat(_gradients(loss, [outputs]))]


def _run_metric(
    metric: Any, objective: Objective, shape: Shape, given: Buffer, kind: int, factor: float
) -> list[Any]:
    outputs = _input((len(given), *shape), kind, factor).numpy()
    collection = MetricCollection(["output"], [objective], [metric])
    collection.add([outputs], [objective.checked_targets(given, outputs.shape).copy()], None)
    return [_flat(collection.results())]


def _is_own_metric(item: Any) -> bool:
    if isinstance(item, Metric):
        return isinstance(item, Mean) or not is_built_in(type(item))
    return callable(item)


def _measured(runs: Sequence[Run]) -> Buffer | None:
    """A summary of the first run and kind of input that give a finite first result."""
    for run in runs:
        for kind in _KINDS:
            # These inputs are made up, so the user's code may refuse them in any way.
            with suppress(Exception):
                with fixed_randomness():
                    results = run(kind, 1)
                if not np.isfinite(results[0]).all():
                    continue
                found = np.array([_summary(values) for values in results])
                for factor, tolerance in ((1, _ON_SAME_ARITHMETIC), (1 + _NUDGE, _TOLERANCE)):
                    with fixed_randomness():
                        again = np.array([_summary(values) for values in run(kind, factor)])
                    found[_apart(found, again, tolerance / 10)] = np.nan
                return found
    return None


def _summary(values: Buffer) -> list[float]:
    """The norm, and two projections. Large values are damped, so as not to hide the others."""
    starts = np.arange(0, len(values), len(values) // _MOST_NUMBERS + 1)
    damped = np.arcsinh(np.nan_to_num(np.add.reduceat(values, starts)))
    weights = _noise((2, len(damped)), 0)
    return [math.sqrt(np.square(damped).sum()), *(weights * damped).sum(1)]


def _flat(value: Any) -> Buffer:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.zeros(0), *map(_flat, items)])
    return np.array(value.numpy() if isinstance(value, Variable) else value, FLOAT64).ravel()


def _gradients(result: Any, leaves: Sequence[Variable]) -> list[Buffer]:
    results = result.values() if isinstance(result, dict) else result
    results = [result] if isinstance(result, Variable) else results
    found = leaf_gradients([(item, _noise(item.shape, 1)) for item in results], leaves)
    return [found[leaf.grad.storage].read() for leaf in leaves if leaf.grad.storage in found]


def _noise(shape: Shape, seed: int) -> Buffer:
    """From -1 to 1. NumPy promises that this generator stays the same in all its releases."""
    count = min(math.prod(shape), _MOST_NUMBERS)
    return np.resize(np.random.RandomState(seed).uniform(-1, 1, count), shape)


def _input(shape: Shape, kind: int, factor: float, number: int = 0) -> Variable:
    values = _noise(shape, 2 + number)
    if kind == _SIGNED:  # Thresholds may lie anywhere, so the samples have sizes from 0.1 to 100.
        values = (values.T * 10.0 ** (np.arange(len(values)) % 4 - 1)).T
    elif kind == _FRACTIONS:
        values = abs(values)
    values = (values > 0) * 1.0 if kind == _BITS else values * factor
    return Variable(np.ascontiguousarray(values), requires_grad=True)


def _set_weights(root: Layer, factor: float) -> None:
    """Vectors are positive unless they are known to be biases, as they may be variances."""
    for number, (name, variable) in enumerate(root.variables().items()):
        values = _noise(variable.shape, 1000 + number) * factor
        if variable.dtype.kind != "f":
            variable.assign(np.ones(variable.shape, variable.dtype))
        elif variable.ndim > 1:
            variable.assign(values * math.sqrt(3 / max(math.prod(variable.shape[1:]), 1)))
        else:
            variable.assign(values / 2 + (0 if name.endswith("bias") else 1))
    root.reset_state()


@contextmanager
def _stand_in_state(model: Model) -> Iterator[None]:
    """Within, the model is in float64 on the CPU, and what changes in it is undone afterwards.

    A copy would not do, as closures would still hold the real weights.
    """
    layers = [layer for _, layer in model.walk()]
    leaves = {id(leaf): leaf for layer in layers for _, leaf in layer.own_leaves()}.values()
    regions = [(leaf, leaf.data, leaf.grad) for leaf in leaves]
    stand_ins: dict[Storage, tuple[Storage, Storage]] = {}
    with recurrent_state.set_aside(model):
        attributes = _attributes(model)
        try:
            _restore(attributes, _CONTAINERS + _GENERATORS)
            for leaf, data, _ in regions:
                if data.storage not in stand_ins:
                    dtype = FLOAT64 if data.dtype.kind == "f" else data.dtype
                    values = np.array(Array(data.storage).read(), dtype, order="C")
                    gradient = Storage(values.shape, dtype)
                    stand_ins[data.storage] = Storage(values.shape, dtype, values), gradient
                leaf.rebind(*(Array(x, data.shape) for x in stand_ins[data.storage]))
            for layer in layers:
                layer.dtype, layer.device = FLOAT64, CPU
            yield
        finally:
            for leaf, data, gradient in regions:
                leaf.rebind(data, gradient)
            _restore(attributes)


def _attributes(root: Layer) -> Attributes:
    return [(layer, dict(vars(layer))) for _, layer in root.walk()]


def _restore(saved: Attributes, copied: tuple[type, ...] = ()) -> None:
    """The user's layers get copies of the attributes that have one of the `copied` types."""
    for layer, attributes in saved:
        layer.change_notifier.notify()
        vars(layer).clear()
        vars(layer).update(attributes)
        for name, value in () if is_built_in(type(layer)) else attributes.items():
            if isinstance(value, copied) and value is not layer.change_notifier:
                duplicate = copy.copy if isinstance(value, _CONTAINERS) else copy.deepcopy
                vars(layer)[name] = duplicate(value)
