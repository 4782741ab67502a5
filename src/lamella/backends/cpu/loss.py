"""The adapter for the losses and their gradients."""

from typing import Any

from lamella.backends.cpu.binding import adapts, native, require_float32, slots_by_name
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last
from lamella.primitives import loss
from lamella.primitives.fused import LossWithGradient


@adapts(loss.LossSum, loss.LossGradient, loss.LossTargetGradient, LossWithGradient)
def _loss(request: Request, op: Any) -> Kernel:
    x, targets, weights = request.inputs[:3]
    labelled = op.kind.name == loss.CROSS_ENTROPY
    require_float32(x, weights, None if labelled else targets)
    # With channels last, a time step that has a weight of its own is as good as a sample.
    samples = 1 if weights is None else weights.size
    classes = x.shape[1] if labelled or op.kind.name == loss.SOFT_CROSS_ENTROPY else 1
    gradient = "dtargets" if "dtargets" in op.results else "dx"
    settings = {
        "batch": samples,
        "elements": x.size // (samples * classes),
        "delta": op.kind.delta,
        "smoothing": op.kind.label_smoothing,
        "classes": classes,
        "weighted": weights is not None,
        "sum": "sum" in op.results,
        "gradient": gradient in op.results,
        "of_targets": gradient == "dtargets",
    }
    operands = ("x", "targets", "weights", "grad", "sum", gradient)
    slots = map(slots_by_name(request, *op.operands, *op.results).get, operands)
    # Labels lack the channels, and weights have two axes at most, so both come row-major.
    layout = channels_last(len(x.shape))
    return native(request, op.kind.name, settings, layout=layout, slots=slots, overwrites=(0,))
