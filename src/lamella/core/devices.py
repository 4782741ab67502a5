"""The devices and their back ends, and the copies between the host and the GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, cast

import numpy as np

from lamella.core import checks, layout
from lamella.core.dtypes import Buffer, DType, Shape, as_dtype
from lamella.core.layout import Layout

CPU, CUDA = "cpu", "cuda"
#: DLPack's numbers for them.
DLPACK_CPU, DLPACK_CUDA = 1, 2
_HOST_TYPES = (np.ndarray, np.generic)
_loaders: dict[str, Callable[[], Any]] = {}


class Backend(Protocol):
    """What a device registers: a module with these functions."""

    def select(self, request: Any) -> Any:
        """A fast `Kernel` for a `Request`, or None to use the op's NumPy meaning."""

    def settings(self) -> object:
        """A value that changes whenever the kernels already selected should be dropped."""


class GPU(Backend, Protocol):
    """What a back end with memory of its own also has. Its buffers are viewed as NumPy's are."""

    #: Takes an input's Spec, and gives its way onto the GPU.
    Staging: Callable[[Any], Any]

    def start(self) -> object:
        """An error if there is no GPU to use."""

    def synchronize(self) -> None: ...

    def capture(self, launches: Sequence[Callable[[], None]]) -> Callable[[], None]:
        """One launch that replays all of these in order."""

    def allocate_bytes(self, count: int) -> Buffer: ...
    def allocate(self, shape: Shape, dtype: DType, order: Layout | None = None) -> Buffer: ...
    def arrange(self, memory: Buffer, shape: Shape, dtype: DType, order: Layout) -> Buffer: ...
    def fill(self, target: Buffer, value: float) -> None: ...
    def copy(self, target: Buffer, source: Buffer) -> None: ...
    def upload(self, target: Buffer, source: Buffer) -> None: ...
    def download(self, target: Buffer, source: Buffer) -> None: ...

    def borrow(self, exporter: Any) -> tuple[Buffer, bool]:
        """Another library's array, and whether that is its own memory and not a copy."""


def register(device: str, load: Callable[[], Any]) -> None:
    """Makes a device known. `load` gives its `Backend`, and is called when that is first needed."""
    _loaders[device] = load


@cache
def backend_of(device: str) -> Backend:
    return cast(Backend, _loaders[device]())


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


def gpu() -> GPU:
    return cast(GPU, backend_of(CUDA))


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
