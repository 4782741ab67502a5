"""Writers of the norms, where ONNX has a node for them."""

import math
from numbers import Real
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.constants import Ramp
from lamella.compiler.free_sizes.sizes import is_free
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, FLOAT64
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.movement import reshaped
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.primitives.norm import INVERSE_DEVIATION, MEAN, Normalize, StoredStatistics
from lamella.primitives.sample_norm import GroupNorm, LayerNorm


def has_group_norm(op: GroupNorm, x: Spec, scale: Spec, shift: Spec, mask: Spec | None) -> bool:
    return mask is None and x.dtype == FLOAT32


def has_layer_norm(op: LayerNorm, x: Spec, scale: Spec, shift: Spec, mask: Spec | None) -> bool:
    return mask is None and x.dtype == FLOAT32 and bool(op.axes)


def _normalize(graph: Graph, op: Normalize, x: Tensor, statistics: Tensor, *rest: Any) -> Tensor:
    scale, shift, mask = rest
    given, units = graph.call["statistics"], op.unit_shape(graph.shape)
    spread = [n if axis in op.axes else 1 for axis, n in enumerate(graph.shape)][
        min(op.axes, default=0) :
    ]
    if stored := graph.made_by(given, StoredStatistics):
        mean, variance = (graph.of(value).astype(x.dtype) for value in stored.reads)
        eps = stored.op.eps  # type: ignore[attr-defined]
        if op.axes == (1,) and x.dtype == FLOAT32:
            # The momentum is for whoever trains the file on. An attribute of None is left out.
            momentum = getattr(graph.source.layer_at(graph.call.origin.path)[1], "momentum", None)
            numbers = {"epsilon": eps, "momentum": momentum if isinstance(momentum, Real) else None}
            y = x.op("BatchNormalization", scale, shift, mean, variance, **numbers)
        else:
            gain = scale / (variance + eps).op("Sqrt")
            mean, gain, shift = (reshaped(part, units, spread) for part in (mean, gain, shift))
            y = (x - mean) * gain + shift
    else:  # A transform, whose raw values can nearly cancel with their mean.
        mean, gain = graph.content(given)[[MEAN, INVERSE_DEVIATION]].reshape(2, *spread)
        scale, shift = (graph.content(graph.call[k]).reshape(spread) for k in ("scale", "shift"))
        y = (x.astype(FLOAT64) - mean) * (gain * scale)
        y = (y + shift if shift.any() else y).astype(x.dtype)
    return mask.where(y, 0) if mask else y


def _group_norm(
    graph: Graph, op: GroupNorm, x: Tensor, scale: Tensor, shift: Tensor, _: None
) -> Tensor:
    shape = graph.shape
    if op.groups == shape[1] and len(shape) > 2:
        return x.op("InstanceNormalization", scale, shift, epsilon=op.eps)
    grouped = (shape[0], op.groups, math.prod(shape[1:]) // op.groups)
    neutral = np.ones(op.groups), np.zeros(op.groups)
    y = reshaped(x, shape, grouped).op("InstanceNormalization", *neutral, epsilon=op.eps)
    space = range(1, len(shape) - 1)
    return y.op("Reshape", x.op("Shape")) * scale.unsqueezed(space) + shift.unsqueezed(space)


def _layer_norm(
    graph: Graph, op: LayerNorm, x: Tensor, scale: Tensor, shift: Tensor, _: None
) -> Tensor:
    if _is_filled(graph, "scale", 1) and _is_filled(graph, "shift", 0):
        # It has no weights, and acts on a free length.
        centred = x - x.op("ReduceMean", [*op.axes])
        spread = ((centred * centred).op("ReduceMean", [*op.axes]) + op.eps).op("Sqrt")
        return centred.op("Div", spread)
    order = [axis for axis in range(len(graph.shape)) if axis not in op.axes] + [*op.axes]
    y = x.transposed(order).op(
        "LayerNormalization", scale, shift, axis=-len(op.axes), epsilon=op.eps
    )
    return y.transposed(np.argsort(order).tolist())


def _is_filled(graph: Graph, operand: str, number: float) -> bool:
    """Whether it is an array of a free shape that holds only this number."""
    ramp: Any = graph.made_by(graph.call[operand], Ramp)
    if not ramp or ramp.op.slopes or is_free(ramp.op.start.size):
        return False
    return bool((ramp.op.start.value() == number).all())


WRITERS: Writers = {Normalize: _normalize, GroupNorm: _group_norm, LayerNorm: _layer_norm}
