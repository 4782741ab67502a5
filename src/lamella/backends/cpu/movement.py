"""Adapters for the ops that move elements: layout changes, transposes, joins, cuts and resizing."""

from typing import Any, NamedTuple

import numpy as np

from lamella.backends.adapters import merged_axes, require
from lamella.backends.cpu.binding import adapted, adapts, native, require_float32, routine
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request, Routine
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, channels_last, element_strides, row_major, same_order
from lamella.core.op import Copy
from lamella.primitives.movement import Concat, Slice, Transpose
from lamella.primitives.resample import AxisMap, Resample

# The taps of an axis reach the kernel as Python lists, which stay in a cache.
_LONGEST_TABLE = 2**20


class _Side(NamedTuple):
    """Where in a dense buffer the copied elements lie."""

    elements: int
    offset: int
    strides: Shape

    @classmethod
    def of(cls, spec: Spec, layout: Layout, piece: Slice | None = None) -> "_Side":
        strides = element_strides(spec.shape, layout)
        if piece is None:
            return cls(spec.size, 0, strides)
        require(min(piece.steps, default=1) > 0)
        offset = sum(start * stride for start, stride in zip(piece.starts, strides, strict=True))
        return cls(spec.size, offset, tuple(np.multiply(strides, piece.steps).tolist()))


def _strided_copy(shape: Shape, source: _Side, target: _Side, slot: int = 0) -> Routine:
    """From the input in this slot to the output."""
    by_target = sorted(zip(target.strides, source.strides, shape, strict=True), reverse=True)
    axes = merged_axes((extent, start, to) for to, start, extent in by_target)
    # The kernel wants each side's dense axis at the end. A side that has none gets one of extent 1.
    if not axes or axes[-1][2] != 1 or all(axis[1] != 1 for axis in axes):
        axes.append((1, 1, 1))
    elif axes[-1][1] != 1:
        axes[:-1] = sorted(axes[:-1], key=lambda axis: axis[1] == 1)
    if len(axes) == 1:
        axes.insert(0, (1, 0, 0))
    extents, *strides = zip(*axes, strict=True)
    settings: dict[str, Any] = {"shape": extents}
    for name, side, own in zip(("source", "target"), (source, target), strides, strict=True):
        settings[f"{name}_count"], settings[f"{name}_offset"] = side.elements, side.offset
        settings[f"{name}_strides"] = own
    return routine("copy", settings, (slot, -1))


def _source_layouts(request: Request) -> list[Any]:
    """The inputs' layouts, of which none may have gaps."""
    require(None not in request.layouts)
    require_float32(*request.inputs, *request.outputs)
    return list(request.layouts)


@adapts(Copy, Transpose, Slice)
def _copy(request: Request, op: Copy | Transpose | Slice) -> Kernel:
    (x,), (result,), (layout,) = request.inputs, request.outputs, _source_layouts(request)
    if isinstance(op, Slice):
        source, target = _Side.of(x, layout, op), layout
    elif isinstance(op, Transpose):
        strides = element_strides(x.shape, layout)
        source = _Side(x.size, 0, tuple(strides[axis] for axis in op.axes))
        # Data that was declared channels last is in the kernels' layout already.
        target = channels_last(len(x.shape))
        if source.strides != element_strides(result.shape, target):
            target = row_major(len(x.shape))
    else:
        source, target = _Side.of(x, layout), request.shared_layout(result)
    copy = _strided_copy(result.shape, source, _Side.of(result, target))
    return adapted(request, [copy], forms={0: layout, 1: target})


@adapts(Concat)
def _concat(request: Request, op: Concat) -> Kernel:
    (whole,), layouts = request.outputs, _source_layouts(request)
    plain = row_major(len(whole.shape))
    parts = list(zip(request.inputs, layouts, op.pieces(request.inputs), strict=True))
    target = next((own for part, own, _ in parts if not same_order(part.shape, own, plain)), plain)
    copies = [
        _strided_copy(part.shape, _Side.of(part, own), _Side.of(whole, target, piece), slot)
        for slot, (part, own, piece) in enumerate(parts)
    ]
    return adapted(request, copies, forms=dict(enumerate((*layouts, target))))


@adapts(Resample)
def _resample(request: Request, op: Resample) -> Kernel:
    x = request.inputs[0]
    require_float32(x)
    require(max(max(rule.size, rule.length) for rule in op.maps if rule) <= _LONGEST_TABLE)
    layout = channels_last(len(x.shape))
    # Each axis in memory order: its map, or the extent of a run of axes that have none.
    axes: list[AxisMap | int] = []
    unmapped = 1
    for axis in layout:
        if (rule := op.maps[axis]) is None:
            unmapped *= x.shape[axis]
        else:
            axes += [unmapped, rule] if unmapped > 1 else [rule]
            unmapped = 1
    settings: dict[str, Any] = {"rank": len(axes), "cell": unmapped, "fill": op.fill}
    for number, entry in enumerate(axes):
        own = {"size": entry} if isinstance(entry, int) else _table(entry)
        settings |= {f"{name}{number}": value for name, value in own.items()}
    return native(request, "resample", settings, layout=layout)


def _table(rule: AxisMap) -> dict[str, Any]:
    taps = rule.taps()
    return {
        "size": rule.size,
        "starts": np.searchsorted(taps.targets, np.arange(rule.length + 1)).tolist(),
        "sources": taps.sources.tolist(),
        # A kernel's lists hold whole numbers.
        "weight_bits": taps.weights.astype(np.float32).view(np.uint32).tolist(),
    }
