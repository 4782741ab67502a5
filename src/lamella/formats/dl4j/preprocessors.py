"""The table of DL4J's preprocessors. Each converter is `(context, settings, x)`."""

import math
from collections.abc import Callable

from lamella import nn
from lamella.core import checks
from lamella.formats.dl4j.configuration import Settings
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.refusals import UnsupportedError

_LENGTHS = ("inputDepth", "inputHeight", "inputWidth")


def preprocess(context: Context, settings: Settings, x: Value) -> Value:
    if settings.kind not in PREPROCESSORS:
        raise UnsupportedError(f"its preprocessor {settings.kind} is not supported")
    y = PREPROCESSORS[settings.kind](context, settings, x)
    settings.skip(*_LENGTHS, "numChannels", "ncdhw", "isNCDHW", "shape", "product")
    context.check_read(settings)
    return y


def members(settings: Settings) -> list[Settings]:
    """Those of a chain, or else the preprocessor itself."""
    if settings.kind != "ComposableInput":
        return [settings]
    chain = checks.listed(settings.get("inputPreProcessors", []))
    return [member for item in chain for member in members(Settings(item))]


def image_shape(settings: Settings) -> tuple[int, ...]:
    """The channels and lengths that it states, where 0 is unknown."""
    lengths = _LENGTHS if "3D" in settings.kind else _LENGTHS[1:]
    sizes = (settings.integer(key, 0, minimum=0) for key in lengths)
    return (settings.integer("numChannels", 1, minimum=0), *sizes)


def sample_shape(settings: Settings, key: str) -> tuple[int, ...]:
    """One of the two shapes of a Reshape."""
    return checks.integers(key, settings.get(key))[settings.flag("hasMiniBatchDimension") :]


def _flatten(context: Context, settings: Settings, x: Value) -> Value:
    if x.rank == 0:
        return x
    shape = image_shape(settings)
    context.need_size(x, math.prod(shape), shape[1:])
    kind = nn.Cnn3DToFeedForward if len(shape) == 4 else nn.CnnToFeedForward
    if settings.kind.startswith("TensorFlow"):
        return Value(context.add(kind(channels_last=True), context.in_dl4j_layout(x)))
    return Value(context.add(kind(channels_last=x.channels_last), x.symbol))


def _unflatten(context: Context, settings: Settings, x: Value) -> Value:
    shape = image_shape(settings)
    if x.rank == len(shape) - 1:
        return x
    rows = context.add(nn.Flatten(), context.in_dl4j_layout(x)) if x.rank else x.symbol
    if len(shape) == 3:
        return Value(context.add(nn.FeedForwardToCnn(shape), rows))
    last = bool(settings.channels_last(3))
    stored = (*shape[1:], shape[0]) if last else shape
    return Value(context.add(nn.FeedForwardToCnn3D(stored, channels_last=last), rows), last)


def _merge_steps(context: Context, settings: Settings, x: Value) -> Value:
    if x.rank == 0:
        return x
    images = settings.kind == "RnnToCnn"
    layer = nn.RnnToCnn(image_shape(settings)) if images else nn.RnnToFeedForward()
    return Value(context.add(layer, context.arranged(x, settings, 1).symbol))


def _split_steps(context: Context, settings: Settings, x: Value) -> Value:
    last = bool(settings.channels_last(1))
    if settings.kind == "CnnToRnn":
        shape = image_shape(settings)
        context.need_size(x, math.prod(shape), shape[1:])
        return Value(context.add(nn.CnnToRnn(), context.in_dl4j_layout(x)), last)
    return x if x.rank == 1 else Value(context.add(nn.FeedForwardToRnn(), x.symbol), last)


def _flatten_sequence(context: Context, settings: Settings, x: Value) -> Value:
    context.need_size(x, settings.integer("depth") * settings.integer("tsLength"))
    return Value(context.add(nn.KerasFlattenRnn(channels_last=x.channels_last), x.symbol))


def _permute(context: Context, settings: Settings, x: Value) -> Value:
    settings.skip("hasLeadingDimension")
    order = checks.integers("permutationIndices", settings.get("permutationIndices"))
    return Value(context.add(nn.Permute(order), context.in_dl4j_layout(x)))


def _reshape(context: Context, settings: Settings, x: Value) -> Value:
    settings.skip("miniBatchSize", "inputShape")
    return reshaped_to(context, x, sample_shape(settings, "targetShape"))


def reshaped_to(context: Context, x: Value, target: tuple[int, ...]) -> Value:
    if -1 not in target:
        context.need_size(x, math.prod(target))
    return Value(context.add(nn.Reshape(target), context.in_dl4j_layout(x)))


def _chain(context: Context, settings: Settings, x: Value) -> Value:
    for member in members(settings):
        x = preprocess(context, member, x)
    return x


PREPROCESSORS: dict[str, Callable[[Context, Settings, Value], Value]] = {
    "CnnToFeedForward": _flatten,
    "Cnn3DToFeedForward": _flatten,
    "TensorFlowCnnToFeedForward": _flatten,
    "FeedForwardToCnn": _unflatten,
    "FeedForwardToCnn3D": _unflatten,
    "RnnToFeedForward": _merge_steps,
    "RnnToCnn": _merge_steps,
    "FeedForwardToRnn": _split_steps,
    "CnnToRnn": _split_steps,
    "KerasFlattenRnn": _flatten_sequence,
    "Permute": _permute,
    "Reshape": _reshape,
    "ComposableInput": _chain,
}
