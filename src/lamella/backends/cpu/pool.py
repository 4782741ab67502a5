"""Adapters for pooling and its gradients."""

from dataclasses import astuple
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import (
    adapts,
    native,
    require_float32,
    slots_by_name,
    window_settings,
)
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last
from lamella.primitives import fused, pool
from lamella.primitives.window import Window

# So many channels fill vectors well enough.
_WIDE = 32


def _widened(window: Window, channels: int) -> tuple[Window, int]:
    """Last axes that are not pooled lie next to the channels, and may count as more of them."""
    while window.rank > 1 and channels < _WIDE:
        if (window.kernel[-1], window.stride[-1], window.output[-1]) != (1, 1, window.input[-1]):
            break
        channels *= window.input[-1]
        window = Window(*(each[:-1] for each in astuple(window)))
    return window, channels


def _pooling(request: Request, op: Any, name: str, flags: Any, **options: Any) -> Kernel:
    first = request.inputs[0]
    require_float32(first)
    require(op.window.rank <= 3 and op.window.tap_count < 2**31)
    window, channels = op.window, first.shape[1]
    if not flags.get("normalize"):
        window, channels = _widened(window, channels)
    settings = window_settings(window, first.shape[0]) | {"channels": channels, **flags}
    return native(request, name, settings, layout=channels_last(len(first.shape)), **options)


@adapts(pool.MaxPool, fused.FusedMaxPool)
def _max(request: Request, op: Any) -> Kernel:
    results = ("maxima", "winners", "kept")
    slots = slots_by_name(request, *op.operands, *results)
    flags = {"normalize": "scale" in slots, "winners": "winners" in slots, "keep": "kept" in slots}
    return _pooling(request, op, "max_pool", flags, slots=map(slots.get, (*fused.NORM, *results)))


@adapts(pool.MaxPoolGradient, fused.PooledNormalizeGradient)
def _max_gradient(request: Request, op: Any) -> Kernel:
    slots = slots_by_name(request, *op.operands, "dx")
    chosen = map(slots.get, (*fused.PooledNormalizeGradient.operands, "dx"))
    flags, overwrites = {"normalize": "x" in slots}, (slots["x"],) if "x" in slots else ()
    return _pooling(request, op, "max_pool_gradient", flags, slots=chosen, overwrites=overwrites)


@adapts(pool.AtWinners)
def _at_winners(request: Request, op: pool.AtWinners) -> Kernel:
    return _pooling(request, op, "at_winners", {})


@adapts(pool.AvgPool, pool.AvgPoolGradient)
def _average(request: Request, op: pool.AvgPool | pool.AvgPoolGradient) -> Kernel:
    name = "avg_pool" if isinstance(op, pool.AvgPool) else "avg_pool_gradient"
    return _pooling(request, op, name, {"count_padding": op.count_padding})
