"""DL4J's convolutions, pooling and resizing. `rank` is the number of spatial axes."""

import math
from typing import Any

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.composing import summed_pool
from lamella.formats.dl4j.activations import activated, ignore_activation
from lamella.formats.dl4j.configuration import Settings
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.refusals import UnsupportedError

_MODES = ("Truncate", "Strict", "Same", "Causal")
_STRIDE_TOO_LARGE = "mode Same with a stride far beyond the kernel is not supported"
_POOLS = ("MAX", "AVG", "SUM", "PNORM")
# Keeps the root in a p-norm, whose slope at zero is infinite, from giving NaN gradients.
_TINY = float(np.finfo(np.float32).tiny)


def _window(settings: Settings, rank: int) -> tuple[tuple[int, ...], str, dict[str, Any]]:
    """The kernel, the mode, and the options of Truncate mode."""
    options = {
        "stride": settings.sizes("stride", rank, 1),
        "padding": settings.sizes("padding", rank, 0, minimum=0),
        "dilation": settings.sizes("dilation", rank, 1),
    }
    mode = settings.get("convolutionMode", settings.get("mode", "Truncate"))
    settings.skip("mode")
    if checks.choice("convolutionMode", mode, _MODES) == "Causal" and rank != 1:
        raise FormatError("only 1-D layers have the mode Causal")
    return settings.sizes("kernelSize", rank), mode, options


def _spans(kernel: tuple[int, ...], options: dict[str, Any]) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(kernel, options["dilation"], strict=True)]


def _sliding(
    context: Context, settings: Settings, x: Value
) -> tuple[tuple[int, ...], dict[str, Any]]:
    kernel, mode, options = _window(settings, x.rank)
    axes = list(zip(x.symbol.shape[1:], _spans(kernel, options), options["stride"], strict=True))
    if mode == "Same":
        # Where windows are this far apart, DL4J's padding turns negative, and it skips cells.
        if any((stride if n is None else (n - 1) % stride + 1) - e > 1 for n, e, stride in axes):
            raise UnsupportedError(_STRIDE_TOO_LARGE)
        context.needs_its_lengths |= any(stride - span > 1 for _, span, stride in axes)
        options["padding"] = "same"
    elif mode == "Causal":
        options["padding"] = "causal"
    elif mode == "Strict":
        for (n, span, stride), pad in zip(axes, options["padding"], strict=True):
            if n is not None and (n + 2 * pad - span) % stride:
                raise FormatError(f"in mode Strict its windows do not fit {x.symbol.shape} exactly")
    return kernel, options


def _convolved(
    context: Context, x: Value, weight: Buffer, bias: Buffer | None, **options: Any
) -> Value:
    layer = nn.Conv(len(weight), weight.shape[2:], bias=bias is not None, **options)
    return Value(context.add(layer, x.symbol, weight=weight, bias=bias), x.channels_last)


def convolution(rank: int, context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, rank)
    inputs, outputs = settings.integer("nin"), settings.integer("nout")
    kernel, options = _sliding(context, settings, x)
    bias = context.take_bias(settings, outputs)
    if rank == 1 and context.conv1d_weights == "kio":
        weight = context.take(*kernel, inputs, outputs).T
    else:
        weight = context.take(outputs, inputs, *kernel)
    # This key came with the last release that has the older order.
    ambiguous = rank == 1 and context.conv1d_weights is None and "rnnDataFormat" in settings
    if ambiguous and weight.size != max(weight.shape):
        context.refuse(
            'the file does not tell the order of its kernel; pass conv1d_weights="oik" if release '
            '1.0.0-beta7 wrote it, and "kio" for a later one'
        )
    return activated(context, settings, _convolved(context, x, weight, bias, **options))


def depthwise(context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, 2)
    inputs, multiplier = settings.integer("nin"), settings.integer("depthMultiplier", 1)
    kernel, options = _sliding(context, settings, x)
    bias = context.take_bias(settings, inputs * multiplier)
    weight = context.take(*kernel, inputs * multiplier, 1).transpose(2, 3, 0, 1)
    y = _convolved(context, x, weight, bias, groups=inputs, **options)
    return activated(context, settings, y)


def separable(context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, 2)
    inputs, multiplier = settings.integer("nin"), settings.integer("depthMultiplier", 1)
    outputs, (kernel, options) = settings.integer("nout"), _sliding(context, settings, x)
    bias = context.take_bias(settings, outputs)
    spatial = context.take(multiplier, inputs, *kernel).swapaxes(0, 1).reshape(-1, 1, *kernel)
    y = _convolved(context, x, spatial, None, groups=inputs, **options)
    y = _convolved(context, y, context.take(outputs, inputs * multiplier, 1, 1), bias)
    return activated(context, settings, y)


