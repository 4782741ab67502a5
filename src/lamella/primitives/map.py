"""`Map`: any number of pointwise ops as one, with a reduction to close each result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import BOOL, FLOAT64, Buffer, DType, Shape
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.op import Copy, Op, Outputs
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression, Term
from lamella.primitives.pointwise import Pointwise, broadcast_shape
from lamella.primitives.reduce import Broadcast, Extremum, Sum, reduced_shape


class Reduction(NamedTuple):
    #: "sum", "max" or "min".
    kind: str
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Map(Op):
    """The outputs of an expression. Its operands broadcast with each other and with `shape`."""

    expression: Expression
    #: Empty, or one for each output, with None for those that keep the whole shape.
    reductions: tuple[Reduction | None, ...] = ()
    shape: Shape = ()
    keeps_layout = True

    @property
    def closings(self) -> tuple[Reduction | None, ...]:
        """For each output, its reduction or None."""
        return self.reductions or (None,) * len(self.expression.outputs)

    def whole_shape(self, *specs: Spec) -> Shape:
        """The shape over which the expression is evaluated."""
        return broadcast_shape(self.name, *specs, Spec(self.shape, BOOL))

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        shape, results = self.whole_shape(*specs), []
        for closing, dtype in zip(self.closings, self.expression.dtypes, strict=True):
            if closing and closing.kind != "sum" and not all(shape[n] for n in closing.axes):
                raise ShapeError(
                    f"{closing.kind} of no elements: shape {shape} is empty along axes "
                    f"{closing.axes}"
                )
            results.append(Spec(reduced_shape(shape, closing.axes) if closing else shape, dtype))
        return results

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        shape = np.broadcast_shapes(self.shape, *(x.shape for x in inputs))
        values = self.expression.evaluate(*inputs)
        if len(out) > 1:  # An input may be the memory of an output, and the value of a later one.
            values = [y.copy() if any(y is x for x in inputs) else y for y in values]
        for target, value, closing in zip(out, values, self.closings, strict=True):
            whole = np.broadcast_to(value, shape)
            if closing is None:
                target[...] = whole
            elif closing.kind == "sum":
                wide = FLOAT64 if whole.dtype.kind == "f" else None
                target[...] = whole.sum(closing.axes, dtype=wide, keepdims=True)
            else:
                target[...] = getattr(whole, closing.kind)(closing.axes, keepdims=True)

    def expand(self, *inputs: Array) -> Sequence[Array]:
        shape, results = self.whole_shape(*(x.spec for x in inputs)), []
        for position, closing in enumerate(self.closings):
            y = call(_Output(self.expression, position), *inputs)
            y = y if y.shape == shape else call(Broadcast(shape), y)
            if closing is not None:
                kind, axes = closing
                y = call(Sum(axes) if kind == "sum" else Extremum(axes, kind == "max"), y)
            results.append(y)
        return results


@dataclass(frozen=True)
class _Output(Pointwise):
    expression_of_all: Expression
    position: int

    @property
    def arity(self) -> int:
        return len(self.expression_of_all.operands)

    def formula(self, *terms: Term) -> Term:
        return self.expression_of_all.on(*terms)[self.position]


@cache
def _cast(source: DType, target: DType) -> Expression:
    return Expression.of([ex.operand(0, source).astype(target)], [source])


def expression_of(op: Op, dtypes: tuple[DType, ...]) -> Expression | None:
    """What an op computes for each element of operands of these types, if it is pointwise.

    The shape of a `Broadcast` or a `Map`, and the reductions of a `Map`, are no part of that.
    """
    if isinstance(op, Pointwise):
        return op.expression(dtypes)
    if isinstance(op, Map):
        return op.expression
    if isinstance(op, Copy | Broadcast):
        return _cast(dtypes[0], op.dtype if isinstance(op, Copy) else dtypes[0])
    return None


def as_map(op: Op, specs: Sequence[Spec]) -> Map | None:
    """The same computation as a Map, for a pointwise op, a cast, a broadcast or a reduction."""
    if isinstance(op, Map):
        return op
    if isinstance(op, Sum | Extremum):
        kind = "sum" if isinstance(op, Sum) else "max" if op.largest else "min"
        return Map(_cast(specs[0].dtype, op.infer(*specs)[0].dtype), (Reduction(kind, op.axes),))
    expression = expression_of(op, tuple([spec.dtype for spec in specs]))
    if expression is None:
        return None
    return Map(expression, shape=op.shape if isinstance(op, Broadcast) else ())
