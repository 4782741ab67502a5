"""Looking rows of a table up by their ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, INT64, Buffer, Shape
from lamella.core.errors import IndexingError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs


def checked_ids(ids: Buffer, count: int) -> Buffer:
    valid = (ids >= 0) & (ids < count) & (ids % 1 == 0)
    if not valid.all():
        place = tuple(np.argwhere(~valid)[0])
        raise IndexingError(
            f"an embedding of {count} rows takes whole numbers from 0 to "
            f"{count - 1} as ids, got {ids[place]} in sample {place[0]} of the batch; "
            "ids must not be rescaled, and the count must be above the largest"
        )
    return ids.astype(INT64)


@dataclass(frozen=True)
class Lookup(Op):
    """(ids, table): ids (batch, *space) and a table (count, features) to (batch, features, *space).

    The ids may be floats, as all of a model's inputs are. They get no gradient.
    """

    needs_inputs = {1: (0,)}

    def infer(self, ids: Spec, table: Spec) -> Sequence[Spec]:
        return [Spec((ids.shape[0], table.shape[1], *ids.shape[1:]), table.dtype)]

    def compute(self, out: Outputs, ids: Buffer, table: Buffer) -> None:
        out[0][...] = np.moveaxis(table[checked_ids(ids, len(table))], -1, 1)

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        return None if operand else axis and axis + 1

    def gradient(self, step: Backward) -> Gradients:
        if not step.wanted[1]:
            return []
        return [None, call(LookupGradient(step.specs[1].shape[0]), step.grad, step.inputs[0])]


@dataclass(frozen=True)
class LookupGradient(Op):
    """(grad, ids): the gradient of a table of `count` rows."""

    count: int

    def infer(self, grad: Spec, ids: Spec) -> Sequence[Spec]:
        return [Spec((self.count, grad.shape[1]), grad.dtype)]

    def compute(self, out: Outputs, grad: Buffer, ids: Buffer) -> None:
        rows, slots = np.unique(ids.astype(INT64).ravel(), return_inverse=True)
        sums = np.empty((grad.shape[1], rows.size), FLOAT64)
        for feature, total in enumerate(sums):  # np.add.at is many times slower on whole rows.
            total[...] = np.bincount(slots, grad[:, feature].ravel(), rows.size)
        out[0].fill(0)
        out[0][rows] = sums.T
