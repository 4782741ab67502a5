"""Adapters for group and layer normalisation."""

import math

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last, channels_last
from lamella.primitives.sample_norm import GroupNorm, LayerNorm, SampleNorm, SampleNormGradient


@adapts(GroupNorm, LayerNorm, SampleNormGradient)
def _sample_norm(request: Request, op: SampleNorm | SampleNormGradient) -> Kernel:
    norm, suffix = (op.norm, "_gradient") if isinstance(op, SampleNormGradient) else (op, "")
    x, mask = request.inputs[0], request.inputs[-1]
    require_float32(x)
    if isinstance(norm, GroupNorm):
        return _group_norm(request, norm, f"group_norm{suffix}", x, mask)
    assert isinstance(norm, LayerNorm)
    require(mask is None)
    return _layer_norm(request, norm, f"layer_norm{suffix}", x)


def _group_norm(request: Request, op: GroupNorm, name: str, x: Spec, mask: Spec | None) -> Kernel:
    batch, channels, *space = x.shape
    cells, span = math.prod(space), 0
    if mask is not None:
        flagged = [(batch, 1, *space[:axes]) + (1,) * (len(space) - axes) for axes in (0, 1)]
        require(mask.shape in flagged)
        span = batch * cells // mask.size
    sizes = {"batch": batch, "channels": channels, "cells": cells, "span": span}
    settings = sizes | {"groups": op.groups, "eps": op.eps}
    return native(request, name, settings, layout=channels_last(len(x.shape)), overwrites=(0,))


def _layer_norm(request: Request, op: LayerNorm, name: str, x: Spec) -> Kernel:
    columns = math.prod(x.shape[axis] for axis in op.axes)
    specs = (*request.inputs, *request.outputs)
    layout = axes_last(len(x.shape), op.axes)
    # The statistics may have as many axes as x, and must not follow its layout.
    forms = {slot: layout for slot, spec in enumerate(specs) if spec == x}
    slots = [slot for slot, spec in enumerate(specs) if spec is not None]
    settings = {"rows": x.size // columns, "columns": columns, "eps": op.eps}
    return native(request, name, settings, slots=slots, forms=forms, overwrites=(0,))
