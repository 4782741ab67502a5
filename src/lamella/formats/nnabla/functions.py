"""The table of nnabla's functions. Each converter is `(builder, arguments, *inputs)`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import FormatError
from lamella.formats.composing import (
    Parameter,
    check_inputs,
    fixed_shape,
    is_selu,
    merge_for,
    move_axis,
    reshaped,
    summed_pool,
    unary,
)
from lamella.formats.importing import Builder, Converter
from lamella.formats.nnabla import weighted
from lamella.formats.nnabla.weighted import add_weighted, sample_axis, sizes, symbol
from lamella.formats.protobuf import Message
from lamella.formats.refusals import UnsupportedError

_PAD_MODES = {"constant": "zeros", "reflect": "reflect", "repeat": "replicate"}


def _max_pooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    return builder.add(nn.MaxPool(kernel, **_window(arguments, x, kernel)), x)


def _sum_pooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    return summed_pool(builder, x, kernel, **_window(arguments, x, kernel))


def _average_pooling(
    builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape
) -> nn.Symbol:
    window, counted = _window(arguments, x, kernel), arguments.flag("including_pad")
    if counted and any(after > pad for pad, after in window["padding"]):
        # Declared padding counts and the overhang does not, so the former is made real.
        declared = tuple((pad, min(pad, after)) for pad, after in window["padding"])
        window["padding"] = tuple((0, max(after - pad, 0)) for pad, after in window["padding"])
        x = builder.add(nn.Pad(declared), x) if any(map(any, declared)) else x
        counted = False
    return builder.add(nn.AvgPool(kernel, count_padding=counted, **window), x)


def _unpooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    return builder.add(nn.Upsample(kernel), x)


def _global_average_pooling(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    means = builder.add(nn.GlobalAvgPool(), x)
    return reshaped(builder, means, (x.shape[0], *(1 for _ in x.shape[1:])))


def _over_last_axes(
    pool: Converter, builder: Builder, arguments: Message, x: nn.Symbol
) -> nn.Symbol:
    """nnabla's windows slide over the last axes, whatever they mean."""
    kernel, last = sizes(arguments, "kernel"), arguments.flag("channel_last")
    if not 0 < len(kernel) <= len(x.shape) - last:
        raise FormatError(f"its kernel {kernel} does not fit samples of shape {x.shape}")
    x = move_axis(builder, x, -1, 1) if last else x
    if len(kernel) == len(x.shape):
        y = pool(builder, arguments, reshaped(builder, x, (1, *x.shape)), kernel)
        return reshaped(builder, y, y.shape[1:])
    y = pool(builder, arguments, x, _with_leading(1, kernel, x))
    return move_axis(builder, y, 1, -1) if last else y


def _with_leading(value: int, given: tuple[int, ...], x: nn.Symbol) -> tuple[int, ...]:
    return (value,) * (len(x.shape) - 1 - len(given)) + given


