"""Calls that move or add up whole rows, and so commute with any product along those rows.

A row is a line along one axis, whose elements are its channels.
"""

import math
from collections.abc import Hashable, Sequence

from lamella.compiler.program import Call, Value
from lamella.core.array import Array
from lamella.core.dtypes import DType, Shape
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.primitives.elementwise import Add, Negative, Subtract
from lamella.primitives.gather import Gather, ScatterAdd
from lamella.primitives.movement import Reshape, Slice, Transpose, resized
from lamella.primitives.reduce import Broadcast, Sum


def axis_before(call: Call, axis: int) -> int | None:
    """Where the rows along an axis of its result lie in its first input, if it keeps them whole."""
    op, before, after = call.op, call.reads[0].spec.shape, call.outputs[0].spec.shape
    found: int | None = None
    if isinstance(op, Transpose):
        found = op.axes[axis]
    elif isinstance(op, Reshape):
        outer = math.prod(after[:axis])
        found = max(n for n in range(len(before) + 1) if math.prod(before[:n]) <= outer)
        found = found if math.prod(before[:found]) == outer else None
    elif isinstance(op, Broadcast | Sum):
        found = axis - len(after) + len(before)
    elif isinstance(op, Gather) and axis in op.axes and _same_along(call, op, axis):
        found = op.axes.index(axis)
    elif isinstance(op, ScatterAdd) and (own := op.gather.axes[axis]) is not None:
        found = own if _same_along(call, op.gather, own) else None
    whole = found is not None and 0 <= found < len(before) and before[found] == after[axis]
    return found if whole else None


def axis_after(call: Call, axis: int) -> int | None:
    ndim = len(call.outputs[0].spec.shape)
    return next((own for own in range(ndim) if axis_before(call, own) == axis), None)


def _same_along(call: Call, gather: Gather, axis: int) -> bool:
    return all(gather.spread(index.spec.shape)[axis] == 1 for index in call.reads[1:])


class Builder:
    """Appends calls to a list, and makes none twice."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.origin: Origin
        #: The calls that have been made again on other rows, with the same indices.
        self.repeated: set[Call] = set()
        self._known: dict[Hashable, Value] = {}

    def __call__(self, op: Op, *inputs: Value) -> Value:
        key = (type(op), op, self.origin.phase, self.origin.recompute, *inputs)
        if key not in self._known:
            self.calls.append(Call.new(op, inputs, self.origin))
            self._known[key] = self.calls[-1].outputs[0]
        return self._known[key]

    def number(self, number: float, dtype: DType) -> Value:
        if (key := (number, dtype)) not in self._known:
            array = Array.scalar(number, dtype)
            self._known[key] = Value(array.spec, array.storage)
        return self._known[key]

    def reshaped(self, x: Value, shape: Shape) -> Value:
        return x if x.spec.shape == shape else self(Reshape(shape), x)

    def moved(self, x: Value, axis: int, to: int) -> Value:
        order = [n for n in range(len(x.spec.shape)) if n != axis]
        order.insert(to, axis)
        return x if axis == to else self(Transpose(tuple(order)), x)

    def part(self, x: Value, axis: int, start: int, length: int) -> Value:
        return self(Slice.along(x.spec.shape, axis, start, start + length), x)

    def total(self, terms: Sequence[tuple[bool, Value]]) -> Value:
        """Of values, each with whether it is negated."""
        (negated, total), *others = sorted(terms, key=lambda term: term[0])
        total = self(Negative(), total) if negated else total
        for negated, term in others:
            total = self(Subtract() if negated else Add(), total, term)
        return total

    def again(self, call: Call, axis: int, x: Value, channels: int) -> Value:
        """What a call makes of x, whose rows have so many channels. `axis` is its result's."""
        op, shape = call.op, resized(call.outputs[0].spec, axis, channels).shape
        if isinstance(op, Reshape | Broadcast):
            op = type(op)(shape)
        elif isinstance(op, ScatterAdd):
            op = ScatterAdd(op.gather, shape)
        self.repeated.add(call)
        return self(op, x, *call.reads[1:])

    def adjoint(self, call: Call, grad: Value, shape: Shape) -> Value:
        """The gradient of a call's first input, were that of this shape."""
        if isinstance(call.op, Transpose):
            return self(Transpose(tuple(map(call.op.axes.index, range(len(shape))))), grad)
        if isinstance(call.op, Gather):
            return self(ScatterAdd(call.op, shape), grad, *call.reads[1:])
        if isinstance(call.op, Reshape):
            return self.reshaped(grad, shape)
        padded = (1,) * (len(grad.spec.shape) - len(shape)) + shape
        axes = tuple(n for n, extent in enumerate(padded) if extent != grad.spec.shape[n])
        return self.reshaped(self(Sum(axes), grad) if axes else grad, shape)
