"""Adapters for pooling and its gradients."""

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


def _pooling(request: Request, op: Any, name: str, flags: Any, **options: Any) -> Kernel:
    first = request.inputs[0]
    require_float32(first)
    require(op.window.rank <= 3 and op.window.tap_count < 2**31)
    settings = window_settings(op.window, first.shape[0]) | {"channels": first.shape[1], **flags}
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
