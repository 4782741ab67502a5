"""Writers of the layers that move elements: preprocessors, padding, slicing and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from lamella import nn
from lamella.formats.onnx.conventions import PAD_MODES
from lamella.formats.onnx.writer.graph import END, Graph, Writers
from lamella.formats.onnx.writer.pointwise import unchanged
from lamella.nn.interface import SampleShape
from lamella.ops.resample import sides
from lamella.primitives.resample import Padded

Pairs = Sequence[tuple[int, int]]


def padded(graph: Graph, x: str, pairs: Pairs, mode: str = "zeros", value: float = 0.0) -> str:
    """Pads the spatial axes of the input of the call at hand."""
    rest = list(pairs)
    for axis, (size, (before, after)) in enumerate(zip(graph.shape[1:], pairs, strict=True)):
        # onnxruntime goes round an axis only once.
        if mode in ("reflect", "circular") and size and max(before, after) >= size:
            sources = Padded(size, before + size + after, before, mode).sources()
            x, rest[axis] = graph.op("Gather", x, sources, axis=axis + 2), (0, 0)
    before_each, after_each = zip(*rest, strict=True)
    pads = [0, 0, *before_each, 0, 0, *after_each]
    return graph.op("Pad", x, pads, value, mode=PAD_MODES[mode]) if any(pads) else x


def _pad(graph: Graph, layer: nn.Pad, x: str) -> str:
    pairs = sides("padding", layer.padding, len(graph.shape) - 1)
    return padded(graph, x, pairs, layer.mode, float(layer.value))


def _crop(graph: Graph, layer: nn.Crop, x: str) -> str:
    starts, ends = zip(*sides("cropping", layer.cropping, len(graph.shape) - 1), strict=True)
    return graph.op("Slice", x, starts, [-end or END for end in ends], range(2, len(starts) + 2))


def _slice(graph: Graph, layer: nn.Slice, x: str) -> str:
    first, last = (0, END) if layer.step > 0 else (-1, -END)
    start, stop = (
        default if bound is None else max(-END, min(bound, END))
        for bound, default in ((layer.start, first), (layer.stop, last))
    )
    return graph.slice(x, layer.axis, start, stop, layer.step)


def _upsample(graph: Graph, layer: nn.Upsample, x: str) -> str:
    given, wanted = graph.shape[1:], graph.call.shape[1:]
    attributes = {"mode": layer.mode, "coordinate_transformation_mode": "half_pixel"}
    if layer.mode == "nearest":
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif layer.align_corners:
        attributes["coordinate_transformation_mode"] = "align_corners"
    scales = None if layer.scale is None else np.broadcast_to(layer.scale, len(given)) * 1.0
    # Which cell is nearest must not hang on how a runtime rounds a ratio in float32.
    if layer.mode == "nearest" and (scales is None or (scales % 2**-8).any()):
        for axis in range(len(given)):
            x = graph.op("Gather", x, _nearest_cells(graph, layer, x, axis), axis=axis + 2)
        return x
    if scales is None or (None not in wanted and layer.align_corners):
        sizes = graph.op("Concat", graph.op("Shape", x, end=2), wanted, axis=0)
        return graph.op("Resize", x, "", "", sizes, **attributes)
    narrow = scales.astype(np.float32)
    # Rounded down, a scale could lose the last cell.
    narrow = np.where(narrow < scales, np.nextafter(narrow, np.float32(math.inf)), narrow)
    return graph.op("Resize", x, "", [1.0, 1.0, *narrow], **attributes)


def _nearest_cells(graph: Graph, layer: nn.Upsample, x: str, axis: int) -> Any:
    op, given = graph.op, graph.shape[1:]
    maps: Any = layer.index_maps(tuple(size or 2**16 for size in given))
    rule = maps[axis]
    if given[axis]:
        return rule.sources()
    size = op("Gather", op("Shape", x), axis + 2)
    if rule.scale is None:
        return op("Div", op("Mul", np.arange(rule.length), size), rule.length)
    scale, zero, one = (graph.constant(number, float) for number in (rule.scale, 0, 1))
    length = op("Floor", op("Mul", op("Cast", size, to=TensorProto.DOUBLE), scale))
    return op("Cast", op("Div", op("Range", zero, length, one), scale), to=TensorProto.INT64)


def _check_length(graph: Graph, layer: nn.CheckLength, x: str, *others: str) -> str:
    """ONNX has no assertion, so a wrong length leads to a Reshape that cannot be done."""
    op = graph.op
    length = op("Gather", op("Shape", x), layer.axis)
    excess = op(
        "Add", op("Mod", length, layer.multiple), op("Max", op("Sub", layer.least, length), 0)
    )
    for other in others:
        difference = op("Sub", length, op("Gather", op("Shape", other), layer.same_as))
        excess = op("Add", excess, op("Abs", difference))
    return op("Reshape", x, op("Add", op("Shape", x), excess))


def _reshaped(graph: Graph, x: str, shape: SampleShape) -> str:
    return graph.op("Reshape", x, [0, *(extent or -1 for extent in shape)])


def _flatten(graph: Graph, layer: nn.Flatten, x: str) -> str:
    if layer.channels_last:
        x = graph.channels_last(x, len(graph.shape))
    return graph.op("Flatten", x)


def _unflatten(graph: Graph, layer: nn.FeedForwardToCnn, x: str) -> str:
    if len(graph.shape) > 1 or not layer.channels_last:
        return _reshaped(graph, x, graph.call.shape)
    return graph.channels_first(_reshaped(graph, x, layer.shape), len(layer.shape))


def _steps_as_rows(graph: Graph, x: str, shape: SampleShape) -> str:
    """(batch, channels, time, *space) to (time * batch, *shape)."""
    x = graph.transpose(x, [2, 0, 1, *range(3, len(graph.shape) + 1)])
    if None not in shape:
        return graph.op("Reshape", x, [-1, *shape])
    return graph.op("Reshape", x, graph.op("Concat", [-1], graph.op("Shape", x, start=2), axis=0))


def _rows_as_steps(graph: Graph, rows: str, shape: SampleShape, like: str) -> str:
    """The inverse, for rows of this shape. `like` is any value that has the batch on axis 0."""
    step = graph.op("Shape", rows, start=1) if None in shape else shape
    sizes = graph.op("Concat", [-1], graph.op("Shape", like, end=1), step, axis=0)
    return graph.transpose(graph.op("Reshape", rows, sizes), [1, 2, 0, *range(3, len(shape) + 2)])


def _merge_time(graph: Graph, layer: nn.Layer, x: str) -> str:
    return x if len(graph.shape) == 1 else _steps_as_rows(graph, x, graph.call.shape)


def _split_time(graph: Graph, layer: nn.CnnToRnn, x: str) -> str:
    shape = graph.shape
    if layer.flatten and len(shape) > 1:
        x, shape = graph.op("Flatten", x), graph.call.shape[:1]
    unmerged = graph.call.parents[0]
    while unmerged.type.merged:
        unmerged = unmerged.parents[0]
    return _rows_as_steps(graph, x, shape, graph.values[unmerged])


def _composable(graph: Graph, layer: nn.Composable, x: str) -> str:
    call, result = graph.call, graph.call.parents[0]
    for member in layer.members:
        result = nn.Symbol(member.output_type(result), member, [result])
        graph.flat.names[result] = graph.flat.names[call]
        graph.write([result])
    return graph.values[result]


def _time_distributed(graph: Graph, layer: nn.TimeDistributed, x: str) -> str:
    call = graph.call
    step = nn.Symbol(nn.InputType((graph.shape[0], *graph.shape[2:])))
    graph.values[step] = _steps_as_rows(graph, x, step.shape)
    calls = graph.flat.within(call, layer.layer, step)
    graph.write(calls)
    graph.call, result = call, [step, *calls][-1]
    return _rows_as_steps(graph, graph.values[result], result.shape, x)


WRITERS: Writers = {
    nn.CheckLength: _check_length,
    nn.Pad: _pad,
    nn.Crop: _crop,
    nn.Slice: _slice,
    nn.Upsample: _upsample,
    nn.Preprocessor: unchanged,
    nn.Flatten: _flatten,
    nn.FeedForwardToCnn: _unflatten,
    nn.Reshape: lambda graph, layer, x: _reshaped(graph, x, graph.call.shape),
    nn.Permute: lambda graph, layer, x: graph.transpose(x, [0, *layer.order]),
    nn.RnnToFeedForward: _merge_time,
    nn.RnnToCnn: _merge_time,
    nn.FeedForwardToRnn: _split_time,
    nn.CnnToRnn: _split_time,
    nn.Composable: _composable,
    nn.TimeDistributed: _time_distributed,
}
