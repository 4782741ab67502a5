"""Adapters for the norms, whose kernels all see a matrix: see csrc/kernels/norm/norm_kernel.h."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lamella.backends.adapters import broadcast_strides, merged_axes, require
from lamella.backends.cpu.binding import adapts, native, require_float32, slots_by_name
from lamella.backends.cpu.expressions import expression_settings
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, axes_last, element_strides, row_major
from lamella.core.op import Op
from lamella.primitives import fused, norm
from lamella.primitives.activated import (
    Activated,
    ActivatedGradient,
    ActivatedNorm,
    FinishedGradient,
)
from lamella.primitives.fused import NORM, NORM_GRADIENT
from lamella.primitives.rectified import RELU, RectifiedGradient, RectifiedNorm
from lamella.primitives.sample_norm import GroupNorm, LayerNorm, SampleNorm, SampleNormGradient

# Of an activation's operand, in elements. A tile lies within one run, and must not be tiny.
_SHORTEST_RUN = 512
_FORWARD = ("x", "scale", "shift", "result", "new_statistics")
_GRADIENTS = ("result", "dscale", "dshift", "sums")
_BACKWARD = ("grad", *NORM, "addend", *_GRADIENTS)
# The operands of each native kernel, after the mask and those of an activation. Those that an op
# lacks are absent.
_OPERANDS = {
    "moments": ("x", "moments"),
    "normalize": (*NORM, "addend", "result"),
    "normalize_sums": ("grad", *NORM, "activation", "result", "dscale", "dshift"),
    "normalize_gradient": ("grad", *NORM_GRADIENT, "shift", "result", "sums"),
    "group_norm": ("slope", *_FORWARD),
    "layer_norm": _FORWARD,
    "group_norm_gradient": ("slope", *_BACKWARD, "dslope"),
    "layer_norm_gradient": _BACKWARD,
}


def bend_settings(op: Op) -> dict[str, Any]:
    """Those that csrc/kernels/norm/bend.h reads."""
    slope, high = getattr(op, "bend", RELU)
    return {"bend_slope": slope or None, "bend_high": None if high == math.inf else high}


def _on_matrix(
    request: Request, axes: Shape, name: str, outputs: Sequence[str], given: Mapping[str, Any]
) -> Kernel:
    """`axes` make the columns, and `outputs` names those of the op."""
    op, settings = request.op, dict(given)
    roles, specs = [*op.operands, *outputs], op.named(request.inputs)
    if isinstance(op, FinishedGradient):
        settings |= {"add": specs["addend"] is not None, "sums": op.total is not None}
        op = op.norm_gradient
    x, others = specs["x"], op.others if isinstance(op, Activated) else ()
    sides = ["side_sums"] if isinstance(op, Activated) and op.activation.outputs[1:] else []
    if sides:
        roles.insert(roles.index("dshift") + 1, *sides)
    if isinstance(op, RectifiedNorm | RectifiedGradient):
        settings |= {"rectified": True, "slopes": specs["slope"] and specs["slope"].size}
    if isinstance(op, RectifiedGradient) and specs["slope"]:
        roles.insert(roles.index("dshift") + 1, "dslope")
    settings |= bend_settings(op.norm if isinstance(op, fused.SummedGradient) else op)
    slots = slots_by_name(request, *roles)
    require_float32(x)
    layout, columns = axes_last(len(x.shape), axes), math.prod(x.shape[axis] for axis in axes)
    settings |= {"rows": x.size // columns, "channels": columns}
    if mask := specs.get("mask"):
        settings["span"] = _span(mask.shape, x.shape, layout[: -len(axes) or None], axes)
    # The result may overwrite these, by preference the first.
    images = [slots[role] for role in ("grad", "activation", "x", "addend") if role in slots]
    forms: dict[int, Layout | None] = dict.fromkeys([*images, slots.get("result", -1)], layout)
    images += [slots[role] for role in others if specs[role].shape == x.shape]
    if isinstance(
        op, ActivatedGradient | RectifiedGradient | SampleNormGradient
    ):  # They read these to the end.
        images = [slot for slot in images if slot not in (slots["x"], slots.get("addend"))]
    if isinstance(op, Activated):
        found = [_other(request, slots[role], x.shape, axes) for role in others]
        forms |= {slots[role]: form for role, (form, _) in zip(others, found, strict=True)}
        settings |= expression_settings(op.activation, "activation_") | {
            "activated": True,
            "other_strides": [number for _, strides in found for number in strides],
            "activation_uniform": [n for n, (_, own) in enumerate(found, 2) if not any(own[1:])],
        }
    return native(
        request,
        name,
        settings,
        slots=map(slots.get, ("mask", *others, *sides, *_OPERANDS[name])),
        forms=forms,
        overwrites=tuple(images) if "result" in slots else (),
    )


def _other(request: Request, slot: int, shape: Shape, axes: Shape) -> tuple[Layout | None, Shape]:
    """The form in which an activation takes an operand, and its strides as the kernel has them."""
    own = request.inputs[slot].shape
    if found := other_strides(shape, axes, own, request.steps(slot)):
        return request.as_it_lies(slot), found
    found = other_strides(shape, axes, own)
    require(found is not None)
    return _order_of(own, shape, axes), found or ()


def _order_of(own: Shape, shape: Shape, axes: Shape) -> Layout:
    lacking = len(shape) - len(own)
    return tuple(axis - lacking for axis in axes_last(len(shape), axes) if axis >= lacking)


def other_strides(
    shape: Shape, axes: Shape, own: Shape, steps: Shape | None = None
) -> Shape | None:
    """Those of `Other` in norm_kernel.h, if an array broadcast to this shape has any.

    Without `steps`, it lies in the order of the norm's matrix.
    """
    steps = element_strides(own, _order_of(own, shape, axes)) if steps is None else steps
    along = list(zip(shape, broadcast_strides(own, steps, len(shape)), strict=True))
    rows = merged_axes(along[axis] for axis in range(len(shape)) if axis not in axes)
    columns = merged_axes(along[axis] for axis in axes) or [(1, 0)]
    if len(rows) > 2 or len(columns) > 1 or columns[0][1] > 1:
        return None
    (runs, run_stride), (length, row_stride) = ([(1, 0)] * 2 + rows)[-2:]
    short = runs > 1 and length * columns[0][0] < _SHORTEST_RUN
    return None if short else (length, run_stride, row_stride, columns[0][1])


def _span(mask: Shape, x: Shape, row_axes: Layout, column_axes: Shape) -> int:
    """The rows for each flag of a mask, which must vary along just the first of their axes."""
    require(len(mask) == len(x) and all(mask[axis] == 1 for axis in column_axes))
    flagged = max((n + 1 for n, axis in enumerate(row_axes) if mask[axis] > 1), default=0)
    require(all(mask[axis] == x[axis] for axis in row_axes[:flagged]))
    return math.prod(x[axis] for axis in row_axes[flagged:])


def _per_unit(request: Request, axes: Shape, name: str, *outputs: str, **flags: bool) -> Kernel:
    return _on_matrix(request, axes, name, outputs, flags)


def _per_sample(request: Request, op: SampleNorm, *, backward: bool) -> Kernel:
    shape = request.inputs[0].shape
    settings: dict[str, Any] = {"eps": op.eps}
    if isinstance(op, GroupNorm):
        name = "group_norm"
        settings |= {"batch": shape[0], "cells": math.prod(shape[2:]), "groups": op.groups}
    else:
        name = "layer_norm"
        require(request.op.named(request.inputs)["mask"] is None)
    if backward:
        return _on_matrix(request, op.weight_axes(), f"{name}_gradient", _GRADIENTS, settings)
    return _on_matrix(request, op.weight_axes(), name, _FORWARD[-2:], settings)


@adapts(GroupNorm, LayerNorm)
def _sample_norm(request: Request, op: SampleNorm) -> Kernel:
    return _per_sample(request, op, backward=False)


@adapts(SampleNormGradient)
def _sample_norm_gradient(request: Request, op: SampleNormGradient) -> Kernel:
    return _per_sample(request, op.norm, backward=True)


@adapts(RectifiedNorm, RectifiedGradient)
def _rectified(request: Request, op: RectifiedNorm | RectifiedGradient) -> Kernel:
    return _per_sample(request, op.norm, backward=isinstance(op, RectifiedGradient))


@adapts(FinishedGradient)
def _finished_gradient(request: Request, op: FinishedGradient) -> Kernel:
    assert isinstance(op.norm_gradient.norm, SampleNorm)
    return _per_sample(request, op.norm_gradient.norm, backward=True)


@adapts(ActivatedNorm, ActivatedGradient)
def _activated(request: Request, op: Activated) -> Kernel:
    backward = isinstance(op, ActivatedGradient)
    if isinstance(op.norm, SampleNorm):
        return _per_sample(request, op.norm, backward=backward)
    if backward:
        return _per_unit(request, op.norm.axes, "normalize_sums", *_GRADIENTS)
    return _per_unit(request, op.norm.axes, "normalize", "result")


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


@adapts(fused.FoldNorm)
def _fold(request: Request, op: fused.FoldNorm) -> Kernel:
    weight, bias, _, scale, shift = request.inputs
    require_float32(weight, bias, scale, shift)
    transposed, groups = op.transposed, op.groups
    repeats = weight.shape[0] // groups if transposed else 1
    settings = {"groups": groups, "repeats": repeats, "width": scale.size // groups}
    settings |= {"length": weight.size // (repeats * scale.size), "bias": bias is not None}
    own = request.layouts[0]
    layout = own if own and own[0] == 0 and not transposed else row_major(len(weight.shape))
    return native(request, "fold_norm", settings, forms={0: layout, 5: layout})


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
