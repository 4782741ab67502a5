"""The table of DL4J's layers. Each converter is `(context, settings, x)`."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.formats.dl4j import recurrent, spatial
from lamella.formats.dl4j.activations import activated, ignore_activation, with_dropout
from lamella.formats.dl4j.configuration import DROPOUT_KEYS, Settings
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.refusals import UnsupportedError

# ND4J adds 1e-12 to the deviation, which in float32 only matters for a constant row.
_LAYER_NORM_EPS = 1e-24


def convert_layer(context: Context, settings: Settings, x: Value) -> Value:
    if settings.kind not in LAYERS:
        raise UnsupportedError(f"a {settings.kind} inside it is not supported")
    if settings.innermost() is settings:
        x = with_dropout(context, settings, x)
    settings.skip(*DROPOUT_KEYS)  # A wrapper repeats the dropout of the layer in it.
    y = LAYERS[settings.kind](context, settings, x)
    context.check_read(settings)
    return y


def _dense(context: Context, settings: Settings, x: Value, per_step: bool = False) -> Value:
    inputs, outputs = settings.integer("nin"), settings.integer("nout")
    if per_step or (x.rank == 1 and x.symbol.shape[0] == inputs):
        x = context.arranged(x, settings, 1)
    elif x.rank:  # Without an input type, DL4J wrote no preprocessor.
        context.need_size(x, inputs)
        x = Value(context.add(nn.Flatten(), context.in_dl4j_layout(x)))
    # A matrix in Fortran's order is its transpose in ours.
    weight, bias = context.take(outputs, inputs), context.take_bias(settings, outputs)
    gain = context.take(outputs) if settings.flag("hasLayerNorm") else None
    own_bias = bias if gain is None else None
    if x.rank and x.symbol.kind is None:
        layer: nn.Layer = nn.Conv(outputs, 1, bias=own_bias is not None)
        weight = weight[..., None]
    else:
        layer = nn.Dense(outputs, bias=own_bias is not None)
    y = context.add(layer, x.symbol, weight=weight, bias=own_bias)
    if gain is not None:
        norm = nn.LayerNorm(eps=_LAYER_NORM_EPS, bias=bias is not None)
        y = context.add(norm, y, weight=gain, bias=bias)
    return activated(context, settings, Value(y, x.channels_last))


def _auto_encoder(context: Context, settings: Settings, x: Value) -> Value:
    y = _dense(context, settings, x)
    context.take(settings.integer("nin"))  # The decoder's bias, which only pretraining uses.
    return y


def _embedding(context: Context, settings: Settings, x: Value) -> Value:
    count, features = settings.integer("nin"), settings.integer("nout")
    stepped = settings.kind == "EmbeddingSequenceLayer"
    settings.skip("inputLength", "inferInputLength", "outputFormat")
    table = context.take(features, count).T
    y = Value(context.add(nn.Embedding(count, features), context.in_dl4j_layout(x), weight=table))
    if (bias := context.take_bias(settings, features, not stepped)) is not None:
        shift = nn.Affine(bias=bias.reshape(-1, *[1] * y.rank), trainable=True)
        y = context.apply(y, shift)
        shift.weight.requires_grad = False
    last = y.rank == 1 and settings.get("outputFormat") == "NWC"
    return activated(context, settings, Value(y.symbol, last))


def _batch_normalization(context: Context, settings: Settings, x: Value) -> Value:
    ignore_activation(settings)
    settings.skip("minibatch", "isMinibatch", "useBatchMean")
    x, count = context.arranged(x, settings), settings.integer("nout")
    gain, shift = settings.number("gamma", 1), settings.number("beta", 0)
    locked = settings.flag("lockGammaBeta")
    learned = None if locked else context.take(2, count)
    mean, variance = context.take(2, count)
    weight, bias = np.outer([gain, shift], np.ones(count)) if learned is None else learned
    if settings.flag("useLogStd"):
        with np.errstate(all="ignore"):
            variance = 10 ** (2 * variance.astype(np.float64))
    layer = nn.BatchNorm(momentum=settings.number("decay", 0.9), eps=settings.number("eps", 1e-5))
    y = context.add(
        layer, x.symbol, weight=weight, bias=bias, running_mean=mean, running_variance=variance
    )
    layer.weight.requires_grad = layer.bias.requires_grad = not locked
    return Value(y, x.channels_last)


def _activation(context: Context, settings: Settings, x: Value) -> Value:
    return activated(context, settings, context.arranged(x, settings))


def _unchanged(context: Context, settings: Settings, x: Value) -> Value:
    ignore_activation(settings)
    return x


def _elementwise_product(context: Context, settings: Settings, x: Value) -> Value:
    gain, shift = context.take(2, settings.integer("nin"), *[1] * x.rank)
    return activated(context, settings, context.apply(x, nn.Affine(gain, shift, trainable=True)))


def _prelu(context: Context, settings: Settings, x: Value) -> Value:
    ignore_activation(settings)
    shape = checks.integers("inputShape", settings.get("inputShape"), 1)
    shared = checks.integers("sharedAxes", settings.get("sharedAxes", []))
    own = [axis for axis in range(1, len(shape) + 1) if axis not in shared]
    if len(shape) != x.rank + 1:
        raise FormatError(f"it is made for shape {shape}, got samples of shape {x.symbol.shape}")
    if not shared:
        context.need_size(x, math.prod(shape), shape[:-1] if x.channels_last else shape[1:])
    slopes = context.take(*(shape[axis - 1] for axis in own), order="F")
    return Value(context.add(nn.PReLU(axis=own), context.in_dl4j_layout(x), weight=slopes))


def _repeat_vector(context: Context, settings: Settings, x: Value) -> Value:
    ignore_activation(settings)
    repeated = context.apply(x, nn.Reshape((-1, 1)), nn.Upsample(settings.integer("n")))
    return Value(repeated.symbol, bool(settings.channels_last(1)))


def _frozen(context: Context, settings: Settings, x: Value) -> Value:
    """DL4J runs a frozen layer as in inference, so it has no dropout."""
    inner = settings.part("layer" if "layer" in settings else "underlying").without_dropout()
    y = convert_layer(context, inner, x)
    symbol = y.symbol
    while symbol not in (x.symbol, *x.symbol.parents):
        symbol.layer.freeze()
        symbol = symbol.parents[0]
    return y


def _last_time_step(context: Context, settings: Settings, x: Value) -> Value:
    y = convert_layer(context, settings.part("underlying"), x)
    return y if y.rank == 0 else Value(context.add(nn.LastStep(backward=0), y.symbol))


def _time_distributed(context: Context, settings: Settings, x: Value) -> Value:
    if settings.integer("timeAxis", 2) == 1:
        x = context.as_channels_last(x)
    x = context.arranged(x, settings, 1)
    inner = settings.part("underlying")
    if inner.innermost().kind not in _STEPWISE:
        raise UnsupportedError(f"a {inner.innermost().kind} inside it is not supported")
    return convert_layer(context, inner, x)


def _mask_zero(context: Context, settings: Settings, x: Value) -> Value:
    value = settings.get("maskingValue", settings.get("maskValue", 0))
    if settings.kind not in context.ignored:
        context.refuse(
            f"DL4J masks the steps that hold only {value}, and Lamella only those that it is told; "
            f"pass ignore={[settings.kind]}, and give the model mask= for padded sequences"
        )
    return convert_layer(context, settings.part("underlying"), x)


#: The layers that take each step of a sequence by itself, if they are given one.
_STEPWISE = (
    "DenseLayer",
    "ActivationLayer",
    "DropoutLayer",
    "BatchNormalization",
    "ElementWiseMultiplicationLayer",
)

LAYERS: dict[str, Callable[[Context, Settings, Value], Value]] = {
    "DenseLayer": _dense,
    "OutputLayer": _dense,
    "RnnOutputLayer": partial(_dense, per_step=True),
    "AutoEncoder": _auto_encoder,
    "EmbeddingLayer": _embedding,
    "EmbeddingSequenceLayer": _embedding,
    "ElementWiseMultiplicationLayer": _elementwise_product,
    **dict.fromkeys(("LossLayer", "RnnLossLayer", "CnnLossLayer", "Cnn3DLossLayer"), _activation),
    "ActivationLayer": _activation,
    "PReLULayer": _prelu,
    "DropoutLayer": _unchanged,
    "MaskLayer": _unchanged,
    "BatchNormalization": _batch_normalization,
    "LocalResponseNormalization": spatial.local_response,
    "Convolution1DLayer": partial(spatial.convolution, 1),
    "ConvolutionLayer": partial(spatial.convolution, 2),
    "Convolution3D": partial(spatial.convolution, 3),
    "Deconvolution2D": spatial.deconvolution,
    "DepthwiseConvolution2D": spatial.depthwise,
    "SeparableConvolution2D": spatial.separable,
    "Subsampling1DLayer": partial(spatial.pooling, 1),
    "SubsamplingLayer": partial(spatial.pooling, 2),
    "Subsampling3DLayer": partial(spatial.pooling, 3),
    "GlobalPoolingLayer": spatial.global_pooling,
    "ZeroPadding1DLayer": partial(spatial.pad_crop, nn.Pad, "padding", 1),
    "ZeroPaddingLayer": partial(spatial.pad_crop, nn.Pad, "padding", 2),
    "ZeroPadding3DLayer": partial(spatial.pad_crop, nn.Pad, "padding", 3),
    **{f"Cropping{n}D": partial(spatial.pad_crop, nn.Crop, "cropping", n) for n in (1, 2, 3)},
    **{f"Upsampling{n}D": partial(spatial.upsampling, n) for n in (1, 2, 3)},
    **dict.fromkeys(recurrent.KINDS, recurrent.unidirectional),
    "GravesBidirectionalLSTM": recurrent.graves_bidirectional,
    "Bidirectional": recurrent.bidirectional,
    "RepeatVector": _repeat_vector,
    "LastTimeStep": _last_time_step,
    "TimeDistributed": _time_distributed,
    "MaskZeroLayer": _mask_zero,
    "FrozenLayer": _frozen,
    "FrozenLayerWithBackprop": _frozen,
}
