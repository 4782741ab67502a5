"""Adapters for the ops on padded sequences."""

import math
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, refusal
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from lamella.core.layout import row_major
from lamella.primitives import steps

# In the order of `Mode` in csrc/kernels/movement/masks.cpp.
_MODES = ("constant", "wrap", "reflect", "edge")


@adapts(steps.TakeSteps, steps.ReturnSteps)
def _steps(request: Request, op: steps.TakeSteps | steps.ReturnSteps) -> Kernel:
    (x, sources), (result,) = request.inputs, request.outputs
    settings: dict[str, Any] = {"batch": x.shape[0], "taken": sources.shape[1]}
    if isinstance(op, steps.TakeSteps):
        require(x.dtype in (FLOAT32, FLOAT64) or (x.dtype in (INT32, INT64) and not op.fill))
        name, settings = "take_steps", settings | {"given": x.shape[op.axis], "fill": op.fill}
    else:
        require(x.dtype == FLOAT32)
        name, settings = "return_steps", settings | {"given": result.shape[op.axis]}
    layout = (0, *(axis for axis in request.layouts[0] or row_major(len(x.shape)) if axis))
    extents, position = [x.shape[axis] for axis in layout], layout.index(op.axis)
    settings["outer"] = math.prod(extents[1:position])
    settings["inner"] = math.prod(extents[position + 1 :])
    return native(request, f"{name}_{x.dtype}", settings, forms={0: layout, 2: layout})


def _by_sample(request: Request, name: str, **settings: Any) -> Kernel:
    require(all(mask.dtype == BOOL for mask in request.inputs))
    (batch, time), length = request.inputs[0].shape, request.outputs[0].shape[1]
    return native(request, name, {**settings, "batch": batch, "time": time, "length": length})


@adapts(steps.PackedSources)
def _packed(request: Request, op: steps.PackedSources) -> Kernel:
    return _by_sample(request, "packed_sources")


@adapts(steps.UnpackedSources)
def _unpacked(request: Request, op: steps.UnpackedSources) -> Kernel:
    require(request.inputs[0].shape == request.inputs[1].shape)
    return _by_sample(request, "unpacked_sources")


@adapts(steps.PaddedSources)
def _padded(request: Request, op: steps.PaddedSources) -> Kernel:
    return _by_sample(request, "padded_sources", **vars(op) | {"mode": _MODES.index(op.mode)})


@adapts(steps.WindowMask)
def _window_mask(request: Request, op: steps.WindowMask) -> Kernel:
    require(max(abs(op.plus), op.times * request.inputs[0].size) < 2**46)
    return _by_sample(request, "window_mask", **vars(op) | {"complaint": [*map(ord, op.complaint)]})


@refusal("length")
def _bad_length(count: int, *complaint: int) -> Exception:
    return steps.bad_length("".join(map(chr, complaint)), count)
