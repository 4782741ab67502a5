"""The table of a graph's vertices that are no layers. Each is `(context, settings, *inputs)`."""

from lamella import nn
from lamella.core import checks
from lamella.formats.composing import check_inputs, merge_for, unary
from lamella.formats.dl4j.configuration import Settings
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.dl4j.preprocessors import preprocess, reshaped_to
from lamella.formats.importing import Converter
from lamella.formats.refusals import UnsupportedError

_OPERATIONS: dict[str, type[nn.Layer]] = {
    "Add": nn.BroadcastAdd,
    "Subtract": nn.Subtract,
    "Product": nn.Multiply,
    "Average": nn.Average,
    "Max": nn.Maximum,
}


def _aligned(context: Context, inputs: tuple[Value, ...]) -> tuple[list[nn.Symbol], bool]:
    """The inputs in one layout, and whether DL4J has their channels last."""
    if not any(x.channels_last for x in inputs):
        return [x.symbol for x in inputs], False
    return [context.as_channels_last(x).symbol for x in inputs], True


def _merge(context: Context, settings: Settings, *inputs: Value) -> Value:
    settings.skip("modified")
    symbols, last = _aligned(context, inputs)
    axes = inputs[0].rank + 2
    axis = checks.axis(settings.get("mergeAxis", 1), axes) if axes > 2 else 1
    settings.skip("mergeAxis")
    if last and axis:
        axis = axis % (axes - 1) + 1
    return Value(context.add(nn.Concat(axis), *symbols), last)


def _elementwise(context: Context, settings: Settings, *inputs: Value) -> Value:
    operation = checks.choice("op", settings.get("op"), _OPERATIONS)
    symbols, last = _aligned(context, inputs)
    return Value(context.add(merge_for(_OPERATIONS[operation], *symbols), *symbols), last)


def _subset(context: Context, settings: Settings, x: Value) -> Value:
    start, end = settings.integer("from", 0, minimum=0), settings.integer("to", minimum=0)
    return Value(context.add(nn.Slice(1, start, end + 1), context.in_dl4j_layout(x)))


def _scale(context: Context, settings: Settings, x: Value) -> Value:
    return context.apply(x, nn.Rescale(settings.number("scaleFactor")))


def _shift(context: Context, settings: Settings, x: Value) -> Value:
    return context.apply(x, nn.Rescale(1, offset=settings.number("shiftFactor")))


def _l2_normalize(context: Context, settings: Settings, x: Value) -> Value:
    axes = settings.get("dimension") or range(1, x.rank + 2)
    x = Value(context.in_dl4j_layout(x))
    floor = nn.Clip(settings.number("eps", 1e-8) ** 2)
    norm = context.apply(x, nn.Power(2), nn.Reduce("sum", axes, True), floor, nn.Sqrt())
    return Value(context.add(nn.Divide(), x.symbol, norm.symbol))


def _reshape(context: Context, settings: Settings, x: Value) -> Value:
    if settings.get("reshapeOrder", "c") != "c":
        raise UnsupportedError("reshaping in Fortran's order is not supported")
    settings.skip("maskShape")
    return reshaped_to(context, x, checks.integers("newShape", settings.get("newShape"))[1:])


def _preprocessor(context: Context, settings: Settings, x: Value) -> Value:
    settings.skip("outputType")
    return preprocess(context, settings.part("preProcessor"), x)


def _last_time_step(context: Context, settings: Settings, x: Value) -> Value:
    settings.skip("maskArrayInputName")
    return Value(context.add(nn.LastStep(backward=0), x.symbol))


def _reverse_time_series(context: Context, settings: Settings, x: Value) -> Value:
    settings.skip("maskArrayInputName")
    return context.apply(x, nn.Slice(2, step=-1))


def _duplicate_to_time_series(context: Context, settings: Settings, *inputs: Value) -> Value:
    """The second input is the sequence that it names, which brings the length and the mask."""
    check_inputs(inputs, 2)
    zeros = context.apply(inputs[1], nn.Slice(1, 0, 1), nn.Rescale(0))
    return Value(context.add(nn.BroadcastAdd(), zeros.symbol, inputs[0].symbol))


VERTICES: dict[str, Converter] = {
    "MergeVertex": _merge,
    "ElementWiseVertex": _elementwise,
    "SubsetVertex": unary(_subset),
    "ScaleVertex": unary(_scale),
    "ShiftVertex": unary(_shift),
    "L2NormalizeVertex": unary(_l2_normalize),
    "ReshapeVertex": unary(_reshape),
    "PreprocessorVertex": unary(_preprocessor),
    "LastTimeStepVertex": unary(_last_time_step),
    "ReverseTimeSeriesVertex": unary(_reverse_time_series),
    "DuplicateToTimeSeriesVertex": _duplicate_to_time_series,
}
