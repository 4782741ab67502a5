"""The steps of a padded batch as the rows of a matrix, for layers that act on each by itself."""

import math

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.nn.masking import with_mask
from lamella.nn.masks import Mask


class Rows:
    """A row for every slot of a batch, real or not. The slots are (batch, steps)."""

    def __init__(self, slots: tuple[int, ...], real: Variable | None) -> None:
        self.slots, self.real = slots, real
        self.count = math.prod(slots)
        #: Which rows are real, (rows,). The others are finite, and must reach no result.
        self.mask = None if real is None else real.reshape(self.count)

    def of(self, x: Variable) -> Variable:
        """From a sequence, (batch, features, steps), whose padding may hold anything."""
        x = with_mask(x, None).transpose(0, 2, 1)
        return self.take(x if self.real is None else ops.where(self.real[:, :, None], x, 0))

    def sequence(self, rows: Variable) -> Variable:
        """Undoes `of`."""
        return self.spread(rows).transpose(0, 2, 1)

    def take(self, x: Variable) -> Variable:
        """(*slots, features) to (rows, features)."""
        return x.reshape(self.count, x.shape[-1])

    def spread(self, rows: Variable) -> Variable:
        """(rows, features) to (*slots, features)."""
        return with_mask(rows, None).reshape(*self.slots, rows.shape[1])

    def neighbours(self, rows: Variable, steps: Variable) -> tuple[Variable, Variable]:
        """For each row the rows at k steps of its sample, (rows, k, features), and which are there.

        `steps` is (batch, steps, k), with -1 for none.
        """
        batch, length, k = steps.shape
        chosen = ops.where(steps < 0, 0, steps).reshape(batch, length * k, 1)
        found = ops.take_along_axis(self.spread(rows), chosen, 1)
        return found.reshape(self.count, k, rows.shape[1]), self.take(steps >= 0)


def rows_for(x: Variable, mask: Mask | None, cost: int) -> Rows:
    """Those of a sequence, for a layer that makes `cost` multiplications for each."""
    return Rows((len(x), x.shape[2]), mask and mask.values)
