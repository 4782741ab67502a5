"""For each of our layers that TMVA can express, the function that adds it to a `Net`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella import nn, ops
from lamella.autograd.tape import no_grad
from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva.net import Layer, Net
from lamella.formats.tmva.vocabulary import ACTIVATIONS, CELLS
from lamella.formats.tmva.writing_missing import write_impute
from lamella.nn.interface import Mixing, Ranking, Scaling, Transform
from lamella.primitives.window import sliding_window


def values_of(variable: Variable | None) -> Any:
    return None if variable is None else variable.numpy().astype(FLOAT64)


def _along(values: Buffer, net: Net) -> Buffer:
    """One value per feature, shaped to broadcast over the sample."""
    return values.reshape(-1, *(1,) * (net.order.ndim - 1))


def _nothing(net: Net, layer: nn.Layer) -> None:
    """It does nothing in inference."""


def _move(net: Net, layer: nn.Layer) -> None:
    """The layer itself, run on the positions, tells where each element goes."""
    with no_grad():
        moved = layer(Variable(net.order[None].astype(FLOAT64))).numpy()
    net.order = np.atleast_1d(moved[0]).astype(int)


def _last_step(net: Net, layer: nn.LastStep) -> None:
    _move(net, layer)
    if len(net.shape) == 2 and np.array_equal(net.order, net.start_from(net.shape)[-1]):
        net.layers[-1].attributes["ReturnSequence"] = 0
        net.order = net.start_from((1, net.order.size))[0]


def _activate(number: int, net: Net, layer: nn.Layer) -> None:
    net.activate(number)


def _dense(net: Net, layer: nn.Dense) -> None:
    (net.pointwise if layer.acts_on_each_step else net.dense)(
        values_of(layer.weight), values_of(layer.bias)
    )


def _conv(net: Net, layer: nn.Conv) -> None:
    window = layer.window_at(net.order.shape[1:], layer.padding)
    if layer.padding_mode != "zeros" and any(window.before + window.after):
        raise UnsupportedError("TMVA pads with zeros only")
    net.convolve(_ungrouped(values_of(layer.weight), layer.groups), values_of(layer.bias), window)


def _ungrouped(weight: Buffer, groups: int) -> Buffer:
    outputs, inputs, *kernel = weight.shape
    whole = np.zeros((groups, outputs // groups, groups, inputs, *kernel))
    whole[range(groups), :, range(groups)] = weight.reshape(groups, -1, inputs, *kernel)
    return whole.reshape(outputs, groups * inputs, *kernel)


def _avg_pool(net: Net, layer: nn.AvgPool) -> None:
    """A convolution that sums, and a scale that each window's own count decides."""
    size, channels = net.order.shape[1:], len(net.order)
    window = layer.window_at(size)
    reach = np.multiply(window.stride, np.subtract(window.output, 1)) + window.kernel
    after = np.maximum(reach - window.before - size, 0).tolist()
    padding = [*zip(window.before, after, strict=True)]
    ones, kernel = np.ones((1, 1, *size)), np.ones((1, 1, *window.kernel))
    with no_grad():
        cells = ops.conv(ones, kernel, stride=window.stride, padding=padding)
        share = (layer(ones) / cells).numpy()[0]
    summing = sliding_window(size, window.kernel, window.stride, padding)
    net.convolve(_ungrouped(np.ones((channels, 1, *window.kernel)), channels), None, summing)
    net.affine(0, share, 0)


def _global_max_pool(net: Net, layer: nn.GlobalMaxPool) -> None:
    net.max_pool(sliding_window(net.order.shape[1:], net.order.shape[1:]))
    net.order = net.order.ravel()


def _global_avg_pool(net: Net, layer: nn.GlobalAvgPool) -> None:
    channels, cells = len(net.order), net.order[0].size
    net.dense(np.eye(channels).repeat(cells, 1) / cells, None)


def _batch_norm(net: Net, layer: nn.BatchNorm) -> None:
    axes = layer.checked_axes(net.order.shape)
    shape = [n if axis in axes else 1 for axis, n in enumerate(net.order.shape, start=1)]
    state = (layer.running_mean, layer.running_variance, layer.weight, layer.bias)
    mean, variance, weight, bias = (values_of(item).reshape(shape) for item in state)
    with np.errstate(all="ignore"):
        gain = weight / np.sqrt(variance + layer.eps)
    net.affine(mean, gain, bias)


