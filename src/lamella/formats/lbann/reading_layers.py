"""The table of LBANN's layers. Each converter is `(context, layer, *parents)`."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import FormatError
from lamella.formats.composing import check_inputs, fixed_shape, reshaped, unary
from lamella.formats.importing import Converter
from lamella.formats.lbann.description import PASS_THROUGH, Layer, numbers
from lamella.formats.lbann.weights import Context, Slot
from lamella.formats.protobuf import Message

#: Options that LBANN needs back, and that do not change a layer's answers here.
KEPT_OPTIONS = ("conv_tensor_op_mode", "statistics_group_size", "no_bessel_correction")


def _per_axis(name: str, given: list[int], rank: int, default: int | None = None) -> Shape:
    values: list[Any] = given or [default]
    if len(values) not in (1, rank):
        raise FormatError(f"{name} must have 1 or {rank} numbers, got {given}")
    return checks.integers(name, (values * rank)[:rank], 0)


def _vector(block: Message, key: str) -> list[int]:
    """The older spelling of a list: `key` with has_vectors, and one number `key_i` without."""
    vector, scalar = numbers(block, key), block.integers(f"{key}_i")
    return vector if block.flag("has_vectors") else scalar


def _rank(block: Message, x: nn.Symbol) -> int:
    if (rank := block.integer("num_dims")) != len(x.shape) - 1:
        raise FormatError(f"it has num_dims {rank}, but its input has shape {x.shape}")
    return rank


def _wrapped(block: Message, key: str, default: int) -> int:
    """A number that the current dialect writes as `key { value: 1 }`."""
    if key not in block:
        return default
    wrapper = isinstance(block.fields[key][-1], Message) if block.fields[key] else False
    return block.message(key).integer("value") if wrapper else block.integer(key)


def _convolution(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    block, transposed = spec.block, spec.kind == "deconvolution"
    rank, older = _rank(block, x), "num_output_channels" in block
    sizes = {}
    for option, key, old_key, default in (
        ("kernel", "kernel_size", "conv_dims", None),
        ("stride", "stride", "conv_strides", 1),
        ("padding", "padding", "conv_pads", 0),
        ("dilation", "dilation", "conv_dilations", 1),
    ):
        given = _vector(block, old_key) if older else block.integers(key)
        unset = option == "dilation" and older and not any(given)
        sizes[option] = _per_axis(key, [] if unset else given, rank, default)
    if transposed:
        sizes["output_padding"] = _per_axis(
            "output_padding", block.integers("output_padding"), rank, 0
        )
    inputs = fixed_shape(x.shape)[0]
    outputs = block.integer("num_output_channels" if older else "out_channels")
    groups = (block.integer("num_groups") or 1) if older else _wrapped(block, "groups", 1)
    biased = bool(_wrapped(block, "has_bias", not older))
    kind: Any = nn.ConvTranspose if transposed else nn.Conv
    layer = kind(outputs, groups=groups, bias=biased, init="he_normal", **sizes)
    if inputs % groups or outputs % groups:
        raise FormatError(f"its {groups} groups do not divide {inputs} and {outputs} channels")
    first, second = (inputs, outputs) if transposed else (outputs, inputs)
    shape = (first, second // groups, *sizes["kernel"])
    fans = (math.prod(shape) // outputs, math.prod(shape) // inputs)
    slots = [Slot("weight", "_kernel", shape, "he_normal", fans)]
    slots += [Slot("bias", "_bias", (outputs,), 0.0)] * biased
    return context.add_weighted(spec, layer, x, slots)


def _fully_connected(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    block = spec.block
    result = context.hint or (block.integer("num_neurons") or _tied_neurons(context, spec),)
    block.skip("num_neurons")
    inputs, outputs = math.prod(fixed_shape(x.shape)), math.prod(result)
    biased = block.flag("has_bias")
    if block.flag("transpose"):
        # Its matrix is (in, out), as a transposed convolution's is, so it can share a dense one.
        layer: nn.Layer = nn.ConvTranspose(outputs, 1, bias=biased, init="he_normal")
        shape: Shape = (inputs, outputs, 1)
        x = reshaped(context.builder, x, (inputs, 1))
    else:
        layer, shape = nn.Dense(outputs, bias=biased, init="he_normal"), (outputs, inputs)
    slots = [Slot("weight", "_linearity_weights", shape, "he_normal", (inputs, outputs), True)]
    slots += [Slot("bias", "_bias_weights", (outputs,), 0.0)] * biased
    return reshaped(context.builder, context.add_weighted(spec, layer, x, slots), result)


def _tied_neurons(context: Context, spec: Layer) -> int:
    """A tied decoder need not state its size, since the matrix that it shares has one."""
    shared = context.store.used.get(spec.weights[0]) if spec.weights else None
    if shared is None:
        raise FormatError("it needs num_neurons, a hint_layer, or the weights of an earlier layer")
    return int(shared.values.shape[spec.block.flag("transpose")])


def _batch_normalization(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    block = spec.block
    block.skip("scale_init", "bias_init")  # LBANN ignores them too.
    if block.text("stats_aggregation") == "global" or block.flag("global_stats"):
        block.fields.setdefault("statistics_group_size", [-1])
    layer = nn.BatchNorm(momentum=block.number("decay") or 0.9, eps=block.number("epsilon") or 1e-5)
    shape = fixed_shape(x.shape)[:1]
    slots = [
        Slot("weight", "_scale", shape, 1.0),
        Slot("bias", "_bias", shape, 0.0),
        Slot("running_mean", "_running_mean", shape, 0.0),
        Slot("running_variance", "_running_variance", shape, 1.0),
    ]
    return context.add_weighted(spec, layer, x, slots)


def _pooling(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    block = spec.block
    kernel, stride, padding = (
        _per_axis(key, _vector(block, key), _rank(block, x), 0)
        for key in ("pool_dims", "pool_strides", "pool_pads")
    )
    modes = ("max", "max_deterministic", "average", "average_no_pad")
    mode = checks.choice("pool_mode", block.text("pool_mode").lower(), modes)
    if mode.startswith("max"):
        return context.add(nn.MaxPool(kernel, stride=stride, padding=padding), x)
    counted = mode == "average"
    return context.add(nn.AvgPool(kernel, stride=stride, padding=padding, count_padding=counted), x)


def _softmax(kind: Any, context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    given = spec.block.text("softmax_mode").lower() or "instance"
    mode = checks.choice("softmax_mode", given, ("instance", "channel"))
    if mode == "channel" or math.prod(fixed_shape(x.shape[1:])) == 1:
        return context.add(kind(), x)
    return reshaped(context.builder, context.add(kind(), context.add(nn.Flatten(), x)), x.shape)


def _reshape(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    spec.block.skip("num_dims")
    dims = tuple(numbers(spec.block, "dims"))
    return context.add(nn.Reshape(context.hint or dims), x)


def _pieces(context: Context, spec: Layer, x: nn.Symbol, axis: int, points: list[int]) -> Any:
    """One piece for each child."""
    size = fixed_shape(x.shape)[checks.axis(axis, len(x.shape))]
    count = max(len(spec.children), 1)
    rising = points == sorted(set(points))
    if len(points) <= count or not rising or not 0 <= points[0] < points[-1] <= size:
        raise FormatError(f"the points {points} do not cut {size} cells for {count} children")
    position = axis % len(x.shape) + 1
    pieces = [context.add(nn.Slice(position, *ends), x) for ends in pairwise(points[: count + 1])]
    return pieces if count > 1 else pieces[0]


def _slice(context: Context, spec: Layer, x: nn.Symbol) -> Any:
    return _pieces(
        context, spec, x, spec.block.integer("axis"), numbers(spec.block, "slice_points")
    )


def _sum_slice(context: Context, spec: Layer, *parents: nn.Symbol) -> Any:
    total, count = context.add(nn.Add(), *parents), max(len(spec.children), 1)
    width, rest = divmod(fixed_shape(total.shape)[-1], count)
    if rest:
        raise FormatError(f"{count} children cannot share the last axis of {total.shape} equally")
    return _pieces(context, spec, total, -1, [width * n for n in range(count + 1)])


def _concatenation(context: Context, spec: Layer, *parents: nn.Symbol) -> nn.Symbol:
    axis = checks.axis(spec.block.integer("axis"), len(parents[0].shape))
    return context.add(nn.Concat(axis + 1), *parents)


def _merge(kind: Any, context: Context, spec: Layer, *parents: nn.Symbol) -> nn.Symbol:
    if len({x.shape for x in parents}) > 1:
        raise FormatError(f"its inputs differ in shape: {[x.shape for x in parents]}")
    return context.add(kind(), *parents)


def _weighted_sum(context: Context, spec: Layer, *parents: nn.Symbol) -> nn.Symbol:
    factors = numbers(spec.block, "scaling_factors", float)
    check_inputs(parents, len(factors))
    terms = [context.add(nn.Rescale(n), x) for n, x in zip(factors, parents, strict=True)]
    return context.add(nn.Add(), *terms)


def _unchanged(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
    """A layer of ours is only made where a placement needs something to belong to."""
    placed = spec.placement.keys() & {"parallel_strategy", "grid_tag"}
    return context.add(nn.Identity(), x) if placed else x


def _chain(*makers: Callable[[Message], nn.Layer]) -> Converter:
    def convert(context: Context, spec: Layer, x: nn.Symbol) -> nn.Symbol:
        for make in makers:
            x = context.add(make(spec.block), x)
        return x

    return unary(convert)


def _clamp(block: Message) -> nn.Layer:
    low, high = (None if math.isinf(n) else n for n in map(block.number, ("min", "max")))
    return nn.Clip(low, high)


def _dropout(block: Message) -> nn.Layer:
    kept = block.number("keep_prob")
    # A negative probability switches the layer off.
    return nn.Dropout(0 if kept < 0 else 1 - kept)


LAYERS: dict[str, Converter] = {
    "convolution": unary(_convolution),
    "deconvolution": unary(_convolution),
    "fully_connected": unary(_fully_connected),
    "batch_normalization": unary(_batch_normalization),
    "pooling": unary(_pooling),
    "channelwise_mean": _chain(lambda _: nn.GlobalAvgPool()),
    "dropout": _chain(_dropout),
    "softmax": unary(partial(_softmax, nn.Softmax)),
    "log_softmax": unary(partial(_softmax, nn.LogSoftmax)),
    "relu": _chain(lambda _: nn.ReLU()),
    "leaky_relu": _chain(lambda block: nn.LeakyReLU(block.number("negative_slope") or 0.01)),
    "elu": _chain(lambda block: nn.ELU(block.number("alpha") or 1)),
    "selu": _chain(lambda _: nn.SELU()),
    "tanh": _chain(lambda _: nn.Tanh()),
    "sigmoid": _chain(lambda _: nn.Sigmoid()),
    "softplus": _chain(lambda _: nn.Softplus()),
    "softsign": _chain(lambda _: nn.SoftSign()),
    "abs": _chain(lambda _: nn.Abs()),
    "exp": _chain(lambda _: nn.Exp()),
    "log": _chain(lambda _: nn.Log()),
    "log1p": _chain(lambda _: nn.Rescale(1, offset=1), lambda _: nn.Log()),
    "sqrt": _chain(lambda _: nn.Sqrt()),
    "square": _chain(lambda _: nn.Power(2)),
    "negative": _chain(lambda _: nn.Rescale(-1)),
    "clamp": _chain(_clamp),
    "scale": _chain(lambda block: nn.Rescale(block.number("constant"))),
    "add_constant": _chain(lambda block: nn.Rescale(1, offset=block.number("constant"))),
    **dict.fromkeys(("sum", "add", "cross_grid_sum"), partial(_merge, nn.Add)),
    **dict.fromkeys(("hadamard", "multiply"), partial(_merge, nn.Multiply)),
    "subtract": partial(_merge, nn.Subtract),
    "divide": partial(_merge, nn.Divide),
    "max": partial(_merge, nn.Maximum),
    "min": partial(_merge, nn.Minimum),
    "weighted_sum": _weighted_sum,
    "cross_grid_sum_slice": _sum_slice,
    "concatenation": _concatenation,
    "slice": unary(_slice),
    "reshape": unary(_reshape),
    **dict.fromkeys(PASS_THROUGH, unary(_unchanged)),
}
