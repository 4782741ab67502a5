"""Adapters for the ops along one axis, which work in the layout that their input has."""

import math
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.layout import row_major
from lamella.primitives import softmax
from lamella.primitives.scan import CumulativeSum

_SOFTMAX = {
    softmax.Softmax: "softmax",
    softmax.LogSoftmax: "log_softmax",
    softmax.SoftmaxGradient: "softmax_gradient",
    softmax.LogSoftmaxGradient: "log_softmax_gradient",
}


def _along(request: Request, name: str, axis: int, **flags: bool) -> Kernel:
    shape = request.outputs[0].shape
    # The last input is the one that the forward pass made, and a gradient should lie like it.
    layout = request.layouts[-1] or row_major(len(shape))
    extents, position = [shape[each] for each in layout], layout.index(axis)
    outer, inner = math.prod(extents[:position]), math.prod(extents[position + 1 :])
    settings = {"outer": outer, "length": shape[axis], "inner": inner, **flags}
    inputs = tuple(range(len(request.inputs)))
    return native(request, name, settings, layout=layout, overwrites=inputs)


@adapts(*_SOFTMAX)
def _softmax(request: Request, op: Any) -> Kernel:
    require_float32(*request.inputs)
    return _along(request, _SOFTMAX[type(op)], op.axis)


@adapts(CumulativeSum)
def _cumulative_sum(request: Request, op: CumulativeSum) -> Kernel:
    dtype = request.inputs[0].dtype
    require(dtype.name in ("float32", "float64", "int64"))
    return _along(request, f"cumsum_{dtype}", op.axis, reverse=op.reverse)
