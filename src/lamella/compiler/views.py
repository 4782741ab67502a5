"""Reshapes, transposes and slices as views: where their elements lie, and when that is safe."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lamella.compiler.program import Call, Program, Value
from lamella.core.dtypes import UINT8, Shape
from lamella.core.layout import Layout, element_strides, layout_of, row_major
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
    # NumPy works it out, and touches no element.
    source = as_strided(np.empty(1, UINT8), shape, strides)
    if isinstance(op, Reshape):
        try:
            view = source.reshape(op.shape, copy=False)
        except ValueError:
            return None
    elif isinstance(op, Transpose):
        view = source.transpose(op.axes)
    else:
        assert isinstance(op, Slice)
        view = source[op.key]
    offset = view.ctypes.data - source.ctypes.data if view.size else 0
    if (layout := layout_of(view)) is not None:
        return Arrangement(layout, offset, None)
    own = tuple(step if n > 1 else 0 for n, step in zip(view.shape, view.strides, strict=True))
    if min(own) < 0:
        return None
    order = sorted(range(view.ndim), key=lambda axis: -(own[axis] or math.inf))
    return Arrangement(tuple(order), offset, own)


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
