"""What a back end is: a chooser of fast kernels for ops, with NumPy behind it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lamella.core.array import Spec
from lamella.core.devices import CPU, backend_of
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import OutOfMemoryError
from lamella.core.layout import Layout, channels_last, element_strides, row_major, same_order
from lamella.core.op import Op

#: A launch that is tied to its memory, and can be run any number of times.
BoundLaunch = Callable[[], None]
Buffers = Sequence[Buffer | None]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Request:
    """An op call, without its values."""

    op: Op
    inputs: tuple[Any, ...]  # a Spec each, or None for an absent input
    layouts: tuple[Layout | None, ...]  # as the inputs lie now; None if absent or strided
    outputs: tuple[Spec, ...]
    #: The layout in which the caller wants the first output. A Copy must keep to it.
    target: Layout | None = None
    #: The inputs that stay the same over many runs, so that packing them costs nothing.
    constants: tuple[int, ...] = ()
    device: str = CPU
    #: For each input that is a view with gaps, its strides. Its layout is then only the order of
    #: its axes, and a kernel that asks for any layout gets a copy.
    strides: tuple[Shape | None, ...] = ()

    def as_it_lies(self, slot: int) -> Layout | None:
        """The form in which a kernel that follows `steps` takes an input."""
        if self.strides and self.strides[slot] is not None:
            return None
        return self.layouts[slot] or row_major(len(self.inputs[slot].shape))

    def steps(self, slot: int) -> Shape:
        """An input's strides in elements, if it is taken `as_it_lies`. None is negative."""
        layout = self.as_it_lies(slot)
        if layout is None:
            return self.strides[slot] or ()
        return element_strides(self.inputs[slot].shape, layout)

    def shared_layout(self, output: Spec) -> Layout:
        """The layout in which an element-wise op should work: its inputs', if they have one."""
        plain = row_major(len(output.shape))
        if self.target is not None:
            return self.target
        for spec, layout in zip(self.inputs, self.layouts, strict=True):
            if layout and spec.shape == output.shape and not same_order(spec.shape, layout, plain):
                return layout
        return plain


class Routine(NamedTuple):
    """A native kernel, as plain data."""

    name: str
    settings: tuple[tuple[str, tuple[float, ...]], ...]
    #: For each of its operands, the position among an op's inputs and outputs, or None for an
    #: absent one. Without `slots` it takes them all, in order.
    slots: tuple[int | None, ...] | None = None

    def pick(self, items: Sequence[_T | None]) -> list[_T | None]:
        if self.slots is None:
            return list(items)
        return [None if slot is None else items[slot] for slot in self.slots]


@dataclass(frozen=True)
class Kernel:
    """One way to carry out a Request."""

    name: str
    #: How each input must come: in a layout, as the result of a packing op, or (None) as it is.
    forms: tuple[Layout | Op | None, ...]
    layouts: tuple[Layout, ...]
    #: `bind(inputs, outputs, scratch)` ties its launches to these buffers.
    bind: Callable[[Buffers, Sequence[Buffer], Buffer | None], Sequence[BoundLaunch]]
    scratch_bytes: int = 0
    #: Inputs whose memory the first output may take over.
    overwrites: tuple[int, ...] = ()
    #: Where its buffers are.
    device: str = CPU
    #: What `bind` launches, if all of that is native. A plan then binds these itself.
    routines: tuple[Routine, ...] = ()
    #: The outputs that may take over the memory of those inputs, where it is not just the first.
    overwriters: tuple[int, ...] = (0,)


def run_all(launches: Sequence[BoundLaunch]) -> None:
    for launch in launches:
        launch()


def select_kernel(request: Request) -> Kernel:
    """What another device has no kernel for runs on the host."""
    if request.device != CPU:
        kernel: Kernel | None = backend_of(request.device).select(request)
        if kernel:
            return kernel
        request = replace(request, device=CPU)
    return backend_of(CPU).select(request) or numpy_kernel(request)


def numpy_kernel(request: Request) -> Kernel:
    op = request.op

    def bind(inputs: Buffers, outputs: Sequence[Buffer], _: Buffer | None) -> Sequence[BoundLaunch]:
        return [partial(_compute, op, outputs, inputs)]

    own = channels_last if op.gives_channels_last else row_major
    layouts = tuple(
        request.shared_layout(spec) if op.keeps_layout else own(len(spec.shape))
        for spec in request.outputs
    )
    return Kernel("numpy", (None,) * len(request.inputs), layouts, bind, overwrites=op.overwrites)


def _compute(op: Op, outputs: Sequence[Buffer], inputs: Buffers) -> None:
    # Native kernels cannot warn of an overflow or a NaN, so neither does their meaning.
    with np.errstate(all="ignore"):
        try:
            op.compute(outputs, *inputs)
        except MemoryError as error:
            raise OutOfMemoryError(f"{op.name}: {error}") from None
