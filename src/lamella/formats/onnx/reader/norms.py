"""Readers of reductions, norms and the softmax."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.formats.onnx import conventions
from lamella.formats.onnx.reader.elementwise import affine, compact
from lamella.formats.onnx.reader.movement import flattened
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import constant_size
from lamella.formats.onnx.reader.tensors import Tensor, parts_of, without_batch
from lamella.formats.refusals import UnsupportedError

#: The kind of the nodes that stand for a whole fitted transform.
TRANSFORM = "lamella.Transform"
#: A reduction, and the exponents before and after it. None takes the absolute value.
_REDUCTIONS: dict[str, tuple[str, float | None, float]] = {
    "ReduceMean": ("mean", 1, 1),
    "ReduceSum": ("sum", 1, 1),
    "ReduceMax": ("max", 1, 1),
    "ReduceMin": ("min", 1, 1),
    "ReduceL1": ("sum", None, 1),
    "ReduceL2": ("sum", 2, 0.5),
    "ReduceSumSquare": ("sum", 2, 1),
}


def _isolated_axes(net: Net, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, tuple[int, ...]]:
    """x laid out so that axes of its Symbol hold just the parts of these axes, and their places."""
    parts = parts_of(x.sample_axis(axis) for axis in axes)
    if any(len({part in parts for part in group}) > 1 for group in x.layout):
        x, _ = net.exposed(x, [axis for axis in axes if x.axes[axis]])
    return x, tuple(n for n, group in enumerate(x.layout, 1) if group and group[0] in parts)


def reduced(net: Net, x: Tensor, kind: str, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    if x.is_integer and kind == "mean":
        raise FormatError("a mean of integer data is not supported")
    y, places = _isolated_axes(net, x, axes)
    if places:
        source, y = y.symbol, net.apply(nn.Reduce(kind, places, keepdims=True), y)
        if kind == "mean":
            net.prober.note_mean(source, places, y.symbol)
    layout = tuple(() if place in places else group for place, group in enumerate(y.layout, 1))
    kept = [() if n in axes else g for n, g in enumerate(y.axes) if keepdims or n not in axes]
    return replace(y, layout=layout, axes=tuple(kept))


def _reduce(net: Net, op: Operation) -> Tensor:
    x, (kind, before, after) = op.inputs[0], _REDUCTIONS[op.kind]
    skips = op.get("noop_with_empty_axes")
    axes = op.axes(1, x.rank) or (() if skips else range(x.rank))
    if before != 1:
        x = net.apply(nn.Abs() if before is None else nn.Power(before), x)
    y = reduced(net, x, kind, axes, bool(op.get("keepdims", 1)))
    return y if after == 1 else net.apply(nn.Power(after), y)


def _global_pool(net: Net, op: Operation) -> Tensor:
    kind = "mean" if op.kind == "GlobalAveragePool" else "max"
    return reduced(net, op.inputs[0], kind, range(2, op.inputs[0].rank))


def _softmax(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    axis = op.axis(-1 if op.opset >= 13 else 1, x.rank)
    # Before version 13, all axes from this one on counted as one.
    view, axis = (x, axis) if op.opset >= 13 else (flattened(x, axis), 1)
    view, places = net.exposed(view, [axis])
    layer = (nn.Softmax if op.kind == "Softmax" else nn.LogSoftmax)(places[axis])
    return net.apply(layer, view).viewed(x.axes)


def _batch_norm(net: Net, op: Operation) -> Tensor:
    if op.get("training_mode") or any(op.proto.output[1:]):
        raise UnsupportedError("it is in training mode; export in evaluation mode")
    op.choice("spatial", 1)
    x, places = net.exposed(op.inputs[0], [1])
    layer = nn.BatchNorm(
        axis=places[1], momentum=op.get("momentum", 0.9), eps=op.get("epsilon", 1e-5)
    )
    layer = net.shared(layer, op.inputs[1:])
    names = ("weight", "bias", "running_mean", "running_variance")
    return net.apply(layer, x, **{name: op.weight(n, name) for n, name in enumerate(names, 1)})


def _normalized(net: Net, op: Operation, x: Tensor, axes: Sequence[int]) -> Tensor:
    """x with mean 0 and variance 1 over these axes."""
    eps, parts = op.get("epsilon", 1e-5), parts_of(x.sample_axis(axis) for axis in axes)
    op.skip("stash_type")
    groups = tuple(part for part in without_batch(parts_of(x.axes)) if part not in parts)
    count = x.viewed([groups]).shape[0]
    by_groups = op.kind != "LayerNormalization" and len(x.layout) > 1 and x.symbol.shape[0]
    if by_groups and count and x.layout[0][: len(groups)] == groups:
        return net.apply(nn.GroupNorm(count, eps=eps, affine=False), x)
    x, places = _isolated_axes(net, x, axes)
    if not places:
        return affine(net, x, 0.0)
    return net.apply(nn.LayerNorm(places, eps=eps, affine=False), x)


def _scaled_by_channel(net: Net, op: Operation, x: Tensor) -> Tensor:
    shape = (-1, *[1] * (x.rank - 2))
    scale, bias = op.weight(1, "scale").reshape(shape), op.weight(2, "bias").reshape(shape)
    if len(scale) != x.shape[1] or len(bias) != x.shape[1]:
        raise FormatError(f"it has {len(scale)} scales and {len(bias)} biases for {x.shape}")
    # Exporters write these for a norm without weights.
    return (
        x if (scale == 1).all() and not bias.any() else affine(net, x, scale, bias, op.inputs[1:])
    )


def _instance_norm(net: Net, op: Operation) -> Tensor:
    x = op.inputs[0]
    return _scaled_by_channel(net, op, _normalized(net, op, x, range(2, x.rank)))


def _group_norm(net: Net, op: Operation) -> Tensor:
    x, groups = op.inputs[0], checks.integer("num_groups", op.get("num_groups"), 1)
    each = constant_size(max((x.shape[1] or 0) // groups, 1))
    y = net.reshaped(x, [x.sizes[0], constant_size(groups), each, *x.sizes[2:]])
    y = _normalized(net, op, y, range(2, y.rank))
    if op.opset < 21:  # It had one scale for each group.
        return net.reshaped(_scaled_by_channel(net, op, y), x.sizes)
    return _scaled_by_channel(net, op, net.reshaped(y, x.sizes))


def _layer_norm(net: Net, op: Operation) -> Tensor:
    x = op.inputs[0]
    y = _normalized(net, op, x, range(op.axis(-1, x.rank), x.rank))
    weight, bias = compact(net, op.inputs[1], y), op.constant(2, "bias", 0.0)
    return affine(net, y, weight, bias, op.inputs[1:])


def _channels_first(net: Net, x: Tensor) -> Tensor:
    x, places = net.exposed(x, [1])
    others = [group for place, group in enumerate(x.layout, 1) if place != places[1]]
    return net.laid_out(x, [x.axes[1], *others])


def _local_response_norm(net: Net, op: Operation) -> Tensor:
    numbers = {"alpha": op.get("alpha", 1e-4), "beta": op.get("beta", 0.75), "k": op.get("bias", 1)}
    layer = nn.LocalResponseNorm(op.get("size"), **numbers)
    return net.apply(layer, _channels_first(net, op.inputs[0]))


def _transform(net: Net, op: Operation) -> Tensor:
    record, steps = conventions.parse_transform(op.proto.doc_string), []
    x = _channels_first(net, op.inputs[0])
    for step in record["steps"]:
        state: dict[str, Any] = {key: np.asarray(item) for key, item in step["state"].items()}
        layer = conventions.transform_classes()[step["type"]](**step["settings"])
        if any(values.shape[:1] not in ((), x.symbol.shape[:1]) for values in state.values()):
            raise FormatError(f"the state of a transform does not fit a value of shape {x.shape}")
        net.budget.charge(x.sizes[1][0] * getattr(layer, "points", 1))
        layer.build_once([x.symbol.shape])
        layer.load_state(state)
        steps.append(layer)
    if record["target"]:
        return net.apply(nn.TargetScale(steps), x)
    # It may add flags to the features.
    return net.apply_resizing(steps[0], x, {1: 1})


READERS: Readers = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "BatchNormalization": _batch_norm,
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "LRN": _local_response_norm,
    "Softmax": _softmax,
    TRANSFORM: _transform,
}
