"""Adapters for gather and scatter, which move whole rows wherever a layout gives them any."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.backends.adapters import merged_axes, require
from lamella.backends.cpu.binding import adapts, native, refusal, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, element_strides, row_major, span
from lamella.primitives.gather import Gather, Role, Scatter, ScatterAdd, ScatterMax

# The types of index, in the kernels' order.
_TYPES = {
    np.dtype(name): number
    for number, name in enumerate(("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
}
_TYPES[np.dtype(bool)] = _TYPES[np.dtype("u1")]
# Rows of this many elements repay a change of layout.
_WIDE = 16


@adapts(Gather)
def _gather(request: Request, op: Gather) -> Kernel:
    x, (result,) = request.inputs[0], request.outputs
    free = _free_axes(request, op, x.shape)
    form, steps = request.as_it_lies(0), request.steps(0)
    row = _row(x.shape, steps, free)
    if _size(x.shape, row) < _WIDE <= _size(x.shape, free) and result.size >= 2 * x.size:
        form = _with_last(len(x.shape), free)
        row, steps = free, element_strides(x.shape, form)
    layout = _with_last(len(result.shape), [op.axes[axis] for axis in row])
    settings = _places(request, op, x.shape, steps, result.shape, layout[: len(layout) - len(row)])
    settings |= {"width": _size(x.shape, row), "item_bytes": x.dtype.itemsize}
    settings["source_count"] = span(x.shape, steps)
    return native(request, "gather", settings, forms={0: form, len(request.inputs): layout})


@adapts(ScatterAdd, ScatterMax)
def _scatter(request: Request, op: Scatter) -> Kernel:
    values, picking = request.inputs[0], op.gather
    require_float32(values)
    shape, ndim = values.shape, len(values.shape)
    # The axes that both sides have, from the values' to the result's.
    shared = {
        own: axis for axis, own in enumerate(picking.axes) if own is not None and op.shape[axis] > 1
    }
    free: Any = [picking.axes[axis] for axis in _free_axes(request, picking, op.shape)]
    form, steps = request.as_it_lies(0), request.steps(0)
    row = _row(shape, steps, free)
    items = [axis for axis in sorted(range(ndim), key=lambda n: -steps[n]) if axis not in row]
    pitches = merged_axes((shape[axis], steps[axis]) for axis in items)
    narrow = _size(shape, row) < _WIDE <= _size(shape, free)
    if narrow or len(pitches) > 1:
        row = free if narrow else row
        items = [axis for axis in items if axis not in row]
        form, pitches = (*items, *row), []
    items = [axis for axis in items if shape[axis] > 1]
    groups = items[: next((n for n, axis in enumerate(items) if axis not in shared), len(items))]

    first, last = ([shared[axis] for axis in axes] for axes in (groups, row))
    layout = (*first, *(n for n in range(len(op.shape)) if n not in (*first, *last)), *last)
    width = _size(shape, row)
    strides = [stride // width for stride in element_strides(op.shape, layout)]
    settings = _places(request, picking, op.shape, strides, shape, items)
    settings |= {"width": width, "pitch": pitches[0][1] if pitches else width}
    settings |= {"groups": _size(shape, groups), "maximum": isinstance(op, ScatterMax)}
    return native(request, "scatter", settings, forms={0: form, len(request.inputs): layout})


@refusal("index")
def _bad_index(role: int, extent: int, sample: int, value: int, float_bytes: int = 0) -> Exception:
    bits = np.array(value, f"u{float_bytes}") if float_bytes else None
    shown = value if bits is None else bits.view(f"f{float_bytes}")[()]
    return Role(role).refusal(shown, extent, sample)


def _size(shape: Shape, axes: Iterable[int]) -> int:
    return math.prod([shape[axis] for axis in axes])


def _with_last(ndim: int, axes: Sequence[Any]) -> Layout:
    return (*(axis for axis in range(ndim) if axis not in axes), *axes)


def _free_axes(request: Request, op: Gather, shape: Shape) -> list[int]:
    """The axes of what is picked from along which no index changes. Rows are made of these."""
    spread = [op.spread(index.shape) for index in request.inputs[1:]]
    return [
        axis
        for axis, target in enumerate(op.axes)
        if target is not None and shape[axis] > 1 and all(each[target] == 1 for each in spread)
    ]


def _row(shape: Shape, steps: Shape, free: Sequence[int]) -> list[int]:
    """Those of the free axes that are innermost in memory and have no gaps, the outermost first."""
    row: list[int] = []
    for axis in sorted(free, key=steps.__getitem__):
        if steps[axis] == _size(shape, row):
            row.insert(0, axis)
    return row


def _places(
    request: Request,
    op: Gather,
    shape: Shape,
    strides: Sequence[int],
    picks: Shape,
    items: Sequence[int],
) -> dict[str, Any]:
    """The settings of an `IndexedKernel` that goes through these axes of the picks.

    `shape` and `strides` are those of the array that is picked from.
    """
    indices = request.inputs[1:]
    require(all(index.dtype in _TYPES for index in indices))
    own: Mapping[Any, int] = {op.axes[n]: strides[n] for n in range(len(shape)) if shape[n] > 1}
    steps = []
    for index in indices:
        spread = op.spread(index.shape)
        dense = zip(spread, element_strides(spread, row_major(len(spread))), strict=True)
        steps.append([step if extent > 1 else 0 for extent, step in dense])
    axes = merged_axes((picks[n], own.get(n, 0), *(each[n] for each in steps)) for n in items)
    single = (1, 0, *[0] * len(indices))  # The kernels want two axes at least.
    extents, along, *index_steps = zip(*[single] * (2 - len(axes)), *axes, strict=True)
    settings = {"shape": extents, "strides": along, "role": int(op.role), "indices": len(indices)}
    for number, (index, axis) in enumerate(zip(indices, op.picked, strict=True)):
        described = {
            "type": _TYPES[index.dtype],
            "count": index.size,
            "per_sample": math.prod(index.shape[1:]),
            "extent": shape[axis],
            "stride": strides[axis],
            "steps": index_steps[number],
        }
        settings |= {f"index{number}_{name}": value for name, value in described.items()}
    return settings
