"""nnabla's functions with weights."""

import math
from typing import Any

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.composing import Parameter, check_inputs, fixed_shape, move_axis, reshaped
from lamella.formats.importing import Builder
from lamella.formats.protobuf import Message
from lamella.formats.refusals import UnsupportedError

#: A parameter, and its values as the layer wants them.
Arranged = tuple[Parameter, Buffer]


def symbol(x: nn.Symbol | Parameter) -> nn.Symbol:
    if isinstance(x, Parameter):
        raise UnsupportedError(f"computing on the parameter {x.name!r} is not supported")
    return x


def sample_axis(axis: int, x: nn.Symbol) -> int:
    position = checks.axis(axis, len(x.shape) + 1)
    if position == 0:
        raise UnsupportedError("it works along the batch axis")
    return position


def sizes(arguments: Message, name: str) -> tuple[int, ...]:
    return tuple(arguments.message(name).integers("dim"))


def add_weighted(builder: Builder, layer: nn.Layer, x: nn.Symbol, **weights: Arranged) -> nn.Symbol:
    result = builder.add(layer, x, **{key: values for key, (_, values) in weights.items()})
    for key, (parameter, _) in weights.items():
        parameter.attach(layer, key)
    return result


def affine(builder: Builder, arguments: Message, *inputs: Any) -> nn.Symbol:
    x, weight, bias = _operands(inputs)
    base, shape = sample_axis(arguments.integer("base_axis"), x), fixed_shape(x.shape)
    if weight.values.ndim < 2:
        raise FormatError(f"its weight must have shape (in, out...), got {weight.values.shape}")
    matrix = weight.values.reshape(len(weight.values), -1).T
    if base == 1:
        dense = nn.Dense(len(matrix), bias=bool(bias))
        y = add_weighted(builder, dense, x, weight=(weight, matrix), **bias)
    else:
        rows = reshaped(builder, x, (math.prod(shape[: base - 1]), math.prod(shape[base - 1 :])))
        layer = nn.Conv(len(matrix), 1, bias=bool(bias))
        columns = move_axis(builder, rows, 2, 1)
        y = add_weighted(builder, layer, columns, weight=(weight, matrix[..., None]), **bias)
        y = move_axis(builder, y, 1, 2)
    return reshaped(builder, y, (*shape[: base - 1], *weight.values.shape[1:]))


def convolution(
    kind: Any, builder: Builder, arguments: Message, *inputs: Any, depthwise: bool = False
) -> nn.Symbol:
    x, weight, bias = _operands(inputs)
    kernel = weight.values
    if depthwise:
        kernel = kernel[:, None]
        groups = len(kernel) // checks.integer("multiplier", arguments.integer("multiplier"), 1)
    elif kernel.ndim < 3:
        raise FormatError(f"its weight must have at least 3 axes, got shape {kernel.shape}")
    else:
        kernel = np.moveaxis(kernel, -1, 1) if arguments.flag("channel_last") else kernel
        groups = arguments.integer("group")
    channels = len(kernel) if kind is nn.Conv else kernel.shape[1] * groups
    base, last = sample_axis(arguments.integer("base_axis"), x), arguments.flag("channel_last")
    neutral = {"stride": 1, "pad": 0, "dilation": 1}
    neutral |= {"output_padding": 0} if kind is nn.ConvTranspose else {}
    # Further batch axes become spatial ones, along which the kernel is one cell long.
    extra, rank = base - 1, kernel.ndim - 2
    options = {
        name: (value,) * extra + (sizes(arguments, name) or (value,) * rank)
        for name, value in neutral.items()
    }
    options["padding"] = options.pop("pad")
    kernel = np.expand_dims(kernel, tuple(range(2, 2 + extra)))
    layer = kind(channels, kernel.shape[2:], groups=groups, bias=bool(bias), **options)
    channel_axis = -1 if last else base
    y = add_weighted(
        builder, layer, move_axis(builder, x, channel_axis, 1), weight=(weight, kernel), **bias
    )
    return move_axis(builder, y, 1, channel_axis)


def batch_normalization(builder: Builder, arguments: Message, x: Any, *inputs: Any) -> nn.Symbol:
    absent = {"bias": arguments.flag("no_bias"), "weight": arguments.flag("no_scale")}
    keys = [*(key for key, gone in absent.items() if not gone), "running_mean", "running_variance"]
    check_inputs([x, *inputs], len(keys) + 1)
    axes = sorted(sample_axis(axis, symbol(x)) for axis in arguments.integers("axes"))
    units = tuple(x.shape[axis - 1] for axis in axes)
    weights = {
        key: (item, _squeezed(item, units))
        for key, item in zip(keys, _parameters(inputs), strict=True)
    }
    layer = nn.BatchNorm(
        axis=axes[0] if len(axes) == 1 else tuple(axes),
        momentum=arguments.number("decay_rate"),
        eps=arguments.number("eps"),
    )
    y = add_weighted(builder, layer, x, **weights)
    for key in absent.keys() - keys:
        getattr(layer, key).requires_grad = False
    stored = [item for key, (item, _) in weights.items() if key in absent]
    if not arguments.flag("batch_stat") and stored and not any(item.trainable for item in stored):
        layer.freeze()
    return y


def _squeezed(parameter: Parameter, units: tuple[int, ...]) -> Buffer:
    """Its values in the shape `units` if they fit; the builder says so if they do not."""
    values = parameter.values
    return values.reshape(units) if values.size == math.prod(units) else values


def _parameters(inputs: tuple[Any, ...]) -> tuple[Parameter, ...]:
    if not all(isinstance(item, Parameter) for item in inputs):
        raise UnsupportedError("its weights are computed, and only stored ones are supported")
    return inputs


def _operands(inputs: tuple[Any, ...]) -> tuple[nn.Symbol, Parameter, dict[str, Arranged]]:
    check_inputs(inputs, 2, 3)
    weight, *bias = _parameters(inputs[1:])
    return symbol(inputs[0]), weight, {"bias": (bias[0], bias[0].values.ravel())} if bias else {}
