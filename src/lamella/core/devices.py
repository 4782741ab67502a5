"""The devices and their back ends, and the copies between the host and the GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lamella.core import checks, layout
from lamella.core.dtypes import Buffer, DType, as_dtype

CPU, CUDA = "cpu", "cuda"
#: DLPack's numbers for them.
DLPACK_CPU, DLPACK_CUDA = 1, 2
_HOST_TYPES = (np.ndarray, np.generic)
_loaders: dict[str, Callable[[], Any]] = {}


def register(device: str, load: Callable[[], Any]) -> None:
    """Makes a device known. `load` gives its back end, and is called when that is first needed.

    A back end is a module. Its `select(request)` gives a fast kernel, or None to use the op's NumPy
    meaning. Its `settings()` change whenever the kernels already selected should be dropped.
    """
    _loaders[device] = load


@cache
def backend_of(device: str) -> Any:
    return _loaders[device]()


def known(device: Any) -> str:
    """The name of a device that has a back end."""
    return checks.choice("device", device, tuple(_loaders))


@dataclass(frozen=True, init=False)
class Context:
    """A device and a dtype, such as `Context("cpu", "float64")`."""

    device: str
    dtype: DType

    def __init__(self, device: str = "cpu", dtype: Any = "float32") -> None:
        object.__setattr__(self, "device", known(device))
        object.__setattr__(self, "dtype", as_dtype(dtype))


def gpu() -> Any:
    """The package `backends.cuda`. Its buffers have NumPy's shapes, strides and views."""
    return backend_of(CUDA)


def allocator(device: str) -> Any:
    """The module with `allocate`, `allocate_bytes` and `arrange` for a device's memory."""
    return layout if device == CPU else gpu()


def on_host(buffer: Any) -> bool:
    return isinstance(buffer, _HOST_TYPES)


def exports_from_gpu(value: Any) -> bool:
    locate = None if type(value) is np.ndarray else getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] == DLPACK_CUDA


def transfer(target: Buffer, source: Buffer) -> None:
    """Copies between buffers of one shape, of which one at least is on the GPU."""
    if on_host(target):
        gpu().download(target, source)
    elif on_host(source):
        gpu().upload(target, source)
    else:
        gpu().copy(target, source)


def usable(device: Any) -> str:
    """The name of a device, if this machine has it."""
    if known(device) != CPU:
        gpu().start()
    return str(device)
