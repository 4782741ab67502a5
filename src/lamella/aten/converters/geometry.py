"""Distances between points, and the cross product."""

import math

from lamella.aten.converters.arithmetic import power
from lamella.aten.converters.comparisons import clamp
from lamella.aten.converters.joining import joined
from lamella.aten.converters.reductions import vector_norm
from lamella.aten.converters.views import sliced, unsqueezed
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import require_floats
from lamella.autograd.variable import Variable, apply
from lamella.primitives.elementwise import NormRoot

# The backward pass keeps each pair's difference, which for many features is too large.
_MOST_FEATURES = 16


@converts("_cdist_forward")
def _distances(a: Variable, b: Variable, degree: float, mode: int | None) -> Variable:
    require_floats(a, b)
    require(math.isfinite(degree), "Lamella has no pairwise distance of infinite degree")
    prefer(a.shape[-1] <= _MOST_FEATURES, "the differences of all pairs would take much memory")
    return vector_norm(degree, unsqueezed(a, -2) - unsqueezed(b, -3), (-1,), False)


@converts("_euclidean_dist")
def _distances_by_product(a: Variable, b: Variable) -> Variable:
    require_floats(a, b)
    rows, columns = (power(x, 2).sum(-1, keepdims=True) for x in (a, b))
    return apply(NormRoot(), clamp((a * -2) @ b.mT + rows + columns.mT, 0, None))


@converts("linalg_cross")
def _cross(a: Variable, b: Variable, dim: int) -> Variable:
    require_floats(a, b)
    (ax, ay, az), (bx, by, bz) = ([sliced(x, dim, n, n + 1) for n in range(3)] for x in (a, b))
    return joined([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim)
