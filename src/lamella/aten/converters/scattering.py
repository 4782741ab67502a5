"""Writing, adding and reducing values into the places that indices give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.aten.converters.arithmetic import add, scaled
from lamella.aten.converters.comparisons import masked_fill, where
from lamella.aten.converters.copies import with_slice
from lamella.aten.converters.indexing import checked_positions, corner, picking, picking_along
from lamella.aten.converters.views import flattened, narrowed, reshaped
from lamella.aten.formulas import evaluated, formula_op, sloped
from lamella.aten.recipes import unexpanded
from lamella.aten.table import converts, prefer, require
from lamella.aten.values import (
    Operand,
    axis_of,
    broadcast,
    constant,
    expanded,
    filled,
    positions,
    require_floats,
    typed,
)
from lamella.autograd.variable import Variable, apply
from lamella.core.array import Array, Spec
from lamella.core.composite import Composite
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, LARGEST_EXACT_IN_FLOAT32, Shape
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.gather import Gather, Role, ScatterAdd, ScatterMax
from lamella.primitives.segments import Reaches, WhereReached

# Finding the last value for each place takes two passes over all places, which PyTorch does not.
_MOST_SLOTS = 2**17


class _Places:
    """Where in a shape each value goes: to where `gather` would take it from."""

    def __init__(self, gather: Gather, shape: Shape, indices: Sequence[Variable]) -> None:
        self.gather, self.shape, self.indices = gather, shape, indices
        specs = [index.data.spec for index in indices]
        #: The shape of the values.
        self.picks = gather.infer(Spec(shape, FLOAT32), *specs)[0].shape
        # The two shapes with 1 along the axes on which no index changes.
        self._rows = np.broadcast_shapes(*(gather.spread(spec.shape) for spec in specs))
        pairs = zip(gather.axes, shape, strict=True)
        self._slots = tuple(n if own is None else self._rows[own] for own, n in pairs)

    def sums(self, values: Variable) -> Variable:
        return apply(ScatterAdd(self.gather, self.shape), values, *self.indices)

    def counts(self) -> Variable:
        """How many values meet in each place. It broadcasts to the shape."""
        ones = filled(self._rows, 1, FLOAT32)
        return apply(ScatterAdd(self.gather, self._slots), ones, *self.indices)

    def last(self, values: Variable) -> tuple[Variable, Variable]:
        """Whether a place gets any value, and the last that it gets."""
        prefer(math.prod(self._slots) <= _MOST_SLOTS, "writing many single elements is slow")
        # The values are numbered along the axes that only they have, and the largest number wins.
        line = [1 if axis in self.gather.axes else n for axis, n in enumerate(self.picks)]
        exact = FLOAT32 if math.prod(line) <= LARGEST_EXACT_IN_FLOAT32 else FLOAT64
        numbers = constant(np.arange(1, math.prod(line) + 1).reshape(line), exact)
        spread = broadcast(numbers, self._rows)
        winners = apply(ScatterMax(self.gather, self._slots), spread, *self.indices)
        wins = apply(self.gather, winners, *self.indices) == numbers
        terms = typed(values, FLOAT32) if values.dtype.itemsize < 4 else values
        return winners > 0, typed(self.sums(evaluated(_winning, terms, wins)), values.dtype)


def _winning(value: Term, wins: Term) -> Term:
    """As in PyTorch, a value that is overwritten has a gradient all the same."""
    return sloped(ex.where(wins, value, 0), value, lambda change, y, x: change)


def _larger(own: Term, largest: Term, counts: Term, include_own: float) -> Term:
    return ex.where(counts > 0, ex.maximum(own, largest) if include_own else largest, own)


def _share(grad: Term, ties: Term, own_reaches: Term) -> Term:
    return grad / (ties + own_reaches)


def _own_share(share: Term, own_reaches: Term, counts: Term, include_own: float) -> Term:
    shared = ex.where(own_reaches != 0, share, 0)
    return shared if include_own else ex.where(counts > 0, 0, shared)


@dataclass(frozen=True)
class _Largest(Composite):
    """(x, values, counts, *indices). PyTorch counts x among the ties even if it takes no part."""

    gather: Gather
    include_own: bool
    needs_outputs = (0,)
    closed_gradient = True

    @property
    def needs_inputs(self) -> Any:  # type: ignore[override]
        return dict.fromkeys((0, 1), tuple(range(3 + len(self.gather.picked))))

    def expand(self, x: Array, values: Array, counts: Array, *indices: Array) -> Sequence[Array]:
        largest = call(ScatterMax(self.gather, x.shape), values, *indices)
        return [call(formula_op(_larger, 3, (self.include_own,)), x, largest, counts)]

    def gradient(self, step: Backward) -> Gradients:
        x, values, counts, *indices = (step.inputs[slot] for slot in range(len(step.specs)))
        own_reaches = call(Reaches(), x, step.outputs[0])
        reached = call(Reaches(), values, call(self.gather, step.outputs[0], *indices))
        ties = call(ScatterAdd(self.gather, x.shape), reached, *indices)
        share = call(formula_op(_share, 3, ()), step.grad, ties, own_reaches)
        own = call(formula_op(_own_share, 3, (self.include_own,)), share, own_reaches, counts)
        return [own, call(WhereReached(), reached, call(self.gather, share, *indices))]


def _combined(x: Variable, places: _Places, given: Operand, how: str, with_own: bool = True) -> Any:
    """`how` is "put", or a reduction of the values that meet, perhaps with x's own."""
    if not math.prod(places.picks):
        return x
    given = typed(given, x.dtype)
    if how == "put" and given.size == 1 and not given.requires_grad:
        return masked_fill(x, places.counts() > 0, given.reshape(()))
    values = broadcast(given, places.picks)
    if how == "put":
        return where(*places.last(values), x)
    if how in ("amax", "amin"):
        require_floats(x)
        sign = 1 if how == "amax" else -1
        operands = scaled(x, sign), scaled(values, sign), places.counts(), *places.indices
        return scaled(expanded(_Largest(places.gather, with_own), *operands)[0], sign)
    require(how in ("sum", "add", "mean"), f"Lamella does not scatter by {how}")
    total = add(x if with_own else masked_fill(x, places.counts() > 0, 0), places.sums(values))
    if how != "mean":
        return total
    require_floats(x)
    counts = typed(places.counts(), x.dtype)
    return total / (counts + 1 if with_own else counts.clip(1))


