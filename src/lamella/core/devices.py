"""The devices and their back ends, and what is asked of one whose memory is not NumPy's."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.layout import Layout

CPU, CUDA = "cpu", "cuda"
#: DLPack's numbers for them.
DLPACK_CPU, DLPACK_CUDA = 1, 2
_HOST_TYPES = (np.ndarray, np.generic)
_loaders: dict[str, Callable[[], Any]] = {}


def register(device: str, load: Callable[[], Any]) -> None:
    """Makes a device known. `load` gives its `Backend`, and is called when that is first needed."""
    _loaders[device] = load


@cache
def backend_of(device: str) -> Any:
    return _loaders[device]()


def known(device: Any) -> str:
    """The name of a device that has a back end."""
    return checks.choice("device", device, tuple(_loaders))


class Staging(Protocol):
    """The way of one input onto the GPU."""

    def send(self, values: Buffer) -> None:
        """Starts an upload before its `deliver`."""

    def deliver(self, values: Buffer, target: Buffer) -> None: ...


class GPU(Protocol):
    """The back end of CUDA. Its buffers have NumPy's shapes, strides and views."""

    #: Takes the input's Spec.
    Staging: Callable[[Any], Staging]

    def start(self) -> object:
        """An error if there is no GPU to use."""

    def synchronize(self) -> None: ...

    def capture(self, launches: Sequence[Callable[[], None]]) -> Callable[[], None]:
        """One launch that replays all of these in order."""

    def allocate_bytes(self, count: int) -> Buffer: ...

    def allocate(self, shape: Shape, dtype: DType, layout: Layout | None = None) -> Buffer: ...

    def arrange(self, memory: Buffer, shape: Shape, dtype: DType, layout: Layout) -> Buffer: ...

    def fill(self, target: Buffer, value: float) -> None: ...

    def copy(self, target: Buffer, source: Buffer) -> None: ...

    def upload(self, target: Buffer, source: Buffer) -> None: ...

    def download(self, target: Buffer, source: Buffer) -> None: ...

    def borrow(self, exporter: Any) -> tuple[Buffer, bool]:
        """Another library's array, and whether that is its own memory and not a copy."""


def gpu() -> GPU:
    backend: GPU = backend_of(CUDA)
    return backend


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
