"""Adapters for the ops that move elements: layout changes, transposes, joins, cuts and resizing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.backends.cpu.binding import adapted, adapts, all_float32, native, routine
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request, Routine
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, channels_last, element_strides, row_major, same_order
from lamella.core.op import Copy
from lamella.primitives.movement import Concat, Narrow, Transpose
from lamella.primitives.resample import AxisMap, Resample

# The taps of an axis reach the kernel as Python lists, which stay in a cache.
_LONGEST_TABLE = 2**20


class _Side(NamedTuple):
    """Where in a dense buffer the copied elements lie."""

    elements: int
    offset: int
    strides: Shape

    @classmethod
    def of(cls, spec: Spec, layout: Layout, axis: int | None = None, start: int = 0) -> "_Side":
        strides = element_strides(spec.shape, layout)
        return cls(spec.size, 0 if axis is None else start * strides[axis], strides)


def _strided_copy(shape: Shape, source: _Side, target: _Side, slot: int = 0) -> Routine:
    """From the input in this slot to the output."""
    # (target stride, source stride, extent), outermost first, with neighbours that run on merged.
    axes: list[tuple[int, int, int]] = []
    for to, start, extent in sorted(zip(target.strides, source.strides, shape, strict=True))[::-1]:
        if extent == 1:
            continue
        if axes and axes[-1][:2] == (to * extent, start * extent):
            extent *= axes.pop()[2]
        axes.append((to, start, extent))
    # The kernel wants each side's dense axis at the end. A side that has none gets one of extent 1.
    if not axes or axes[-1][0] != 1 or all(axis[1] != 1 for axis in axes):
        axes.append((1, 1, 1))
    elif axes[-1][1] != 1:
        axes[:-1] = sorted(axes[:-1], key=lambda axis: axis[1] == 1)
    if len(axes) == 1:
        axes.insert(0, (0, 0, 1))
    settings: dict[str, int | list[int]] = {"shape": [axis[2] for axis in axes]}
    for name, side, column in (("source", source, 1), ("target", target, 0)):
        settings[f"{name}_count"], settings[f"{name}_offset"] = side.elements, side.offset
        settings[f"{name}_strides"] = [axis[column] for axis in axes]
    return routine("copy", settings, (slot, -1))


def _copies(
    request: Request, routines: Sequence[Routine], sources: tuple[Layout, ...], target: Layout
) -> Kernel:
    return adapted(request, routines, forms=dict(enumerate((*sources, target))))


def _source_layouts(request: Request) -> tuple[Layout, ...] | None:
    """The inputs' layouts, if the inputs are dense and all is float32."""
    layouts = tuple(layout for layout in request.layouts if layout is not None)
    dense = len(layouts) == len(request.inputs)
    return layouts if dense and all_float32(*request.inputs, *request.outputs) else None


@adapts(Copy)
def _copy(request: Request, op: Copy) -> Kernel | None:
    if (sources := _source_layouts(request)) is None:
        return None
    spec = request.outputs[0]
    target = request.shared_layout(spec)
    kernel = _strided_copy(spec.shape, _Side.of(spec, sources[0]), _Side.of(spec, target))
    return _copies(request, [kernel], sources, target)


@adapts(Transpose)
def _transpose(request: Request, op: Transpose) -> Kernel | None:
    if (sources := _source_layouts(request)) is None:
        return None
    spec, source = request.outputs[0], _Side.of(request.inputs[0], sources[0])
    source = source._replace(strides=tuple(source.strides[axis] for axis in op.axes))
    # Data that was declared channels last is in the kernels' layout already.
    target = channels_last(len(spec.shape))
    if source.strides != element_strides(spec.shape, target):
        target = row_major(len(spec.shape))
    return _copies(
        request, [_strided_copy(spec.shape, source, _Side.of(spec, target))], sources, target
    )


@adapts(Narrow)
def _narrow(request: Request, op: Narrow) -> Kernel | None:
    if (sources := _source_layouts(request)) is None:
        return None
    spec, source = request.outputs[0], _Side.of(request.inputs[0], sources[0], op.axis, op.start)
    kernel = _strided_copy(spec.shape, source, _Side.of(spec, sources[0]))
    return _copies(request, [kernel], sources, sources[0])


@adapts(Concat)
def _concat(request: Request, op: Concat) -> Kernel | None:
    if (sources := _source_layouts(request)) is None:
        return None
    whole = request.outputs[0]
    plain = row_major(len(whole.shape))
    parts = list(zip(request.inputs, sources, strict=True))
    target = next((own for part, own in parts if not same_order(part.shape, own, plain)), plain)
    kernels, start = [], 0
    for slot, (part, layout) in enumerate(parts):
        place = _Side.of(whole, target, op.axis, start)
        kernels.append(_strided_copy(part.shape, _Side.of(part, layout), place, slot))
        start += part.shape[op.axis]
    return _copies(request, kernels, sources, target)


@adapts(Resample)
def _resample(request: Request, op: Resample) -> Kernel | None:
    x = request.inputs[0]
    longest = max(max(rule.size, rule.length) for rule in op.maps if rule)
    if not all_float32(x) or longest > _LONGEST_TABLE:
        return None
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
