"""The devices, and what the engine asks of the back end whose memory is not NumPy's."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.layout import Layout

CPU, CUDA = DEVICES = ("cpu", "cuda")
#: DLPack's numbers for them.
DLPACK_CPU, DLPACK_CUDA = 1, 2
_HOST_TYPES = (np.ndarray, np.generic)


class Staging(Protocol):
    """The way of one input onto the GPU."""

    def send(self, values: Buffer) -> None:
        """Starts an upload before its `deliver`."""

    def deliver(self, values: Buffer, target: Buffer) -> None: ...


class GPU(Protocol):
    """The module `lamella.backends.cuda`. Its buffers have NumPy's shapes, strides and views."""

    #: Takes the input's Spec.
    Staging: Callable[[Any], Staging]

    def start(self) -> object:
        """An error if there is no GPU to use."""

    def synchronize(self) -> None: ...

    def allocate_bytes(self, count: int) -> Buffer: ...

    def allocate(self, shape: Shape, dtype: DType, layout: Layout | None = None) -> Buffer: ...

    def arrange(self, memory: Buffer, shape: Shape, dtype: DType, layout: Layout) -> Buffer: ...

    def fill(self, target: Buffer, value: float) -> None: ...

    def copy(self, target: Buffer, source: Buffer) -> None: ...

    def upload(self, target: Buffer, source: Buffer) -> None: ...

    def download(self, target: Buffer, source: Buffer) -> None: ...

    def borrow(self, exporter: Any) -> tuple[Buffer, bool]:
        """Another library's array, and whether that is its own memory and not a copy."""


@cache
def gpu() -> GPU:
    backend: Any = importlib.import_module("lamella.backends.cuda")
    return backend  # type: ignore[no-any-return]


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
    if checks.choice("device", device, DEVICES) != CPU:
        gpu().start()
    return str(device)
