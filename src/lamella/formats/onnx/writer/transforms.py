"""Writers of the transforms' own ops. They compute in float64, as raw values can nearly cancel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import FLOAT64, Buffer
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.formats.onnx.writer.pointwise import polynomial
from lamella.primitives import transform
from lamella.primitives.transform import QUANTILE_MIDDLE, QUANTILE_TAIL, QUANTILE_TAIL_START

_LARGEST = 1e150


def _interpolated(graph: Graph, x: Tensor, knots: Buffer, levels: Buffer) -> Tensor:
    """np.interp of finite x along each feature's row of points, by a binary search.

    The features are on the last axis.
    """
    features, points = knots.shape
    halvings = points.bit_length()
    # With a point below all numbers in front, the last knot that is not above x always exists.
    spare = ((0, 0), (1, 2**halvings - points - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.nan_to_num(np.diff(levels) / np.diff(knots), posinf=0, neginf=0)
    tables = [
        np.pad(knots, spare, constant_values=math.inf),
        np.pad(knots, spare, "edge"),
        np.pad(np.pad(slopes, ((0, 0), (0, 1))), spare),
        np.pad(levels, spare, "edge"),
    ]
    search, *parts = (graph.tensor(table.reshape(-1), FLOAT64) for table in tables)
    index = graph.tensor(np.arange(features) * 2**halvings)
    for bit in reversed(range(halvings)):
        index = (search.op("Gather", index + 2**bit) <= x).where(index + 2**bit, index)
    knot, slope, level = (table.op("Gather", index) for table in parts)
    result: Tensor = level + slope * (x - knot)
    return result


def _clipped(x: Tensor, low: float, high: float) -> Tensor:
    """NaN stays NaN, which Clip does not promise."""
    x = x if low == -math.inf else (x < low).where(low, x)
    return x if high == math.inf else (x > high).where(high, x)


def _interpolate(graph: Graph, op: transform.Interpolate, x: Tensor, *_: Tensor) -> Tensor:
    rank, curves = len(graph.shape), map(graph.content, graph.call.reads[1:])
    finite = _clipped(x.astype(FLOAT64).moved(rank, 1, -1), -_LARGEST, _LARGEST)
    return _clipped(_interpolated(graph, finite, *curves), op.low, op.high).moved(rank, -1, 1)


def _mix(graph: Graph, op: transform.Mix, *inputs: Tensor) -> Tensor:
    rank, (x, centre, matrix) = len(graph.shape), (item.astype(FLOAT64) for item in inputs)
    return ((x.moved(rank, 1, -1) - centre) @ matrix.transposed([1, 0])).moved(rank, -1, 1)


def _ratio(polynomials: Sequence[Sequence[float]], x: Tensor) -> Tensor:
    return polynomial(polynomials[0], x) / polynomial(polynomials[1], x)


def _normal_quantile(graph: Graph, op: Any, p: Tensor) -> Tensor:
    q = p - 0.5
    rest = (q < 0).where(p, 1 - p)
    tail = _ratio(QUANTILE_TAIL, (rest.op("Log") * -2).op("Sqrt"))
    middle = q * _ratio(QUANTILE_MIDDLE, q * q)
    return (rest < QUANTILE_TAIL_START).where((q < 0).where(tail, -tail), middle)


def _normal_probability(graph: Graph, op: Any, z: Tensor) -> Tensor:
    """Runtimes have no Erf in float64. A tail's logarithm is a parabola plus a smooth rest."""
    points = np.linspace(0, 9, 2**13 - 1)
    tails = np.array([math.erfc(point / math.sqrt(2)) / 2 for point in points])
    distance = _clipped(z.astype(FLOAT64).op("Abs"), -math.inf, _LARGEST)
    rest = _interpolated(graph, distance, points[None], (np.log(tails) + points**2 / 2)[None])
    tail = (rest - distance * distance * 0.5).op("Exp")
    return (z < 0).where(tail, 1 - tail)


WRITERS: Writers = {
    transform.Mix: _mix,
    transform.Interpolate: _interpolate,
    transform.NormalQuantile: _normal_quantile,
    transform.NormalProbability: _normal_probability,
}
