"""Writers of the ops that work along axes: sums, extremes, products and attention."""

import math
from typing import Any

from lamella.core.array import Spec
from lamella.core.dtypes import INT64
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.primitives.attention import Attention
from lamella.primitives.matmul import MatMul
from lamella.primitives.ranking import TopPositions
from lamella.primitives.reduce import ArgExtremum, Extremum, Sum
from lamella.primitives.scan import CumulativeSum
from lamella.primitives.softmax import LogSoftmax, Softmax


def _as_result(graph: Graph, x: Tensor) -> Tensor:
    return x.astype(graph.call.outputs[0].spec.dtype)


def _sum(graph: Graph, op: Sum, x: Tensor) -> Tensor:
    return _as_result(graph, x).op("ReduceSum", [*op.axes]) if op.axes else x


def _extremum(graph: Graph, op: Extremum, x: Tensor) -> Tensor:
    return x.op("ReduceMax" if op.largest else "ReduceMin", [*op.axes]) if op.axes else x


def _nan_first(x: Tensor, largest: bool) -> Tensor:
    """ONNX leaves the rank of NaN open."""
    extreme = math.inf if largest else -math.inf
    return x.op("IsNaN").where(extreme, x) if x.dtype.kind == "f" else x.astype(INT64)


def _arg_extremum(graph: Graph, op: ArgExtremum, x: Tensor) -> Tensor:
    return _nan_first(x, op.largest).op("ArgMax" if op.largest else "ArgMin", axis=op.axis)


def _top_positions(graph: Graph, op: TopPositions, x: Tensor) -> Tensor:
    x = _nan_first(x, True)
    return graph.add("TopK", [x, graph.size(op.k)], [x.dtype, INT64], {"axis": op.axis})[1]


def _cumulative_sum(graph: Graph, op: CumulativeSum, x: Tensor) -> Tensor:
    return x.op("CumSum", graph.size(op.axis).squeezed([0]), reverse=int(op.reverse))


def _matmul(graph: Graph, op: MatMul, *given: Tensor) -> Tensor:
    ranks = [len(value.spec.shape) for value in graph.call.reads]
    a, b = (
        _as_result(graph, x.moved(rank, -1, -2) if turned else x)
        for x, rank, turned in zip(given, ranks, (op.transpose_a, op.transpose_b), strict=True)
    )
    stack = [*range(max(ranks) - 2)]
    return (a @ b).op("ReduceSum", stack, keepdims=0) if op.summed and stack else a @ b


def has_attention(op: Attention, q: Spec, k: Spec, *_: Spec | None) -> bool:
    """The expansion serves for the rest, but passes over the scores several times more."""
    return not op.dropout and op.fill is None and q.shape[1] == k.shape[1]


def _attention(graph: Graph, op: Attention, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    mask, bias = rest[:2]
    if mask:
        k, v = (mask.unsqueezed([1, 3]).where(x, 0) for x in (k, v))
        bias = mask.unsqueezed([1, 2]).where(bias or graph.tensor(0, q.dtype), -math.inf)
    scores = (q * op.scale) @ k.transposed([0, 1, 3, 2])
    scores = scores + bias if bias else scores
    if op.causal:
        queries, keys = (graph.range(graph.call[name].spec.shape[2]) for name in "qk")
        scores = (keys <= queries.unsqueezed([1])).where(scores, -math.inf)
    y: Tensor = scores.op("Softmax", axis=-1) @ v
    if not bias or op.empty_is_nan:
        return y
    blind = (scores if op.causal else bias).op("ReduceMax", [-1]).op("Equal", -math.inf)
    return blind.where(0, y)


WRITERS: Writers = {
    Sum: _sum,
    Extremum: _extremum,
    ArgExtremum: _arg_extremum,
    TopPositions: _top_positions,
    CumulativeSum: _cumulative_sum,
    Softmax: lambda graph, op, x: _as_result(graph, x).op("Softmax", axis=op.axis),
    LogSoftmax: lambda graph, op, x: _as_result(graph, x).op("LogSoftmax", axis=op.axis),
    MatMul: _matmul,
    Attention: _attention,
}
