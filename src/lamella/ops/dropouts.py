"""Batch normalisation and dropout."""

from collections.abc import Callable
from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.checks import Ints
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.execute import call, feed
from lamella.ops._arrays import as_float
from lamella.ops._masks import as_mask
from lamella.ops._sample_norm import with_unit_weights
from lamella.primitives.dropout import DRAW, Dropout, next_draw
from lamella.primitives.norm import MergeMoments, Moments, Normalize, StoredStatistics


def batch_norm(
    x: Any,
    scale: Any = None,
    shift: Any = None,
    *,
    mean: Any = None,
    variance: Any = None,
    axis: Ints = 1,
    eps: float = 1e-5,
    mask: Any = None,
) -> Variable:
    """(x - mean) / sqrt(variance + eps) * scale + shift, with statistics of their own along `axis`.

    Without `mean` and `variance` (constants), it uses the batch's mean and biased variance.
    `mask` has the shape of x without axis 1; cells where it is false are left out and give zero.
    """
    x = as_float(x)
    axes = tuple(sorted(checks.axes(axis, x.ndim)))
    units = tuple(x.shape[position] for position in axes)
    if (mean is None) != (variance is None):
        raise ArgumentError("batch_norm takes both of mean and variance, or neither")
    x, scale, shift, mean, variance = with_unit_weights(
        f"batch_norm along {axes}", x, units, scale, shift, mean=mean, variance=variance
    )
    eps, mask = checks.number("eps", eps, 0), _cell_mask(mask, x)
    if mean is None:
        statistics = batch_statistics(x, axes, eps, mask)
    else:
        statistics = call(StoredStatistics(eps), mean.data, variance.data)
    return apply(Normalize(axes, mean is None), x, Variable(statistics), scale, shift, mask)


def batch_statistics(
    x: Variable, axes: tuple[int, ...], eps: float, mask: Variable | None
) -> Array:
    return call(MergeMoments(eps), call(Moments(axes), x.data, None if mask is None else mask.data))


def _cell_mask(mask: Any, x: Variable) -> Variable | None:
    """A (batch, *space) mask, shaped to broadcast over the channels of x."""
    if mask is None:
        return None
    variable = as_mask(mask)
    wanted = x.shape[:1] + x.shape[2:]
    if x.ndim < 2 or variable.shape != wanted:
        raise ShapeError(
            f"the mask for shape {x.shape} must have shape {wanted}, got {variable.shape}"
        )
    return variable.reshape(wanted[0], 1, *wanted[1:])


def dropout(x: Any, p: float = 0.5) -> Variable:
    """Zeroes each element with probability p and divides the others by 1 - p."""
    probability = checks.number("the dropout probability", p, 0, 1)
    return dropout_with(as_float(x), lambda: probability)


def dropout_with(x: Variable, probability: Callable[[], float]) -> Variable:
    """Dropout whose probability a replay asks for at every step."""
    return apply(Dropout(), x, Variable(feed(DRAW, lambda: next_draw(probability()))))
