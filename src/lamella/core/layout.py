"""Memory layouts. A layout lists an array's axes from the outermost in memory to the innermost.

A buffer always has its logical shape, channels first; only its strides show the layout.
"""

import math
from functools import cache

import numpy as np

from lamella.core.dtypes import UINT8, Buffer, DType, Shape
from lamella.core.errors import OutOfMemoryError
from lamella.core.memory import require_room

Layout = tuple[int, ...]

# One cache line, which is also the widest vector.
ALIGNMENT = 64
#: What cuBLAS wants of a workspace.
GPU_ALIGNMENT = 256
_ALIGN_FROM_BYTES = 1024
# The allocator hands smaller arrays out again and again, far faster than limits can be read.
_CHECK_FROM_BYTES = 2**25


@cache
def row_major(ndim: int) -> Layout:
    return tuple(range(ndim))


@cache
def axes_last(ndim: int, axes: tuple[int, ...]) -> Layout:
    return (*(axis for axis in range(ndim) if axis not in axes), *axes)


def channels_last(ndim: int) -> Layout:
    return axes_last(ndim, (1,)) if ndim > 1 else row_major(ndim)


def same_order(shape: Shape, first: Layout | None, second: Layout) -> bool:
    """Whether two layouts put every element in the same place. Axes of extent 1 do not count."""
    if first is None:
        return False
    return first == second or (
        [axis for axis in first if shape[axis] != 1]
        == [axis for axis in second if shape[axis] != 1]
    )


def layout_of(buffer: Buffer) -> Layout | None:
    """The layout of a buffer, or None if it has gaps, repeats or reversed axes."""
    if buffer.flags.c_contiguous:
        return row_major(buffer.ndim)
    by_stride = tuple(sorted(range(buffer.ndim), key=lambda axis: -buffer.strides[axis]))
    for layout in (channels_last(buffer.ndim), by_stride):
        if buffer.transpose(layout).flags.c_contiguous:
            return layout
    return None


def element_strides(shape: Shape, layout: Layout) -> tuple[int, ...]:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(layout):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def span(shape: Shape, strides: Shape) -> int:
    """The elements from the first one of a view to its last one, gaps included."""
    return 1 + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))


def arrange(memory: Buffer, shape: Shape, dtype: DType, layout: Layout) -> Buffer:
    """A view of raw bytes as an array of the given shape and layout."""
    strides = [step * dtype.itemsize for step in element_strides(shape, layout)]
    return np.ndarray(shape, dtype, memory, strides=strides if 0 not in shape else None)


def allocate_bytes(count: int) -> Buffer:
    """Uninitialised, aligned memory."""
    if count >= _CHECK_FROM_BYTES:
        require_room(count, "an array", "use a smaller batch or a smaller model")
    try:
        memory = np.empty(count + ALIGNMENT, UINT8)
    except (MemoryError, ValueError, OverflowError):
        raise OutOfMemoryError(f"cannot allocate {count:,} bytes") from None
    start = -memory.__array_interface__["data"][0] % ALIGNMENT
    return memory[start : start + count]


def allocate(shape: Shape, dtype: DType, layout: Layout | None = None) -> Buffer:
    """An uninitialised buffer, row-major unless a layout is given."""
    count = math.prod(shape) * dtype.itemsize
    plain = row_major(len(shape))
    layout = plain if layout is None else layout
    try:
        if count < _ALIGN_FROM_BYTES and layout == plain:
            return np.empty(shape, dtype)
        return arrange(allocate_bytes(count), shape, dtype, layout)
    except (ValueError, OverflowError):
        raise OutOfMemoryError(f"cannot allocate an array of shape {shape}") from None
