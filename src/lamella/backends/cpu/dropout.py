"""The adapter for dropout."""

from lamella.backends.adapters import dropout_counters, require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last, row_major
from lamella.primitives.dropout import Dropout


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
