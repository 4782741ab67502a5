"""Writers of the fitted transforms. They compute in float64, as raw values can nearly cancel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from lamella import nn
from lamella.formats.exporting import entry_for
from lamella.formats.onnx.conventions import describe_transform
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.nn.interface import Mixing, Ranking, Scaling, Transform
from lamella.primitives.transform import QUANTILE_MIDDLE, QUANTILE_TAIL, QUANTILE_TAIL_START


class _Float64Ops:
    """Arithmetic on values that have their features on the last axis."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __call__(self, kind: str, *inputs: Any) -> str:
        constant = self.graph.constant
        return self.graph.op(
            kind, *(x if isinstance(x, str) else constant(x, float) for x in inputs)
        )

    def only_chosen(self, layer: Transform, changed: str, x: str) -> str:
        everywhere = layer.chosen.all()
        return changed if everywhere else self.graph.op("Where", layer.chosen, changed, x)

    def polynomial(self, coefficients: Sequence[float], x: str) -> Any:
        result: Any = coefficients[0]
        for coefficient in coefficients[1:]:
            result = self("Add", self("Mul", x, result), coefficient)
        return result

    def ratio(self, polynomials: Sequence[Sequence[float]], x: str) -> str:
        return self("Div", *(self.polynomial(part, x) for part in polynomials))

    def interpolated(self, x: str, knots: Any, levels: Any) -> str:
        """np.interp of finite x along each feature's row of points, by a binary search."""
        op, (features, points) = self.graph.op, knots.shape
        halvings = points.bit_length()
        # With a point below all numbers in front, the last knot that is not above x always exists.
        spare = ((0, 0), (1, 2**halvings - points - 1))
        search = np.pad(knots, spare, constant_values=math.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = np.nan_to_num(np.diff(levels) / np.diff(knots), posinf=0, neginf=0)
        tables = [
            np.pad(knots, spare, "edge"),
            np.pad(np.pad(slopes, ((0, 0), (0, 1))), spare),
            np.pad(levels, spare, "edge"),
        ]
        index = self.graph.constant(np.arange(features) * 2**halvings)
        for bit in reversed(range(halvings)):
            further = op("Add", index, 2**bit)
            reached = self("LessOrEqual", self("Gather", search.reshape(-1), further), x)
            index = op("Where", reached, further, index)
        knot, slope, level = (self("Gather", table.reshape(-1), index) for table in tables)
        return self("Add", level, self("Mul", slope, self("Sub", x, knot)))

    def clipped(self, x: str, low: float, high: float) -> str:
        """NaN stays NaN, which Clip does not promise."""
        x = self("Where", self("Less", x, low), low, x)
        return self("Where", self("Greater", x, high), high, x)


def _scaling(op: _Float64Ops, layer: Scaling, x: str, inverse: bool) -> str:
    if inverse:
        return op("Add", op("Mul", op("Sub", x, layer.shift), layer.spread), layer.center)
    return op("Add", op("Div", op("Sub", x, layer.center), layer.spread), layer.shift)


def _mixing(op: _Float64Ops, layer: Mixing, x: str, inverse: bool) -> str:
    matrix = layer.matrix.numpy()
    if inverse:
        return op("Add", op("MatMul", x, np.linalg.pinv(matrix, rtol=0).T), layer.center)
    return op("MatMul", op("Sub", x, layer.center), matrix.T)


def _log(op: _Float64Ops, layer: nn.LogTransform, x: str, inverse: bool) -> str:
    if inverse:
        return op.only_chosen(layer, op("Sub", op("Exp", x), layer.offset), x)
    moved = op("Add", x, layer.offset)
    return op.only_chosen(
        layer, op("Log", op("Where", op("Greater", moved, 0), moved, math.nan)), x
    )


def _ranking(op: _Float64Ops, layer: Ranking, x: str, inverse: bool) -> str:
    knots, levels = layer.knots.numpy(), layer.levels.numpy()
    normal, largest = isinstance(layer, nn.Gaussianize), 1e150
    y = op.clipped(x, -largest, largest)
    if inverse:
        y = op.interpolated(_normal_probability(op, y) if normal else y, levels, knots)
    else:
        y = op.clipped(op.interpolated(y, knots, levels), layer.MARGIN, 1 - layer.MARGIN)
        y = _normal_quantile(op, y) if normal else y
    return op.only_chosen(layer, y, x)


def _normal_quantile(op: _Float64Ops, p: str) -> str:
    q = op("Sub", p, 0.5)
    lower = op("Less", q, 0)
    rest = op("Where", lower, p, op("Sub", 1, p))
    middle = op("Mul", q, op.ratio(QUANTILE_MIDDLE, op("Mul", q, q)))
    tail = op.ratio(QUANTILE_TAIL, op("Sqrt", op("Mul", op("Log", rest), -2)))
    tail = op("Where", lower, tail, op("Neg", tail))
    return op("Where", op("Less", rest, QUANTILE_TAIL_START), tail, middle)


def _normal_probability(op: _Float64Ops, z: str) -> str:
    """Runtimes have no Erf in float64. A tail's logarithm is a parabola plus a smooth rest."""
    points = np.linspace(0, 9, 2**13 - 1)
    tails = np.array([math.erfc(point / math.sqrt(2)) / 2 for point in points])
    distance = op("Abs", z)
    remainder = op.interpolated(distance, points[None], (np.log(tails) + points**2 / 2)[None])
    tail = op("Exp", op("Sub", remainder, op("Mul", op("Mul", distance, distance), 0.5)))
    return op("Where", op("Less", z, 0), tail, op("Sub", 1, tail))


_FAMILIES: dict[type, Callable[..., str]] = {
    Scaling: _scaling,
    Mixing: _mixing,
    nn.LogTransform: _log,
    Ranking: _ranking,
}


def _transform(graph: Graph, layer: Any, x: str) -> str:
    inverse, rank = isinstance(layer, nn.TargetScale), len(graph.shape)
    y = graph.op("Cast", graph.channels_last(x, rank), to=TensorProto.DOUBLE)
    for step in reversed(layer.steps) if inverse else [layer]:
        y = entry_for(step, _FAMILIES)(_Float64Ops(graph), step, y, inverse)
    y = graph.channels_first(y, rank)
    code = graph.type_of(graph.call)
    return graph.op("Cast", y, to=code, doc_string=describe_transform(layer, x))


WRITERS: Writers = dict.fromkeys([*_FAMILIES, nn.TargetScale], _transform)
