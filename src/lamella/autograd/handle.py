"""The state of a Variable: its two regions, its place on the tape, and its lifetime."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self, TypeVar

import numpy as np

from lamella.autograd.tape import Edge, Node, Result, grad_enabled
from lamella.autograd.time_axes import TimeAxes
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.devices import exports_from_gpu
from lamella.core.dtypes import (
    FLOAT32,
    Buffer,
    DType,
    Shape,
    as_dtype,
    as_numbers,
    common_float,
    float_dtype_for,
)
from lamella.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    IndexingError,
    ShapeError,
    StateError,
)
from lamella.core.layout import element_strides, row_major
from lamella.primitives.movement import Reshape

_H = TypeVar("_H", bound="Handle")


class Handle:
    """One counted handle on a value. `Variable` adds the arithmetic."""

    __slots__ = (
        *("__weakref__", "_closed", "_compute", "_data", "_grad", "_result", "_trainable"),
        "time_axes",
    )
    #: Where it has time steps, and their masks.
    time_axes: TimeAxes

    def __init__(
        self,
        array: Any = None,
        requires_grad: bool = False,
        *,
        shape: checks.Ints | None = None,
        dtype: Any = None,
    ) -> None:
        if array is not None and shape is not None:
            raise ArgumentError("give a Variable an array or a shape, not both")
        chosen = None if dtype is None else as_dtype(dtype)
        if chosen is not None and chosen.kind == "f":
            chosen = float_dtype_for(np.empty(0, chosen))
        if array is None:
            extents = checks.shape(() if shape is None else shape)
            data = Array.zeros(extents, FLOAT32 if chosen is None else chosen)
        elif isinstance(array, Handle | Array) and (chosen is None or chosen == array.dtype):
            data = array.data if isinstance(array, Handle) else array
        elif not isinstance(array, Handle | Array) and exports_from_gpu(array):
            data = Array.borrowing(array, chosen)
        else:
            values = as_numbers(array)
            data = Array.wrapping(values, float_dtype_for(values) if chosen is None else chosen)
        self._start(data)
        self.requires_grad = requires_grad
        if isinstance(array, Handle):
            self.time_axes = array.time_axes

    def _start(self, data: Array | None, result: Result | None = None) -> None:
        self._data = data
        self._grad: Array | None = None
        self._result = result
        self._trainable = result is not None
        self._compute: Callable[[], Array] | None = None
        self._closed = False
        self.time_axes = ()

    @classmethod
    def _of(cls, data: Array | None, result: Result | None = None) -> Self:
        handle = object.__new__(cls)
        handle._start(data, result)
        return handle

    @property
    def data(self) -> Array:
        """The region that holds the value."""
        if self._data is None:
            self._check_open()
            assert self._compute is not None
            self._data, self._compute = self._compute(), None
        return self._data

    @data.setter
    def data(self, value: Any) -> None:
        raise ArgumentTypeError("`data` cannot be replaced; use assign, as in w.assign(w - step)")

    @property
    def grad(self) -> Array:
        """The region that holds the gradient: zeros until `backward` has reached it."""
        if self._grad is None:
            self._grad = Array.zeros(self.shape, common_float(self.dtype))
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        raise ArgumentTypeError("`grad` cannot be replaced; use grad.assign(array) or grad.zero()")

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def strides(self) -> Shape:
        """Row-major steps, in elements."""
        return element_strides(self.shape, row_major(self.ndim))

    def size_from(self, axis: int) -> int:
        """The product of `shape[axis:]`."""
        if not -self.ndim <= checks.integer("axis", axis) <= self.ndim:
            raise IndexingError(f"axis {axis} is out of range for shape {self.shape}")
        return math.prod(self.shape[axis:])

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient sent here can reach something trainable. Clear it to stop one."""
        return self._trainable

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self._check_open()
        if checks.flag("requires_grad", value) and self.dtype.kind != "f":
            raise ArgumentError(f"{self.dtype} values carry no gradient; use a float dtype")
        self._trainable = bool(value)

    @property
    def is_leaf(self) -> bool:
        """False for the result of an op that a gradient can pass through."""
        return self._result is None

    @property
    def persistent(self) -> bool:
        """Whether `backward` fills `grad`. Set it on an intermediate result; leaves always are."""
        return self._result is None or self._result.slot in self._result.node.kept

    @persistent.setter
    def persistent(self, value: bool) -> None:
        self._check_open()
        value = checks.flag("persistent", value)
        if self._result is None:
            return
        kept, slot = self._result.node.kept, self._result.slot
        if value:
            kept[slot] = self.grad
        else:
            kept.pop(slot, None)

    def view(self, shape: checks.Ints | None = None) -> Self:
        """Another Variable on the same `data` and `grad`, under a new shape if one is given."""
        extents = self.shape if shape is None else resolve_shape(shape, self.size)
        data = self.data.reshaped(extents)
        result = self._result
        if result is not None and extents != self.shape:
            result = Result(Node(Reshape(extents), [result], [self.data], [data]), 0)
        other = self._of(data, result)
        other._grad = self.grad.reshaped(extents)
        other._trainable, other.time_axes = self._trainable, self.time_axes
        return other

    def resize(self, shape: checks.Ints, force: bool = False) -> None:
        """Changes the shape in place. Another element count needs `force`, and starts at zero."""
        extents, force = resolve_shape(shape, self.size), checks.flag("force", force)
        self.data.storage.watchers.notify()
        if math.prod(extents) == self.size:
            other = self.view(extents)
            self._data, self._grad, self._result = other._data, other._grad, other._result
        elif force:
            self._trainable = self._trainable and self.is_leaf
            self._data, self._grad, self._result = Array.zeros(extents, self.dtype), None, None
            self.time_axes = ()
        else:
            raise ShapeError(
                f"cannot resize shape {self.shape} ({self.size} elements) to {extents} "
                f"({math.prod(extents)} elements) without force=True, which discards the values"
            )

    def assign(self, array: Any) -> None:
        """Overwrites the value with an array of the same shape, or with one number."""
        self.data.assign(array)

    def detach(self) -> Self:
        """A constant on the same `data`."""
        return type(self)(self)

    def retain(self) -> Self:
        """Another handle on this value and its graph, which has its own `close`."""
        if self._compute is None:
            return self.view()
        other = self._of(None)
        other._compute = self._compute
        return other

    def close(self) -> None:
        """Gives up this handle. What no other handle or result needs is freed now."""
        if self._closed:
            raise StateError("this Variable is closed already; retain() gives a handle to close")
        if self._data is not None:
            self._data.storage.watchers.notify()
        self._start(None)
        self._closed = True

    @property
    def closed(self) -> bool:
        return self._closed

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._closed:
            self.close()

    def numpy(self) -> Buffer:
        """A copy of the value."""
        return self.data.read().copy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.data.item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        return self.data.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __copy__(self) -> Self:
        return self.retain()

    def __reduce__(self) -> tuple[Any, ...]:
        """Deep copies and pickles are leaves. Views that are copied together stay views."""
        return _restore, (type(self), self.data, self.grad, self._trainable, self.time_axes)

    def __repr__(self) -> str:
        if self._data is None:
            return f"Variable({'closed' if self._closed else 'lazy'})"
        trainable = ", requires_grad=True" if self._trainable else ""
        return f"Variable(shape={self.shape}, dtype={self.dtype}{trainable})"

    def _edge(self) -> Edge | None:
        """Where this value's gradient goes, if anywhere."""
        if not self._trainable:
            return None
        return self.grad if self._result is None else self._result

    def _is_tracked(self) -> bool:
        return self._trainable and grad_enabled.get()

    def _check_open(self) -> None:
        if self._closed:
            raise StateError(
                "this Variable was used after it was closed; call retain() for a handle that "
                "outlives close() or the `with` block"
            )