def _scaling_terms(net: Net, layer: Scaling) -> list[Buffer]:
    return [_along(values_of(item), net) for item in (layer.center, layer.spread, layer.shift)]


def _transform(net: Net, layer: nn.Layer) -> None:
    """One that is not among the file's transformations, which act on the input alone."""
    if isinstance(layer, Scaling):
        center, spread, shift = _scaling_terms(net, layer)
        net.affine(center, 1 / spread, shift)
    elif isinstance(layer, Mixing):
        net.affine(_along(values_of(layer.center), net), 1, 0)
        net.pointwise(values_of(layer.matrix), None)
    elif isinstance(layer, Ranking):
        raise UnsupportedError("TMVA has it only for flat input, ahead of all other layers")
    elif isinstance(layer, nn.LogTransform):
        raise UnsupportedError("TMVA has no log; take it in the variable's expression")
    else:
        raise UnsupportedError("there is no such transformation")


def undo_steps(net: Net, steps: Sequence[Transform]) -> None:
    """Those of a `TargetScale`."""
    for step in reversed(steps):
        if not isinstance(step, Scaling):
            raise UnsupportedError(f"{type(step).__name__} cannot be written for targets")
        center, spread, shift = _scaling_terms(net, step)
        net.affine(shift, spread, center)


def _recurrent(word: str, net: Net, layer: Any) -> None:
    cell, hidden = CELLS[word], layer.hidden
    usual = cell.layer(hidden, **({"reset_after": layer.reset_after} if word == "GRU" else {}))
    if (
        layer.reverse
        or getattr(layer, "peepholes", False)
        or layer.checked_cell() != usual.checked_cell()
    ):
        raise UnsupportedError("TMVA has no reverse, no peepholes and no other activations")
    if word == "GRU" and np.any(values_of(layer.recurrent_bias)):
        raise UnsupportedError(NO_SECOND_BIAS)
    features, steps = net.order.shape
    gates = len(cell.biases)
    attributes = {
        "StateSize": hidden,
        **({"CellSize": hidden} if word == "LSTM" else {}),
        "InputSize": features,
        "TimeSteps": steps,
        "RememberState": int(layer.stateful),
        "ReturnSequence": 1,
        **({"ResetGateAfter": int(layer.reset_after)} if word == "GRU" else {}),
    }
    weights = [values_of(layer.weight), values_of(layer.recurrent_weight)]
    blocks = [block for weight in weights for block in np.split(weight, gates)]
    biases = np.zeros(gates * hidden) if layer.bias is None else values_of(layer.bias)
    matrices: dict[str, Buffer] = {}
    for gate, bias in enumerate(biases.reshape(gates, hidden, 1)):
        matrices |= {cell.weights[slot]: blocks[slot] for slot in (2 * gate, 2 * gate + 1)}
        matrices[cell.biases[gate]] = bias
    net.arrange(net.order.T)
    net.order = net.append(Layer(f"{word}Layer", attributes, matrices), (steps, hidden)).T


NO_SECOND_BIAS = "TMVA's GRU has no recurrent_bias; use reset_after=False"
_NUMBERS = {kind: number for number, kind in reversed([*enumerate(ACTIVATIONS.values())])}

WRITERS: dict[type, Callable[[Net, Any], None]] = {
    **{kind: partial(_activate, number) for kind, number in _NUMBERS.items()},
    **dict.fromkeys([nn.Identity, nn.Dropout, nn.ChannelDropout], _nothing),
    **dict.fromkeys([nn.Flatten, nn.Reshape, nn.Permute, nn.FeedForwardToCnn], _move),
    **dict.fromkeys([nn.Slice, nn.Crop], _move),
    **{cell.layer: partial(_recurrent, word) for word, cell in CELLS.items()},
    nn.LastStep: _last_step,
    nn.Dense: _dense,
    nn.Conv: _conv,
    nn.MaxPool: lambda net, layer: net.max_pool(layer.window_at(net.order.shape[1:])),
    nn.AvgPool: _avg_pool,
    nn.GlobalMaxPool: _global_max_pool,
    nn.GlobalAvgPool: _global_avg_pool,
    nn.BatchNorm: _batch_norm,
    nn.Rescale: lambda net, layer: net.affine(0, layer.scale, layer.offset),
    nn.Affine: lambda net, layer: net.affine(0, values_of(layer.weight), values_of(layer.bias)),
    nn.Impute: write_impute,
    Transform: _transform,
    nn.TargetScale: lambda net, layer: undo_steps(net, layer.steps),
}
