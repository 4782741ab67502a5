"""Ops that keep only the real steps of a padded batch, or the pairs of them, as rows.

A mask is boolean (batch, steps), and a *slot* is a position in it, counted through the batch. The
number of rows is a setting, which must be enough. The rows after the real ones are spare.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import BOOL, INT64, Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs


@dataclass(frozen=True)
class RealSteps(Op):
    """mask: which rows are real, each row's slot and sample, and each slot's row. None is -1."""

    count: int

    def infer(self, mask: Spec) -> Sequence[Spec]:
        column = Spec((self.count, 1), INT64)
        return [Spec((self.count,), BOOL), column, column, Spec(mask.shape, INT64)]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        real, slots, samples, places = out
        found = np.flatnonzero(mask)
        real[...] = np.arange(self.count) < len(found)
        slots[...] = samples[...] = places[...] = -1
        slots[real, 0], samples[real, 0] = found, found // max(mask.shape[1], 1)
        places[mask] = np.arange(len(found))


@dataclass(frozen=True)
class RealPairs(Op):
    """mask: a row for every two real steps of a sample, and for each with itself.

    It gives which rows are real; the slots of their first and of their second steps, or 0; their
    one or two cells of (batch, steps, steps), or -1; and the row of each cell, or -1.
    """

    count: int

    def infer(self, mask: Spec) -> Sequence[Spec]:
        ends, cells = Spec((self.count,), INT64), Spec((self.count, 2), INT64)
        places = Spec((*mask.shape, mask.shape[1]), INT64)
        return [Spec((self.count,), BOOL), ends, ends, cells, places]

    def compute(self, out: Outputs, mask: Buffer) -> None:
        real, firsts, seconds, cells, places = out
        length = mask.shape[1]
        sample, i, j = np.nonzero(np.triu(mask[:, :, None] & mask[:, None]))
        real[...] = np.arange(self.count) < len(sample)
        firsts[...] = seconds[...] = 0
        cells[...] = places[...] = -1
        firsts[real], seconds[real] = sample * length + i, sample * length + j
        cells[real, 0] = firsts[real] * length + j
        cells[real, 1] = np.where(i == j, -1, seconds[real] * length + i)
        places[sample, i, j] = places[sample, j, i] = np.arange(len(sample))


@dataclass(frozen=True)
class SumRows(Op):
    """Each row of the result is the sum of the rows of x, (rows, width), that `lists` has for it.

    `lists` is (rows of the result, terms), with -1 for no term. `uses` says the same from the other
    side, (rows of x, any), so the gradient is this op with the two exchanged, and needs no scatter.
    """

    operands = ("x", "lists", "uses")
    needs_inputs = {0: (1, 2)}

    def infer(self, x: Spec, lists: Spec, uses: Spec) -> Sequence[Spec]:
        return [Spec((lists.shape[0], x.shape[1]), x.dtype)]

    def compute(self, out: Outputs, x: Buffer, lists: Buffer, uses: Buffer) -> None:
        out[0][...] = np.where(lists[..., None] < 0, 0, x[lists]).sum(1)

    def gradient(self, step: Backward) -> Gradients:
        return [call(self, step.grad, step.inputs[2], step.inputs[1])]
