"""Arrays that stand for the results of ATen calls, with NumPy's arithmetic.

Operators are written on these, and so leave an `aten.Graph` behind. A file with a fixed batch size
must take any, so its values are *stacked*: they have a first axis that the operators do not see,
along which the graph runs many times over.
"""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from lamella import aten
from lamella.aten.values import constant
from lamella.core import checks
from lamella.core.dtypes import INT64, Buffer, DType, Shape
from lamella.core.errors import FormatError, ShapeError
from lamella.core.recording import unrecorded
from lamella.onnx.folding import Budget

_MOST_STEPS = 250_000
# A call, and a node that is unrolled, count as much as so many computed numbers.
_CALL, _UNROLLED = 2**10, 2**12


class Builder:
    """Collects the calls. `floats` has the types that take the place of others."""

    def __init__(self, floats: dict[DType, DType], budget: Budget) -> None:
        self._floats, self.budget = floats, budget
        #: The graph's inputs, each with the name or the array that it stands for.
        self.sources: dict[aten.Ref, str | Buffer] = {}
        self.makers: dict[aten.Ref, aten.Node] = {}
        self.tensors: dict[aten.Ref, aten.Tensor] = {}
        #: For the costly results, a rough count of the multiplications.
        self.work: dict[aten.Ref, int] = {}
        #: The nodes and the calls so far.
        self.steps = 0
        self._known: dict[aten.Ref, Buffer] = {}

    def own_type(self, dtype: DType) -> DType:
        return self._floats.get(dtype, dtype)

    def given(self, name: str, shape: Shape, dtype: DType) -> "Value":
        """An input or a weight."""
        value = Value(self, shape, self.own_type(dtype), varies=True)
        value.source = name
        return value

    def constant(self, values: Any, dtype: DType | None = None, name: str = "") -> "Value":
        array = np.asarray(values, dtype)
        value = Value(self, array.shape, self.own_type(array.dtype))
        value.array, value.source = array, name or None
        return value

    def arange(self, count: int, axis: int = 0, ndim: int = 1) -> "Value":
        """0, 1, 2 and so on, along one of so many axes."""
        self.budget.charge(count)
        line: Value = self.call("arange.default", count, "int64", None, None)
        return line.reshape(count, *[1] * (ndim - axis - 1))

    def call(self, op: str, *args: Any, results: int = 1) -> Any:
        """The arguments must allow for the hidden axis. The results have it if one of them has."""
        operands: list[Value] = []
        given = self._as_refs(args, operands)
        self.count_steps(results)
        refs = tuple(aten.Ref(len(self.tensors) + n) for n in range(results))
        node, values = aten.Node(op, given, refs), []
        stack, varies = max((x.stack for x in operands), default=0), any(x.varies for x in operands)
        for ref, tensor in zip(refs, aten.probe(node, self.tensors), strict=True):
            self.tensors[ref], self.makers[ref] = tensor, node
            shape = tensor.shape[bool(stack) :]
            values.append(Value(self, shape, np.dtype(tensor.dtype), varies, stack, ref))
        return values[0] if results == 1 else values

    def remade(self, y: "Value", op: str) -> "Value":
        """What another op gives for the arguments that made y."""
        node = self.makers[self.ref_of(y)]
        ref = aten.Ref(len(self.tensors))
        self.tensors[ref], self.makers[ref] = (
            self.tensors[self.ref_of(y)],
            aten.Node(op, node.args, (ref,)),
        )
        return Value(self, y.shape, y.dtype, y.varies, y.stack, ref)

    def _as_refs(self, args: Sequence[Any], operands: list["Value"]) -> tuple[Any, ...]:
        operands += [arg for arg in args if isinstance(arg, Value)]
        return tuple(
            self.ref_of(arg)
            if isinstance(arg, Value)
            else self._as_refs(arg, operands)
            if isinstance(arg, list | tuple)
            else arg
            for arg in args
        )

    def ref_of(self, x: "Value") -> aten.Ref:
        if x.ref is None:
            x.ref = aten.Ref(len(self.tensors))
            self.tensors[x.ref] = aten.Tensor(x.whole_shape, x.dtype.name)
            self.sources[x.ref] = x.source or np.asarray(x.array)
            if x.array is not None:
                self._known[x.ref] = x.array
        return x.ref

    def graph(self, outputs: Sequence["Value"], known: Container[aten.Ref] = ()) -> aten.Graph:
        """The calls that lead to these values, from the sources and from those that are known."""
        ends = tuple(map(self.ref_of, outputs))
        seen, waiting = set(ends), list(ends)
        while waiting:
            if (ref := waiting.pop()) in self.makers and ref not in known:
                waiting += (new := set(self.makers[ref].reads) - seen)
                seen |= new
        refs = sorted(seen, key=lambda ref: ref.number)
        made = dict.fromkeys(ref for ref in refs if ref in self.makers and ref not in known)
        nodes = {id(self.makers[ref]): self.makers[ref] for ref in made}
        return aten.Graph(tuple(ref for ref in refs if ref not in made), (*nodes.values(),), ends)

    def computed(self, x: "Value") -> Buffer:
        """The content of a value that follows from sizes and constants."""
        if x.array is None:
            graph = self.graph([x], self._known)
            for ref in (ref for node in graph.nodes for ref in node.outputs if ref):
                self.budget.charge(math.prod(self.tensors[ref].shape) + self.work.get(ref, _CALL))
            with unrecorded():
                given = [self._known[ref] for ref in graph.inputs]
                operands = [constant(array, self.own_type(array.dtype)) for array in given]
                x.array = self._known[graph.outputs[0]] = aten.run(graph, operands)[0].numpy()
        return x.array

    def count_steps(self, count: int) -> None:
        self.steps += count
        if self.steps > _MOST_STEPS:
            raise FormatError(
                f"with its loops unrolled, it has over {_MOST_STEPS:,} nodes and calls"
            )

    def unrolls(self, count: int) -> None:
        """Notes so many steps that the file describes in a few bytes."""
        self.count_steps(1)
        self.budget.charge(_UNROLLED * count, "it has too many turns or pieces to be unrolled")

    def count_work(self, y: "Value", terms: float) -> "Value":
        """Notes that each element of y is made of so many terms."""
        self.work[self.ref_of(y)] = math.prod(y.whole_shape) * int(terms)
        return y


