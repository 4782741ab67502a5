"""Buffers on the GPU, which are CuPy arrays, and the copies to, from and between them."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.backends.cuda.session import start
from lamella.core.array import Spec
from lamella.core.backend import BoundLaunch
from lamella.core.dtypes import UINT8, Buffer, DType, Shape
from lamella.core.errors import DeviceError, OutOfMemoryError
from lamella.core.layout import GPU_ALIGNMENT, Layout, layout_of, row_major

#: A part of a kernel's scratch memory, as a function of that memory.
Piece = Callable[[Any], Buffer]
# cuDNN assumes this of every tensor.
_TENSOR_ALIGNMENT = 16


def allocate_bytes(count: int) -> Buffer:
    """Uninitialised memory from CuPy's pool."""
    session = start()
    try:
        memory: Buffer = session.cupy.empty(count, UINT8)
    except (MemoryError, OverflowError) as error:
        raise OutOfMemoryError(
            f"cannot allocate {count:,} bytes on GPU {session.device.id} ({error}); use a smaller "
            "batch with accumulate=, or set `recompute` on some layers"
        ) from None
    return memory


def arrange(memory: Buffer, shape: Shape, dtype: DType, layout: Layout) -> Buffer:
    """A view of raw bytes as an array of the given shape and layout."""
    in_order = tuple(shape[axis] for axis in layout)
    nbytes = Spec(shape, dtype).nbytes
    if not nbytes:
        empty: Buffer = start().cupy.empty(shape, dtype)
        return empty
    back = tuple(map(layout.index, range(len(shape))))
    return memory[:nbytes].view(dtype).reshape(in_order).transpose(back)


def allocate(shape: Shape, dtype: DType, layout: Layout | None = None) -> Buffer:
    memory = allocate_bytes(Spec(shape, dtype).nbytes)
    return arrange(memory, shape, dtype, row_major(len(shape)) if layout is None else layout)


def address(buffer: Any) -> int:
    return int(buffer.data.ptr)


def strides_of(buffer: Buffer) -> Shape:
    """In elements."""
    return tuple(stride // buffer.itemsize for stride in buffer.strides)


def in_memory_order(target: Buffer, sources: Sequence[Buffer]) -> list[Buffer]:
    """Views of a copy's result and operands, whose axes are in the order of the result's memory.

    CuPy's threads follow the axes, not the memory. It also copies an operand that overlaps the
    result, unless the two are the very same object.
    """
    order = sorted(range(target.ndim), key=lambda axis: -abs(target.strides[axis]))
    result = target.transpose(order)
    return [result] + [
        result
        if (address(x), x.shape, x.dtype) == (address(target), target.shape, target.dtype)
        else x[(None,) * (target.ndim - x.ndim) + (...,)].transpose(order)
        for x in sources
    ]


def copying(target: Buffer, source: Buffer) -> BoundLaunch:
    """A copy on the GPU, which converts and broadcasts."""
    return partial(start().cupy.copyto, *in_memory_order(target, [source]), casting="unsafe")


def zeroing(buffer: Buffer) -> BoundLaunch:
    """For a buffer without gaps. In memory order, CuPy makes it a memset."""
    layout = layout_of(buffer)
    assert layout is not None
    return partial(buffer.transpose(layout).fill, 0)


def copy(target: Buffer, source: Buffer) -> None:
    copying(target, source)()


def fill(target: Buffer, value: float) -> None:
    start()
    with np.errstate(all="ignore"):
        target.fill(np.array(value).astype(target.dtype).item())


def upload(target: Buffer, source: Buffer) -> None:
    """From NumPy. The source is free when it returns."""
    session, layout = start(), layout_of(target)
    if layout is None:
        dense = allocate(target.shape, target.dtype)
        upload(dense, source)
        copy(target, dense)
    elif target.size:
        # Always a copy: CUDA reads pageable memory at once, but a user's pinned memory later.
        with np.errstate(all="ignore"):
            values = np.array(source.transpose(layout), target.dtype, order="C")
        in_order: Any = target.transpose(layout)
        in_order.set(values, stream=session.stream)


def download(target: Buffer, source: Buffer) -> None:
    """Into NumPy. It waits for the GPU."""
    session, layout = start(), layout_of(source)
    if layout is None:
        dense = allocate(source.shape, source.dtype)
        copy(dense, source)
        download(target, dense)
    elif source.size:
        in_order: Any = source.transpose(layout)
        with np.errstate(all="ignore"):
            values = in_order.get(stream=session.stream, blocking=True)
            np.copyto(target.transpose(layout), values, casting="unsafe")


def borrow(exporter: Any) -> tuple[Buffer, bool]:
    """Another library's array on the GPU, and whether that is its own memory and not a copy."""
    session, device = start(), int(exporter.__dlpack_device__()[1])
    if device != session.device.id:
        raise DeviceError(
            f"the array is on GPU {device}, and this process computes on GPU {session.device.id}"
        )
    buffer: Buffer = session.cupy.from_dlpack(exporter)
    if address(buffer) % _TENSOR_ALIGNMENT == 0:
        return buffer, True
    return buffer.copy(), False


class Staging:
    """The way of one input onto the GPU: through pinned memory, on a stream of its own."""

    def __init__(self, spec: Spec) -> None:
        session = start()
        cuda = session.cupy.cuda
        try:
            pinned = cuda.alloc_pinned_memory(spec.nbytes)
        except (MemoryError, RuntimeError) as error:
            raise OutOfMemoryError(f"cannot pin {spec.nbytes:,} bytes: {error}") from None
        self._pinned = np.frombuffer(pinned, spec.dtype, spec.size).reshape(spec.shape)
        self._landing: Any = allocate(*spec)
        self._stream = cuda.Stream(non_blocking=True)
        self._arrived, self._taken = (cuda.Event(disable_timing=True) for _ in range(2))
        self._sent: Buffer | None = None
        # Work that is still queued may use what the pool has just handed out.
        session.stream.record(self._taken)
        weakref.finalize(self, self._stream.synchronize).atexit = False

    def send(self, values: Buffer) -> None:
        """Starts the upload, which runs beside whatever the GPU is computing."""
        self._stream.synchronize()  # The last upload has left the pinned memory.
        with np.errstate(all="ignore"):
            np.copyto(self._pinned, values, casting="unsafe")
        self._stream.wait_event(self._taken)
        self._landing.set(self._pinned, stream=self._stream)
        self._stream.record(self._arrived)
        self._sent = values

    def deliver(self, values: Buffer, target: Buffer) -> None:
        """Queues the copy into `target`, after an upload unless this very array was prefetched."""
        stream = start().stream
        if values is not self._sent:
            self.send(values)
        self._sent = None
        stream.wait_event(self._arrived)
        copy(target, self._landing)
        stream.record(self._taken)


class Scratch:
    """Shares out one kernel's scratch memory."""

    def __init__(self) -> None:
        self.nbytes = 0

    def take(self, shape: Shape, dtype: DType, layout: Layout | None = None) -> Piece:
        offset, order = self.nbytes, row_major(len(shape)) if layout is None else layout
        self.nbytes += -(-Spec(shape, dtype).nbytes // GPU_ALIGNMENT) * GPU_ALIGNMENT
        return lambda memory: arrange(memory[offset:], shape, dtype, order)
