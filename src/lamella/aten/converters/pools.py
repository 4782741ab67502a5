"""Max and average pooling, by a window or to a size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.converters.views import reshaped
from lamella.aten.converters.windows import cells_of, on_batch
from lamella.aten.table import converts, require
from lamella.aten.values import constant, require_floats
from lamella.autograd.variable import Variable, apply, apply_all
from lamella.core.checks import Ints
from lamella.core.dtypes import INT64, Buffer
from lamella.core.op import Op
from lamella.core.recording import is_for_any_size
from lamella.ops.pooling import pooling_window
from lamella.ops.resample import resampled
from lamella.primitives.gather import Gather
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.resample import Listed, Shares
from lamella.primitives.window import Window, per_axis, sliding_window

# Windows that cover each cell this many times are cheaper one axis at a time.
_MUCH_OVERLAP = 16


def _passes(window: Window) -> list[Window]:
    """Windows that together do the same. The last axis goes first, so the same maximum wins."""
    if (
        window.tap_count < _MUCH_OVERLAP * math.prod(window.stride)
        or window.tap_count in window.kernel
    ):
        return [window]
    passes = []
    for axis in reversed(range(window.rank)):
        size = (*window.input[: axis + 1], *window.output[axis + 1 :])
        idle = astuple(sliding_window(size, 1))
        fields = zip(idle, astuple(window), strict=True)
        passes.append(Window(*((*a[:axis], b[axis], *a[axis + 1 :]) for a, b in fields)))
    return [each for each in passes if each.tap_count > 1 or each.input != each.output]


def _in_passes(x: Variable, window: Window, op_for: Callable[[Window], Op]) -> Variable:
    def pooled(batch: Variable) -> Variable:
        for each in _passes(window):
            batch = apply_all(op_for(each), batch)[0]
        return batch

    require_floats(x)
    return on_batch(x, window.rank, pooled)


def _maxima(x: Variable, cells: Sequence[Buffer], window: Window | None) -> tuple[Variable, Any]:
    """The maxima, and their row-major positions within a channel.

    `cells` are, for each axis, those under each tap of each output. Without a window that does the
    same, they are first laid side by side.
    """
    require_floats(x)
    rank = len(cells)
    lead, size = x.shape[:-rank], x.shape[-rank:]
    x = x if len(lead) == 2 else x.reshape(1, *x.shape)
    op = MaxPool(window or _side_by_side(cells))
    if window is None:
        lines = zip(size, cells, strict=True)
        x = resampled(x, 2, [Listed(n, own.size, tuple(own.ravel().tolist())) for n, own in lines])
    maxima, winners = apply_all(op, x)
    shape, every_axis = (*lead, *op.window.output), tuple(range(2 + rank))

    def places() -> Variable:
        if window is None:
            table = constant(_places(cells, size), INT64)
            return reshaped(
                apply(Gather((*every_axis[2:], None), every_axis), table, winners), shape
            )
        # All windows are alike, so a table for one of them will do.
        taps = _places([own[:1] - own[0, 0] for own in cells], size).ravel()
        corners = _places([own[:, :1] for own in cells], size)[..., 0]
        within = apply(Gather((None,), every_axis), constant(taps, INT64), winners)
        return reshaped(within + constant(corners, INT64), shape)

    return reshaped(maxima, shape), places


def _side_by_side(cells: Sequence[Buffer]) -> Window:
    size, kernel = tuple(own.size for own in cells), tuple(own.shape[1] for own in cells)
    return pooling_window(size, kernel, None, 0, False)


def _places(cells: Sequence[Buffer], size: Sequence[int]) -> Buffer:
    """The row-major position under each tap of each output: (*outputs, taps)."""
    rank, total = len(cells), np.zeros((), int)
    for axis, own in enumerate(cells):
        others = [n for n in range(2 * rank) if n % rank != axis]
        total = total * size[axis] + np.expand_dims(own, others)
    return total.reshape(*total.shape[:rank], -1)


def _max_pool(
    rank: int, x: Variable, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool
) -> tuple[Variable, Any]:
    size = x.shape[-rank:]
    window = sliding_window(size, kernel, stride or kernel, padding, dilation, ceil_mode=ceil)
    cells = [cells_of(window, axis) - window.before[axis] for axis in range(rank)]
    if max(window.dilation) == 1:
        whole = pooling_window(size, kernel, window.stride, padding, ceil)
        if _passes(whole) == [whole]:
            return _maxima(x, cells, whole)
        return _in_passes(x, whole, MaxPool), lambda: _maxima(x, cells, whole)[1]()
    for axis, own in enumerate(cells):  # A tap on the padding repeats one that is inside.
        inside = (own >= 0) & (own < size[axis])
        require(inside.any(1).all(), "a window holds only padding")
        cells[axis] = np.where(inside, own, np.take_along_axis(own, inside.argmax(1)[:, None], 1))
    return _maxima(x, cells, None)


def _even_kernel(size: Sequence[int], lengths: Sequence[int]) -> list[int] | None:
    """The kernel, which is also the stride, if the lengths divide the size."""
    require(min((*size, *lengths)) > 0, "an axis is empty")
    pairs = [divmod(n, length) for n, length in zip(size, lengths, strict=True)]
    return None if any(rest for _, rest in pairs) else [extent for extent, _ in pairs]


def _adaptive_max_pool(rank: int, x: Variable, output: Ints) -> tuple[Variable, Any]:
    size, lengths = x.shape[-rank:], per_axis("output_size", output, rank, 0)
    kernel, cells = _even_kernel(size, lengths), []
    for n, length in zip(size, lengths, strict=True):
        starts, stops = (ends[:, None] for ends in Shares(n, length).bounds())
        cells.append(np.minimum(starts + np.arange((stops - starts).max()), stops - 1))
    return _maxima(x, cells, pooling_window(size, kernel, None, 0, False) if kernel else None)


def _avg_pool(rank: int, x: Variable, kernel: Ints, stride: Ints, *rest: Any) -> Variable:
    (padding, ceil, count_padding), divisor = rest[:3], rest[3] if rest[3:] else None
    op = AvgPool(
        pooling_window(x.shape[-rank:], kernel, stride or None, padding, ceil), count_padding
    )
    means = _in_passes(x, op.window, lambda window: AvgPool(window, count_padding))
    return means if divisor is None else means * constant(op.divisors() / divisor, x.dtype)


def _adaptive_avg_pool(rank: int, x: Variable, output: Ints) -> Variable:
    require_floats(x)
    size, lengths = x.shape[-rank:], per_axis("output_size", output, rank, 0)
    kernel = _even_kernel(size, lengths)
    if size == lengths:
        return x
    if max(lengths) == 1:
        return x.mean(tuple(range(-rank, 0)), keepdims=True)
    if kernel and not is_for_any_size():
        return on_batch(x, rank, lambda batch: ops.avg_pool(batch, kernel))
    return resampled(x, x.ndim - rank, list(map(Shares, size, lengths)))


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d", f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d")(partial(_adaptive_avg_pool, _rank))
    if _rank > 1:
        converts(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_avg_pool, _rank))