def _operator(
    op: str, *settings: Any, reflected: bool = False
) -> Callable[["Value", Any], "Value"]:
    def method(x: "Value", other: Any) -> "Value":
        return pointwise(op, [other, x] if reflected else [x, other], *settings)

    return method


class Value:
    def __init__(
        self,
        builder: Builder,
        shape: Shape,
        dtype: DType,
        varies: bool = False,
        stack: int = 0,
        ref: aten.Ref | None = None,
    ) -> None:
        self.builder, self.shape, self.dtype, self.ref = builder, shape, dtype, ref
        #: Whether it depends on inputs or weights, and not just on sizes.
        self.varies = varies
        #: The length of the hidden axis, or 0 if it has none.
        self.stack = stack
        #: Its content, if that is known.
        self.array: Buffer | None = None
        #: The name of the input, the weight or the stored constant that it is.
        self.source: str | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole_shape(self) -> Shape:
        return (self.stack, *self.shape) if self.stack else self.shape

    __add__ = __radd__ = _operator("add.Tensor", 1)
    __sub__ = _operator("sub.Tensor", 1)
    __rsub__ = _operator("sub.Tensor", 1, reflected=True)
    __mul__ = __rmul__ = _operator("mul.Tensor")
    __truediv__ = _operator("div.Tensor")
    __mod__ = _operator("remainder.Tensor")
    __pow__ = _operator("pow.Tensor_Tensor")
    __lt__ = _operator("lt.Tensor")
    __le__ = _operator("le.Tensor")
    __gt__ = _operator("gt.Tensor")
    __ge__ = _operator("ge.Tensor")
    __and__ = _operator("logical_and.default")
    equals = _operator("eq.Tensor")
    maximum = _operator("maximum.default")
    minimum = _operator("minimum.default")

    def each(self, function: str, *settings: Any) -> "Value":
        """One of ATen's functions of each element, such as "exp"."""
        y: Value = self.builder.call(f"{function}.default", self, *settings)
        return y

    def where(self, x: Any, y: Any) -> "Value":
        """x where this is true, and y elsewhere. One of them must be a Value."""
        return pointwise("where.self", [self, x, y])

    def astype(self, dtype: DType) -> "Value":
        dtype = self.builder.own_type(dtype)
        if dtype == self.dtype:
            return self
        y: Value = self.builder.call("to.dtype", self, dtype.name, False, False)
        return y

    def along(self, op: str, axes: int | Sequence[int], *rest: Any, results: int = 1) -> Any:
        """Calls an op whose second argument is an axis, or several."""
        places = self.place(axes) if isinstance(axes, int) else [*map(self.place, axes)]
        return self.builder.call(op, self, places, *rest, results=results)

    def place(self, axis: int) -> int:
        """The number of an axis in a call."""
        return checks.axis(axis, self.ndim) + bool(self.stack)

    def sum(self, axes: Sequence[int], keepdims: bool = False) -> "Value":
        if not axes:
            return self
        y: Value = self.along("sum.dim_IntList", axes, keepdims, self.dtype.name)
        return y

    def mean(self, axes: Sequence[int], keepdims: bool = False) -> "Value":
        return self.along("mean.dim", axes, keepdims, None) if axes else self

    def reshape(self, *shape: int) -> "Value":
        if math.prod(shape) != self.size:
            raise ShapeError(f"it cannot reshape {self.shape} to {shape}")
        return self if shape == self.shape else self._reshaped(shape, self.stack)

    def _reshaped(self, shape: Shape, stack: int) -> "Value":
        y: Value = self.builder.call("reshape.default", self, (stack, *shape) if stack else shape)
        y.shape, y.stack = shape, stack
        return y

    def unstacked(self) -> "Value":
        """With the hidden axis merged into the first."""
        return self._reshaped((self.stack * self.shape[0], *self.shape[1:]), 0)

    def restacked(self, stack: int) -> "Value":
        """The inverse of `unstacked`."""
        return self._reshaped((self.shape[0] // stack, *self.shape[1:]), stack)

    def stacked(self, stack: int) -> "Value":
        """With the hidden axis, if that is not 0, even though it does not change along it."""
        if self.stack or not stack:
            return self
        y: Value = self.builder.call("expand.default", self, (stack, *self.shape), False)
        y.shape, y.stack = self.shape, stack
        return y

    def of_rank(self, ndim: int) -> "Value":
        return self.reshape(*[1] * (ndim - self.ndim), *self.shape)

    def unsqueeze(self, axis: int) -> "Value":
        axis = checks.axis(axis, self.ndim + 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, axis: int) -> "Value":
        axis = checks.axis(axis, self.ndim)
        return self.reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def transpose(self, *order: int) -> "Value":
        if order == tuple(range(self.ndim)):
            return self
        return self.each("permute", [0] * bool(self.stack) + [*map(self.place, order)])

    def moveaxis(self, source: int, target: int) -> "Value":
        order = [*range(self.ndim)]
        order.insert(checks.axis(target, self.ndim), order.pop(source))
        return self.transpose(*order)

    def broadcast_to(self, shape: Sequence[int]) -> "Value":
        if tuple(shape) == self.shape:
            return self
        x = self.of_rank(len(shape)) if self.stack else self
        return x.each("expand", (x.stack, *shape) if x.stack else shape, False)

    def sliced(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "Value":
        extent = self.shape[axis]
        cells = range(extent)[start:stop:step]
        if step > 0 and len(cells) == extent:
            return self
        rising = (cells if step > 0 else cells[::-1]) or range(0)
        y: Value = self
        if len(rising) < extent:
            y = self.along("slice.Tensor", axis, rising.start, rising.stop, rising.step)
        return y if step > 0 else y.along("flip.default", [axis])

    def at(self, axis: int, index: int) -> "Value":
        return self.along("select.int", axis, index)  # type: ignore[no-any-return]

    def take(self, axis: int, *indices: "Value") -> "Value":
        """Picks on the axes from `axis` on, whose place the indices' broadcast shape takes."""
        builder, ndim = self.builder, max(index.ndim for index in indices)
        picks = [index.astype(INT64) for index in indices]
        stack = max(index.stack for index in picks)
        if not stack:
            return builder.call("index.Tensor", self, [None] * self.place(axis) + picks)  # type: ignore[no-any-return]
        picks = [index.of_rank(ndim) for index in picks]
        if self.stack:
            picks.insert(0, builder.arange(stack, 0, ndim + 1))
        # With the picked axes in front, the indices' axes come first, and so does the hidden one.
        picked = range(axis, axis + len(indices))
        x = self.transpose(*picked, *(n for n in range(self.ndim) if n not in picked))
        y: Value = builder.call("index.Tensor", x, picks)
        return y.transpose(*range(ndim, ndim + axis), *range(ndim), *range(ndim + axis, y.ndim))

    def __matmul__(self, other: "Value") -> "Value":
        if other.ndim == 1:
            return (self @ other.unsqueeze(1)).squeeze(-1)
        if self.ndim == 1:
            return (self.unsqueeze(0) @ other).squeeze(-2)
        y = self.builder.call("matmul.default", *aligned([self, other]))
        return self.builder.count_work(y, self.shape[-1])

    def on_batch(self, op: str, *args: Any) -> "Value":
        """Calls an op that treats each entry of the first axis by itself."""
        if any(isinstance(arg, Value) and arg.stack for arg in args):
            raise FormatError("its weights depend on the data, which needs a free batch size")
        if not self.stack:
            return self.builder.call(op, self, *args)  # type: ignore[no-any-return]
        return self.unstacked().on_batch(op, *args).restacked(self.stack)


def aligned(values: Sequence[Any]) -> list[Any]:
    """So that they broadcast in a call as they do without the hidden axis."""
    ndim = max(x.ndim for x in values if isinstance(x, Value))
    return [x.of_rank(ndim) if isinstance(x, Value) and x.stack else x for x in values]


def stacked_alike(values: Sequence[Value]) -> list[Value]:
    stack = max(x.stack for x in values)
    return [x.stacked(stack) for x in values]


def pointwise(op: str, operands: Sequence[Any], *settings: Any) -> Value:
    """Single numbers go as Python's, which the rewrites of ATen's graphs look for."""
    given = aligned(operands)
    values = [x for x in given if isinstance(x, Value)]
    for slot, x in reversed(list(enumerate(given))):
        if not (slot and isinstance(x, Value) and x.array is not None and x.size == 1):
            continue
        others = [y for y in given[op == "where.self" :] if isinstance(y, Value) and y is not x]
        if any(y.dtype == x.dtype and y.ndim >= x.ndim for y in others):
            given[slot] = x.array.item()
    y: Value = values[0].builder.call(op, *given, *settings)
    return y


def concat(values: Sequence[Value], axis: int) -> Value:
    # Exporters put an empty vector beside arrays of any shape.
    parts = stacked_alike([x for x in values if x.shape != (0,)] or values)
    if len(parts) == 1:
        return parts[0]
    y: Value = parts[0].builder.call("cat.default", parts, parts[0].place(axis))
    return y
