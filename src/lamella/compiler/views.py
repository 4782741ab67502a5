"""Reshapes, transposes and slices as views: where their elements lie, and when that is safe."""

import math
import operator
from collections.abc import Mapping
from typing import NamedTuple

from lamella.backends.adapters import merged_axes
from lamella.compiler.program import Call, Program, Value
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, channels_last, element_strides, row_major
from lamella.core.op import Op
from lamella.primitives.movement import Reshape, Slice, Transpose

VIEWS = Reshape | Transpose | Slice


class Arrangement(NamedTuple):
    """How a view lies in the memory of its source. Offsets and strides count elements."""

    layout: Layout
    offset: int
    #: None if it has no gaps.
    strides: Shape | None


def arrangement(op: Op, shape: Shape, strides: Shape) -> Arrangement | None:
    """That of the op's result, given its input's strides, or None if it takes a copy."""
    offset = 0
    if isinstance(op, Transpose):
        shape, strides = (tuple(each[axis] for axis in op.axes) for each in (shape, strides))
    elif isinstance(op, Slice):
        offset = sum(map(operator.mul, op.starts, strides))
        shape, strides = op.shape, tuple(map(operator.mul, op.steps, strides))
    else:
        assert isinstance(op, Reshape)
        found = _reshaped(shape, strides, op.shape) if 0 not in shape else op.shape
        if found is None:
            return None
        shape, strides = op.shape, found
    axes = row_major(len(shape))
    if 0 in shape:
        return Arrangement(axes, 0, None)
    own = tuple(0 if n == 1 else step for n, step in zip(shape, strides, strict=True))
    if any(step < 0 for step in own):
        return None
    by_stride = tuple(sorted(axes, key=strides.__getitem__, reverse=True))
    for layout in (axes, channels_last(len(shape)), by_stride):
        dense = element_strides(shape, layout)
        if all(shape[axis] == 1 or own[axis] == dense[axis] for axis in axes):
            return Arrangement(layout, offset, None)
    order = sorted(axes, key=lambda axis: own[axis] or math.inf, reverse=True)
    return Arrangement(tuple(order), offset, own)


def _reshaped(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Each run of axes that continue one another must become whole axes of the new shape."""
    runs, found = merged_axes(zip(shape, strides, strict=True)), [0] * len(new)
    length, step, filled = 1, 1, 1
    for axis in reversed(range(len(new))):
        if filled == length and new[axis] != 1:
            if not runs:
                return None
            (length, step), filled = runs.pop(), 1
        found[axis] = step * filled
        filled *= new[axis]
    return tuple(found) if filled == length and not runs else None


def safe_views(program: Program) -> set[Call]:
    """The calls that may leave their result in the memory of their input.

    A transpose or a slice means a copy, so state must not be overwritten while one is in use. And
    a result is handed over as a whole block.
    """
    calls, end = program.calls, len(program.calls)
    last_read = dict.fromkeys(program.results, end)
    for position in reversed(range(end)):
        call = calls[position]
        until = last_read.get(call.outputs[0], position) if isinstance(call.op, VIEWS) else position
        for value in call.reads:
            last_read[value] = max(last_read.get(value, 0), until)

    writes: dict[object, list[int]] = {}
    for position, call in enumerate(calls):
        for value in call.outputs:
            if value.storage is not None:
                writes.setdefault(_memory(value), []).append(position)

    safe: set[Call] = set()
    sources: dict[Value, Value] = {}
    for position, call in enumerate(calls):
        if not isinstance(call.op, VIEWS) or call.writes_state:
            continue
        (x,), (result,) = call.reads, call.outputs
        source, until = sources.get(x, x), last_read.get(result, position)
        overwritten = any(position < write <= until for write in writes.get(_memory(source), ()))
        partial_result = until == end and result.spec.size != x.spec.size
        if isinstance(call.op, Reshape) or not (overwritten or partial_result):
            safe.add(call)
            sources[result] = source
    return safe


def _memory(value: Value) -> object:
    """What stands for the outside memory of a value. Any two lent arrays may overlap."""
    return "lent" if value.storage is not None and value.storage.lent else value.storage


def wanted_layouts(program: Program, known: Mapping[Value, Layout]) -> dict[Value, Layout]:
    """For values that are only transposed and then reshaped, the layout that saves that a copy."""
    wanted = dict(known)
    consumers = program.consumers()
    for call in reversed(program.calls):
        if isinstance(call.op, Transpose) and consumers[call.reads[0]] == [call]:
            (result,), axes = call.outputs, call.op.axes
            if result in wanted:
                wanted[call.reads[0]] = tuple(axes[axis] for axis in wanted[result])
            elif any(_would_copy(call, reader) for reader in consumers[result]):
                wanted[call.reads[0]] = axes
    return wanted


def _would_copy(transpose: Call, reader: Call) -> bool:
    """Whether a reshape takes a copy, if what is transposed before it is row-major."""
    assert isinstance(transpose.op, Transpose)
    shape = transpose.reads[0].spec.shape
    strides = tuple(element_strides(shape, row_major(len(shape)))[n] for n in transpose.op.axes)
    reshapes = isinstance(reader.op, Reshape)
    return reshapes and arrangement(reader.op, transpose.outputs[0].spec.shape, strides) is None
