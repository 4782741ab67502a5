"""Writers of the layers that have weights or a window."""

import functools
import math
from typing import Any

import numpy as np
from onnx import TensorProto

from lamella import nn
from lamella.formats.onnx.conventions import PAD_MODES
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.movement import padded
from lamella.formats.onnx.writer.pointwise import broadcastable
from lamella.formats.refusals import UnsupportedError
from lamella.nn.interface import sample_axes
from lamella.primitives.window import Window, sliding_window

# Stands for a free length, where the padding does not depend on it.
_LONG = 2**40


def _dense(graph: Graph, layer: nn.Dense, x: str) -> str:
    if len(graph.call.shape) == 1:
        x = graph.op("Flatten", x) if len(graph.shape) > 1 else x
        return graph.op("Gemm", x, *_weights(graph, layer), transB=1)
    rank = len(graph.shape)
    x = graph.channels_last(x, rank)
    y = graph.op("MatMul", x, graph.weight(layer, "transposed", layer.weight.numpy().T))
    y = graph.op("Add", y, graph.weight(layer, "bias")) if layer.has_bias else y
    return graph.channels_first(y, rank)


def _weights(graph: Graph, layer: Any) -> list[str]:
    return [name for label in ("weight", "bias") if (name := graph.weight(layer, label))]


def _sizes(graph: Graph) -> tuple[int, ...]:
    return tuple(size or _LONG for size in graph.shape[1:])


def _window(graph: Graph, layer: Any) -> Window:
    padding = "valid" if layer.padding == "strict" else layer.padding
    dilation, ceil_mode = getattr(layer, "dilation", 1), getattr(layer, "ceil_mode", False)
    return sliding_window(
        _sizes(graph), layer.kernel, layer.stride, padding, dilation, ceil_mode=ceil_mode
    )


def _pads_by_length(graph: Graph, layer: Any, window: Window) -> bool:
    axes = zip(graph.shape[1:], window.kernel, window.stride, strict=True)
    return layer.padding == "same" and any(n is None and min(k, s) > 1 for n, k, s in axes)


def _suits_auto_pad(window: Window) -> bool:
    """onnxruntime gets SAME_UPPER wrong, or refuses it, in the other cases."""
    covers = all(k >= s for k, s in zip(window.kernel, window.stride, strict=True))
    return covers and max(window.dilation) == 1


def _padded_same(graph: Graph, x: str, window: Window, mode: str, value: float) -> str:
    """Works the padding "same" out from the shape, when the model runs."""
    op = graph.op
    beyond = [reach - 1 for reach in window.reach]
    spare = op("Mod", op("Sub", op("Shape", x, start=2), 1), window.stride)
    total = op("Max", op("Sub", beyond, spare), 0)
    before = op("Div", total, 2)
    pads = op("Concat", [0, 0], before, [0, 0], op("Sub", total, before), axis=0)
    return op("Pad", x, pads, value, mode=PAD_MODES[mode])


def _conv(graph: Graph, layer: nn.Conv, x: str) -> str:
    window, mode = _window(graph, layer), layer.padding_mode
    padding: dict[str, Any] = {}
    if not _pads_by_length(graph, layer, window):
        if mode == "zeros":
            padding["pads"] = window.before + window.after
        else:
            x = padded(graph, x, list(zip(window.before, window.after, strict=True)), mode)
    elif mode == "zeros" and _suits_auto_pad(window):
        padding["auto_pad"] = "SAME_UPPER"
    else:
        x = _padded_same(graph, x, window, mode, 0.0)
    return _convolution(graph, "Conv", layer, x, window, **padding)


def _conv_transpose(graph: Graph, layer: nn.ConvTranspose, x: str) -> str:
    window = layer.window_at(_sizes(graph), layer.padding)
    # Cells beyond the last tap are ONNX's output padding, and cells cut off are its pads.
    grown = np.broadcast_to(layer.output_padding, window.rank) - np.array(window.after)
    if (grown >= np.maximum(window.stride, window.dilation)).any():
        raise UnsupportedError("its output ends a whole stride beyond the kernel's reach")
    pads = [*window.before, *np.maximum(-grown, 0).tolist()]
    extra = np.maximum(grown, 0).tolist()
    return _convolution(graph, "ConvTranspose", layer, x, window, pads=pads, output_padding=extra)


def _convolution(graph: Graph, kind: str, layer: Any, x: str, window: Window, **rest: Any) -> str:
    rest |= {"kernel_shape": window.kernel, "strides": window.stride, "dilations": window.dilation}
    return graph.op(kind, x, *_weights(graph, layer), group=layer.groups, **rest)