def deconvolution(context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, 2)
    inputs, outputs = settings.integer("nin"), settings.integer("nout")
    kernel, mode, options = _window(settings, 2)
    if mode == "Same":
        if any(s - e > 1 for e, s in zip(_spans(kernel, options), options["stride"], strict=True)):
            raise UnsupportedError(_STRIDE_TOO_LARGE)
        options["padding"] = "same"
    bias = context.take_bias(settings, outputs)
    layer = nn.ConvTranspose(outputs, kernel, bias=bias is not None, **options)
    y = context.add(layer, x.symbol, weight=context.take(inputs, outputs, *kernel), bias=bias)
    return activated(context, settings, Value(y, x.channels_last))


def _pool_kind(settings: Settings) -> tuple[str, float]:
    ignore_activation(settings)
    settings.skip("eps")
    kind = checks.choice("poolingType", settings.get("poolingType", "MAX"), _POOLS)
    return kind, settings.integer("pnorm", 2, minimum=int(kind == "PNORM"))


def _powers(context: Context, x: Value, exponent: float) -> Value:
    return context.apply(x, nn.Abs(), nn.Power(exponent))


def _root(context: Context, x: Value, exponent: float) -> Value:
    return context.apply(x, nn.Clip(_TINY), nn.Power(1 / exponent))


def pooling(rank: int, context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, rank)
    (kind, exponent), (kernel, options) = _pool_kind(settings), _sliding(context, settings, x)
    counted = settings.flag("avgPoolIncludePadInDivisor", True)
    if math.prod(options.pop("dilation")) != 1:
        raise UnsupportedError("pooling with a dilation is not supported")
    if kind == "MAX":
        return context.apply(x, nn.MaxPool(kernel, **options))
    if kind == "AVG":
        return context.apply(x, nn.AvgPool(kernel, count_padding=counted, **options))
    x = _powers(context, x, exponent) if kind == "PNORM" else x
    y = Value(summed_pool(context, x.symbol, kernel, **options), x.channels_last)
    return _root(context, y, exponent) if kind == "PNORM" else y


def global_pooling(context: Context, settings: Settings, x: Value) -> Value:
    (kind, exponent), keep = _pool_kind(settings), not settings.flag("collapseDimensions", True)
    space = tuple(range(2, x.rank + 2))
    stated = settings.get("poolingDimensions")
    axes = space if stated is None else tuple(sorted(checks.axes(stated, x.rank + 2)))
    if stated is not None and axes == tuple(range(1, x.rank + 1)):
        x, axes = context.as_channels_last(x), space
    elif stated is not None:
        x = Value(context.in_dl4j_layout(x))
    if axes == space and not keep and kind in ("MAX", "AVG"):
        layer = nn.GlobalMaxPool() if kind == "MAX" else nn.GlobalAvgPool()
        return Value(context.add(layer, x.symbol))
    x = _powers(context, x, exponent) if kind == "PNORM" else x
    reduction = nn.Reduce({"MAX": "max", "AVG": "mean"}.get(kind, "sum"), axes, keep)
    y = Value(context.add(reduction, x.symbol), x.channels_last and keep)
    return _root(context, y, exponent) if kind == "PNORM" else y


def pad_crop(
    kind: Any, key: str, rank: int, context: Context, settings: Settings, x: Value
) -> Value:
    """Padding or cropping: two numbers per axis, or one for both of its ends."""
    x, given = context.arranged(x, settings, rank), checks.integers(key, settings.get(key), 0)
    if len(given) not in (rank, 2 * rank):
        raise FormatError(f"{key} must have {rank} or {2 * rank} numbers, got {list(given)}")
    pairs = given if len(given) == rank else tuple(zip(given[::2], given[1::2], strict=True))
    return context.apply(x, kind(pairs))


def upsampling(rank: int, context: Context, settings: Settings, x: Value) -> Value:
    x = context.arranged(x, settings, rank)
    return context.apply(x, nn.Upsample(settings.sizes("size", rank)))


def local_response(context: Context, settings: Settings, x: Value) -> Value:
    ignore_activation(settings)
    size = int(settings.number("n", 5)) // 2 * 2 + 1
    layer = nn.LocalResponseNorm(
        size,
        alpha=settings.number("alpha", 1e-4) * size,  # DL4J does not divide by the size.
        beta=settings.number("beta", 0.75),
        k=settings.number("k", 2),
    )
    return context.apply(context.arranged(x, settings), layer)
