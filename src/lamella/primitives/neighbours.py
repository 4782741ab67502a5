"""The nearest neighbours of each object of a set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, INT64, Buffer, Shape
from lamella.core.execute import call, cast
from lamella.core.op import Op, Outputs
from lamella.primitives.elementwise import Compare, Multiply, Sign, Subtract, Where, like
from lamella.primitives.gather import Gather
from lamella.primitives.movement import Concat, Slice
from lamella.primitives.ranking import TopPositions
from lamella.primitives.reduce import Broadcast, Sum
from lamella.primitives.scan import CumulativeSum


@dataclass(frozen=True)
class Neighbours(Op):
    """For each real object, the positions of the k other real ones that are nearest, or -1.

    The points and the features are (batch, objects, any), the mask is (batch, objects) or absent,
    and the result is (batch, objects, k). Of two objects at one distance, the nearer is the one
    whose features come first, compared one by one. So the objects' order decides only between equal
    ones. Where there are fewer than k others, the last places hold -1.
    """

    k: int
    operands = ("points", "features", "mask")

    def infer(self, points: Spec, features: Spec, mask: Spec | None) -> Sequence[Spec]:
        return [Spec((*points.shape[:2], self.k), INT64)]

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        return axis if axis < 2 else None

    def compute(self, out: Outputs, points: Buffer, features: Buffer, mask: Buffer | None) -> None:
        out[0].fill(-1)
        for sample, found in enumerate(out[0]):
            real = np.arange(len(found)) if mask is None else np.flatnonzero(mask[sample])
            if len(real) < 2:
                continue
            real = real[np.lexsort(features[sample, real].T[::-1])]
            distances = np.zeros((len(real), len(real)), points.dtype)
            for line in points[sample, real].T:
                distances += np.subtract.outer(line, line) ** 2
            np.fill_diagonal(distances, -1)
            nearest = np.argsort(distances, 1, kind="stable")[:, 1 : self.k + 1]
            found[real, : nearest.shape[1]] = real[nearest]

    def expand(self, points: Array, features: Array, mask: Array | None) -> Sequence[Array]:
        """The same neighbours, but not in the order of their distances."""
        batch, count, width = features.shape
        pairs, never = (batch, count, count), like(points, -math.inf)
        gaps = _gaps(points)
        nearness = call(Multiply(), call(Sum((3,)), call(Multiply(), gaps, gaps)), like(gaps, -1))
        position = call(CumulativeSum(1), call(Broadcast((batch, count, 1)), like(points, 1)))
        other = call(Compare(np.not_equal), _gaps(position).reshaped(pairs), like(points, 0))
        nearness = call(Where(), other, nearness.reshaped(pairs), never)
        # Each feature outweighs all that follow it, so the first that differs gives the sign.
        weights = Array.owning(3.0 ** -np.arange(width))
        signs = call(Multiply(), cast(call(Sign(), _gaps(features)), FLOAT64), weights)
        earlier = call(Compare(np.greater), call(Sum((3,)), signs), like(signs, 0))
        precedence = call(Sum((1,)), cast(earlier, points.dtype)).reshaped((batch, 1, count))
        for shape in () if mask is None else ((batch, count, 1), (batch, 1, count)):
            assert mask is not None
            nearness = call(Where(), mask.reshaped(shape), nearness, never)

        def largest(values: Array) -> tuple[Array, Array]:
            padded = call(Concat(2), values, call(Broadcast((batch, count, self.k)), never))
            places = call(TopPositions(2, self.k), padded)
            return call(Gather.along_axis(3, 2), padded, places), places

        top, _ = largest(nearness)
        last = call(Slice.along(top.shape, 2, self.k - 1, self.k), top)
        tied = call(Where(), call(Compare(np.equal), nearness, last), precedence, never)
        sure = call(Compare(np.greater), nearness, last)
        order = call(Where(), sure, like(points, math.inf), tied)
        order = call(Where(), call(Compare(np.greater), nearness, never), order, never)
        top, places = largest(order)
        return [call(Where(), call(Compare(np.greater), top, never), places, like(places, -1))]


def _gaps(x: Array) -> Array:
    """(batch, objects, objects, width): the first object's values minus the second's."""
    batch, count, width = x.shape
    first, second = x.reshaped((batch, count, 1, width)), x.reshaped((batch, 1, count, width))
    return call(Subtract(), first, second)
