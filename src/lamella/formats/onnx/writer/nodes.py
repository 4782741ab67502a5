"""A list of ONNX nodes under construction, and the tensors between them."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from lamella.compiler.free_sizes.sizes import AXIS, Extent, NotFixedError, Size, is_free
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Buffer, DType
from lamella.formats.refusals import UnsupportedError

END = int(np.iinfo(np.int64).max)
# ONNX takes no integer for these, and a setting that was changed on a layer can be one.
_FLOAT_ATTRIBUTES = ("alpha", "beta", "epsilon", "gamma", "momentum")
_COMPARING = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN")
_COUNTING = ("Shape", "ArgMax", "ArgMin")
#: onnxruntime has these only for types of 32 and 64 bits.
_WIDE_ONLY = (
    *_COMPARING,
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Where", "CumSum", "Pad"),
    *("ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK"),
)
_FLOAT32_ONLY = ("Conv", "ConvTranspose", "AveragePool")
_SIZE_NODES = {"+": "Add", "-": "Sub", "*": "Mul", "%": "Mod", "min": "Min", "max": "Max"}


def read_by(proto: Any) -> list[str]:
    """The inputs of a node, and of those in its branches."""
    inner = (node for attribute in proto.attribute for node in attribute.g.node)
    return [*proto.input, *(name for node in inner for name in read_by(node))]


def _node(kind: str, flipped: bool = False) -> Callable[..., "Tensor"]:
    return lambda x, *others: x.nodes.op(kind, *([*others, x] if flipped else [x, *others]))


@dataclass(eq=False)
class Tensor:
    """Python's operators on it add nodes. A division of integers rounds towards zero."""

    nodes: "Nodes"
    name: str
    dtype: DType
    #: What it is the transpose of, and in which order.
    untransposed: tuple["Tensor", Sequence[int]] | None = None

    __array_ufunc__ = None
    __add__, __radd__ = _node("Add"), _node("Add", True)
    __sub__, __rsub__ = _node("Sub"), _node("Sub", True)
    __mul__, __rmul__ = _node("Mul"), _node("Mul", True)
    __truediv__, __rtruediv__ = _node("Div"), _node("Div", True)
    __mod__, __neg__, __matmul__ = _node("Mod"), _node("Neg"), _node("MatMul")
    __lt__, __le__ = _node("Less"), _node("LessOrEqual")
    __gt__, __ge__ = _node("Greater"), _node("GreaterOrEqual")
    __and__, __or__, __invert__ = _node("And"), _node("Or"), _node("Not")

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.nodes.op(kind, self, *others, **attributes)

    def astype(self, dtype: DType) -> "Tensor":
        if dtype == self.dtype:
            return self
        code = helper.np_dtype_to_tensor_dtype(dtype)
        return self.nodes.add("Cast", [self], [dtype], {"to": code})[0]

    def where(self, chosen: Any, otherwise: Any) -> "Tensor":
        return self.op("Where", chosen, otherwise)

    def transposed(self, order: Sequence[int]) -> "Tensor":
        source, before = self.untransposed or (self, sorted(order))
        order = [before[axis] for axis in order]
        if order == sorted(order):
            return source
        result = source.op("Transpose", perm=order)
        result.untransposed = source, order
        return result

    def moved(self, rank: int, axis: int, place: int) -> "Tensor":
        """As `np.moveaxis`."""
        order = [other for other in range(rank) if other != axis % rank]
        order.insert(place % rank, axis % rank)
        return self.transposed(order)

    def unsqueezed(self, axes: Sequence[int]) -> "Tensor":
        return self.op("Unsqueeze", list(axes)) if axes else self

    def squeezed(self, axes: Sequence[int]) -> "Tensor":
        return self.op("Squeeze", list(axes)) if axes else self

    def reshaped(self, shape: Sequence[Extent]) -> "Tensor":
        return self.op("Reshape", list(shape), allowzero=1)

    def padded(self, rank: int, axis: int, before: Any, after: Any) -> "Tensor":
        """With zeros. Given Pad's own `axes`, onnxruntime's optimizer goes wrong."""
        pads: list[Any] = [0] * (2 * rank)
        pads[axis], pads[rank + axis] = before, after
        return self.op("Pad", pads)

    def sliced(self, axis: int, start: Extent, stop: Extent) -> "Tensor":
        return self.op("Slice", [start], [stop], [axis])


