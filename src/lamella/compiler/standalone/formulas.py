"""Writes as ordinary ops the arrays that follow from the free sizes alone."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.constants import Number, Ramp
from lamella.compiler.free_sizes.sizes import Extent, is_free
from lamella.compiler.passes.rows.moves import Builder
from lamella.compiler.program import Value
from lamella.compiler.standalone.counting import Count
from lamella.compiler.standalone.folding import constant
from lamella.core.dtypes import FLOAT64, INT64, Shape
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression, Term
from lamella.primitives.gather import Gather
from lamella.primitives.map import Map

_POWERS: dict[float, Callable[[Term], Term]] = {
    1: lambda n: n,
    -1: lambda n: 1.0 / n,
    0.5: ex.sqrt,
    -0.5: lambda n: 1.0 / ex.sqrt(n),
}


class Formula:
    """Gathers the operands of one Map while its terms are written."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._terms: dict[Value, Term] = {}

    def of(self, value: Value) -> Term:
        return self._terms.setdefault(value, ex.operand(len(self._terms), value.spec.dtype))

    def size(self, extent: Extent) -> Term:
        if isinstance(extent, int):
            return ex.constant(extent, INT64)
        return self.of(self._build.reshaped(self._build(Count(extent, 1)), ()))

    def positions(self, length: Extent, later_axes: int = 0) -> Term:
        shape: Any = (length, *[1] * later_axes)
        return self.of(self._build.reshaped(self._build(Count(0, length)), shape))

    def value(self, term: Term, shape: Shape = ()) -> Value:
        """A Map of just the operands that the term reads."""
        used = {*ex.in_order([term], lambda x: x.args)}
        values = [value for value, own in self._terms.items() if own in used]
        dtypes = [value.spec.dtype for value in values]
        slots = dict(zip(values, ex.operands(dtypes), strict=True))
        if term.code == "operand" and (not shape or math.prod(shape) == values[0].spec.size):
            return self._build.reshaped(values[0], shape or values[0].spec.shape)
        whole = Expression.of([term], [value.spec.dtype for value in self._terms])
        (term,) = whole.on(*(slots.get(value, own) for value, own in self._terms.items()))
        return self._build(Map(Expression.of([term], dtypes), shape=shape), *values)


def ramp(build: Builder, op: Ramp) -> Value:
    formula, rank = Formula(build), len(op.shape)

    numbers = [op.start, *(slope for _, slope in op.slopes)]
    with np.errstate(invalid="ignore"):
        whole = all(x.power == 1 and (x.factor == x.factor.astype(INT64)).all() for x in numbers)
    # The kernel for Maps has no arithmetic in float64.
    dtype = INT64 if whole else FLOAT64

    def number(own: Number) -> Term:
        size = _POWERS[own.power](formula.size(own.size).astype(dtype))
        if own.factor.size == 1:
            return ex.constant(own.factor.item(), dtype) * size
        return formula.of(constant(own.factor.astype(dtype))) * size

    terms = [number(x) * formula.positions(op.shape[n], rank - n - 1) for n, x in op.slopes]
    if op.start.factor.any() or is_free(op.start.size) or not terms:
        terms.insert(0, number(op.start))
    total = reduce(Term.__add__, terms)
    if op.table is None:
        total = total if whole or op.dtype.kind == "f" else ex.floor(total + 0.5)
        return formula.value(total.astype(op.dtype), op.shape)
    places = formula.value(ex.clip(total, 0, op.table.size - 1).astype(INT64), op.shape)
    return build(Gather.of_rows(1, rank), constant(op.table.astype(op.dtype)), places)
