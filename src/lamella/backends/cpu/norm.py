"""Adapters for batch normalisation and for sums, which both see a (rows, units) matrix."""

import math
from collections.abc import Sequence
from typing import Any

from lamella.backends.cpu.binding import adapts, all_float32, native
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last, channels_last, same_order
from lamella.primitives import fused, norm
from lamella.primitives.reduce import Sum


def _per_unit(
    request: Request,
    axes: tuple[int, ...],
    name: str,
    images: Sequence[int],
    slots: Sequence[int | None] | None,
    overwrites: tuple[int, ...] = (),
    **flags: bool,
) -> Kernel | None:
    """`images` are the slots of the arrays of x's shape, of which the first input is one."""
    x = request.inputs[0]
    if not all_float32(x):
        return None
    units = math.prod(x.shape[axis] for axis in axes)
    settings = {"rows": x.size // units, "channels": units, **flags}
    forms = dict.fromkeys(images, axes_last(len(x.shape), axes))
    return native(request, name, settings, slots=slots, forms=forms, overwrites=overwrites)


def _masked(request: Request) -> bool:
    return request.inputs[-1] is not None


@adapts(Sum)
def _sum(request: Request, op: Sum) -> Kernel | None:
    shape = request.inputs[0].shape
    kept = tuple(axis for axis in range(len(shape)) if axis not in op.axes)
    # Other sums would first need a copy, which costs more than NumPy's whole sum.
    layout = axes_last(len(shape), kept)
    suits = layout == channels_last(len(shape)) or same_order(shape, request.layouts[0], layout)
    return _per_unit(request, kept, "column_sums", [0], None) if suits and kept else None


@adapts(norm.Moments)
def _moments(request: Request, op: norm.Moments) -> Kernel | None:
    return None if _masked(request) else _per_unit(request, op.axes, "moments", [0], [0, 2])


@adapts(norm.MergeMoments)
def _merge(request: Request, op: norm.MergeMoments) -> Kernel:
    parts, _, channels = request.inputs[0].shape
    return native(request, "merge_moments", {"parts": parts, "channels": channels, "eps": op.eps})


@adapts(norm.StoredStatistics)
def _stored(request: Request, op: norm.StoredStatistics) -> Kernel | None:
    if not all_float32(*request.inputs):
        return None
    return native(request, "stored_statistics", {"channels": request.inputs[0].size, "eps": op.eps})


@adapts(norm.TrackStatistics)
def _track(request: Request, op: norm.TrackStatistics) -> Kernel | None:
    if not all_float32(*request.inputs[1:3]):
        return None
    return native(request, "track_statistics", {"channels": request.inputs[1].size, **vars(op)})


@adapts(norm.Normalize)
def _normalize(request: Request, op: norm.Normalize) -> Kernel | None:
    return (
        None if _masked(request) else _per_unit(request, op.axes, "normalize", [0, 5], None, (0,))
    )


@adapts(fused.FusedNormalize)
def _fused_normalize(request: Request, op: fused.FusedNormalize) -> Kernel | None:
    flags = {"add": request.inputs[4] is not None, "add_last": op.add_last, "relu": op.relu}
    return _per_unit(request, op.axes, "normalize", [0, 4, 5], None, (0, 4), **flags)


@adapts(norm.NormalizeSums)
def _sums(request: Request, op: norm.NormalizeSums) -> Kernel | None:
    slots = [0, 1, 2, None, None, None, None, 4, 5]
    return (
        None if _masked(request) else _per_unit(request, op.axes, "normalize_sums", [0, 1], slots)
    )


@adapts(fused.GatedSums)
def _gated_sums(request: Request, op: fused.GatedSums) -> Kernel | None:
    stored = request.inputs[5] is not None
    return _per_unit(
        request,
        op.axes,
        "normalize_sums",
        [0, 1, 5, 6] if op.keep else [0, 1, 5],
        None if op.keep else [0, 1, 2, 3, 4, 5, None, 6, 7],
        (0, 5, 1) if op.keep else (),
        stored_gate=stored,
        recompute_gate=not stored,
        keep_gated=op.keep,
    )


@adapts(norm.NormalizeGradient, fused.GatedNormalizeGradient, fused.SummedGradient)
def _gradient(request: Request, op: Any) -> Kernel | None:
    sums = isinstance(op, fused.SummedGradient)
    gradient = op.norm if sums else op
    gated = isinstance(gradient, fused.GatedNormalizeGradient)
    if _masked(request) and not gated:
        return None
    flags = {"from_batch": request.inputs[4] is not None, "recompute_gate": gated, "sums": sums}
    slots = [*range(8), 8 if sums else None]
    return _per_unit(
        request, gradient.axes, "normalize_gradient", [0, 1, 7], slots, (0, 1), **flags
    )
