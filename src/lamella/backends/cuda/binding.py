"""What the adapters between ops and CUDA kernels share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.backends.adapters import Adapters, require
from lamella.backends.cuda.memory import Scratch
from lamella.backends.cuda.session import start
from lamella.backends.cuda.structs import WALK_AXES
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.devices import CUDA
from lamella.core.dtypes import FLOAT32, FLOAT64, DType
from lamella.core.layout import Layout, row_major
from lamella.core.op import Copy, Op

Bind = Callable[[Any, Any, Any], Sequence[BoundLaunch]]

_THREADS_PER_BLOCK = 256
# Several times what any GPU runs at once. Beyond that, each thread takes several items.
_MOST_BLOCKS = 4096

ADAPTERS = Adapters()
adapts = ADAPTERS.register


def select(request: Request) -> Kernel | None:
    start()
    axes = max((len(spec.shape) for spec in (*request.inputs, *request.outputs) if spec), default=0)
    return ADAPTERS.select(request) if axes <= WALK_AXES or isinstance(request.op, Copy) else None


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
    return launching(start().function(name, real), count, *arguments)


def launching(function: Any, count: int, *arguments: Any) -> BoundLaunch:
    blocks = min(-(-count // _THREADS_PER_BLOCK), _MOST_BLOCKS)
    converted = tuple(map(_argument, (count, *arguments)))
    return partial(function, (blocks,), (_THREADS_PER_BLOCK,), converted)


def one_launch(name: str, real: DType, count: int, *settings: Any) -> Bind:
    """For a kernel that takes these settings, and then the op's inputs and outputs."""
    return lambda inputs, outputs, _: [launch(name, real, count, *settings, *inputs, *outputs)]


def _argument(value: Any) -> Any:
    if isinstance(value, int):
        return np.int64(value)
    if isinstance(value, float):
        return np.float64(value)
    if isinstance(value, tuple):
        # CuPy passes a NumPy array of one element by value.
        fields = "".join("f8," if isinstance(field, float) else "i8," for field in value)
        return np.array([value], fields)
    return value