def _window(arguments: Message, x: nn.Symbol, kernel: tuple[int, ...]) -> dict[str, Any]:
    stride = checks.integers("stride", _with_leading(1, sizes(arguments, "stride") or kernel, x), 1)
    before = after = _with_leading(0, sizes(arguments, "pad"), x)
    if len(stride) != len(kernel) or len(before) != len(kernel):
        raise FormatError(f"its stride {stride} and pad {before} do not fit its kernel {kernel}")
    if not arguments.flag("ignore_border"):
        # There is a window for each start before the input's end, which is not the usual ceil mode.
        after = tuple(
            max((n + p - 1) // s * s + k - n - p, 0)
            for n, k, s, p in zip(fixed_shape(x.shape[1:]), kernel, stride, before, strict=True)
        )
    return {"stride": stride, "padding": tuple(zip(before, after, strict=True))}


def _unary(convert: Converter) -> Converter:
    return unary(lambda builder, arguments, x: convert(builder, arguments, symbol(x)))


def _layer(make: Callable[[Message], nn.Layer]) -> Converter:
    return _unary(lambda builder, arguments, x: builder.add(make(arguments), x))


def _along_axis(kind: Any, builder: Builder, arguments: Message, *inputs: Any) -> Any:
    parents = [symbol(x) for x in inputs]
    return builder.add(kind(axis=sample_axis(arguments.integer("axis"), parents[0])), *parents)


def _dropout(arguments: Message) -> nn.Layer:
    arguments.skip("seed")
    return nn.Dropout(arguments.number("p"))


def _selu(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    scale, alpha = arguments.number("scale"), arguments.number("alpha")
    if is_selu(alpha, scale):
        return builder.add(nn.SELU(), x)
    return builder.add(nn.Rescale(scale), builder.add(nn.ELU(alpha), x))


def _softplus(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    beta = arguments.number("beta") or 1  # Old releases had no such argument.
    if beta == 1:
        return builder.add(nn.Softplus(), x)
    y = builder.add(nn.Softplus(), builder.add(nn.Rescale(beta), x))
    return builder.add(nn.Rescale(1 / beta), y)


def _binary(kind: type[nn.Layer], builder: Builder, arguments: Message, *inputs: Any) -> nn.Symbol:
    check_inputs(inputs, 2)
    stored = [item for item in inputs if isinstance(item, Parameter)]
    if len(stored) == 1 and kind in (nn.BroadcastAdd, nn.Multiply):
        x = next(item for item in inputs if item is not stored[0])
        return _with_parameter(builder, x, stored[0], "weight" if kind is nn.Multiply else "bias")
    first, second = map(symbol, inputs)
    if len(first.shape) != len(second.shape):
        raise FormatError(f"its inputs differ in rank: {first.shape} and {second.shape}")
    return builder.add(merge_for(kind, first, second), first, second)


def _with_parameter(builder: Builder, x: nn.Symbol, parameter: Parameter, role: str) -> nn.Symbol:
    values = parameter.values
    if values.ndim != len(x.shape) + 1 or len(values) != 1:
        raise UnsupportedError(f"{parameter.name!r} of shape {values.shape} is not per sample")
    layer = nn.Affine(**{role: values[0]}, trainable=parameter.trainable)
    y = add_weighted(builder, layer, x, **{role: (parameter, values[0])})
    (layer.bias if role == "weight" else layer.weight).requires_grad = False
    return y


def _reshape(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    shape, count = sizes(arguments, "shape"), math.prod(fixed_shape(x.shape))
    if -1 not in shape[1:] and math.prod(shape[1:]) != count:
        raise UnsupportedError(f"reshaping samples {x.shape} to {shape} changes the batch axis")
    return builder.add(nn.Reshape(shape[1:]), x)


def _broadcast(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    shape = sizes(arguments, "shape")[1:]
    pairs = list(zip(x.shape, shape, strict=False))
    if len(shape) != len(x.shape) or any(old not in (1, new) for old, new in pairs):
        raise FormatError(f"samples of shape {x.shape} do not broadcast to {shape}")
    repeats = tuple(new if old == 1 else 1 for old, new in pairs)
    if repeats[0] == 1 and len(shape) > 1:
        return builder.add(nn.Upsample(repeats[1:]), x)
    y = builder.add(nn.Upsample(repeats), reshaped(builder, x, (1, *x.shape)))
    return reshaped(builder, y, shape)


def _transpose(arguments: Message) -> nn.Layer:
    axes = arguments.integers("axes")
    order = [axis % len(axes) for axis in axes]
    if order[:1] != [0]:
        raise UnsupportedError("it moves the batch axis")
    return nn.Permute(tuple(order[1:]))


def _pad(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    widths, mode = arguments.integers("pad_width"), arguments.text("mode")
    value = arguments.number("constant_value")
    widths = [0] * (2 * len(x.shape) + 2 - len(widths)) + widths
    if mode not in _PAD_MODES or any(widths[:2]):
        raise UnsupportedError(f"padding by {widths} in mode {mode!r} is not supported")
    pairs = tuple(zip(widths[2::2], widths[3::2], strict=True))
    pad = partial(nn.Pad, mode=_PAD_MODES[mode], value=value if mode == "constant" else 0)
    if not any(pairs[0]):
        return builder.add(pad(pairs[1:]), x)
    y = builder.add(pad(pairs), reshaped(builder, x, (1, *x.shape)))
    return reshaped(builder, y, y.shape[1:])


def _reduce(kind: str, builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    axes = [sample_axis(axis, x) for axis in arguments.integers("axes")]
    return builder.add(nn.Reduce(kind, axes, arguments.flag("keep_dims")), x)


FUNCTIONS: dict[str, Converter] = {
    "Affine": weighted.affine,
    "Convolution": partial(weighted.convolution, nn.Conv),
    "DepthwiseConvolution": partial(weighted.convolution, nn.Conv, depthwise=True),
    "Deconvolution": partial(weighted.convolution, nn.ConvTranspose),
    "BatchNormalization": weighted.batch_normalization,
    "MaxPooling": _unary(partial(_over_last_axes, _max_pooling)),
    "AveragePooling": _unary(partial(_over_last_axes, _average_pooling)),
    "SumPooling": _unary(partial(_over_last_axes, _sum_pooling)),
    "GlobalAveragePooling": _unary(_global_average_pooling),
    "Unpooling": _unary(partial(_over_last_axes, _unpooling)),
    "ReLU": _layer(lambda _: nn.ReLU()),
    "ReLU6": _layer(lambda _: nn.Clip(0, 6)),
    "LeakyReLU": _layer(lambda arguments: nn.LeakyReLU(arguments.number("alpha"))),
    "ELU": _layer(lambda arguments: nn.ELU(arguments.number("alpha"))),
    "SELU": _unary(_selu),
    "GELU": _layer(lambda _: nn.GELU(approximate=True)),
    "Swish": _layer(lambda _: nn.SiLU()),
    "Mish": _layer(lambda _: nn.Mish()),
    "Tanh": _layer(lambda _: nn.Tanh()),
    "HardTanh": _layer(lambda _: nn.Clip(-1, 1)),
    "Sigmoid": _layer(lambda _: nn.Sigmoid()),
    "HardSigmoid": _layer(lambda _: nn.HardSigmoid(0.2, 0.5)),
    "SoftPlus": _unary(_softplus),
    "SoftSign": _layer(lambda _: nn.SoftSign()),
    "Softmax": partial(_along_axis, nn.Softmax),
    "LogSoftmax": partial(_along_axis, nn.LogSoftmax),
    "Abs": _layer(lambda _: nn.Abs()),
    "Exp": _layer(lambda _: nn.Exp()),
    "Log": _layer(lambda _: nn.Log()),
    "Identity": _layer(lambda _: nn.Identity()),
    "Dropout": _layer(_dropout),
    "AddScalar": _layer(lambda arguments: nn.Rescale(1, offset=arguments.number("val"))),
    "MulScalar": _layer(lambda arguments: nn.Rescale(arguments.number("val"))),
    "PowScalar": _layer(lambda arguments: nn.Power(arguments.number("val"))),
    "Add2": partial(_binary, nn.BroadcastAdd),
    "Sub2": partial(_binary, nn.Subtract),
    "Mul2": partial(_binary, nn.Multiply),
    "Div2": partial(_binary, nn.Divide),
    "Maximum2": partial(_binary, nn.Maximum),
    "Minimum2": partial(_binary, nn.Minimum),
    "Concatenate": partial(_along_axis, nn.Concat),
    "Reshape": _unary(_reshape),
    "Broadcast": _unary(_broadcast),
    "Transpose": _layer(_transpose),
    "Pad": _unary(_pad),
    "Mean": _unary(partial(_reduce, "mean")),
    "Sum": _unary(partial(_reduce, "sum")),
}
