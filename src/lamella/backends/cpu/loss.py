"""The adapter for the losses and their gradients."""

from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32, slots_by_name
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last
from lamella.primitives import loss
from lamella.primitives.fused import LossWithGradient

_OPERANDS = ("x", "targets", "weights", "grad", "sum", "dx")


@adapts(loss.LossSum, loss.LossGradient, LossWithGradient)
def _loss(request: Request, op: Any) -> Kernel:
    x, targets, weights = request.inputs[:3]
    require(x.shape and op.kind.name != loss.SOFT_CROSS_ENTROPY)
    require_float32(x, weights, None if op.kind.name == loss.CROSS_ENTROPY else targets)
    # With channels last, a time step that has a weight of its own is as good as a sample.
    samples = x.shape[0] if weights is None else weights.size
    settings = {
        "batch": samples,
        "elements": targets.size // samples,
        "delta": op.kind.delta,
        "smoothing": op.kind.label_smoothing,
        "classes": x.size // targets.size,
        "weighted": weights is not None,
        "sum": "sum" in op.results,
        "gradient": "dx" in op.results,
    }
    slots = map(slots_by_name(request, *op.operands, *op.results).get, _OPERANDS)
    layout = channels_last(len(x.shape))
    return native(request, op.kind.name, settings, layout=layout, slots=slots, overwrites=(0,))
