"""A shape over synced storage: the `data` or `grad` region of a Variable."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.devices import CPU, DLPACK_CPU, Context, gpu, on_host
from lamella.core.dtypes import Buffer, DType, Shape, as_dtype, as_numbers, float_dtype_for
from lamella.core.errors import ArgumentTypeError, ShapeError
from lamella.core.recording import active_recorder
from lamella.core.storage import Spec as Spec
from lamella.core.storage import Storage


def _on_values(name: str) -> Callable[..., Any]:
    def method(self: "Array", *others: Any) -> Any:
        return getattr(self.read(), name)(*others)

    return method


class Array:
    """Elements that are allocated on first use and can be read or written in any Context."""

    __slots__ = ("shape", "spec", "storage")

    # Arithmetic gives NumPy arrays, so that `w.assign(w - 0.1 * w.grad)` works.
    __add__, __radd__ = _on_values("__add__"), _on_values("__radd__")
    __sub__, __rsub__ = _on_values("__sub__"), _on_values("__rsub__")
    __mul__, __rmul__ = _on_values("__mul__"), _on_values("__rmul__")
    __truediv__, __rtruediv__ = _on_values("__truediv__"), _on_values("__rtruediv__")
    __pow__, __neg__, __abs__ = _on_values("__pow__"), _on_values("__neg__"), _on_values("__abs__")

    def __init__(self, storage: Storage, shape: Shape | None = None) -> None:
        self.storage = storage
        if shape is None or shape == storage.shape:
            self.shape, self.spec = storage.shape, storage.spec
        else:
            self.shape, self.spec = shape, Spec(shape, storage.dtype)

    @classmethod
    def zeros(cls, shape: Shape, dtype: DType) -> "Array":
        return cls(Storage(shape, dtype))

    @classmethod
    def owning(cls, buffer: Buffer) -> "Array":
        """Takes over a buffer that nothing else will write."""
        if on_host(buffer):
            return cls(Storage(buffer.shape, buffer.dtype, buffer))
        return cls(Storage.on_gpu_buffer(buffer))

    @classmethod
    def scalar(cls, value: float, dtype: DType) -> "Array":
        with np.errstate(over="ignore"):
            return cls.owning(np.array(value, dtype))

    @classmethod
    def wrapping(cls, values: Buffer, dtype: DType) -> "Array":
        """Shares a user's array if it has this dtype, and converts it if not."""
        if values.dtype == dtype and values.flags.aligned:
            # A view of our own, since its owner can change the shape of `values` in place.
            return cls(Storage(values.shape, dtype, values.view(np.ndarray), lent=True))
        with np.errstate(all="ignore"):
            return cls.owning(np.array(values, dtype, order="C"))

    @classmethod
    def borrowing(cls, exporter: Any, dtype: DType | None) -> "Array":
        """`wrapping`, for another library's array on the GPU. With no dtype, it becomes a float."""
        try:
            values, shared = gpu().borrow(exporter)
        except (TypeError, ValueError, BufferError) as error:
            raise ArgumentTypeError(f"cannot take this array through DLPack: {error}") from None
        as_dtype(values.dtype)
        dtype = float_dtype_for(values) if dtype is None else dtype
        if values.dtype == dtype:
            return cls(Storage.on_gpu_buffer(values, lent=shared))
        converted = gpu().allocate(values.shape, dtype)
        gpu().copy(converted, values)
        return cls.owning(converted)

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def allocated(self) -> bool:
        """Whether any memory is held. A new, zeroed or filled region holds none until used."""
        self.storage.settle()
        return self.storage.allocated

    @property
    def version(self) -> int:
        """A number that every write raises."""
        return self.storage.version

    def reshaped(self, shape: Shape) -> "Array":
        """The same elements, in row-major order, under another shape."""
        if shape != self.shape and math.prod(shape) != self.size:
            raise ShapeError(
                f"cannot view shape {self.shape} ({self.size} elements) "
                f"as {shape} ({math.prod(shape)} elements)"
            )
        return Array(self.storage, shape)

    def read(self, context: Context | None = None) -> Buffer:
        """The values as a read-only NumPy array, converted once and cached until the next write.

        On the GPU it is a CuPy array, which must not be written although CuPy cannot forbid it.
        """
        self._observe("read a value")
        view = self.storage.read(self._resolve(context), self.shape).view()
        if on_host(view):
            view.flags.writeable = False
        return view

    def write(self, context: Context | None = None, write_only: bool = False) -> Buffer:
        """The values as a writable NumPy or CuPy array; those in other Contexts become invalid.

        With `write_only` nothing is converted or filled first: the caller must set every element.
        """
        self._observe("write a value", writing=True)
        write_only = checks.flag("write_only", write_only)
        return self.storage.write(self._resolve(context), self.shape, write_only=write_only)

    def assign(self, values: Any) -> None:
        """Copies in an array of the same shape, or one number for every element."""
        region = getattr(values, "data", None) if hasattr(values, "edge") else values
        recorder = active_recorder.get()
        source: Any = region if recorder and isinstance(region, Array) else as_numbers(values)
        if source.ndim and source.shape != self.shape:
            raise ShapeError(f"cannot assign shape {source.shape} to shape {self.shape}")
        if recorder:
            if not isinstance(source, Array):
                with np.errstate(all="ignore"):
                    source = Array.owning(np.array(source, self.dtype, order="C"))
            recorder.assign(self, source)
            return
        home = self.storage.for_writing_on(CPU, write_only=True)
        with np.errstate(all="ignore"):
            np.copyto(home, source.reshape(home.shape) if source.ndim else source, casting="unsafe")
        self.storage.finish_write()

    def fill(self, value: float) -> None:
        """Sets every element, when the region is next used."""
        value = checks.real("the value to fill with", value)
        if (recorder := active_recorder.get()) is None:
            self.storage.fill(value)
        else:
            recorder.fill(self.storage, value)

    def zero(self) -> None:
        """`fill(0)`."""
        self.fill(0)

    def item(self) -> Any:
        """Its one element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"only a value of one element is a number; got shape {self.shape}")
        return self.read().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        return np.array(self.read(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        self._observe("export a value", writing=True)
        lend = self.storage.lend_resident if self.storage.exports_from_gpu else self.storage.lend
        return lend(self.shape).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.storage.exports_from_gpu:
            return self.storage.resident().__dlpack_device__()
        return DLPACK_CPU, 0

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype})"

    def _observe(self, action: str, *, writing: bool = False) -> None:
        if (recorder := active_recorder.get()) is not None:
            recorder.observe(action, self.storage, writing=writing)
        self.storage.settle()

    def _resolve(self, context: Context | None) -> Context:
        if context is None:
            return Context(dtype=self.dtype)
        if not isinstance(context, Context):
            raise ArgumentTypeError(f"expected a Context, such as lm.Context(), got {context!r}")
        return context
