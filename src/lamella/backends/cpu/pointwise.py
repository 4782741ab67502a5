"""Adapters for element-wise ops, dropout and losses."""

from typing import Any

from lamella.backends.cpu.binding import adapts, all_float32, native
from lamella.backends.cpu.broadcast import broadcasting
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last, channels_last, element_strides, row_major
from lamella.core.op import Op
from lamella.primitives import activation, elementwise, loss
from lamella.primitives.dropout import Dropout
from lamella.primitives.fused import LossWithGradient

_ELEMENTWISE: dict[type[Op], str] = {
    elementwise.Add: "add",
    elementwise.Subtract: "subtract",
    elementwise.Multiply: "multiply",
    elementwise.Divide: "divide",
    activation.ReLU: "relu",
    activation.ReLUGradient: "relu_gradient",
    activation.Sigmoid: "sigmoid",
}


@adapts(*_ELEMENTWISE)
def _elementwise(request: Request, op: Op) -> Kernel | None:
    result, inputs = request.outputs[0], request.inputs
    if not all_float32(result, *inputs):
        return None
    if any(x != result and x.size > 1 for x in inputs):
        return broadcasting(request, _ELEMENTWISE[type(op)])
    scalars = {name: x != result for name, x in zip(("scalar_a", "scalar_b"), inputs, strict=False)}
    return native(
        request,
        _ELEMENTWISE[type(op)],
        {"count": result.size, **scalars},
        layout=request.shared_layout(result),
        overwrites=tuple(range(len(inputs))),
    )


@adapts(activation.Softmax)
def _softmax(request: Request, op: activation.Softmax) -> Kernel | None:
    x = request.inputs[0]
    if not all_float32(x):
        return None
    settings = {"rows": x.size // x.shape[op.axis], "classes": x.shape[op.axis]}
    layout = axes_last(len(x.shape), (op.axis,))
    return native(request, "softmax", settings, layout=layout, overwrites=(0,))


@adapts(Dropout)
def _dropout(request: Request, op: Dropout) -> Kernel | None:
    x = request.inputs[0]
    if not all_float32(x):
        return None
    whole = op.whole or x.shape
    cut = [axis for axis, extent in enumerate(whole) if x.shape[axis] != extent]
    if max(cut, default=0) > 2 or not all(isinstance(cells, range) for cells in op.part):
        return None
    layout, steps = channels_last(len(whole)), element_strides(whole, row_major(len(whole)))
    if any(cut) or (len(whole) > 2 and request.shared_layout(x) == layout):
        (batch, channels), (sample_step, channel_step) = x.shape[:2], steps[:2]
    else:
        layout, batch, channels, sample_step, channel_step = row_major(len(whole)), 1, x.size, 1, 1
    settings = {
        "batch": batch,
        "channels": channels,
        "cells": x.size // (batch * channels),
        "first": sum(cells[0] * step for cells, step in zip(op.part, steps, strict=False)),
        "sample_step": sample_step,
        "channel_step": channel_step,
    }
    return native(request, "dropout", settings, layout=layout, overwrites=(0,))


@adapts(loss.LossSum, loss.LossGradient, LossWithGradient)
def _loss(request: Request, op: Any) -> Kernel | None:
    x, targets, weights = request.inputs[:3]
    formula: loss.Formula = op.kind
    classifying = formula.name == loss.CROSS_ENTROPY
    if formula.name == loss.SOFT_CROSS_ENTROPY:
        return None
    if not x.shape or not all_float32(x, weights, None if classifying else targets):
        return None
    slots: list[int | None]
    if isinstance(op, loss.LossSum):
        slots = [0, 1, 2, None, 3, None]
    else:
        slots = [0, 1, 2, 3, 5 if isinstance(op, LossWithGradient) else None, 4]
    # With channels last, a time step that has a weight of its own is as good as a sample.
    samples = x.shape[0] if weights is None else weights.size
    settings = {
        "batch": samples,
        "elements": targets.size // samples,
        "delta": formula.delta,
        "smoothing": formula.label_smoothing,
        "classes": x.size // targets.size,
        "weighted": weights is not None,
        "sum": slots[4] is not None,
        "gradient": slots[5] is not None,
    }
    layout = channels_last(len(x.shape))
    return native(request, formula.name, settings, layout=layout, slots=slots, overwrites=(0,))
