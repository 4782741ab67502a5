"""Writers of merges and reductions, and of the pointwise layers that ONNX has a form for."""

import functools
from typing import Any

from lamella import nn
from lamella.formats.onnx.writer.graph import Graph, Writer, Writers
from lamella.nn.interface import sample_axes


def _plain(kind: str, **settings: str) -> Writer:
    """One node, whose attributes are these settings of the layer."""

    def write(graph: Graph, layer: nn.Layer, *inputs: str) -> str:
        attributes = {key: getattr(layer, name) for key, name in settings.items()}
        return graph.op(kind, *inputs, **attributes)

    return write


def unchanged(graph: Graph, layer: nn.Layer, x: str) -> str:
    return x


def broadcastable(values: Any, axes: Any, shape: Any) -> Any:
    """Values for each position along these axes, shaped to broadcast over a batch."""
    own = sample_axes(axes, shape)
    return values.numpy().reshape([n if axis in own else 1 for axis, n in enumerate(shape, 1)])


def _dropout(graph: Graph, layer: nn.Dropout, x: str) -> str:
    return graph.op("Dropout", x, layer.p) if layer.p < 1 else x


def _prelu(graph: Graph, layer: nn.PReLU, x: str) -> str:
    slopes = broadcastable(layer.weight, layer.axis, graph.shape)
    return graph.op("PRelu", x, graph.weight(layer, "weight", slopes))


def _rescale(graph: Graph, layer: nn.Rescale, x: str) -> str:
    scaled = graph.op("Mul", x, float(layer.scale))
    return graph.op("Add", scaled, float(layer.offset)) if layer.offset else scaled


def _affine(graph: Graph, layer: nn.Affine, x: str) -> str:
    scaled = graph.op("Mul", x, graph.weight(layer, "weight"))
    return graph.op("Add", scaled, graph.weight(layer, "bias"))


def _merge(kind: str) -> Writer:
    def write(graph: Graph, layer: nn.Layer, *inputs: str) -> str:
        # A vector stands for one value per channel, where ONNX would align it with the last axis.
        space = list(range(2, len(graph.call.shape) + 1))
        widened = [
            graph.op("Unsqueeze", x, space) if space and len(parent.shape) == 1 else x
            for x, parent in zip(inputs, graph.call.parents, strict=True)
        ]
        return functools.reduce(functools.partial(graph.op, kind), widened)

    return write


def _average(graph: Graph, layer: nn.Average, *inputs: str) -> str:
    return graph.op("Div", _merge("Add")(graph, layer, *inputs), float(len(inputs)))


def _reduce(graph: Graph, layer: nn.Reduce, x: str) -> str:
    axes = layer.reduced_axes(graph.shape)
    kind = f"Reduce{layer.kind.title()}"
    return graph.op(kind, x, axes, keepdims=int(layer.keepdims)) if axes else x


def _global_pool(kind: str) -> Writer:
    return lambda graph, layer, x: graph.op("Flatten", graph.op(kind, x))


WRITERS: Writers = {
    nn.Identity: unchanged,
    nn.Dropout: _dropout,
    nn.ChannelDropout: unchanged,
    nn.PReLU: _prelu,
    # Its slope at zero is of no account in a file.
    nn.Abs: _plain("Abs"),
    nn.Softmax: _plain("Softmax", axis="axis"),
    nn.LogSoftmax: _plain("LogSoftmax", axis="axis"),
    nn.Rescale: _rescale,
    nn.Affine: _affine,
    nn.Concat: _plain("Concat", axis="axis"),
    nn.Add: _merge("Add"),
    nn.BroadcastAdd: _merge("Add"),
    nn.Subtract: _merge("Sub"),
    nn.Multiply: _merge("Mul"),
    nn.Divide: _merge("Div"),
    nn.Maximum: _merge("Max"),
    nn.Minimum: _merge("Min"),
    nn.Average: _average,
    nn.Reduce: _reduce,
    nn.GlobalAvgPool: _global_pool("GlobalAveragePool"),
    nn.GlobalMaxPool: _global_pool("GlobalMaxPool"),
}
