"""Rewrites that save launches. They need the weights' values, or pay only for a small sample."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.recording import stored
from lamella.compiler.passes.rows.moves import axis_before
from lamella.compiler.program import Call, Program, Value
from lamella.compiler.standalone.folding import Folding, constant
from lamella.compiler.views import VIEWS
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.op import Op
from lamella.primitives.conv import Conv, ConvGeometry
from lamella.primitives.elementwise import Add
from lamella.primitives.gather import Gather
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Concat, Reshape, Slice
from lamella.primitives.norm import INVERSE_DEVIATION, MEAN, Normalize
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.window import Window

# A mean of so many deviations can go into the next layer's bias at the cost of few digits.
_LARGEST_OFFSET = 8


def simplified(program: Program) -> Program:
    return _with_siblings_joined(_Simplifying(program).result)


class _Simplifying(Folding):
    """Each rule gives another value for a call's result, or None. What nothing reads is dropped."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        uses = Counter([*program.results, *(x for call in program.calls for x in call.reads)])
        #: The values that have several readers, and so would have to be made anyway.
        self._shared: set[Value] = set()
        self._rules: dict[type, Callable[..., Value | None]] = {
            Reshape: self._reshape,
            Slice: self._slice,
            Concat: self._concat,
            Normalize: self._normalize,
            Conv: self._conv,
            MatMul: self._product,
        }
        new: dict[Value | None, Value] = {}
        for call in program.calls:
            self.origin = call.origin
            made = self.all(call.op, [new.get(x, x) for x in call.inputs])
            new.update(zip(call.outputs, made, strict=True))
            self._shared.update(new[y] for y in call.outputs if uses[y] > 1)
        self.result = self.program(program.inputs, [new.get(y, y) for y in program.results])

    def all(self, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
        rule: Any = self._pointwise if isinstance(op, Pointwise) else self._rules.get(type(op))
        found = rule and rule(op, *inputs)
        return [found] if found else super().all(op, inputs)

    def _maker(self, x: Value, kind: Any, *, alone: bool = False) -> Any:
        call = None if alone and x in self._shared else self.makers.get(x)
        return call if call and isinstance(call.op, kind) else None

    def _reshape(self, op: Reshape, x: Value) -> Value | None:
        if x.spec.shape == op.shape:
            return x
        before = self._maker(x, Reshape)
        if before and x in self._shared:
            self._shared.add(before.reads[0])
        return before and self(op, before.reads[0])

    def _slice(self, op: Slice, x: Value) -> Value | None:
        """Whole parts of a join are taken as they were."""
        shape = x.spec.shape
        if op == Slice((0,) * len(shape), (1,) * len(shape), shape):
            return x
        if not (join := self._maker(x, Concat)):
            return None
        axis, edges = join.op.axis, [0]
        for part in join.reads:
            edges.append(edges[-1] + part.spec.shape[axis])
        start, stop = op.starts[axis], op.starts[axis] + op.shape[axis]
        if start in edges and stop in edges and op == Slice.along(shape, axis, start, stop):
            parts = join.reads[edges.index(start) : edges.index(stop)]
            self._shared.update(parts)
            return self(join.op, *parts) if parts else None
        return None

    def _concat(self, op: Concat, *given: Value) -> Value | None:
        parts: list[Value] = []
        for x in given:
            inner = self._maker(x, Concat, alone=True)
            for part in inner.reads if inner and inner.op == op else [x]:
                both = parts and self._as_one(op.axis, parts[-1], part)
                parts[len(parts) - bool(both) :] = [both or part]
        if len(parts) == 1:
            return parts[0]
        return None if parts == [*given] else self(op, *parts)

    def _as_one(self, axis: int, *parts: Value) -> Value | None:
        """Two slices of one array, of which the second goes on where the first ends."""
        first, second = (self._maker(x, Slice) for x in parts)
        if not (first and second and first.reads == second.reads):
            return None
        (x,), start = first.reads, first.op.starts[axis]
        middle = start + first.op.shape[axis]
        stop = middle + second.op.shape[axis]
        wanted = [
            Slice.along(x.spec.shape, axis, *ends) for ends in ((start, middle), (middle, stop))
        ]
        if wanted != [first.op, second.op]:
            return None
        return self(Slice.along(x.spec.shape, axis, start, stop), x)

    def _pointwise(self, op: Pointwise, *inputs: Value) -> Value | None:
        return self._ahead_of_reshape(op, inputs) or self._into_bias(op, inputs)

    def _ahead_of_reshape(self, op: Pointwise, inputs: Sequence[Value]) -> Value | None:
        """There it can join the pass that makes one of its operands."""
        shape = op.infer(*(x.spec for x in inputs))[0].shape
        views = (self._maker(x, Reshape, alone=True) for x in inputs if x.spec.shape == shape)
        sources = (view.reads[0] for view in views if view)
        source = next((x for x in sources if self._maker(x, Pointwise | Conv, alone=True)), None)
        if source is None:
            return None
        before, moved = source.spec.shape, []
        for x in inputs:
            if x.spec.shape == shape:
                # Any other array might need a copy to take that shape.
                if len(inputs) > 1 and not (len(before) == 2 and before[1:] == shape[-1:]):
                    return None
                moved.append(self.reshaped(x, before))
            elif x.spec.size == 1:
                moved.append(self.reshaped(x, ()))
            elif x.spec.shape[-1:] == before[-1:] == shape[-1:] == (x.spec.size,):
                moved.append(self.reshaped(x, shape[-1:]))
            else:
                return None
        return self.reshaped(self(op, *moved), shape)

    def _into_bias(self, op: Pointwise, inputs: Sequence[Value]) -> Value | None:
        for y, term in (inputs, inputs[::-1]) if isinstance(op, Add) else ():
            shape, known = y.spec.shape, term.storage and term.spec.dtype == y.spec.dtype
            if known and len(shape) == 2 and term.spec.shape in (shape[1:], (1, shape[1])):
                shift = stored(term).reshape(-1)
                return self._scaled(y, 1, np.ones_like(shift), shift)
        return None

    def _product(self, op: MatMul, a: Value, b: Value) -> Value | None:
        """A dense layer has its weights packed once, and a product in every run."""
        plain = b.storage and len(b.spec.shape) == 2 and not (op.transpose_a or op.summed)
        if not plain or a.storage or {a.spec.dtype, b.spec.dtype} != {FLOAT32} or not b.spec.size:
            return None
        weight = stored(b) if op.transpose_b else stored(b).T
        *rows, depth = a.spec.shape
        dense = Conv(ConvGeometry(Window(*[()] * 7), depth, len(weight)))
        y = self(dense, self.reshaped(a, (math.prod(rows), depth)), constant(weight), None)
        return self.reshaped(y, (*rows, len(weight)))

    def _normalize(self, op: Normalize, x: Value, *others: Any) -> Value | None:
        affine = _affine(op, x, *others)
        return affine and self._scaled(x, op.axes[0], *affine[:2])

    def _scaled(self, x: Value, axis: int, gain: Buffer, shift: Buffer) -> Value | None:
        """x * gain + shift along an axis, if the weights that x comes from can do that."""
        call = self._maker(x, Conv | Add | Reshape | Gather, alone=True)
        if not call:
            return None
        if isinstance(call.op, Conv):
            if axis != 1 or not (weights := _weights(call)):
                return None
            weight, bias = weights
            weight = weight * gain.reshape(-1, *[1] * (weight.ndim - 1))
            return self(call.op, call["x"], *_constants(weight, bias * gain + shift))
        if isinstance(call.op, Add):
            terms = []
            for term, own in zip(call.reads, (shift, 0 * shift), strict=True):
                at = axis - len(x.spec.shape) + len(term.spec.shape)
                whole = at >= 0 and term.spec.shape[at] == len(gain)
                terms.append(self._scaled(term, at, gain, own) if whole else None)
            return self(call.op, *terms) if all(terms) else None
        before = axis_before(call, axis)
        source = None if before is None else self._scaled(call.reads[0], before, gain, shift)
        return source and self(call.op, source, *call.reads[1:])

    def _conv(self, op: Conv, *inputs: Any) -> Value | None:
        return self._after_norm(op, *inputs) or self._after_flatten(op, *inputs)

    def _after_flatten(self, op: Conv, x: Value, weight: Value, bias: Value | None) -> Value | None:
        """The weights take the order that a convolution leaves, so its result needs no copy."""
        view = self._maker(x, Reshape)
        if not view or op.geometry.window.rank or op.geometry.groups > 1 or not weight.storage:
            return None
        (image,), source = view.reads, view.reads[0]
        while call := self._maker(source, Pointwise | Normalize | MaxPool | AvgPool | Concat):
            source = max(call.reads, key=lambda value: len(value.spec.shape))
        shape = image.spec.shape
        if len(shape) < 3 or shape[0] != x.spec.shape[0] or not self._maker(source, Conv):
            return None
        if 1 in (shape[1], math.prod(shape[2:])):
            return None
        turned = np.moveaxis(stored(weight).reshape(-1, *shape[1:]), 1, -1)
        rows = self.reshaped(self.moved(image, 1, len(shape) - 1), x.spec.shape)
        return self(op, rows, constant(turned.reshape(weight.spec.shape)), bias)

    def _after_norm(self, op: Conv, x: Value, *others: Value | None) -> Value | None:
        """A norm that comes before a dense layer goes into its weights too."""
        norm = self._maker(x, Normalize, alone=True)
        if not norm or norm.op.axes != (1,) or not op.geometry.pointwise:
            return None
        affine = _affine(norm.op, *norm.inputs)
        weights = _weights(Call(op, [x, *others], [], self.origin))
        if not affine or not weights or not affine[2] <= _LARGEST_OFFSET:
            return None
        (gain, shift, _), (weight, bias) = affine, weights
        bias = bias + (weight.reshape(len(weight), -1) * shift).sum(1)
        weight = weight * gain.reshape(-1, *[1] * (weight.ndim - 2))
        return self(op, norm["x"], *_constants(weight, bias))


def _affine(
    op: Normalize, x: Value, statistics: Value, scale: Value, shift: Value, mask: Value | None
) -> tuple[Buffer, Buffer, float] | None:
    """The gain and the shift of a norm whose numbers are known, and its greatest offset."""
    known = all(value.storage for value in (statistics, scale, shift))
    if not known or mask or len(op.axes) != 1 or x.spec.dtype != FLOAT32:
        return None
    mean, inverse = stored(statistics)[[MEAN, INVERSE_DEVIATION]]
    with np.errstate(all="ignore"):
        gain = inverse * stored(scale)
        found = gain, stored(shift) - mean * gain, float(abs(mean * inverse).max())
    return found if np.isfinite(found[:2]).all() else None


def _weights(conv: Call) -> tuple[Buffer, Buffer] | None:
    weight, bias = conv["weight"], conv["bias"]
    if not weight.storage or (bias and not bias.storage) or weight.spec.dtype != FLOAT32:
        return None
    return stored(weight), stored(bias) if bias else np.zeros(weight.spec.shape[0], FLOAT32)


def _constants(*arrays: Buffer) -> list[Value]:
    return [constant(array.astype(FLOAT32)) for array in arrays]


def _with_siblings_joined(program: Program) -> Program:
    """Dense layers on the same rows, as for queries, keys and values, become one.

    Only those whose results go on as views do, since the others may have something to fuse with.
    """
    consumers, groups = program.consumers(), defaultdict(list)
    for call in program.calls:
        if type(call.op) is Conv and not call.op.geometry.window.rank and _weights(call):
            readers, geometry = consumers[call.outputs[0]], call.op.geometry
            if readers and geometry.groups == 1 and all(isinstance(x.op, VIEWS) for x in readers):
                groups[call["x"], geometry.algorithm].append(call)
    joined: dict[Call, list[Call]] = {}
    for first, *others in (calls for calls in groups.values() if len(calls) > 1):
        calls: list[Any] = [first, *others]
        weight, bias = map(np.concatenate, zip(*map(_weights, calls), strict=True))
        op = Conv(replace(calls[0].op.geometry, out_channels=len(bias)))
        whole = Call.new(op, [first["x"], *_constants(weight, bias)], first.origin)
        pieces = Concat(1).pieces([call.outputs[0].spec for call in calls])
        for call, piece in zip(calls, pieces, strict=True):
            joined[call] = [Call(piece, whole.outputs, call.outputs, call.origin)]
        joined[first].insert(0, whole)
    return replace(program, calls=[x for call in program.calls for x in joined.get(call, [call])])
