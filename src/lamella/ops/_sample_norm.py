"""Normalisation within each sample."""

from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ShapeError
from lamella.ops._arrays import as_float, as_floats
from lamella.ops._resample import MOST_CELLS, resampled
from lamella.primitives.resample import WindowSum
from lamella.primitives.sample_norm import GroupNorm, LayerNorm, SampleNorm


def group_norm(
    x: Any, groups: int, scale: Any = None, shift: Any = None, *, eps: float = 1e-5
) -> Variable:
    """(x - mean) / sqrt(variance + eps) * scale + shift, for x (batch, channels, *space).

    Each group of neighbouring channels in each sample has a mean and a biased variance of its own.
    `scale` and `shift` have one value per channel.
    """
    x = _with_channels("group_norm", x)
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
    x = _with_channels("local_response_norm", x)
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
    wanted = tuple(x.shape[axis] for axis in op.weight_axes())
    scale = np.ones(wanted, x.dtype) if scale is None else scale
    shift = np.zeros(wanted, x.dtype) if shift is None else shift
    x, scale, shift = as_floats(x, scale, shift)
    for name, values in (("scale", scale), ("shift", shift)):
        if values.shape != wanted:
            raise ShapeError(
                f"{op.name} of shape {x.shape} wants a {name} of shape {wanted}, got {values.shape}"
            )
    return apply(op, x, scale, shift, mask)


def _with_channels(name: str, x: Any) -> Variable:
    variable = as_float(x)
    if variable.ndim < 2:
        raise ShapeError(f"{name} wants (batch, channels, ...), got shape {variable.shape}")
    return variable
