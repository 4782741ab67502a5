"""Sampling an image or a volume at the points of a grid, as registration nets do."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from lamella.aten.converters.comparisons import where
from lamella.aten.converters.functions import nearest_even
from lamella.aten.converters.views import selected
from lamella.aten.formulas import evaluated
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import constant, detached, positions, require_floats
from lamella.autograd.variable import Variable, apply
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.gather import Gather

_LINEAR, _NEAREST = 0, 1
_ZEROS, _BORDER, _REFLECTION = 0, 1, 2


def _coordinate(point: Term, size: float, padding: float, align_corners: float) -> Term:
    """In cells, for a point from -1 to 1."""
    at = (point + 1) / 2 * (size - 1) if align_corners else ((point + 1) * size - 1) / 2
    if padding == _REFLECTION:
        start, span = (0, size - 1) if align_corners else (-0.5, size)
        gone = abs(at - start)
        turned = ex.floor(gone / span) % 2 == 1
        at = ex.where(turned, span - gone % span, gone % span) + start if span else at * 0
    if padding == _ZEROS:
        return at
    return ex.where(at <= 0, 0, ex.where(at >= size - 1, size - 1, at))


def _share(at: Term, above: Term) -> Term:
    """That of the cell below, or of the one above."""
    rest = at - ex.floor(at)
    return ex.where(above > 0, rest, 1 - rest)


def _cell(at: Term, above: Term) -> Term:
    return ex.floor(at) + above


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _sampled(x: Variable, grid: Variable, mode: int, padding: int, align_corners: bool) -> Variable:
    require_floats(x, grid)
    require(mode in (_LINEAR, _NEAREST), "Lamella has no cubic sampling on a grid")
    prefer(False, "PyTorch's own kernel needs less memory")
    rank, points = x.ndim - 2, math.prod(grid.shape[1:-1])
    # The axes are the batch, the channels, the points, and one for the two corners on each axis.
    spread = grid.reshape(x.shape[0], 1, points, *[1] * rank, rank)
    cells, inside, shares = [], [], []
    for axis, size in enumerate(x.shape[2:]):
        point = selected(spread, -1, rank - 1 - axis)
        at = evaluated(_coordinate, point, size, padding, align_corners)
        if mode == _NEAREST:
            cell = evaluated(nearest_even, detached(at))
        else:
            above = positions(2, axis, rank, x.dtype)
            cell = evaluated(_cell, detached(at), above)
            shares.append(evaluated(_share, at, above))
        inside.append((cell >= 0) & (cell < size))
        cells.append(where(inside[-1], cell, 0))
    corners = apply(Gather((0, 1, *[None] * rank), tuple(range(3 + rank))), x, *cells)
    terms = reduce(Variable.__mul__, shares, corners)
    total = where(reduce(Variable.__and__, inside), terms, 0).sum(tuple(range(3, 3 + rank)))
    return total.reshape(*x.shape[:2], *grid.shape[1:-1])


@converts("affine_grid_generator")
def _affine_grid(matrices: Variable, size: Sequence[int], align_corners: bool) -> Variable:
    require_floats(matrices)
    space = size[2:]
    lines = [np.linspace(-1, 1, n) * (n > 1 if align_corners else 1 - 1 / n) for n in space]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], -1)
    moved = constant(points.reshape(-1, len(space) + 1), matrices.dtype) @ matrices.mT
    return moved.reshape(size[0], *space, len(space))
