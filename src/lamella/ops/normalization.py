"""Normalisation, over the batch or within each sample."""

from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.execute import call
from lamella.ops.arrays import as_batch, as_float, as_floats
from lamella.ops.masks import as_mask
from lamella.ops.resample import MOST_CELLS, resampled
from lamella.primitives.norm import MergeMoments, Moments, Normalize, StoredStatistics
from lamella.primitives.resample import WindowSum
from lamella.primitives.sample_norm import GroupNorm, LayerNorm, SampleNorm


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
    return apply(Normalize(axes, mean is None, eps), x, Variable(statistics), scale, shift, mask)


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


def group_norm(
    x: Any, groups: int, scale: Any = None, shift: Any = None, *, eps: float = 1e-5
) -> Variable:
    """(x - mean) / sqrt(variance + eps) * scale + shift, for x (batch, channels, *space).

    Each group of neighbouring channels in each sample has a mean and a biased variance of its own.
    `scale` and `shift` have one value per channel.
    """
    x = as_batch("group_norm", x, spatial=False)
    op = GroupNorm(checks.number("eps", eps, 0), checked_groups(groups, x.shape[1]))
    return normalized(op, x, scale, shift)


def layer_norm(
    x: Any, scale: Any = None, shift: Any = None, *, axis: Ints = 1, eps: float = 1e-5
) -> Variable:
    """(x - mean) / sqrt(variance + eps) * scale + shift, with the statistics taken over `axis`.

    `scale` and `shift` have the extents of those axes, in rising order.
    """
    x = as_float(x)
    op = LayerNorm(checks.number("eps", eps, 0), tuple(sorted(checks.axes(axis, x.ndim))))
    return normalized(op, x, scale, shift)


def local_response_norm(
    x: Any, size: int = 5, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Variable:
    """x / (k + alpha / size * s) ** beta, where s sums x**2 over `size` neighbouring channels.

    An even window has its spare channel above, as in ONNX.
    """
    x = as_batch("local_response_norm", x, spatial=False)
    size, channels = checks.integer("size", size, 1, MOST_CELLS), x.shape[1]
    squares = resampled(x * x, 1, [WindowSum(channels, channels, (size - 1) // 2, size // 2)])
    base = squares * (checks.number("alpha", alpha, 0) / size) + checks.number("k", k, 0)
    result: Variable = x * base ** -checks.number("beta", beta, 0)
    return result


def checked_groups(groups: Any, channels: int) -> int:
    count = checks.integer("groups", groups, 1)
    if channels % count:
        raise ShapeError(f"groups={count} must divide the {channels} channels")
    return count


def normalized(
    op: SampleNorm, x: Variable, scale: Any, shift: Any, mask: Variable | None = None
) -> Variable:
    units = tuple(x.shape[axis] for axis in op.weight_axes())
    return apply(op, *with_unit_weights(op.name, x, units, scale, shift), mask)


def with_unit_weights(
    name: str, x: Variable, units: Shape, scale: Any, shift: Any, **others: Any
) -> list[Any]:
    """x and a norm's arrays of shape `units`, in one type. Scale defaults to 1, and shift to 0."""
    arrays = {
        "scale": np.ones(units, x.dtype) if scale is None else scale,
        "shift": np.zeros(units, x.dtype) if shift is None else shift,
        **others,
    }
    floats = as_floats(x, *arrays.values())
    for label, values in zip(arrays, floats[1:], strict=True):
        if values is not None and values.shape != units:
            raise ShapeError(
                f"{name} of shape {x.shape} wants a {label} of shape {units}, got {values.shape}"
            )
    return floats
