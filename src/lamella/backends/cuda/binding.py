"""What the adapters between ops and CUDA kernels share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lamella.backends.cuda.memory import Scratch, strides_of
from lamella.backends.cuda.session import start
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.devices import CUDA
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, DType, Shape
from lamella.core.layout import Layout, row_major
from lamella.core.op import Copy, Op
from lamella.primitives.window import Window

Adapter = Callable[[Request, Any], Kernel]
Bind = Callable[[Any, Any, Any], Sequence[BoundLaunch]]
#: The fields of a struct in kernels/, flattened. Each is an Int or a double.
Struct = tuple[int | float, ...]
_A = TypeVar("_A", bound=Adapter)

_THREADS_PER_BLOCK = 256
# Several times what any GPU runs at once. Beyond that, each thread takes several items.
_MOST_BLOCKS = 4096
_WALK_AXES, _WINDOW_AXES = 8, 3

ADAPTERS: dict[type[Op], Adapter] = {}


class DeclinedError(Exception):
    """An adapter has no kernel for this request, so the op runs on the host."""


def adapts(*kinds: type[Op]) -> Callable[[_A], _A]:
    def register(adapter: _A) -> _A:
        ADAPTERS.update(dict.fromkeys(kinds, adapter))
        return adapter

    return register


def select(request: Request) -> Kernel | None:
    start()
    adapter = ADAPTERS.get(type(request.op))
    specs = [spec for spec in (*request.inputs, *request.outputs) if spec is not None]
    if adapter is None or not all(spec.size for spec in specs):
        return None
    if not isinstance(request.op, Copy) and any(len(spec.shape) > _WALK_AXES for spec in specs):
        return None
    try:
        return adapter(request, request.op)
    except DeclinedError:
        return None


def require(condition: object) -> None:
    if not condition:
        raise DeclinedError


def real_type(*specs: Any) -> DType:
    """The one float type of all that are present."""
    dtypes: set[DType] = {spec.dtype for spec in specs if spec is not None}
    require(len(dtypes) == 1 and dtypes <= {FLOAT32, FLOAT64})
    return dtypes.pop()


def own_layout(request: Request) -> Layout:
    """That of the first input, or row-major if it has gaps."""
    return request.layouts[0] or row_major(len(request.inputs[0].shape))


def offer(
    request: Request,
    bind: Bind,
    forms: Mapping[int, Layout | Op | None] | None = None,
    layouts: Mapping[int, Layout] | None = None,
    *,
    scratch: Scratch | None = None,
    overwrites: tuple[int, ...] = (),
    name: str = "cuda",
) -> Kernel:
    """Inputs are row-major unless `forms` has them, and so are outputs unless `layouts` has."""
    forms, layouts = forms or {}, layouts or {}
    return Kernel(
        name,
        tuple(
            None if spec is None else forms.get(slot, row_major(len(spec.shape)))
            for slot, spec in enumerate(request.inputs)
        ),
        tuple(
            layouts.get(slot, row_major(len(spec.shape)))
            for slot, spec in enumerate(request.outputs)
        ),
        bind,
        scratch.nbytes if scratch else 0,
        overwrites,
        CUDA,
    )


def launch(name: str, real: DType, count: int, *arguments: Any) -> BoundLaunch:
    """A kernel of kernels/ on `count` items. Arguments are buffers, None, numbers and Structs."""
    blocks = min(-(-count // _THREADS_PER_BLOCK), _MOST_BLOCKS)
    converted = tuple(map(_argument, (count, *arguments)))
    return partial(start().function(name, real), (blocks,), (_THREADS_PER_BLOCK,), converted)


def _argument(value: Any) -> Any:
    if isinstance(value, int):
        return np.int64(value)
    if isinstance(value, float):
        return np.float64(value)
    if isinstance(value, tuple):
        # CuPy passes a NumPy array of one element by value.
        fields = ",".join("f8" if isinstance(field, float) else "i8" for field in value)
        return np.array([value], fields)
    return value


def walk(shape: Sequence[int], strides: Sequence[int], axes: Iterable[int]) -> Struct:
    """The `Walk` that counts through these axes, outermost first, and adds up their strides."""
    merged: list[tuple[int, int]] = []
    for axis in axes:
        extent, stride = shape[axis], strides[axis]
        if extent == 1:
            continue
        if merged and merged[-1][1] == extent * stride:
            extent *= merged.pop()[0]
        merged.append((extent, stride))
    inner = merged[:0:-1]
    padded = inner + [(1, 0)] * (_WALK_AXES - len(inner))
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
    missing = _WINDOW_AXES - window.rank
    sizes = (window.input, window.output, window.kernel, window.stride, window.dilation)
    padded = [(1,) * missing + each for each in sizes]
    padded += [(0,) * missing + each for each in (window.before, window.after)]
    return tuple(number for each in padded for number in each)
