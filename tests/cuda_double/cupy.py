"""CuPy. An array refuses NumPy, and whatever would make a hidden copy."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

from cuda_double import device, shim
from cuda_double.device import Allocation, Event, Stream, check


class ndarray:  # noqa: N801
    def __init__(self, values, allocation):
        self._values, self._allocation = values, allocation
        for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides"):
            setattr(self, name, getattr(values, name))
        self.flags = _Flags(values.flags.c_contiguous)

    @property
    def data(self):
        address = self._values.ctypes.data
        device.current.by_address[address] = self._allocation
        return SimpleNamespace(ptr=address)

    @property
    def T(self):  # noqa: N802
        return self._viewing(self._values.T)

    @property
    def mT(self):  # noqa: N802
        return self._viewing(self._values.mT)

    def transpose(self, axes):
        return self._viewing(self._values.transpose(axes))

    def reshape(self, *shape):
        return self._viewing(self._values.reshape(*shape, copy=False))

    def view(self, dtype=None):
        return self._viewing(self._values.view(dtype or self.dtype))

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        check(not any(isinstance(part, np.ndarray | list) for part in key), "an index that copies")
        return self._viewing(self._values[key if ... in key else (*key, ...)])

    def __len__(self):
        return len(self._values)

    def fill(self, value):
        _queue("cupy", partial(self._values.fill, value), self)

    def copy(self, order="C"):
        result = empty(self.shape, self.dtype)
        copyto(result, self, casting="no")
        return result

    def max(self):
        return self.copy().get(None, blocking=True).max()

    def min(self):
        return self.copy().get(None, blocking=True).min()

    def set(self, arr, stream):
        check((arr.shape, arr.dtype) == (self.shape, self.dtype), "set needs a like array")
        check(self.flags.c_contiguous and arr.flags.c_contiguous, "set needs contiguous arrays")
        check(device.current.streams[-1].captured is None, "an upload during a capture")
        # Pageable memory is read at once, and pinned memory when the stream gets there.
        pinned = any(np.may_share_memory(arr, memory) for memory in device.current.pinned)
        work = partial(np.copyto, self._values, arr if pinned else arr.copy())
        device.current.queue("pinned" if pinned else "upload", work, [self._allocation], stream)

    def get(self, stream, *, blocking):
        check(self.flags.c_contiguous, "get would make a contiguous copy first")
        stream, result = stream or device.current.streams[-1], np.empty(self.shape, self.dtype)
        device.current.queue("download", partial(np.copyto, result, self._values), [], stream)
        if blocking:
            stream.synchronize()
        return result

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __bool__(self):
        raise device.MisuseError("reading a value would wait for the GPU")

    def __dlpack__(self, *, stream=None, **options):
        return SimpleNamespace(array=self._viewing(self._values))

    def __dlpack_device__(self):
        return 2, device.current.index

    def _viewing(self, values):
        return ndarray(values, self._allocation)


class _Flags:
    __slots__ = ("c_contiguous",)  # CuPy has no `writeable`.

    def __init__(self, c_contiguous):
        self.c_contiguous = c_contiguous


def _queue(kind, work, *arrays):
    device.current.queue(kind, work, [array._allocation for array in arrays])


def _writing(target, sources):
    for source in sources:
        check(isinstance(source, ndarray), f"an operand is a {type(source).__name__}")
        if source is not target and np.may_share_memory(source._values, target._values):
            Allocation(source.nbytes)  # CuPy copies such an operand.


def empty(shape, dtype):
    allocation = Allocation(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(allocation.bytes.view(dtype).reshape(shape), allocation)


def copyto(dst, src, casting):
    _writing(dst, [src])
    _queue("cupy", partial(np.copyto, dst._values, src._values, casting=casting), dst, src)


def from_dlpack(array):
    check(array.__dlpack_device__()[0] == 2, "the array is not on a GPU")
    return array.__dlpack__(stream=1).array


class RawModule:
    def __init__(self, *, code, options):
        self._library = shim.compiled(code, options, device.current.folder)

    def get_function(self, name):
        def launch(grid, block, args):
            arrays = [item for item in args if isinstance(item, ndarray)]
            values = [shim.Pointer(x._values) if isinstance(x, ndarray) else x for x in args]
            check(grid[0] > 0 and 0 < block[0] <= 1024, "an invalid launch configuration")
            _queue(name, shim.bound(self._library, name, *grid, *block, values), *arrays)

        return launch


class _Device:
    def __init__(self, device):
        self.id = device

    def use(self):
        device.current.index = self.id


def _device_count():
    if not device.current.count:
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")
    return device.current.count


def _pin(size):
    device.current.pinned.append(np.full(size, 0xFF, np.uint8))
    return device.current.pinned[-1].data


@contextmanager
def _using_allocator(allocator):
    device.current.allocator = allocator
    try:
        yield
    finally:
        device.current.allocator = None


cuda = SimpleNamespace(
    Device=_Device,
    Event=Event,
    Stream=Stream,
    alloc_pinned_memory=_pin,
    get_current_stream=lambda: device.current.streams[-1],
    runtime=SimpleNamespace(getDeviceCount=_device_count, getDevice=lambda: device.current.index),
    using_allocator=_using_allocator,
)
