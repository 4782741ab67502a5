"""What the adapters between ops and native kernels share."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from lamella.backends.cpu import _native, machine
from lamella.core.backend import Buffers, Kernel, Launch, Request
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.errors import OutOfMemoryError
from lamella.core.layout import Layout, row_major
from lamella.core.op import Op
from lamella.primitives.window import Window

Adapter = Callable[[Request, Any], Kernel | None]
_A = TypeVar("_A", bound=Adapter)

#: For each type of op, the function that gives its native kernel, or None where there is none.
ADAPTERS: dict[type[Op], Adapter] = {}


def adapts(*kinds: type[Op]) -> Callable[[_A], _A]:
    def register(adapter: _A) -> _A:
        ADAPTERS.update(dict.fromkeys(kinds, adapter))
        return adapter

    return register


def all_float32(*specs: Any) -> bool:
    return all(spec is None or spec.dtype == FLOAT32 for spec in specs)


def make(name: str, settings: Mapping[str, Any]) -> _native.Kernel:
    lists = tuple(
        (key, tuple(value) if isinstance(value, Sequence) else (value,))
        for key, value in settings.items()
        if value is not None
    )
    return _make(machine.current(), name, lists)


@lru_cache(maxsize=1024)
def _make(chosen: machine.Machine, name: str, settings: Any) -> _native.Kernel:
    try:
        return _native.make_kernel(*chosen, name, dict(settings))
    except (ValueError, MemoryError) as error:
        # Adapters pass only checked geometry, so all that a kernel can refuse is its size.
        raise OutOfMemoryError(f"the sizes are beyond what {name} can take: {error}") from None


def native(request: Request, name: str, settings: Mapping[str, Any], **options: Any) -> Kernel:
    """Makes a native kernel; see `adapted` for the options."""
    return adapted(request, make(name, settings), **options)


def adapted(
    request: Request,
    kernel: _native.Kernel,
    *,
    layout: Layout | None = None,
    slots: Sequence[int | None] | None = None,
    forms: Mapping[int, Layout | Op] | None = None,
    overwrites: tuple[int, ...] = (),
) -> Kernel:
    """A native kernel, as the executor and the planner take it.

    Arrays with as many axes as `layout` come in it, and the others row-major, except as `forms`
    says. The kernel's operands are the inputs and then the outputs; `slots` can pick from those in
    another order, with None for an operand that is not used.
    """
    chosen: list[Any] = [
        None if spec is None else (forms or {}).get(slot) or _layout_for(len(spec.shape), layout)
        for slot, spec in enumerate((*request.inputs, *request.outputs))
    ]

    def bind(inputs: Buffers, outputs: Sequence[Buffer], scratch: Buffer | None) -> list[Launch]:
        dense = [
            buffer if buffer is None or isinstance(form, Op) else buffer.transpose(form)
            for buffer, form in zip((*inputs, *outputs), chosen, strict=True)
        ]
        if slots is not None:
            dense = [None if slot is None else dense[slot] for slot in slots]
        return [kernel.bind(dense, scratch)]

    count = len(request.inputs)
    return Kernel(
        kernel.algorithm or "native",
        tuple(chosen[:count]),
        tuple(chosen[count:]),
        bind,
        kernel.scratch_bytes,
        overwrites,
    )


def _layout_for(ndim: int, layout: Layout | None) -> Layout:
    return layout if layout is not None and len(layout) == ndim else row_major(ndim)


def window_settings(window: Window, batch: int) -> dict[str, Any]:
    """Native kernels always see three spatial axes."""
    neutral = {
        "input": 1,
        "output": 1,
        "kernel": 1,
        "stride": 1,
        "dilation": 1,
        "before": 0,
        "after": 0,
    }
    missing = 3 - window.rank
    padded = {name: (value,) * missing + getattr(window, name) for name, value in neutral.items()}
    # A transposed convolution can have negative padding at the end, but only pooling reads it.
    return {"batch": batch, **padded, "after": [max(cells, 0) for cells in padded["after"]]}