class Nodes:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.protos: list[Any] = []
        self.arrays: dict[str, Buffer] = {}
        #: What new names begin with.
        self.scope = ""
        #: Each free size, as a vector of one integer.
        self.axes: dict[str, Tensor] = {}
        self._taken = dict.fromkeys(reserved, 1)
        self._made: dict[Hashable, Any] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Adds a node with one output, or finds one that is equal.

        Numbers, arrays and sizes take the type of the node's tensors. A list is one of int64.
        """
        typed = [x for x in inputs[kind == "Where" :] if isinstance(x, Tensor)]
        dtype = wide = typed[0].dtype if typed else INT64
        if kind in _FLOAT32_ONLY and dtype != FLOAT32:
            raise UnsupportedError(
                f"runtimes have no {kind} in {dtype}; if it is for values with a large offset, put "
                "their transform first"
            )
        if kind in _WIDE_ONLY and dtype not in (FLOAT32, FLOAT64, INT32, INT64):
            wide = FLOAT32 if dtype.kind == "f" else INT64
        tensors = [self.tensor(x, wide) for x in inputs]
        own = slice(kind == "Where", None)
        tensors[own] = [x and (x.astype(wide) if x.dtype == dtype else x) for x in tensors[own]]
        if kind in (*_COMPARING, *_COUNTING):
            return self.add(kind, tensors, [BOOL if kind in _COMPARING else INT64], attributes)[0]
        return self.add(kind, tensors, [wide], attributes)[0].astype(dtype)

    def add(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[DType],
        attributes: Mapping[str, Any],
    ) -> list[Tensor]:
        if is_free(list(attributes.values())):
            raise NotFixedError
        plain = {
            k: float(x) if k in _FLOAT_ATTRIBUTES else x
            for k, x in attributes.items()
            if x is not None
        }
        names = [x.name if x else "" for x in inputs]
        while names and not names[-1]:
            names.pop()
        key = kind, *names, len(dtypes), repr(plain)
        if key not in self._made:
            outputs = self._made[key] = [Tensor(self, self._new_name(kind), x) for x in dtypes]
            made = [x.name for x in outputs]
            self.protos.append(helper.make_node(kind, names, made, made[0], **plain))
        return list(self._made[key])

    def tensor(self, item: Any, dtype: DType = INT64) -> Any:
        if item is None or isinstance(item, Tensor):
            return item
        if isinstance(item, Size):
            return self.size(item).squeezed([0]).astype(dtype)
        if isinstance(item, list) and any(isinstance(x, Size | Tensor) for x in item):
            parts = []
            for fixed, group in itertools.groupby(item, lambda x: not isinstance(x, Size | Tensor)):
                run = list(group)
                parts += [self.tensor(run)] if fixed else [*map(self.size, run)]
            return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        with np.errstate(over="ignore"):
            return self.constant(np.array(item, INT64 if isinstance(item, list) else dtype))

    def constant(self, array: Buffer, name: str | None = None) -> Tensor:
        """Without a name, equal arrays are stored once."""
        key = name or (array.dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = Tensor(
                self, self._unique(name or f"{self.scope}/constant"), array.dtype
            )
            self.arrays[self._made[key].name] = array
        tensor: Tensor = self._made[key]
        return tensor

    def size(self, extent: Extent | Tensor, axes: Mapping[str, Tensor] | None = None) -> Tensor:
        """A vector of one integer, or the formula applied to the tensors in `axes`."""
        if isinstance(extent, Tensor):
            return extent
        if not isinstance(extent, Size):
            return self.constant(np.array([extent], INT64))
        if extent.function == AXIS:
            return (axes or self.axes)[extent.operands[0]]
        first, second = (self.size(operand, axes) for operand in extent.operands)
        if extent.function in ("//", "%") and isinstance(extent.operands[1], Size):
            second = second.op("Max", 1)  # An integer's division by 0 can end the process.
        if extent.function != "//":
            return first.op(_SIZE_NODES[extent.function], second)
        # Div rounds towards zero, which is down only for what cannot be negative.
        positive = getattr(extent.operands[0], "function", None) == AXIS
        return (first if positive else first - first % second) / second

    def range(self, count: Extent) -> Tensor:
        return self.op("Range", 0, count, 1)

    def full(self, shape: Sequence[Extent], value: float, dtype: DType) -> Tensor:
        return self.op("Expand", self.tensor(value, dtype), list(shape))

    def either(self, condition: Tensor, *makers: Callable[[], Tensor]) -> Tensor:
        """What the first gives if the condition holds, or else the second. Only that one runs."""
        outer, branches = (self.protos, self._made), {}
        for key, make in zip(("then_branch", "else_branch"), makers, strict=True):
            self.protos, self._made = [], dict(outer[1])
            try:
                result, protos = make(), self.protos
            finally:
                self.protos, self._made = outer
            code = helper.np_dtype_to_tensor_dtype(result.dtype)
            end = helper.make_tensor_value_info(result.name, code, None)
            branches[key] = helper.make_graph(protos, key, [], [end])
        return self.add("If", [condition], [result.dtype], branches)[0]

    def needed_for(self, names: Sequence[str]) -> tuple[list[Any], dict[str, Buffer]]:
        """The nodes and the arrays that these tensors come from."""
        wanted, protos = {*names}, []
        for proto in reversed(self.protos):
            if not wanted.isdisjoint(proto.output):
                wanted.update(read_by(proto))
                protos.append(proto)
        return protos[::-1], {name: x for name, x in self.arrays.items() if name in wanted}

    def _new_name(self, label: str) -> str:
        return self._unique(f"{self.scope}/{label}")

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._taken:
            self._taken[name] += 1
            unique = f"{name}_{self._taken[name]}"
        self._taken[unique] = 1
        return unique