def _pool(graph: Graph, layer: nn.MaxPool | nn.AvgPool, x: str) -> str:
    window, average = _window(graph, layer), isinstance(layer, nn.AvgPool)
    counted = getattr(layer, "count_padding", False)
    options: dict[str, Any] = {"pads": window.before + window.after}
    if _pads_by_length(graph, layer, window):
        options = {}
        if _suits_auto_pad(window):
            options["auto_pad"] = "SAME_UPPER"
        elif average and not counted:
            raise UnsupportedError(
                'the padding "same" with a stride beyond the kernel needs a fixed length'
            )
        else:
            x = _padded_same(graph, x, window, "zeros", 0.0 if average else -math.inf)
    elif layer.ceil_mode and None in graph.shape:
        options["ceil_mode"] = int(layer.padding != "same")
    elif layer.ceil_mode:
        # Versions of ONNX disagree on ceil_mode, so the last windows get padding of their own.
        ends = (np.array(window.output) - 1) * window.stride + window.kernel
        before, after = np.array(window.before), np.maximum(ends - window.input - window.before, 0)
        if counted:
            x = padded(graph, x, list(zip(window.before, window.after, strict=True)))
            before, after, counted = 0 * before, np.maximum(after - window.after, 0), False
        options["pads"] = [*before.tolist(), *after.tolist()]
    options |= {"count_include_pad": int(counted)} if average else {}
    kind = "AveragePool" if average else "MaxPool"
    return graph.op(kind, x, kernel_shape=window.kernel, strides=window.stride, **options)


def _batch_norm(graph: Graph, layer: nn.BatchNorm, x: str) -> str:
    labels = ("weight", "bias", "running_mean", "running_variance")
    if sample_axes(layer.axis, graph.shape) == (1,):
        momentum = {} if layer.momentum is None else {"momentum": layer.momentum}
        weights = [graph.weight(layer, label) for label in labels]
        return graph.op("BatchNormalization", x, *weights, epsilon=layer.eps, **momentum)
    weight, bias, mean, variance = (
        broadcastable(getattr(layer, label), layer.axis, graph.shape) for label in labels
    )
    gain = weight / np.sqrt(variance.astype(np.float64) + layer.eps)
    centred = graph.op("Sub", x, graph.weight(layer, "running_mean", mean))
    scaled = graph.op("Mul", centred, graph.weight(layer, "gain", gain))
    return graph.op("Add", scaled, graph.weight(layer, "bias", bias))


def _group_norm(graph: Graph, layer: nn.GroupNorm, x: str) -> str:
    groups = layer.groups or graph.shape[0] or 0
    grouped = graph.op("Reshape", x, [0, groups, -1])
    neutral = np.ones(groups), np.zeros(groups)
    y = graph.op("InstanceNormalization", grouped, *neutral, epsilon=layer.eps)
    y = graph.op("Reshape", y, graph.op("Shape", x))
    for kind, label in (("Mul", "weight"), ("Add", "bias")):
        if (values := getattr(layer, label)) is not None:
            y = graph.op(kind, y, graph.weight(layer, label, broadcastable(values, 1, graph.shape)))
    return y


def _layer_norm(graph: Graph, layer: nn.LayerNorm, x: str) -> str:
    axes = sample_axes(layer.axis, graph.shape)
    order = [axis for axis in range(len(graph.shape) + 1) if axis not in axes] + list(axes)
    x, weights = graph.transpose(x, order), _weights(graph, layer)
    if not weights:
        extents = graph.op("Shape", x, start=-len(axes))
        weights = [graph.op("Expand", 1.0, extents)]
    y = graph.op("LayerNormalization", x, *weights, axis=-len(axes), epsilon=layer.eps)
    return graph.transpose(y, np.argsort(order).tolist())


def _local_response_norm(graph: Graph, layer: nn.LocalResponseNorm, x: str) -> str:
    op, size, channels = graph.op, layer.size, graph.shape[0] or 0
    if len(graph.shape) == 3 and size % 2 and min(layer.alpha, layer.beta) > 0:
        return op("LRN", x, size=size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
    # onnxruntime's LRN takes nothing else.
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = op("Pad", op("Mul", x, x), [before, after], "", [1])
    shifted = [graph.slice(squares, 1, n, n + channels) for n in range(before + after + 1)]
    total = functools.reduce(functools.partial(op, "Add"), shifted)
    base = op("Add", op("Mul", total, layer.alpha / size), float(layer.k))
    return op("Mul", x, op("Pow", base, -float(layer.beta)))


def _embedding(graph: Graph, layer: nn.Embedding, x: str) -> str:
    ids = graph.op("Cast", x, to=TensorProto.INT64)
    ids = graph.op("Squeeze", ids, [1]) if graph.shape[:1] == (1,) else ids
    rows = graph.op("Gather", graph.weight(layer, "weight"), ids)
    return graph.channels_first(rows, len(graph.call.shape))


WRITERS: Writers = {
    nn.Dense: _dense,
    nn.Conv: _conv,
    nn.ConvTranspose: _conv_transpose,
    nn.MaxPool: _pool,
    nn.AvgPool: _pool,
    nn.BatchNorm: _batch_norm,
    nn.GroupNorm: _group_norm,
    nn.LayerNorm: _layer_norm,
    nn.LocalResponseNorm: _local_response_norm,
    nn.Embedding: _embedding,
}
