"""The structs by which the kernels find their elements: see kernels/common.cuh."""

import math
from collections.abc import Iterable, Sequence

from lamella.backends.adapters import merged_axes, require
from lamella.backends.cuda.memory import strides_of
from lamella.core.dtypes import Buffer, Shape
from lamella.core.layout import Layout
from lamella.primitives.window import Window

#: The fields of a struct, flattened. Each is an Int or a double.
Struct = tuple[int | float, ...]
WALK_AXES, _WINDOW_AXES = 8, 3


def walk(shape: Sequence[int], strides: Sequence[int], axes: Iterable[int]) -> Struct:
    """The `Walk` that counts through these axes, outermost first, and adds up their strides."""
    merged = merged_axes((shape[axis], strides[axis]) for axis in axes)
    inner = merged[:0:-1]
    padded = inner + [(1, 0)] * (WALK_AXES - len(inner))
    extents, steps = zip(*padded, strict=True)
    return (len(inner), *extents, *steps, merged[0][1] if merged else 0)


def walk_of(buffer: Buffer | None, shape: Shape, layout: Layout) -> Struct:
    """From the elements of an array of this shape and layout to a buffer that broadcasts to it."""
    own = () if buffer is None else zip(buffer.shape, strides_of(buffer), strict=True)
    strides = [0 if extent == 1 else stride for extent, stride in own]
    return walk(shape, [0] * (len(shape) - len(strides)) + strides, layout)


def numbering(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    """Strides that number the positions along these axes in row-major order, and skip others."""
    return [
        math.prod(shape[later] for later in axes if later > axis) if axis in axes else 0
        for axis in range(len(shape))
    ]


def window_struct(window: Window) -> Struct:
    require(window.rank <= _WINDOW_AXES)
    fields = vars(window.with_rank(_WINDOW_AXES)).values()  # The struct has them in this order.
    return tuple(number for field in fields for number in field)
