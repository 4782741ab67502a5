"""Adapters for arithmetic, activations, selection and dropout."""

from dataclasses import asdict
from typing import Any

from lamella.backends.adapters import dropout_counters, merged_axes, require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import BOOL, Shape
from lamella.core.layout import Layout, channels_last, element_strides, row_major
from lamella.core.op import Op
from lamella.primitives import activation, elementwise
from lamella.primitives.dropout import Dropout
from lamella.primitives.pointwise import Gradient, Pointwise

_ELEMENTWISE: dict[type[Op], str] = {
    elementwise.Add: "add",
    elementwise.Subtract: "subtract",
    elementwise.Multiply: "multiply",
    elementwise.Divide: "divide",
    activation.ReLU: "relu",
    activation.ReLUGradient: "relu_gradient",
    activation.Sigmoid: "sigmoid",
}
_ACTIVATIONS: dict[type[Op], str] = {
    activation.Tanh: "tanh",
    activation.LeakyReLU: "leaky_relu",
    activation.ELU: "elu",
    activation.GELU: "gelu",
    activation.TanhGELU: "tanh_gelu",
    activation.SiLU: "silu",
    activation.Mish: "mish",
    activation.HardSwish: "hard_swish",
    activation.Softplus: "softplus",
    activation.SoftSign: "softsign",
    activation.Gauss: "gauss",
    activation.HardSigmoid: "hard_sigmoid",
    activation.Clip: "clip",
}
_GRADIENTS = _ACTIVATIONS | {activation.Sigmoid: "sigmoid_gradient"}


def _streaming(request: Request, name: str, **given: Any) -> Kernel:
    """A kernel that goes through the elements in any layout, and can work in place."""
    result, inputs = request.outputs[0], tuple(range(len(request.inputs)))
    settings, layout = {"count": result.size, **given}, request.shared_layout(result)
    return native(request, name, settings, layout=layout, overwrites=inputs)


@adapts(*_ELEMENTWISE)
def _elementwise(request: Request, op: Op) -> Kernel:
    result, inputs = request.outputs[0], request.inputs
    require_float32(result, *inputs)
    if any(x != result and x.size > 1 for x in inputs):
        return _broadcasting(request, _ELEMENTWISE[type(op)])
    scalars = {name: x != result for name, x in zip(("scalar_a", "scalar_b"), inputs, strict=False)}
    return _streaming(request, _ELEMENTWISE[type(op)], **scalars)


@adapts(*_ACTIVATIONS, Gradient)
def _activation(request: Request, op: Pointwise) -> Kernel:
    require_float32(*request.inputs)
    function = op.function if isinstance(op, Gradient) else op
    require(type(function) in _GRADIENTS and getattr(op, "slot", 0) == 0)
    name = (_ACTIVATIONS if function is op else _GRADIENTS)[type(function)]
    return _streaming(request, name, gradient=function is not op, **asdict(function))


@adapts(elementwise.Where)
def _where(request: Request, op: elementwise.Where) -> Kernel:
    condition, *choices = request.inputs
    require(condition.dtype == BOOL)
    require_float32(*choices)
    return _broadcasting(request, "where")


def _broadcasting(request: Request, name: str) -> Kernel:
    result = request.outputs[0]
    layout = request.shared_layout(result)
    strides = [_strides(spec, result.shape, layout) for spec in request.inputs]
    axes = merged_axes((result.shape[axis], *(own[axis] for own in strides)) for axis in layout)
    unit = (1,) + (0,) * len(strides)
    if axes and max(axes[-1][1:]) > 1:  # The kernel wants rows that are dense or constant.
        axes.append(unit)
    shape, *columns = zip(*[unit] * (2 - len(axes)), *axes, strict=True)
    settings = {"shape": shape} | {f"strides{slot}": own for slot, own in enumerate(columns)}
    whole = tuple(slot for slot, spec in enumerate(request.inputs) if spec == result)
    return native(request, f"broadcast_{name}", settings, layout=layout, overwrites=whole)


def _strides(operand: Spec, shape: Shape, layout: Layout) -> Shape:
    """An operand's step along each axis of the result. One with fewer axes comes row-major."""
    missing = len(shape) - len(operand.shape)
    own = element_strides(operand.shape, row_major(len(operand.shape)) if missing else layout)
    steps = (0 if extent == 1 else step for extent, step in zip(operand.shape, own, strict=True))
    return (0,) * missing + tuple(steps)


@adapts(Dropout)
def _dropout(request: Request, op: Dropout) -> Kernel:
    x = request.inputs[0]
    require_float32(x)
    first, steps = dropout_counters(op, x.shape)
    cut = [axis for axis, extent in enumerate(op.whole or ()) if x.shape[axis] != extent]
    require(max(cut, default=0) <= 2)
    layout = channels_last(len(x.shape))
    if any(cut) or (len(x.shape) > 2 and request.shared_layout(x) == layout):
        (batch, channels), (sample_step, channel_step) = x.shape[:2], steps[:2]
    else:
        layout = row_major(len(x.shape))
        batch, channels, sample_step, channel_step = 1, x.size, 1, 1
    settings = {
        "batch": batch,
        "channels": channels,
        "cells": x.size // (batch * channels),
        "first": first,
        "sample_step": sample_step,
        "channel_step": channel_step,
    }
    return native(request, "dropout", settings, layout=layout, overwrites=(0,))
