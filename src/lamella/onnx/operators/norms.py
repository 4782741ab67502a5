"""Norms."""

import math
from collections.abc import Sequence

from lamella import aten, ops
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.onnx.calls import Call, operator
from lamella.onnx.operators.reductions import norm
from lamella.onnx.values import Value

aten.converts("lamella.local_response_norm")(
    lambda x, size, alpha, beta, k: ops.local_response_norm(x, size, alpha=alpha, beta=beta, k=k)
)


def _by_channel(values: Value, ndim: int) -> Value:
    return values.reshape(values.size, *[1] * (ndim - 2))


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = x.mean(axes, True)
    return mean, ((x - mean) ** 2).mean(axes, True)


@operator("BatchNormalization")
def _batch_norm(call: Call, x: Value, *stored: Value) -> Value:
    if call.get("training_mode") or call.output_count > 1:
        raise FormatError("it is in training mode; export in evaluation mode")
    call.choice("spatial", 1)
    momentum, eps = call.get("momentum", 0.9), float(call.get("epsilon", 1e-5))
    scale, bias, mean, variance = (values.astype(x.dtype) for values in stored)
    if any(values.varies and not values.source for values in (mean, variance)):
        scale, bias, mean, variance = (_by_channel(values, x.ndim) for values in stored)
        return (x - mean) * (variance + eps).each("rsqrt") * scale + bias
    learns = call.training and not call.frozen and mean.varies and variance.varies
    learns = learns and math.prod(x.whole_shape) > x.shape[1]
    return x.on_batch("batch_norm.default", scale, bias, mean, variance, learns, 1 - momentum, eps)


@operator("InstanceNormalization", "GroupNormalization")
def _group_norm(call: Call, x: Value, scale: Value, bias: Value) -> Value:
    channels, eps = x.shape[1], call.get("epsilon", 1e-5)
    groups = checks.integer("num_groups", call.get("num_groups", channels), 1)
    call.skip("stash_type")
    if scale.size != channels:  # Before version 21, there was one for each group.
        shape = groups, channels // groups
        scale, bias = (w.unsqueeze(1).broadcast_to(shape).reshape(channels) for w in (scale, bias))
    if scale.stack or bias.stack:
        y = x.on_batch("group_norm.default", groups, None, None, eps)
        return y * _by_channel(scale, x.ndim) + _by_channel(bias, x.ndim)
    return x.on_batch("group_norm.default", groups, scale, bias, eps)


@operator("LayerNormalization")
def _layer_norm(call: Call, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    axis, eps = call.axis(-1, x.ndim), call.get("epsilon", 1e-5)
    call.skip("stash_type")
    shape = x.shape[axis:]
    if all(w.shape == shape and not w.stack for w in (scale, bias) if w):
        y = x.each("layer_norm", shape, scale, bias, eps)
    else:
        y = x.each("layer_norm", shape, None, None, eps) * scale
        y = y + bias if bias else y
    if not (call.wants(1) or call.wants(2)):
        return [y]
    mean, variance = _moments(x, range(axis, x.ndim))
    return [y, mean, (variance + eps).each("rsqrt")]


@operator("RMSNormalization")
def _rms_norm(call: Call, x: Value, scale: Value) -> Value:
    call.skip("stash_type")
    squares = (x**2).mean(range(call.axis(-1, x.ndim), x.ndim), True)
    return x * (squares + float(call.get("epsilon", 1e-5))).each("rsqrt") * scale


@operator("LpNormalization")
def _unit_length(call: Call, x: Value) -> Value:
    length = norm(x, [call.axis(-1, x.ndim)], call.choice("p", 2, 1))
    return x / length.equals(0).where(1, length)


@operator("MeanVarianceNormalization")
def _standardized(call: Call, x: Value) -> Value:
    mean, variance = _moments(x, checks.axes(call.get("axes", [0, 2, 3]) or None, x.ndim))
    return (x - mean) / (variance.each("sqrt") + float(call.get("epsilon", 1e-9)))


@operator("LRN")
def _local_response_norm(call: Call, x: Value) -> Value:
    numbers = call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1.0)
    y = x.on_batch("lamella.local_response_norm", call.get("size"), *numbers)
    return call.builder.count_work(y, call.get("size"))
