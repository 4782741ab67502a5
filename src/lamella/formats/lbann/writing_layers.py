"""The file that is being written, in the current dialect, and the writers `(file, call)`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.storage import Storage
from lamella.formats.exporting import FlatModel
from lamella.formats.lbann.description import OPERATOR_URL, PLACEMENT
from lamella.formats.lbann.reading_layers import KEPT_OPTIONS
from lamella.formats.refusals import UnsupportedError
from lamella.primitives.window import Window

_DEFAULT_VALUES = {"_scale": 1.0, "_running_variance": 1.0}
Writer = Callable[["File", nn.Symbol], None]
Block = dict[str, Any]


@dataclass
class WrittenWeights:
    #: Its message, with the initializer for where the values are not inline.
    fields: dict[str, Any]
    matrix: Buffer


class File:
    def __init__(self, flat: FlatModel, kept: dict[str, Any]) -> None:
        self.layers: list[dict[str, Any]] = []
        self.weights: dict[Storage, WrittenWeights] = {}
        #: The LBANN layer that gives each value.
        self.ends: dict[nn.Symbol, str] = {}
        #: Calls that must leave their names to other layers.
        self.renamed: dict[nn.Symbol, str] = {}
        #: The names that weights were given, by those that they were read under.
        self.weight_names: dict[str, str] = {}
        self._flat, self._kept = flat, kept
        self._names: dict[str, set[str]] = {"layer": set(), "weights": set()}

    def kept_for(self, symbol: nn.Symbol) -> dict[str, Any]:
        """What was noted about this layer when it was read, or what a user has noted since."""
        found: dict[str, Any] = self._kept.get("layers", {}).get(self._own_name(symbol), {})
        return found

    def free_name(self, wanted: str, kind: str = "layer") -> str:
        """Names hold no white space, and those of weights become names of files."""
        name = stem = re.sub(r"[^\w-]", "_", wanted, flags=re.ASCII)
        taken, count = self._names[kind], 1
        while name in taken:
            count += 1
            name = f"{stem}_{count}"
        taken.add(name)
        return name

    def layer(self, name: str, parents: list[str], block: Any, kept: Any, **fields: Any) -> str:
        """Adds a layer, with the placement in `kept`, and gives the name that it got."""
        name = self.free_name(name)
        # An edge is known by its two ends, so no layer may be a parent twice.
        parents = [
            self.layer(parent, [parent], {"identity": {}}, {}) if parent in parents[:at] else parent
            for at, parent in enumerate(parents)
        ]
        placement = {key: kept[key] for key in PLACEMENT if key in kept}
        self.layers.append({"name": name, "parents": parents, **fields, **placement, **block})
        return name

    def add(self, call: nn.Symbol, block: Any, weights: dict[str, str] | None = None) -> None:
        """`weights` has the layer's Variables, in LBANN's order, and the ends of their names."""
        kept, ((kind, options),) = self.kept_for(call), block.items()
        options = options | {key: kept[key] for key in KEPT_OPTIONS if key in kept}
        listed = [
            self._weights(call, attribute, suffix)
            for attribute, suffix in (weights or {}).items()
            if getattr(call.layer, attribute) is not None
        ]
        parents = [self.ends.get(parent, "") for parent in call.parents]
        frozen = True if listed and call.layer.frozen else None
        name = self.renamed.get(call, self._flat.names[call])
        self.ends[call] = self.layer(
            name, parents, {kind: options}, kept, weights=listed, freeze=frozen
        )

    def append(self, call: nn.Symbol, block: Any) -> None:
        """A further layer for the same call."""
        name, kept = self.ends[call], self.kept_for(call)
        self.ends[call] = self.layer(f"{name}_{next(iter(block))}", [name], block, kept)

    def _own_name(self, symbol: nn.Symbol) -> str:
        return re.sub(r":\d+$", "", self._flat.names[symbol])

    def _weights(self, call: nn.Symbol, attribute: str, suffix: str) -> str:
        variable = getattr(call.layer, attribute)
        rows = variable.shape[0] if suffix == "_linearity_weights" else variable.size
        matrix = variable.numpy().reshape(rows, -1)
        if (known := self.weights.get(variable.data.storage)) is not None:
            if known.matrix.shape != matrix.shape:
                raise UnsupportedError("it shares weights with a layer of another kind")
            return str(known.fields["name"])
        owner = self._own_name(call)
        fields = dict(self._kept.get("weights", {}).get(f"{owner}.{attribute}", {}))
        wanted = fields.pop("name", owner + suffix)
        self.weight_names[wanted] = self.free_name(wanted, "weights")
        fields = {"name": self.weight_names[wanted], **fields}
        constant = {"constant_initializer": {"value": _DEFAULT_VALUES.get(suffix, 0.0)}}
        drawn = suffix in ("_kernel", "_linearity_weights")
        fields.setdefault("initializer", {"he_normal_initializer": {}} if drawn else constant)
        if "no_optimizer" in fields.get("optimizer", {}):
            del fields["optimizer"]
        if not variable.requires_grad and (not call.layer.frozen or "running" in suffix):
            fields["optimizer"] = {"no_optimizer": {}}
        self.weights[variable.data.storage] = WrittenWeights(fields, matrix)
        return str(fields["name"])


def operator(name: str, **fields: float) -> Block:
    parameters = {f"[{OPERATOR_URL.format(name)}]": fields}
    return {"operator_layer": {"ops": {"parameters": parameters}}}


def _shape(symbol: nn.Symbol) -> tuple[int, ...]:
    """A free length is refused at its input. A long one in its place lets every window fit."""
    return tuple(extent or 2**16 for extent in symbol.shape)


def _even_padding(geometry: Window) -> list[int]:
    """Padding at the end beyond what the last window reaches makes no difference."""
    axes = zip(geometry.input, geometry.before, geometry.reach, geometry.stride, strict=True)
    sizes = tuple((n + 2 * p - reach) // s + 1 for n, p, reach, s in axes)
    if sizes != geometry.output:
        raise UnsupportedError("its padding must be the same at both ends, and sizes round down")
    return list(geometry.before)


def _convolution(file: File, call: nn.Symbol) -> None:
    layer, sizes = call.layer, _shape(call.parents[0])[1:]
    if layer.padding_mode != "zeros":
        raise UnsupportedError(f"padding_mode={layer.padding_mode!r} is not supported")
    geometry = layer.window_at(sizes, layer.padding)
    _add_convolution(file, call, "convolution", geometry, padding=_even_padding(geometry))


def _deconvolution(file: File, call: nn.Symbol) -> None:
    layer, sizes = call.layer, _shape(call.parents[0])[1:]
    if file.kept_for(call).get("transpose") and layer.weight.shape[2:] == sizes == (1,):
        _dense(file, call, transpose=True)
        return
    geometry = layer.window_at(sizes, layer.padding)
    if layer.groups != 1 or set(geometry.dilation) != {1}:
        raise UnsupportedError("LBANN's deconvolution runs with neither groups nor dilation")
    axes = zip(
        geometry.input, sizes, geometry.stride, geometry.kernel, geometry.before, strict=True
    )
    extra = [total - ((n - 1) * s + k - 2 * p) for total, n, s, k, p in axes]
    if not all(0 <= cells < s for cells, s in zip(extra, geometry.stride, strict=True)):
        raise UnsupportedError("its padding must be the same at both ends")
    padding = list(geometry.before)
    _add_convolution(file, call, "deconvolution", geometry, padding=padding, output_padding=extra)


def _add_convolution(file: File, call: nn.Symbol, kind: str, geometry: Window, **rest: Any) -> None:
    block = {
        "num_dims": len(geometry.kernel),
        "out_channels": call.layer.channels,
        "kernel_size": geometry.kernel,
        "stride": geometry.stride,
        "dilation": geometry.dilation,
        **rest,
        "groups": {"value": call.layer.groups},
        "has_bias": {"value": call.layer.has_bias},
    }
    file.add(call, {kind: block}, weights={"weight": "_kernel", "bias": "_bias"})


def _dense(file: File, call: nn.Symbol, transpose: bool | None = None) -> None:
    if len(call.shape) > 1 and not transpose:
        raise UnsupportedError("a dense layer on each step of a sequence is not supported")
    block = {"num_neurons": call.shape[0], "has_bias": call.layer.has_bias, "transpose": transpose}
    weights = {"weight": "_linearity_weights", "bias": "_bias_weights"}
    file.add(call, {"fully_connected": block}, weights=weights)
    if transpose:
        file.append(call, {"reshape": {"dims": call.shape}})


def _batch_norm(file: File, call: nn.Symbol) -> None:
    layer = call.layer
    if checks.axes(layer.axis, len(call.shape) + 1) != (1,):
        raise UnsupportedError("it must keep its statistics by channel (axis=1)")
    if not layer.momentum or not layer.eps:
        raise UnsupportedError("its momentum and eps must be numbers above 0")
    weights = {"weight": "_scale", "bias": "_bias"}
    weights |= {name: f"_{name}" for name in ("running_mean", "running_variance")}
    block = {"decay": layer.momentum, "epsilon": layer.eps}
    file.add(call, {"batch_normalization": block}, weights=weights)


def _pooling_block(mode: str, kernel: Any, stride: Any, padding: Any) -> Block:
    sizes = {"pool_dims": kernel, "pool_pads": padding, "pool_strides": stride}
    return {"pooling": {"pool_mode": mode, "num_dims": len(kernel), "has_vectors": True, **sizes}}


def _pool(file: File, call: nn.Symbol) -> None:
    layer, sizes = call.layer, _shape(call.parents[0])[1:]
    geometry = layer.window_at(sizes)
    padding, mode = _even_padding(geometry), "max"
    if isinstance(layer, nn.AvgPool):
        mode = "average" if layer.count_padding or not any(padding) else "average_no_pad"
    file.add(call, _pooling_block(mode, geometry.kernel, geometry.stride, padding))


def _global_pool(mode: str, file: File, call: nn.Symbol) -> None:
    sizes = _shape(call.parents[0])[1:]
    file.add(call, _pooling_block(mode, sizes, sizes, [0] * len(sizes)))
    file.append(call, {"reshape": {"dims": call.shape}})


def softmax_block(shape: tuple[int | None, ...]) -> Block:
    whole = math.prod(extent or 1 for extent in shape[1:]) == 1
    return {"softmax": {"softmax_mode": None if whole else "channel"}}


def _softmax(file: File, call: nn.Symbol) -> None:
    logarithm = isinstance(call.layer, nn.LogSoftmax)
    if checks.axis(call.layer.axis, len(call.shape) + 1) != 1 or (logarithm and call.shape[1:]):
        raise UnsupportedError("it is not supported along this axis")
    file.add(call, {"log_softmax": {}} if logarithm else softmax_block(call.shape))


def _reshape(file: File, call: nn.Symbol) -> None:
    if getattr(call.layer, "channels_last", False):
        raise UnsupportedError("channels_last is not supported")
    file.add(call, {"reshape": {"dims": call.shape or (1,)}})


def _slice(file: File, call: nn.Symbol) -> None:
    layer, shape = call.layer, _shape(call.parents[0])
    axis = checks.axis(layer.axis, len(shape) + 1) - 1
    if layer.step != 1:
        raise UnsupportedError("a step other than 1 is not supported")
    cells = range(shape[axis])[layer.start : layer.stop]
    file.add(call, {"slice": {"axis": axis, "slice_points": [cells.start, cells.stop]}})
    file.append(call, {"identity": {}})  # Each further child would get a further piece.


def _concat(file: File, call: nn.Symbol) -> None:
    axis = checks.axis(call.layer.axis, len(call.shape) + 1) - 1
    file.add(call, {"concatenation": {"axis": axis}})


def _merge(block: Block, file: File, call: nn.Symbol) -> None:
    if any(parent.shape != call.shape for parent in call.parents):
        raise UnsupportedError("LBANN does not broadcast")
    if "operator_layer" in block and len(call.parents) != 2:
        raise UnsupportedError("it must have two inputs")
    file.add(call, block)


def _rescale(file: File, call: nn.Symbol) -> None:
    scale, offset = call.layer.scale, call.layer.offset
    blocks = [operator("Scale", constant=scale)] * (scale != 1 or not offset)
    blocks += [operator("AddConstant", constant=offset)] * bool(offset)
    file.add(call, blocks[0])
    for block in blocks[1:]:
        file.append(call, block)


def _leaky_relu(layer: Any) -> Block:
    return {"leaky_relu": {"negative_slope": layer.slope}} if layer.slope else {"relu": {}}


def _elu(layer: Any) -> Block:
    return {"elu": {"alpha": layer.alpha}} if layer.alpha else {"relu": {}}


def _clip(layer: Any) -> Block:
    low = -math.inf if layer.low is None else layer.low
    return operator("Clamp", min=low, max=math.inf if layer.high is None else layer.high)


def _power(layer: Any) -> Block:
    if layer.exponent != 2:
        raise UnsupportedError("an exponent other than 2 is not supported")
    return operator("Square")


def _plain(block: Block | Callable[[Any], Block]) -> Writer:
    return lambda file, call: file.add(call, block(call.layer) if callable(block) else block)


WRITERS: dict[type, Writer] = {
    nn.Conv: _convolution,
    nn.ConvTranspose: _deconvolution,
    nn.Dense: _dense,
    nn.BatchNorm: _batch_norm,
    nn.MaxPool: _pool,
    nn.AvgPool: _pool,
    nn.GlobalAvgPool: partial(_global_pool, "average"),
    nn.GlobalMaxPool: partial(_global_pool, "max"),
    nn.Dropout: _plain(lambda layer: {"dropout": {"keep_prob": 1 - layer.p}}),
    nn.Softmax: _softmax,
    nn.LogSoftmax: _softmax,
    nn.ReLU: _plain({"relu": {}}),
    nn.LeakyReLU: _plain(_leaky_relu),
    nn.ELU: _plain(_elu),
    nn.Identity: _plain({"identity": {}}),
    nn.SELU: _plain(operator("Selu")),
    nn.SoftSign: _plain(operator("Softsign")),
    **{
        kind: _plain(operator(kind.__name__))
        for kind in (nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Abs, nn.Exp, nn.Log, nn.Sqrt)
    },
    nn.Clip: _plain(_clip),
    nn.Power: _plain(_power),
    nn.Rescale: _rescale,
    nn.Flatten: _reshape,
    nn.Reshape: _reshape,
    nn.FeedForwardToCnn: _reshape,
    nn.Slice: _slice,
    nn.Concat: _concat,
    nn.Add: partial(_merge, {"sum": {}}),
    nn.BroadcastAdd: partial(_merge, {"sum": {}}),
    nn.Multiply: partial(_merge, {"hadamard": {}}),
    nn.Subtract: partial(_merge, operator("Subtract")),
    nn.Divide: partial(_merge, operator("Divide")),
    nn.Maximum: partial(_merge, operator("Max")),
    nn.Minimum: partial(_merge, operator("Min")),
}
