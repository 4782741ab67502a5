"""Adapters for pooling and its gradients."""

from collections.abc import Sequence
from typing import Any

from lamella.backends.cpu.binding import adapts, all_float32, native, window_settings
from lamella.core.backend import Kernel, Request
from lamella.core.layout import channels_last
from lamella.primitives import fused, pool


def _pooling(
    request: Request,
    op: Any,
    name: str,
    slots: Sequence[int | None] | None = None,
    overwrites: tuple[int, ...] = (),
    **flags: bool,
) -> Kernel | None:
    first = request.inputs[0]
    if not all_float32(first) or op.window.rank > 3 or op.window.tap_count >= 2**31:
        return None
    settings = window_settings(op.window, first.shape[0]) | {"channels": first.shape[1], **flags}
    layout = channels_last(len(first.shape))
    return native(request, name, settings, layout=layout, slots=slots, overwrites=overwrites)


@adapts(pool.MaxPool)
def _max(request: Request, op: pool.MaxPool) -> Kernel | None:
    return _pooling(request, op, "max_pool", [0, None, None, None, 1, 2, None], winners=True)


@adapts(fused.FusedMaxPool)
def _fused_max(request: Request, op: fused.FusedMaxPool) -> Kernel | None:
    slots = [slot if slot < 4 + op.outputs else None for slot in range(7)]
    flags = {"winners": op.outputs > 1, "keep": op.outputs > 2}
    return _pooling(request, op, "max_pool", slots, (), normalize=bool(request.inputs[1]), **flags)


@adapts(pool.MaxPoolGradient)
def _max_gradient(request: Request, op: pool.MaxPoolGradient) -> Kernel | None:
    return _pooling(request, op, "max_pool_gradient", [0, 1, *[None] * 5, 2])


@adapts(fused.PooledNormalizeGradient)
def _pooled_normalize_gradient(request: Request, op: Any) -> Kernel | None:
    return _pooling(request, op, "max_pool_gradient", overwrites=(2,), normalize=True)


@adapts(pool.AvgPool, pool.AvgPoolGradient)
def _average(request: Request, op: pool.AvgPool | pool.AvgPoolGradient) -> Kernel | None:
    name = "avg_pool" if isinstance(op, pool.AvgPool) else "avg_pool_gradient"
    return _pooling(request, op, name, count_padding=op.count_padding)
