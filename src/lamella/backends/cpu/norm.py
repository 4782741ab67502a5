"""Adapters for batch normalisation and for sums, which both see a (rows, units) matrix."""

import math
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32, slots_by_name
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last
from lamella.primitives import fused, norm
from lamella.primitives.fused import NORM, NORM_GRADIENT

# The operands of each native kernel. Those that an op lacks are absent.
_OPERANDS = {
    "moments": ("x", "moments"),
    "normalize": (*NORM, "addend", "result"),
    "normalize_sums": ("grad", *NORM, "activation", "result", "dscale", "dshift"),
    "normalize_gradient": ("grad", *NORM_GRADIENT, "shift", "result", "sums"),
}
# Those that have the shape of x. The result may overwrite the others, by preference the first.
_IMAGES = ("grad", "activation", "x", "addend", "result")


def _per_unit(
    request: Request, axes: tuple[int, ...], name: str, *outputs: str, **flags: bool
) -> Kernel:
    x, slots = request.inputs[0], slots_by_name(request, *request.op.operands, *outputs)
    require_float32(x)
    require("mask" not in slots)
    units = math.prod(x.shape[axis] for axis in axes)
    images = tuple(slots[role] for role in _IMAGES if role in slots)
    return native(
        request,
        name,
        {"rows": x.size // units, "channels": units, **flags},
        slots=map(slots.get, _OPERANDS[name]),
        forms=dict.fromkeys(images, axes_last(len(x.shape), axes)),
        overwrites=images[:-1] if "result" in slots else (),
    )


@adapts(norm.Moments)
def _moments(request: Request, op: norm.Moments) -> Kernel:
    return _per_unit(request, op.axes, "moments", "moments")


@adapts(norm.MergeMoments)
def _merge(request: Request, op: norm.MergeMoments) -> Kernel:
    parts, _, channels = request.inputs[0].shape
    return native(request, "merge_moments", {"parts": parts, "channels": channels, "eps": op.eps})


@adapts(norm.StoredStatistics)
def _stored(request: Request, op: norm.StoredStatistics) -> Kernel:
    require_float32(*request.inputs)
    return native(request, "stored_statistics", {"channels": request.inputs[0].size, "eps": op.eps})


@adapts(norm.TrackStatistics)
def _track(request: Request, op: norm.TrackStatistics) -> Kernel:
    require_float32(*request.inputs[1:3])
    return native(request, "track_statistics", {"channels": request.inputs[1].size, **vars(op)})


@adapts(norm.Normalize)
def _normalize(request: Request, op: norm.Normalize) -> Kernel:
    return _per_unit(request, op.axes, "normalize", "result")


@adapts(fused.FusedNormalize)
def _fused_normalize(request: Request, op: fused.FusedNormalize) -> Kernel:
    add = op.named(request.inputs)["addend"] is not None
    flags = {"add": add, "add_last": op.add_last, "relu": op.relu}
    return _per_unit(request, op.axes, "normalize", "result", **flags)


@adapts(norm.NormalizeSums)
def _sums(request: Request, op: norm.NormalizeSums) -> Kernel:
    return _per_unit(request, op.axes, "normalize_sums", "dscale", "dshift")


@adapts(fused.GatedSums)
def _gated_sums(request: Request, op: fused.GatedSums) -> Kernel:
    stored = op.named(request.inputs)["activation"] is not None
    flags = {"stored_gate": stored, "recompute_gate": not stored, "keep_gated": op.keep}
    outputs = ("result", "dscale", "dshift") if op.keep else ("dscale", "dshift")
    return _per_unit(request, op.axes, "normalize_sums", *outputs, **flags)


@adapts(norm.NormalizeGradient, fused.GatedNormalizeGradient, fused.SummedGradient)
def _gradient(request: Request, op: Any) -> Kernel:
    sums = isinstance(op, fused.SummedGradient)
    gradient = op.norm if sums else op
    gated = isinstance(gradient, fused.GatedNormalizeGradient)
    from_batch = op.named(request.inputs)["scale_gradient"] is not None
    flags = {"from_batch": from_batch, "recompute_gate": gated, "sums": sums}
    return _per_unit(request, gradient.axes, "normalize_gradient", "result", "sums", **flags)
