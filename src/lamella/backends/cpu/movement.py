"""Adapters for the ops that move elements: layout changes, transposes, joins, cuts and resizing."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.backends.adapters import merged_axes, require
from lamella.backends.cpu.binding import adapted, adapts, native, require_float32, routine
from lamella.backends.cpu.map import map_kernel
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request, Routine
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, channels_last, element_strides, row_major, same_order, span
from lamella.core.op import Copy
from lamella.primitives.movement import Concat, Roll, Slice, SliceGradient, Transpose
from lamella.primitives.resample import AxisMap, Repeat, Resample

# The taps of an axis reach the kernel as Python lists, which stay in a cache.
_LONGEST_TABLE = 2**20


class Side(NamedTuple):
    """Where in a buffer the copied elements lie. Strides may be negative, or zero in a source."""

    elements: int
    offset: int
    strides: Shape

    @classmethod
    def dense(cls, spec: Spec, layout: Layout) -> "Side":
        return cls(spec.size, 0, element_strides(spec.shape, layout))

    @classmethod
    def of_input(cls, request: Request, slot: int = 0) -> "Side":
        steps = request.steps(slot)
        return cls(span(request.inputs[slot].shape, steps), 0, steps)

    def cut(self, piece: Slice) -> "Side":
        offset = sum(map(operator.mul, piece.starts, self.strides))
        strides = tuple(map(operator.mul, piece.steps, self.strides))
        return Side(self.elements, self.offset + offset, strides)


def strided_copy(spec: Spec, source: Side, target: Side, slot: int = 0) -> Routine:
    """Copies this many elements of this type, from the input in this slot to the output."""
    require(spec.dtype.itemsize in (1, 2, 4, 8))
    given = zip(spec.shape, source.strides, target.strides, strict=True)
    axes = merged_axes(sorted(given, key=lambda axis: -abs(axis[2])))
    # The source's dense axis goes beside the target's, so that the kernel can transpose blocks.
    if axes and axes[-1][1] > 1:
        axes[:-1] = sorted(axes[:-1], key=lambda axis: axis[1] == 1)
    extents, *strides = zip(*[(1, 0, 0)] * (2 - len(axes)), *axes, strict=True)
    settings: dict[str, Any] = {"shape": extents, "item_bytes": spec.dtype.itemsize}
    for name, side, own in zip(("source", "target"), (source, target), strides, strict=True):
        settings[f"{name}_count"], settings[f"{name}_offset"] = side.elements, side.offset
        settings[f"{name}_strides"] = own
    return routine("copy", settings, (slot, -1))


def _source_layouts(request: Request) -> list[Any]:
    """The inputs' layouts. They must have the result's type, and be no outside array with gaps."""
    require(None not in request.layouts)
    require(all(spec.dtype == request.outputs[0].dtype for spec in request.inputs))
    return list(request.layouts)


@adapts(Copy, Transpose, Slice)
def _copy(request: Request, op: Copy | Transpose | Slice) -> Kernel:
    if request.inputs[0].dtype != request.outputs[0].dtype:
        require(None not in request.layouts)
        return map_kernel(request, op)
    (result,), (layout,), source = request.outputs, _source_layouts(request), Side.of_input(request)
    if isinstance(op, Slice):
        source, target = source.cut(op), layout
    elif isinstance(op, Transpose):
        source = source._replace(strides=tuple(source.strides[axis] for axis in op.axes))
        # Data that was declared channels last is in the kernels' layout already.
        target = channels_last(len(result.shape))
        if source.strides != element_strides(result.shape, target):
            target = row_major(len(result.shape))
    else:
        target = request.shared_layout(result)
    copy = strided_copy(result, source, Side.dense(result, target))
    return adapted(request, [copy], forms={0: request.as_it_lies(0), 1: target})


@adapts(SliceGradient)
def _slice_gradient(request: Request, op: SliceGradient) -> Kernel:
    return _assembled(request, op.pieces, op.has_gaps)


@adapts(Roll)
def _roll(request: Request, op: Roll) -> Kernel:
    (x,), (layout,) = request.inputs, _source_layouts(request)
    source, target = Side.of_input(request), Side.dense(x, layout)
    copies = [
        strided_copy(Spec(old.shape, x.dtype), source.cut(old), target.cut(new))
        for old, new in op.pieces(x.shape)
    ]
    return adapted(request, copies, forms={0: request.as_it_lies(0), 1: layout})


@adapts(Concat)
def _concat(request: Request, op: Concat) -> Kernel:
    return _assembled(request, op.pieces(request.inputs), has_gaps=False)


def _assembled(request: Request, pieces: Sequence[Slice], has_gaps: bool) -> Kernel:
    """Copies each input into its piece of the result, and zeroes the gaps."""
    (whole,), layouts = request.outputs, _source_layouts(request)
    plain = row_major(len(whole.shape))
    parts = list(zip(request.inputs, layouts, pieces, strict=True))
    target = next((own for part, own, _ in parts if not same_order(part.shape, own, plain)), plain)
    place = Side.dense(whole, target)
    routines = [
        strided_copy(part, Side.of_input(request, slot), place.cut(piece), slot)
        for slot, (part, _, piece) in enumerate(parts)
    ]
    if has_gaps:
        settings = {"count": whole.size, "item_bytes": whole.dtype.itemsize}
        routines.insert(0, routine("clear", settings, (-1,)))
    forms = (*map(request.as_it_lies, range(len(parts))), target)
    return adapted(request, routines, forms=dict(enumerate(forms)))


@adapts(Repeat)
def _repeat(request: Request, op: Repeat) -> Kernel:
    """Each axis is split in two, and the source stands still along the inner one."""
    (x,), (result,), (layout,) = request.inputs, request.outputs, _source_layouts(request)
    source, target = Side.of_input(request), Side.dense(result, layout)
    steps = tuple(map(operator.mul, op.counts, target.strides))
    source = source._replace(strides=source.strides + (0,) * len(x.shape))
    target = target._replace(strides=steps + target.strides)
    copy = strided_copy(Spec(x.shape + op.counts, x.dtype), source, target)
    return adapted(request, [copy], forms={0: request.as_it_lies(0), 1: layout})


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
        own = _table(entry) if isinstance(entry, AxisMap) else {"size": entry}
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