def deferred(kind: type[_H], compute: Callable[[], Array]) -> _H:
    """A constant whose region `compute` gives, when that is first needed."""
    handle = kind._of(None)
    handle._compute = compute
    return handle


def edge_of(handle: Handle) -> Edge | None:
    """Where the gradient of a handle goes, which must be open."""
    handle._check_open()
    return handle._edge()


def rebind(handle: Handle, data: Array, grad: Array | None = None) -> None:
    """Gives a leaf other regions, as when its dtype changes."""
    if handle._data is not None:
        handle._data.storage.watchers.notify()
    handle._data, handle._grad = data, grad


#: For checks at every step, which cannot afford the properties. A closed handle has no region.
region_of, is_trainable = attrgetter("_data"), attrgetter("_trainable")


def _restore(
    kind: type[Handle], data: Array, grad: Array, trainable: bool, axes: TimeAxes
) -> Handle:
    handle = kind(data, trainable)
    handle._grad, handle.time_axes = grad, axes
    return handle


def resolve_shape(shape: Any, size: int) -> Shape:
    """A checked shape, with at most one -1 worked out from the element count."""
    extents = checks.integers("each extent of a shape", shape, -1)
    if -1 not in extents:
        return checks.shape(extents)
    known = -math.prod(extents)
    if extents.count(-1) > 1 or known == 0 or size % known:
        raise ShapeError(f"cannot arrange {size} elements as {extents}")
    return checks.shape([size // known if extent == -1 else extent for extent in extents])
