"""Ops that reduce over all of space, written with simpler ones that can be cut there.

Each takes the op and its inputs as Variables, and gives its outputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT64
from lamella.core.op import Op
from lamella.primitives import pool
from lamella.primitives.sample_norm import GroupNorm, SampleNormGradient
from lamella.primitives.window import Window

Expansion = Callable[..., Sequence[Variable]]


def expansion_of(op: Any) -> Expansion | None:
    if isinstance(op, GroupNorm):
        return _group_norm
    if isinstance(op, SampleNormGradient) and isinstance(op.norm, GroupNorm):
        return _group_norm_gradient
    if (
        type(op) in _POOLS
        and op.window.kernel == op.window.input
        and not any(op.window.before + op.window.after)
    ):
        return _POOLS[type(op)]
    return None


def _space(x: Variable, first: int = 2) -> tuple[int, ...]:
    return tuple(range(first, x.ndim))


def _mean(op: pool.AvgPool, x: Variable) -> Sequence[Variable]:
    return [x.mean(_space(x), keepdims=True)]


def _mean_gradient(op: pool.AvgPoolGradient, grad: Variable) -> Sequence[Variable]:
    return [ops.broadcast_to(grad / op.window.tap_count, grad.shape[:2] + op.window.input)]


def _taps(window: Window) -> Variable:
    """Each cell's number. It is a constant of one channel, of which each rank takes its part."""
    return Variable(np.arange(window.tap_count, dtype=FLOAT64).reshape(1, 1, *window.input))


def _maximum(op: pool.MaxPool, x: Variable) -> Sequence[Variable]:
    largest = x.max(_space(x), keepdims=True)
    winners = ops.where((x == largest) | (x != x), _taps(op.window), math.inf)
    return [largest, winners.min(_space(x), keepdims=True)]


def _maximum_gradient(
    op: pool.MaxPoolGradient, grad: Variable, winner: Variable
) -> Sequence[Variable]:
    return [ops.where(winner == _taps(op.window), grad, 0)]


class _Groups:
    """A batch as (batch, groups, channels of a group, *space), with zeros where it is masked."""

    def __init__(self, op: GroupNorm, x: Variable, mask: Variable | None) -> None:
        self.shape = (len(x), op.groups, x.shape[1] // op.groups, *x.shape[2:])
        self._mask = mask if mask is None else mask.reshape(len(mask), 1, *mask.shape[1:])
        self.x = self.real(x.reshape(self.shape))

    def real(self, values: Variable) -> Variable:
        return values if self._mask is None else ops.where(self._mask, values, 0)

    def mean(self, values: Variable) -> Variable:
        count: Any = math.prod(self.shape[2:])
        if self._mask is not None:
            cells = math.prod(self._mask.shape[2:])
            real = self._mask.astype(values.dtype).sum(_space(values), keepdims=True)
            count = ops.maximum(real * (count / cells), 1)
        mean: Variable = values.sum(_space(values), keepdims=True) / count
        return mean

    def per_channel(self, weight: Variable) -> Variable:
        return weight.reshape(1, *self.shape[1:3], *(1 for _ in self.shape[3:]))

    def standardised(self, eps: float) -> tuple[Variable, Variable]:
        centred = self.real(self.x - self.mean(self.x))
        inverse = 1 / ops.sqrt(self.mean(centred * centred) + eps)
        return centred * inverse, inverse


def _group_norm(
    op: GroupNorm, x: Variable, scale: Variable, shift: Variable, mask: Any
) -> Sequence[Variable]:
    """It gives no statistics: the gradient works them out again."""
    groups = _Groups(op, x, mask)
    y = groups.standardised(op.eps)[0] * groups.per_channel(scale) + groups.per_channel(shift)
    return [groups.real(y).reshape(x.shape)]


def _group_norm_gradient(
    op: Any, grad: Variable, x: Variable, _: Any, scale: Variable, mask: Any
) -> Sequence[Variable]:
    groups = _Groups(op.norm, x, mask)
    standard, inverse = groups.standardised(op.norm.eps)
    grad = groups.real(grad.reshape(groups.shape))
    scaled = grad * groups.per_channel(scale)
    dx = (scaled - standard * groups.mean(scaled * standard) - groups.mean(scaled)) * inverse
    shared = (0, *_space(grad, 3))
    sums = [values.sum(shared).reshape(scale.shape) for values in (grad * standard, grad)]
    return [groups.real(dx).reshape(x.shape), *sums]


_POOLS: dict[type[Op], Expansion] = {
    pool.AvgPool: _mean,
    pool.AvgPoolGradient: _mean_gradient,
    pool.MaxPool: _maximum,
    pool.MaxPoolGradient: _maximum_gradient,
}
