"""Variable, with NumPy's arithmetic, and `apply`, which puts an op call on the tape."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, Self

import numpy as np

from lamella.autograd import keys, time_axes
from lamella.autograd.display import values_as_text
from lamella.autograd.gradients import add_gradients
from lamella.autograd.numpy_protocol import FUNCTIONS, on_variables
from lamella.autograd.tape import (
    Edge,
    Node,
    Result,
    Tracked,
    call_on_tape,
    grad_enabled,
    new_leaves,
    no_grad,
    view_of,
)
from lamella.autograd.time_axes import TimeAxes
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.devices import exports_from_gpu
from lamella.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    LARGEST_EXACT_IN_FLOAT32,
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
from lamella.core.execute import call_all, call_handler
from lamella.core.layout import element_strides, row_major
from lamella.core.op import Copy, Op
from lamella.core.recording import running_trace, unrecorded
from lamella.core.scoped import Scope
from lamella.primitives import elementwise as each
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Reshape, Transpose
from lamella.primitives.pointwise import Pointwise, op_for
from lamella.primitives.reduce import ArgExtremum, Extremum, Sum

Axes = checks.Ints | None


def _operator(op: Pointwise, *, reflected: bool = False) -> Callable[["Variable", Any], "Variable"]:
    def method(self: "Variable", other: Any) -> "Variable":
        return elementwise(op, other, self) if reflected else elementwise(op, self, other)

    return method


def _bitwise(ufunc: np.ufunc) -> Callable[["Variable", Any], "Variable"]:
    return lambda self, other: _combined(ufunc, self, other)


class Variable:
    """A shape with two regions, `data` and `grad`, and a way back to what it was computed from.

    `Variable(array)` shares a float32 or float64 NumPy array without a copy and converts any other,
    unless `dtype` asks for integers or booleans. `Variable(shape=...)` allocates nothing until it
    is used, and reads as zeros. Operators follow NumPy, and never write in place.
    """

    __slots__ = (
        *("__weakref__", "_closed", "_compute", "_data", "_grad", "_result", "_trainable"),
        *("_detached", "time_axes"),
    )
    #: Where it has time steps, and their masks.
    time_axes: TimeAxes
    #: Set only on what `detach` gives.
    _detached: bool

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
        elif isinstance(array, Variable | Array) and (chosen is None or chosen == array.dtype):
            data = array.data if isinstance(array, Variable) else array
        elif not isinstance(array, Variable | Array) and exports_from_gpu(array):
            data = Array.borrowing(array, chosen)
        else:
            values = as_numbers(array)
            data = Array.wrapping(values, float_dtype_for(values) if chosen is None else chosen)
        self._start(data)
        self.requires_grad = requires_grad
        if isinstance(array, Variable):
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
        variable = object.__new__(cls)
        variable._start(data, result)
        return variable

    @classmethod
    def _deferred(cls, compute: Callable[[], Array]) -> Self:
        """A constant whose region `compute` gives, when that is first needed."""
        variable: Self = cls._of(None)
        variable._compute = compute
        return variable

    # Its two regions, and its place on the tape.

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
        return (self._data or self.data).shape

    @property
    def dtype(self) -> DType:
        return (self._data or self.data).spec.dtype

    @property
    def ndim(self) -> int:
        return len((self._data or self.data).shape)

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
        if value and (leaves := new_leaves.get()) is not None:
            leaves.append(self.grad.storage)
            grad_enabled.set(True)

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

    # Other handles on it, and its lifetime.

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
        self.data.storage.notifier.notify()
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

    def rebind(self, data: Array, grad: Array | None = None) -> None:
        """Gives a leaf other regions, as when its dtype changes."""
        if self._data is not None:
            self._data.storage.notifier.notify()
        self._data, self._grad = data, grad

    def assign(self, array: Any) -> None:
        """Overwrites the value with an array of the same shape, or with one number."""
        self.data.assign(array)

    def detach(self) -> Self:
        """A constant on the same `data`. NumPy's functions take it for its values."""
        other = type(self)(self)
        other._detached = True
        return other

    def retain(self) -> Self:
        """Another handle on this value and its graph, which has its own `close`."""
        return self.view() if self._compute is None else self._deferred(self._compute)

    def close(self) -> None:
        """Gives up this handle. What no other handle or result needs is freed now."""
        if self._closed:
            raise StateError("this Variable is closed already; retain() gives a handle to close")
        if self._data is not None:
            self._data.storage.notifier.notify()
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

    # Its value, for Python and for other libraries.

    def numpy(self) -> Buffer:
        """A copy of the value."""
        self._note_export()
        return self.data.read().copy()

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return self.numpy().tolist()

    def _note_export(self) -> None:
        for time in self.time_axes:
            for mask in time.masks:
                mask.exports.add(self.shape)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.data.item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise ArgumentTypeError(
                f"only an integer scalar stands for an int, got {self.dtype} of shape {self.shape}"
            )
        return int(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __copy__(self) -> Self:
        return self.retain()

    def __reduce__(self) -> tuple[Any, ...]:
        """Deep copies and pickles are leaves. Views that are copied together stay views."""
        slots = {"_grad": self.grad, "time_axes": self.time_axes}
        return type(self), (self.data, self._trainable), (None, slots)

    def __repr__(self) -> str:
        if self._data is None:
            return f"Variable({'closed' if self._closed else 'lazy'})"
        trainable = ", requires_grad=True" if self._trainable else ""
        values = values_as_text(self._data, "Variable(")
        shown = "" if values is None else values + (",\n" + " " * 9 if "\n" in values else ", ")
        return f"Variable({shown}shape={self.shape}, dtype={self.dtype}{trainable})"

    @property
    def edge(self) -> Edge | None:
        """Where this value's gradient goes, if anywhere."""
        if not self._trainable:
            self._check_open()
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

    def backward(self, delta: Any = None, *, wrt: "Iterable[Variable] | None" = None) -> None:
        """Adds the gradient to the `grad` of each trainable leaf upstream, or of those in `wrt`.

        `delta` is this value's own gradient: an array, a number for every element, or a function
        that returns one, which is not called if no such leaf exists. It defaults to ones.
        """
        add_gradients([(self, delta)], wrt)

    # Arithmetic, as in NumPy.

    __add__ = _operator(each.Add())
    __radd__ = _operator(each.Add(), reflected=True)
    __sub__ = _operator(each.Subtract())
    __rsub__ = _operator(each.Subtract(), reflected=True)
    __mul__ = _operator(each.Multiply())
    __rmul__ = _operator(each.Multiply(), reflected=True)
    __truediv__ = _operator(each.Divide())
    __rtruediv__ = _operator(each.Divide(), reflected=True)
    __floordiv__ = _operator(each.FloorDivide())
    __rfloordiv__ = _operator(each.FloorDivide(), reflected=True)
    __mod__ = _operator(each.Remainder())
    __rmod__ = _operator(each.Remainder(), reflected=True)
    __rpow__ = _operator(each.Power(), reflected=True)
    __lt__ = _operator(each.Compare(np.less))
    __le__ = _operator(each.Compare(np.less_equal))
    __gt__ = _operator(each.Compare(np.greater))
    __ge__ = _operator(each.Compare(np.greater_equal))
    __and__ = __rand__ = _bitwise(np.bitwise_and)
    __or__ = __ror__ = _bitwise(np.bitwise_or)
    __xor__ = __rxor__ = _bitwise(np.bitwise_xor)

    def __pow__(self, other: Any) -> "Variable":
        if type(other) is int and other > 0 and self.dtype.kind in "iu":
            return apply(each.WholePower(other), self)
        if type(other) in (int, float) and other in _FIXED_POWERS:
            return apply(_FIXED_POWERS[other], converted(self, common_float(self.dtype)))
        return elementwise(each.Power(), self, other)

    def __matmul__(self, other: Any) -> "Variable":
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Variable":
        return matmul(other, self)

    def __neg__(self) -> "Variable":
        return apply(each.Negative(), self)

    def __pos__(self) -> "Variable":
        return self.reshape(self.shape)

    def __abs__(self) -> "Variable":
        return apply(each.Absolute(), self)

    def __iadd__(self, other: Any) -> "Variable":
        """`x += y` binds x to a new Variable, which would silently leave a weight behind."""
        if self.requires_grad and self.is_leaf:
            raise StateError(
                "a trainable leaf cannot be changed by an operator such as -=; "
                "use assign, as in w.assign(w - step)"
            )
        return NotImplemented

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __imatmul__ = __iadd__
    __ifloordiv__ = __imod__ = __iadd__

    def __eq__(self, other: Any) -> "Variable":  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return elementwise(each.Compare(np.equal), self, other)

    def __ne__(self, other: Any) -> "Variable":  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return elementwise(each.Compare(np.not_equal), self, other)

    __hash__ = object.__hash__

    def __invert__(self) -> "Variable":
        return apply(each.Compare(np.logical_not), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`np.exp(v)` and `array * v` are differentiable; other ufuncs may not drop a gradient."""
        if method == "__call__" and not options:
            if ufunc is np.matmul:
                return matmul(*inputs)
            if ufunc is np.power and inputs[0] is self:
                return self ** inputs[1]
            if ufunc in _LOGICAL:
                return _combined(ufunc, *inputs)
            if (op := op_for(ufunc)) is not None:
                return elementwise(op, *inputs)
        if any(isinstance(target, Variable) for target in options.get("out", ())):
            raise ArgumentError("NumPy cannot write into a Variable; use assign")
        values = [np.asarray(item) if isinstance(item, Variable) else item for item in inputs]
        tracked = any(isinstance(item, Variable) and item._is_tracked() for item in inputs)
        if tracked and "out" not in options:
            result = getattr(ufunc, method)(*values, **options)
            if np.asarray(result).dtype.kind != "f":
                return result
        if tracked:
            raise _dropped(f"np.{ufunc.__name__} used this way")
        return getattr(ufunc, method)(*values, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        """`np.asarray(v)` means to leave the tape, and `np.sum([v, w])` or SciPy's functions do
        not. They pass by the other hooks, so only the caller tells them apart. A loss that has
        been differentiated already may go into a mean for a log.
        """
        spent = self._result is not None and self._result.node.spent
        if self._is_tracked() and not spent:
            caller = sys._getframe(1)
            library = caller.f_globals.get("__name__", "").partition(".")[0]
            if library == "scipy" or (library == "numpy" and caller.f_code.co_name in _REDUCING):
                raise _dropped(f"this function of {library}")
        self._note_export()
        return self.data.__array__(dtype, copy)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """Those of the table and those that call a method, as `np.sum` does, are differentiable.

        No other drops a gradient.
        """
        given = args, options
        if function in FUNCTIONS:
            wants_values = all(map(_is_detached, _variables_in(given)))
            result = NotImplemented if wants_values else on_variables(function, args, options)
            if result is not NotImplemented:
                return result
            if isinstance(options.get("out"), Variable):
                raise ArgumentError("NumPy cannot write into a Variable; use assign")
            given = _as_arrays(given)  # Or NumPy would come back by calling a method.
        # An array's own hook runs the function as if there were none.
        result = np.empty(0).__array_function__(function, (np.ndarray,), *given)
        used = (args[1:], options) if function in _SHAPED_LIKE else (args, options)
        dropping = function not in _ONLY_READING and (result is None or _holds_floats(result))
        if dropping and _holds_tracked(used):
            how = " used this way" if function in FUNCTIONS else ""
            raise _dropped(f"np.{function.__name__}{how}")
        return result

    def sum(self, axis: Axes = None, keepdims: bool = False, **unset: None) -> "Variable":
        """The sum over one axis or several; by default over all. Booleans are counted."""
        terms = converted(self, INT64) if self.dtype.kind == "b" else self
        return terms._reduce(Sum, axis, keepdims, unset)

    def mean(self, axis: Axes = None, keepdims: bool = False, **unset: None) -> "Variable":
        """The mean over one axis or several; by default over all."""
        count = math.prod(self.shape[position] for position in checks.axes(axis, self.ndim))
        return converted(self, common_float(self.dtype)).sum(axis, keepdims, **unset) / count

    def var(
        self, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0, **unset: None
    ) -> "Variable":
        """The sum of squared deviations from the mean, over the count less `ddof`."""
        count = math.prod(self.shape[position] for position in checks.axes(axis, self.ndim))
        centred = self - self.mean(axis, keepdims=True)
        divisor = max(count - checks.integer("ddof", ddof), 0)
        return (centred * centred).sum(axis, keepdims, **unset) / divisor

    def std(
        self, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0, **unset: None
    ) -> "Variable":
        """The square root of `var`. Where all values are equal, its slope is 0."""
        return apply(each.NormRoot(), self.var(axis, keepdims, ddof=ddof, **unset))

    def max(self, axis: Axes = None, keepdims: bool = False, **unset: None) -> "Variable":
        """The largest values. Ties share the gradient equally."""
        return self._reduce(lambda axes: Extremum(axes, largest=True), axis, keepdims, unset)

    def min(self, axis: Axes = None, keepdims: bool = False, **unset: None) -> "Variable":
        """The smallest values. Ties share the gradient equally."""
        return self._reduce(lambda axes: Extremum(axes, largest=False), axis, keepdims, unset)

    def any(self, axis: Axes = None, keepdims: bool = False, **unset: None) -> "Variable":
        """Whether any element is true, along one axis or several; by default of all."""
        return (self != 0).sum(axis, keepdims, **unset) > 0

    def all(self, axis: Axes = None, keepdims: bool = False, **unset: None) -> "Variable":
        """Whether every element is true, along one axis or several; by default of all."""
        return (self == 0).sum(axis, keepdims, **unset) == 0

    def argmax(self, axis: int | None = None, keepdims: bool = False, **unset: None) -> "Variable":
        """The position of the largest value along `axis`, or in the flattened array."""
        return self._position(axis, keepdims, unset, largest=True)

    def argmin(self, axis: int | None = None, keepdims: bool = False, **unset: None) -> "Variable":
        """The position of the smallest value along `axis`, or in the flattened array."""
        return self._position(axis, keepdims, unset, largest=False)

    def _position(
        self, axis: int | None, keepdims: bool, unset: dict[str, None], *, largest: bool
    ) -> "Variable":
        if axis is None:
            keepdims = checks.flag("keepdims", keepdims)
            flat = self.reshape(self.size)._position(0, False, unset, largest=largest)
            return flat.reshape((1,) * self.ndim) if keepdims else flat
        op = ArgExtremum(checks.axis(axis, self.ndim), largest)
        return self._reduce(lambda _: op, axis, keepdims, unset)

    def _reduce(
        self,
        op: Callable[[tuple[int, ...]], Op],
        axis: Axes,
        keepdims: bool,
        unset: dict[str, None],
    ) -> "Variable":
        # np.sum(variable) and its kin call the method with out=None and dtype=None.
        for name, value in unset.items():
            if name not in ("out", "dtype") or value is not None:
                raise ArgumentTypeError(f"a reduction of a Variable takes no {name}={value!r}")
        axes = tuple(sorted(checks.axes(axis, self.ndim)))
        result = apply(op(axes), self)
        if checks.flag("keepdims", keepdims):
            return result
        return result.reshape([n for position, n in enumerate(self.shape) if position not in axes])

    def reshape(self, *shape: Any, order: str = "C") -> "Variable":
        """The same elements under another shape. It shares `data` and has a `grad` of its own."""
        # If `order` were unknown, np.reshape would fall back on an array and drop the gradient.
        checks.choice("order", order, ["C"])
        extents = resolve_shape(shape[0] if len(shape) == 1 else shape, self.size)
        return taped(Reshape(extents), [self], [self.data.reshaped(extents)])[0]

    def transpose(self, *axes: Any) -> "Variable":
        """A copy with its axes in this order; by default reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        positions = checks.axes(order, self.ndim)
        return apply(Transpose(positions[::-1] if order is None else positions), self)

    @property
    def T(self) -> "Variable":  # noqa: N802
        """`transpose()`."""
        return self.transpose()

    @property
    def mT(self) -> "Variable":  # noqa: N802
        """With the last two axes swapped."""
        return _by_table(np.matrix_transpose, self)

    def swapaxes(self, axis1: int, axis2: int) -> "Variable":
        """A copy with these two axes swapped."""
        return _by_table(np.swapaxes, self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> "Variable":
        """Without these axes of extent 1; by default without all such."""
        return _by_table(np.squeeze, self, axis)

    def unsqueeze(self, axis: checks.Ints) -> "Variable":
        """With new axes of extent 1 at these places of the result, as `np.expand_dims` gives."""
        return _by_table(np.expand_dims, self, axis)

    def ravel(self) -> "Variable":
        """`reshape(-1)`."""
        return self.reshape(self.size)

    def flatten(self, start: int = 0, end: int = -1) -> "Variable":
        """A copy with the axes from `start` to `end` merged; by default all of them."""
        shape = self.shape or (1,)
        first, last = checks.axis(start, len(shape)), checks.axis(end, len(shape))
        if first > last:
            raise ArgumentError(f"flatten wants start before end, got the axes {first} and {last}")
        merged = math.prod(shape[first : last + 1])
        return self.copy().reshape(*shape[:first], merged, *shape[last + 1 :])

    def copy(self) -> "Variable":
        """The same values in memory of their own. The gradient passes through it."""
        return self[...]

    def take(self, indices: Any, axis: int | None = None) -> "Variable":
        """The elements at these positions along `axis`, or in the flattened array."""
        return _by_table(np.take, self, indices, axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> "Variable":
        """Each element so many times in a row, along `axis` or in the flattened array."""
        return _by_table(np.repeat, self, repeats, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "Variable":
        """The diagonals of the matrices on these two axes, along the result's last axis."""
        return _by_table(np.diagonal, self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "Variable":
        """The sums of `diagonal`."""
        return _by_table(np.trace, self, offset, axis1, axis2)

    def clip(self, min: Any = None, max: Any = None) -> "Variable":
        """Limited to these numbers or arrays. The slope at both bounds is 1."""
        return _by_table(np.clip, self, min, max)

    def cumsum(self, axis: int | None = None) -> "Variable":
        """The running sum along `axis`, or in the flattened array."""
        return _by_table(np.cumsum, self, axis)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> "Variable":
        """The product over one axis or several; by default over all."""
        return _by_table(np.prod, self, axis, keepdims=keepdims)

    def dot(self, other: Any) -> "Variable":
        """As `np.dot`, which for vectors and matrices is `@`."""
        return _by_table(np.dot, self, other)

    def astype(self, dtype: Any) -> "Variable":
        """A copy in another dtype, or in the same."""
        return apply(Copy(Variable(dtype=as_dtype(dtype)).dtype), self)

    def __getitem__(self, key: Any) -> "Variable":
        return _indexed(self, key if isinstance(key, tuple) else (key,))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentTypeError(
            "a Variable's items cannot be set; use assign, or variable.data.write()[key] = value"
        )

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("a scalar Variable has no length")
        return self.shape[0]

    def __iter__(self) -> "Iterator[Variable]":
        return (self[row] for row in range(len(self)))


#: For checks at every step, which cannot afford the properties. A closed Variable has no region.
region_of, is_trainable = attrgetter("_data"), attrgetter("_trainable")

_FIXED_POWERS: dict[float, Op] = {
    0.5: each.Sqrt(),
    **{exponent: each.WholePower(exponent) for exponent in (-2, -1, 1, 2, 3, 4)},
}

_LOGICAL: dict[np.ufunc, Pointwise] = {
    np.bitwise_and: each.Compare(np.logical_and),
    np.bitwise_or: each.Compare(np.logical_or),
    np.bitwise_xor: each.Compare(np.logical_xor),
}

# Where NumPy's sum, mean and their kin make an array of a list.
_REDUCING = ("_wrapreduction", "_mean", "_var", "average")
_SHAPED_LIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)
_ONLY_READING = (np.save, np.savez, np.savez_compressed, np.savetxt, np.histogram)


def _by_table(function: Any, *args: Any, **options: Any) -> Variable:
    result: Variable = FUNCTIONS[function](*args, **options)
    return result


def _variables_in(values: Any) -> Iterator[Variable]:
    """However they are nested."""
    if isinstance(values, Variable):
        yield values
    elif isinstance(values, list | tuple | dict):
        for item in values.values() if isinstance(values, dict) else values:
            yield from _variables_in(item)


def _as_arrays(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _as_arrays(item) for key, item in values.items()}
    if type(values) in (list, tuple):
        return type(values)(map(_as_arrays, values))
    return np.asarray(values) if isinstance(values, Variable) else values


def _is_detached(variable: Variable) -> bool:
    return hasattr(variable, "_detached") and not variable.requires_grad


def _holds_tracked(values: Any) -> bool:
    """Whether a gradient would pass through any of these."""
    return any(variable._is_tracked() for variable in _variables_in(values))


def _holds_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_holds_floats, result))
    return (
        isinstance(result, np.ndarray | np.generic | float) and np.result_type(result).kind in "fc"
    )


def _dropped(what: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{what} would drop the gradient; use a function of lamella.ops or np.stack, or "
        "pass variable.detach() or float(variable) if that is intended"
    )


def apply(op: Op, *inputs: Variable | None) -> Variable:
    """The first output of an op, on the tape if any input needs a gradient."""
    return apply_all(op, *inputs)[0]


def apply_all(op: Op, *inputs: Variable | None) -> list[Variable]:
    arrays = [None if x is None else x._data or x.data for x in inputs]
    return taped(op, inputs, call_all(op, *arrays))


def apply_expansion(op: Op, *inputs: Variable | None) -> Variable:
    """As `apply`, but it is the calls of the op's expansion that run and go on the tape."""
    taping = grad_enabled.get()
    arrays = [
        None
        if x is None
        else view_of(x.data, x.edge, x.shape)
        if taping and x.edge is not None
        else x.data
        for x in inputs
    ]
    with Scope(call_handler, call_on_tape):
        y = op.expand(*arrays)[0]
    if isinstance(y, Tracked) and isinstance(y.edge, Result):
        result = from_tape(y.plain, y.edge)
    else:
        result = Variable._of(y, None)
    timed = [(n, x.shape, x.time_axes) for n, x in enumerate(inputs) if x is not None]
    result.time_axes = time_axes.follow(op, timed, y.shape)
    return result


def taped(op: Op, inputs: Sequence[Variable | None], outputs: Sequence[Array]) -> list[Variable]:
    """The outputs of a call that has been made, on the tape if any input needs a gradient."""
    # One loop, as a traced step comes here hundreds of times.
    edges: list[Edge | None] = [None] * len(inputs)
    arrays: list[Array | None] = [None] * len(inputs)
    timed = []
    for slot, x in enumerate(inputs):
        if x is not None:
            edges[slot], arrays[slot] = x.edge, x._data or x.data
            if x.time_axes:
                timed.append((slot, x.shape, x.time_axes))
    on_tape = any(edges) and grad_enabled.get() and outputs and outputs[0].spec.dtype.kind == "f"
    node = Node(op, edges, arrays, outputs) if on_tape else None
    results = []
    for slot, array in enumerate(outputs):
        result = Result(node, slot) if node and array.spec.dtype.kind == "f" else None
        results.append(variable := Variable._of(array, result))
        if timed:  # Its time axes follow from those of the inputs.
            variable.time_axes = time_axes.follow(op, timed, array.shape)
    return results


def from_tape(array: Array, result: Result) -> Variable:
    """A Variable for an output of a node that is on the tape already."""
    return Variable._of(array, result)


def as_variable(value: Any, dtype: DType | None = None) -> Variable:
    """A Variable as it is, and anything else as a constant: of `dtype`, if one is given."""
    if value is None:
        raise ArgumentTypeError("expected an array or a Variable, got None")
    if isinstance(value, Variable):
        return value
    if isinstance(value, list | tuple) and _holds_tracked(value):
        raise _dropped("an array made of a list of Variables")
    return Variable(value, dtype=dtype)


def constant(value: Any) -> Variable:
    """A Variable that carries no gradient. Given a function, it is a `lazy` one."""
    return lazy(value) if callable(value) else Variable(value)


def lazy(compute: Callable[[], Any]) -> Variable:
    """A constant that calls `compute` when it is first read, and never if it is not.

    If `compute` raises, so does every read: it can stand in a branch that must not be taken.
    """
    if not callable(compute):
        raise ArgumentTypeError(f"lazy takes a function of no arguments, got {compute!r}")

    @cache
    def read() -> Array:
        if trace := running_trace():
            trace.bypassed()
        with no_grad(), unrecorded():
            return as_variable(compute()).data

    return Variable._deferred(read)


def converted(variable: Variable, dtype: DType) -> Variable:
    return variable if variable.dtype == dtype else apply(Copy(dtype), variable)


def operands(*values: Any, integers: bool = False) -> list[Variable]:
    """Variables for mixed operands. As in NumPy, a Python number takes the others' type.

    With `integers`, whole numbers and arrays of them stay so beside Variables that are no floats.
    """
    results, dtypes, numbers = list(values), [], []
    for slot, value in enumerate(values):
        if type(value) in (int, float, bool):
            numbers.append(slot)
            continue
        if not isinstance(value, Variable):
            value = results[slot] = _array_operand(value, values if integers else ())
        dtypes.append(value.dtype)
    for slot in numbers:
        results[slot] = Variable._of(_number_operand(values[slot], dtypes, integers))
    return results


def _array_operand(value: Any, others: Sequence[Any]) -> Variable:
    kinds = {other.dtype.kind for other in others if isinstance(other, Variable)}
    if kinds and "f" not in kinds and isinstance(value, np.ndarray | np.generic | list | tuple):
        array = as_numbers(value)
        if array.dtype.kind != "f":
            return Variable(array, dtype=array.dtype)
    return as_variable(value)


def _number_operand(number: float, others: list[DType], integers: bool) -> Array:
    if integers and type(number) is bool and all(other == BOOL for other in others):
        return Array.owning(np.array(number))
    dtype = common_float(*others)
    if isinstance(number, int) and dtype not in others:  # So there is no float among them.
        for whole in (*others, INT64) if integers else ():
            if whole.kind != "b" and _least(whole) <= number < _least(whole) + 256**whole.itemsize:
                return Array.owning(np.array(number, whole))
        if abs(number) > LARGEST_EXACT_IN_FLOAT32:
            dtype = FLOAT64
    if abs(number) < 1e38:
        return Array.owning(np.array(number, dtype))  # The quick way, where nothing can overflow.
    return Array.scalar(checks.real("a number", number), dtype)


def _least(dtype: DType) -> int:
    return -(256**dtype.itemsize // 2) if dtype.kind == "i" else 0


def elementwise(op: Pointwise, *values: Any) -> Variable:
    return apply(op, *operands(*values, integers=op.keeps_integers))


def _combined(ufunc: np.ufunc, a: Any, b: Any) -> Variable:
    """`&`, `|` or `^`: logical on masks, and on two integers bit by bit, which NumPy computes."""
    pair = operands(a, b, integers=True)
    if all(x.dtype.kind in "iu" for x in pair):
        bits = np.asarray(ufunc(*map(np.asarray, pair)))
        return Variable(bits, dtype=bits.dtype)
    return apply(_LOGICAL[ufunc], *pair)


def matmul(a: Any, b: Any) -> Variable:
    """The matrix product, with NumPy's rules for vectors and for stacks of matrices."""
    left, right = operands(a, b)
    if not (left.ndim and right.ndim):
        raise ShapeError(f"matmul takes no scalars, got shapes {left.shape} and {right.shape}")
    dtype = common_float(left.dtype, right.dtype)
    left, right = converted(left, dtype), converted(right, dtype)
    product = apply(
        MatMul(),
        left.reshape(1, left.size) if left.ndim == 1 else left,
        right.reshape(right.size, 1) if right.ndim == 1 else right,
    )
    if left.ndim > 1 and right.ndim > 1:
        return product
    rows = product.shape[-2:-1] if left.ndim > 1 else ()
    columns = product.shape[-1:] if right.ndim > 1 else ()
    return product.reshape(product.shape[:-2] + rows + columns)


def _indexed(x: Variable, parts: Sequence[Any]) -> Variable:
    key = keys.parse([p.data if isinstance(p, Variable) else p for p in parts], x.shape)
    result = x
    # Without a gather, even a whole slice is needed: it makes the result a copy.
    if key.gather is None or key.piece.shape != x.shape or -1 in key.piece.steps:
        result = apply(key.piece, result)
    if key.shape != result.shape:
        result = taped(Reshape(key.shape), [result], [result.data.reshaped(key.shape)])[0]
    if key.gather is not None:
        result = apply(key.gather, result, *map(Variable._of, key.indices))
    # Time axes follow the key as a whole, since a Slice does not know what counted from the end.
    indices = [p for p in parts if isinstance(p, Variable) and p.dtype.kind != "b"]
    timed = [(n, v.shape, v.time_axes) for n, v in enumerate((x, *indices)) if v.time_axes]
    if timed:
        result.time_axes = time_axes.follow(key, timed, result.shape)
    return result


def resolve_shape(shape: Any, size: int) -> Shape:
    """A checked shape, with at most one -1 worked out from the element count."""
    extents = checks.integers("each extent of a shape", shape, -1)
    if -1 not in extents:
        return checks.shape(extents)
    known = -math.prod(extents)
    if extents.count(-1) > 1 or known == 0 or size % known:
        raise ShapeError(f"cannot arrange {size} elements as {extents}")
    return checks.shape([size // known if extent == -1 else extent for extent in extents])