@converts("index_put", "_unsafe_index_put")
def _put(x: Variable, indices: Sequence[Any], values: Variable, accumulate: bool) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == BOOL:
        ((axis, mask),) = given
        # The values must be the same for each place of the mask, whose count is not known.
        after = x.ndim - axis - mask.ndim
        row = values.shape[max(values.ndim - after, 0) :]
        require(math.prod(row) == values.size, "the count of the values depends on those of a mask")
        values, mask = typed(values, x.dtype).reshape(row), mask.reshape(mask.shape + (1,) * after)
        return where(mask, add(x, values) if accumulate else values, x)
    gather, arrays = picking(x.ndim, indices)
    values = reshaped(values, values.shape[max(values.ndim - gather.ndim, 0) :])
    return _combined(x, _Places(gather, x.shape, arrays), values, "sum" if accumulate else "put")


@converts("index_reduce")
def _along(x: Variable, dim: int, index: Variable, values: Operand, *how: Any) -> Any:
    lines = reshaped(x, x.shape or (1,))
    gather = picking_along(lines.ndim, axis_of(dim, x.ndim))
    places = _Places(gather, lines.shape, [reshaped(index, [index.size])])
    return reshaped(_combined(lines, places, values, *how), x.shape)


@converts("index_add")
def _index_add(x: Variable, dim: int, index: Variable, values: Variable, alpha: float) -> Any:
    return _along(x, dim, index, scaled(values, alpha), "sum")


@converts("index_copy")
def _index_copy(x: Variable, dim: int, index: Variable, values: Variable) -> Any:
    return _along(x, dim, index, values, "put")


@converts("index_fill.int_Scalar", "index_fill.int_Tensor")
def _index_fill(x: Variable, dim: int, index: Variable, value: Operand) -> Any:
    lines = reshaped(x, x.shape or (1,))
    key = [None] * axis_of(dim, x.ndim) + [reshaped(index, [index.size])]
    gather, indices = picking(lines.ndim, key)
    chosen = _Places(gather, lines.shape, indices).counts() > 0
    return reshaped(masked_fill(lines, chosen, value), x.shape)


@converts(
    "scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_reduce.two"
)
def _scatter(
    x: Variable, dim: int, index: Variable, values: Operand, how: str = "put", with_own: bool = True
) -> Any:
    if not index.size:
        return x
    axis, whole = axis_of(dim, x.ndim), reshaped(x, x.shape or (1,))
    index = reshaped(index, index.shape or (1,))
    part = corner(whole, index.shape, but=axis)
    if isinstance(values, Variable):
        values = corner(reshaped(values, values.shape or (1,)), index.shape)
    if how == "put" and index.shape[axis] == 1:
        # Nothing can meet, as when labels are made one-hot, and so one comparison does it.
        extent = part.shape[axis]
        chosen = checked_positions(index, extent, "an index") == positions(extent, axis, index.ndim)
        result = masked_fill(part, chosen, values)
    else:
        # Indices that were expanded along the features move whole rows, which is much faster.
        rows = unexpanded(index) if unexpanded(index).shape[axis] == index.shape[axis] else index
        gather = Gather.along_axis(index.ndim, axis, Role.POSITION)
        result = _combined(part, _Places(gather, part.shape, [rows]), values, how, with_own)
    return reshaped(_with_corner(whole, result, 0), x.shape)


converts("scatter_add")(lambda x, dim, index, values: _scatter(x, dim, index, values, "sum"))


@converts("max_unpool2d", "max_unpool3d")
def _unpooled(x: Variable, places: Variable, size: Sequence[int], *window: Any) -> Any:
    lead = x.shape[: -len(size)]
    zeros = filled((*lead, math.prod(size)), 0, x.dtype)
    index, values = (flattened(each, len(lead), -1) for each in (places, x))
    return _scatter(zeros, -1, index, values).reshape(*lead, *size)


@converts("masked_scatter")
def _in_turn(x: Variable, mask: Variable, values: Variable) -> Variable:
    """The places where the mask holds take the values one after another."""
    require(values.size, "there are no values")
    shape = np.broadcast_shapes(x.shape, mask.shape)
    flags = reshaped(broadcast(mask, shape), [math.prod(shape)])
    turns = (flags.cumsum(0) - 1).clip(0)
    picks = apply(picking_along(1, 0), reshaped(values, [values.size]), turns)
    return where(mask, picks.reshape(shape), x)


def _with_corner(x: Variable, part: Variable, axis: int) -> Variable:
    """x with its first elements replaced. The two agree in shape before `axis`."""
    if part.shape == x.shape:
        return part
    extent = part.shape[axis]
    return with_slice(
        x, _with_corner(narrowed(x, axis, 0, extent), part, axis + 1), axis, 0, extent
    )
