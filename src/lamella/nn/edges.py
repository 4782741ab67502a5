"""The edges from each row of a batch of sets to its neighbours, as the rows of another matrix."""

from dataclasses import dataclass

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply_all
from lamella.core.dtypes import Buffer
from lamella.core.recording import is_for_one_sample
from lamella.nn.masks import Mask
from lamella.nn.rows import (
    WHOLE,
    RealRows,
    Rows,
    or_first,
    rows_in,
    share_needed,
    share_of,
    sum_rows,
)
from lamella.primitives.real_rows import RealSteps

# In sets that are larger than k, all edges are real, and so only the whole occurs.
_PARTS = 4


class AllEdges:
    """k edges for each row. `steps` has their ends, (batch, steps, k), with -1 for none."""

    def __init__(self, rows: Rows, steps: Variable) -> None:
        self._rows, self._steps = rows, steps
        self._real = rows.take(steps >= 0)

    @property
    def mask(self) -> Variable | None:
        """Which edges are real, (edges,), unless all are."""
        return self._real.reshape(self._real.size)

    def sum_of_ends(self, own: Variable, other: Variable) -> Variable:
        """For each edge, its own row of one matrix plus its neighbour's row of another."""
        edges = own[:, None] + self._at_neighbours(other).reshape(*self._real.shape, own.shape[1])
        return edges.reshape(self._real.size, own.shape[1])

    def mean(self, edges: Variable) -> Variable:
        """For each row, over its real edges. The others must be zero."""
        counts = self._real.astype(edges.dtype).sum(1, keepdims=True)
        return self._total(edges) / ops.maximum(counts, 1)

    def _at_neighbours(self, rows: Variable) -> Variable:
        batch, length, k = self._steps.shape
        chosen = self._chosen().reshape(batch, length * k, 1)
        return ops.take_along_axis(self._rows.spread(rows), chosen, 1)

    def _chosen(self) -> Variable:
        return or_first(self._steps)

    def _total(self, edges: Variable) -> Variable:
        return edges.reshape(*self._real.shape, edges.shape[1]).sum(1)


class FullEdges(AllEdges):
    """The same where each row has k neighbours."""

    def __init__(self, rows: Rows, steps: Variable) -> None:
        self._rows, self._steps, self._real = rows, steps, rows.take(steps)

    @property
    def mask(self) -> None:
        return None

    def mean(self, edges: Variable) -> Variable:
        count = Variable(self._real.shape[1], dtype=edges.dtype)
        return self._total(edges) / ops.maximum(count, 1)

    def _chosen(self) -> Variable:
        return self._steps


class EdgesOfRealRows(AllEdges):
    """The same for rows that leave the padding out."""

    def __init__(self, rows: RealRows, steps: Variable) -> None:
        self._ends, self._real = rows.rows_at(steps)

    def _at_neighbours(self, rows: Variable) -> Variable:
        return rows[self._ends]


class RealEdges(EdgesOfRealRows):
    """Only the real edges, and spare ones to make up `count`."""

    def __init__(self, rows: RealRows, steps: Variable, count: int) -> None:
        super().__init__(rows, steps)
        self._kept, slots, self._owners, self._places = apply_all(RealSteps(count), self._real)
        self._ends = self._ends.reshape(self._ends.size)[or_first(slots[:, 0])]

    @property
    def mask(self) -> Variable:
        return self._kept

    def sum_of_ends(self, own: Variable, other: Variable) -> Variable:
        return sum_rows(own, self._owners, self._places) + self._at_neighbours(other)

    def _total(self, edges: Variable) -> Variable:
        return sum_rows(edges, self._places, self._owners)


def edges_for(rows: Rows, mask: Mask | None, steps: Variable, cost: int) -> AllEdges:
    """Those to these neighbours, for a layer that makes `cost` multiplications for each."""
    k = steps.shape[2]
    if mask is None and is_for_one_sample():
        return FullEdges(rows, steps)
    share = mask and share_needed(mask, steps.size * cost, _ShareOfEdges(k))
    if not isinstance(rows, RealRows):
        return AllEdges(rows, steps)
    if not share or share == WHOLE:
        return EdgesOfRealRows(rows, steps)
    return RealEdges(rows, steps, rows_in(share, len(rows.mask) * k))


@dataclass(frozen=True)
class _ShareOfEdges:
    """Of k for each real step."""

    k: int

    def __call__(self, mask: Buffer) -> int:
        lengths = mask.sum(1)
        real = lengths * np.minimum(lengths - 1, self.k)
        return share_of(int(real.sum()), max(int(lengths.sum()) * self.k, 1), _PARTS, len(mask))
