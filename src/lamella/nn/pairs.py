"""The pairs of a sample's steps as the rows of a matrix, for a function that is symmetric."""

from collections.abc import Sequence

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.nn.masks import Mask


class Pairs:
    """A row for every two slots of a sample, in either order."""

    def __init__(self, x: Variable, real: Variable | None) -> None:
        batch, _, length = x.shape
        self._shape = (batch, length, length)
        position = ops.cumsum(ops.broadcast_to(Variable(1, dtype=x.dtype), (batch, length)), 1)
        first, second = self.ends(position)
        self._once = first <= second
        if real is not None:
            self._once = self._once & real[:, :, None] & real[:, None]
        #: The rows that count, (rows,): one for each pair of real steps, and each step with itself.
        self.mask = self._once.reshape(self._once.size)

    def ends(self, values: Variable) -> tuple[Variable, Variable]:
        """From (batch, steps), the values at both ends of each pair, for pointwise ops."""
        return values[:, :, None], values[:, None]

    def stacked(self, features: Sequence[Variable]) -> Variable:
        """The rows, from pointwise functions of `ends`."""
        return ops.stack(features, 3).reshape(self.mask.size, len(features))

    def matrices(self, rows: Variable) -> Variable:
        """(batch, features, steps, steps), symmetric, with zeros in the padding."""
        half = rows.reshape(*self._shape, rows.shape[1]).transpose(0, 3, 1, 2)
        once = self._once[:, None]
        return ops.where(once, half, ops.where(once, half, 0).transpose(0, 1, 3, 2))


def pairs_for(x: Variable, mask: Mask | None, cost: int) -> Pairs:
    """Those of a sequence, for a layer that makes `cost` multiplications for each."""
    return Pairs(x, mask and mask.values)
