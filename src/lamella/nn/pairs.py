"""The pairs of a sample's steps as the rows of a matrix, for a function that is symmetric."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply_all
from lamella.core.dtypes import BOOL, INT64, Buffer
from lamella.core.recording import is_for_one_sample
from lamella.nn.masks import Mask
from lamella.nn.rows import rows_in, share_needed, share_of, sum_rows
from lamella.primitives import real_rows

# Fewer than the steps have: a plan is made for each combination, and pairs are the lesser cost.
_PARTS = 8


class AllPairs:
    """A row for every two steps of a sample in either order, real or not."""

    def __init__(self, x: Variable, mask: Mask | None) -> None:
        batch, _, length = x.shape
        self._shape = (batch, length, length)
        position = ops.cumsum(ops.broadcast_to(Variable(1, dtype=x.dtype), (batch, length)), 1)
        first, second = self.ends(position)
        self._once = first <= second
        if mask is not None:
            self._once = self._once & mask.values[:, :, None] & mask.values[:, None]
        #: The rows that count, (rows,): one for each pair of real steps, and each step with itself.
        self.mask: Any = self._once.reshape(self._once.size)
        #: Those of them that join two different steps.
        self.distinct = (self._once & (first < second)).reshape(self._once.size)

    def ends(self, values: Variable) -> tuple[Variable, Variable]:
        """From (batch, steps, ...), the values at both ends of each pair, for pointwise ops."""
        return values[:, :, None], values[:, None]

    def stacked(self, features: Sequence[Variable]) -> Variable:
        """The rows, from pointwise functions of `ends`."""
        return ops.stack(features, 3).reshape(self.mask.size, len(features))

    def take(self, values: Variable) -> Variable:
        """The rows, from a pointwise function of the `ends` of (batch, steps, features)."""
        return values.reshape(self.mask.size, values.shape[-1])

    def totals(self, rows: Variable) -> Variable:
        """(batch, steps, features): the sum over each step's pairs with the others."""
        cells = ops.where(self.distinct[:, None], rows, 0).reshape(*self._shape, rows.shape[1])
        return cells.sum(1) + cells.sum(2)

    def matrices(self, rows: Variable) -> Variable:
        """(batch, features, steps, steps), symmetric, with zeros in the padding."""
        half = rows.reshape(*self._shape, rows.shape[1]).transpose(0, 3, 1, 2)
        once = self._once[:, None]
        return ops.where(once, half, ops.where(once, half, 0).transpose(0, 1, 3, 2))


class EveryPair(AllPairs):
    """For a sample with no padding. Each pair counts in both orders, which takes fewest calls."""

    def __init__(self, x: Variable) -> None:
        batch, _, length = x.shape
        self._shape = (batch, length, length)
        first, second = self.ends(Variable(np.arange(length)[None], dtype=INT64))
        self._apart = ops.broadcast_to(first != second, self._shape)
        self.mask, self.distinct = None, self._apart.reshape(self._apart.size)

    def stacked(self, features: Sequence[Variable]) -> Variable:
        """Each feature is then written with no gaps."""
        return ops.stack(features, 0).reshape(len(features), self._apart.size).transpose(1, 0)

    def take(self, values: Variable) -> Variable:
        return values.reshape(self._apart.size, values.shape[-1])

    def totals(self, rows: Variable) -> Variable:
        cells = rows.reshape(*self._shape, rows.shape[1])
        return ops.where(self._apart[..., None], cells, 0).sum(2)


class EachPairOnce(EveryPair):
    """For `matrices` of such a sample. Pointwise ops run on both orders, and layers on one."""

    def __init__(self, x: Variable) -> None:
        super().__init__(x)
        batch, length, _ = self._shape
        real = ops.broadcast_to(Variable(True, dtype=BOOL), (batch, length))
        tables = apply_all(real_rows.RealPairs(batch * _pairs_among(length)), real)
        self._cells, self._places = tables[3][:, 0], tables[4]

    def stacked(self, features: Sequence[Variable]) -> Variable:
        return super().stacked(features)[self._cells]

    def matrices(self, rows: Variable) -> Variable:
        return rows[self._places].transpose(0, 3, 1, 2)


class RealPairs:
    """As `AllPairs`, but with only the rows that count, and spare ones to make up `count`."""

    def __init__(self, mask: Mask, count: int) -> None:
        tables = apply_all(real_rows.RealPairs(count), mask.values)
        self.mask, self._firsts, self._seconds, self._cells, self._places = tables
        self.distinct = self._firsts != self._seconds

    def ends(self, values: Variable) -> tuple[Variable, Variable]:
        slots = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
        return slots[self._firsts], slots[self._seconds]

    def stacked(self, features: Sequence[Variable]) -> Variable:
        return ops.stack(features, 1)

    def take(self, values: Variable) -> Variable:
        return values

    def totals(self, rows: Variable) -> Variable:
        batch, length, _ = self._places.shape
        rows = ops.where(self.distinct[:, None], rows, 0)
        ends = (self._firsts, self._seconds)
        first, second = (ops.segment_sum(rows, slots, batch * length) for slots in ends)
        return (first + second).reshape(batch, length, rows.shape[1])

    def matrices(self, rows: Variable) -> Variable:
        cells = sum_rows(rows, self._places.reshape(self._places.size, 1), self._cells)
        return cells.reshape(*self._places.shape, rows.shape[1]).transpose(0, 3, 1, 2)


def pairs_for(
    x: Variable, mask: Mask | None, cost: int, *, for_matrices: bool = False
) -> AllPairs | RealPairs:
    """Those of a sequence, for a layer that makes `cost` multiplications for each."""
    if mask is None and is_for_one_sample():
        return EachPairOnce(x) if for_matrices else EveryPair(x)
    batch, _, length = x.shape
    share = mask and share_needed(mask, batch * length**2 * cost, _share_of_pairs)
    if not (mask and share):
        return AllPairs(x, mask)
    return RealPairs(mask, rows_in(share, batch * _pairs_among(length)))


def _share_of_pairs(mask: Buffer) -> int:
    most = len(mask) * _pairs_among(mask.shape[1])
    return share_of(int(_pairs_among(mask.sum(1)).sum()), most, _PARTS, len(mask))


def _pairs_among(count: Any) -> Any:
    return count * (count + 1) // 2
