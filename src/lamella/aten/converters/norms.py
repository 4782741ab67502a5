"""Norms. PyTorch's momentum weighs the new statistics, and its running variance is unbiased."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.converters.arithmetic import lerp, power, rsqrt
from lamella.aten.converters.reductions import vector_norm
from lamella.aten.converters.views import reshaped, selected
from lamella.aten.table import converts, require
from lamella.aten.values import Operand, axis_of, constant, detached, require_floats, typed
from lamella.autograd.variable import Variable, apply, apply_all
from lamella.core.dtypes import INT64, Shape
from lamella.core.execute import call
from lamella.ops.normalization import batch_statistics
from lamella.primitives import norm

Weight = Variable | None


def _weights(x: Variable, shape: Shape, scale: Weight, shift: Weight) -> list[Variable]:
    require_floats(x, scale, shift)
    return [
        constant(np.full(shape, default), x.dtype) if given is None else reshaped(given, shape)
        for given, default in ((scale, 1), (shift, 0))
    ]


def _batch_norm(
    x: Variable,
    scale: Weight,
    shift: Weight,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: Operand,
    eps: float,
) -> list[Any]:
    """The result, the batch's mean and inverse deviation, and the next running statistics."""
    require_floats(x, mean, variance)
    require(x.ndim > 1, "a batch norm needs an axis of channels")
    running = [mean, variance]
    if training:
        require(x.size > x.shape[1], "a batch norm needs more than one value for each channel")
        statistics = Variable(batch_statistics(x, (1,), eps, None))
        if mean is not None:
            running = _tracked(statistics, running, momentum)
    else:
        statistics = Variable(call(norm.StoredStatistics(eps), mean.data, variance.data))

    def of_batch(row: int) -> Variable:
        return typed(selected(statistics, 0, row), x.dtype) if training else constant([], x.dtype)

    weights = _weights(x, x.shape[1:2], scale, shift)
    y = apply(norm.Normalize((1,), training, eps), x, statistics, *weights, None)
    return [y, partial(of_batch, norm.MEAN), partial(of_batch, norm.INVERSE_DEVIATION), *running]


def _tracked(statistics: Variable, running: list[Variable], momentum: Operand) -> list[Variable]:
    """For a cumulative average, the count of the batches stands in the place of the momentum."""
    old = list(map(detached, running))
    if not isinstance(momentum, Variable):
        op = norm.TrackStatistics(1.0 - momentum)
        return apply_all(op, statistics, *old, constant(0, INT64))[:2]
    *new, batches, _ = apply_all(norm.TrackStatistics(None), statistics, *old, momentum)
    momentum.assign(batches)
    return new


@converts("batch_norm", "native_batch_norm", "_native_batch_norm_legit", writes=(3, 4))
def _updating(*args: Any) -> list[Any]:
    results = _batch_norm(*args[:8])
    for old, new in zip(args[3:5], results[3:], strict=True):
        if new is not old:
            old.assign(new)
    return results[:3]


converts("_native_batch_norm_legit_functional")(_batch_norm)


@converts("_native_batch_norm_legit.no_stats")
def _untracked(x: Variable, scale: Weight, shift: Weight, *rest: Any) -> list[Any]:
    return _batch_norm(x, scale, shift, None, None, *rest)


@converts("_native_batch_norm_legit_no_training")
def _inferring(x: Variable, scale: Weight, shift: Weight, *rest: Any) -> list[Any]:
    mean, variance, momentum, eps = rest
    return _batch_norm(x, scale, shift, mean, variance, False, momentum, eps)


@converts("group_norm")
def _group_norm(
    x: Variable, groups: int, scale: Weight, shift: Weight, eps: float, cudnn: bool = False
) -> Variable:
    return ops.group_norm(x, groups, *_weights(x, x.shape[1:2], scale, shift), eps=eps)


def _statistics(
    x: Variable, axes: tuple[int, ...], eps: float, keepdims: bool
) -> list[Callable[[], Variable]]:
    """The mean and the inverse deviation, which few graphs read."""
    return [lambda: x.mean(axes, keepdims), lambda: rsqrt(x.var(axes, keepdims) + eps)]


@converts("native_group_norm")
def _group_norm_and_statistics(x: Variable, scale: Weight, shift: Weight, *rest: Any) -> Any:
    batch, channels, cells, groups, eps = rest
    grouped = x.reshape(batch, groups, channels // groups * cells)
    return [_group_norm(x, groups, scale, shift, eps), *_statistics(grouped, (2,), eps, False)]


@converts("instance_norm", writes=(3, 4))
def _instance_norm(x: Variable, scale: Weight, shift: Weight, *rest: Any) -> Any:
    mean, variance, from_input, momentum, eps, _ = rest
    if not from_input:
        return _batch_norm(x, scale, shift, mean, variance, False, momentum, eps)[0]
    require(math.prod(x.shape[2:]) > 1, "an instance norm needs more than one cell")
    if mean is not None:
        values, space = detached(x), tuple(range(2, x.ndim))
        for old, new in ((mean, values.mean(space)), (variance, values.var(space, ddof=1))):
            old.assign(lerp(detached(old), new.mean(0), momentum))
    return _group_norm(x, x.shape[1], scale, shift, eps)


def _last_axes(x: Variable, shape: Sequence[int]) -> tuple[int, ...]:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    require(shape and x.shape[-len(shape) :] == shape, f"shape {x.shape} does not end in {shape}")
    return axes


@converts("layer_norm", "native_layer_norm")
def layer_norm(
    x: Variable, shape: Shape, scale: Weight, shift: Weight, eps: float, cudnn: bool = False
) -> list[Any]:
    axes = _last_axes(x, shape)
    require(math.prod(shape), "the normalised axes are empty")
    y = ops.layer_norm(x, *_weights(x, shape, scale, shift), axis=axes, eps=eps)
    return [y, *_statistics(detached(x), axes, eps, True)]


@converts("rms_norm", "_fused_rms_norm")
def _rms_norm(x: Variable, shape: Shape, scale: Weight, eps: float | None) -> list[Variable]:
    require_floats(x, scale)
    floor = float(np.finfo(x.dtype).eps) if eps is None else eps
    inverse = rsqrt(power(x, 2).mean(_last_axes(x, shape), keepdims=True) + floor)
    return [x * inverse if scale is None else x * inverse * scale, inverse]


@converts("_weight_norm", "_weight_norm_interface")
def _weight_norm(direction: Variable, length: Variable, dim: int) -> list[Variable]:
    """A dim of -1 means one norm for the whole weight."""
    require_floats(direction, length)
    kept = None if dim == -1 else axis_of(dim, direction.ndim)
    axes = tuple(axis for axis in range(direction.ndim) if axis != kept)
    norms = vector_norm(2, direction, axes, True)
    return [direction * (length / norms), norms]
