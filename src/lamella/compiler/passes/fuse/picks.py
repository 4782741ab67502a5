"""The rule for the gradient of one pick from each line, such as its maximum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.core.array import Array
from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.expression import Term
from lamella.primitives.gather import Gather
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import reduced_shape

# float32 counts exactly up to here.
_LONGEST_LINE = 2**24


@dataclass(frozen=True)
class Position(Pointwise):
    """An index as a float that counts from the start. Floats are compared a vector at a time."""

    extent: int

    def formula(self, index: Term) -> Term:
        number = index.astype(FLOAT32)
        return ex.where(number < 0, number + self.extent, number)


class WherePicked(Pointwise):
    def formula(self, grad: Term, picked: Term, position: Term) -> Term:
        return ex.where(picked == position, grad, 0)


def spread_picks(edit: Rewriter, scatter: Call, op: Any) -> None:
    """Nothing is added up, so it is a pointwise op, which may go on to fuse."""
    (grad, index, *_), shape, axis = scatter.reads, op.shape, op.gather.picked[0]
    # The forward pass has checked the indices.
    plain = scatter.origin.phase == "backward" and op.gather == Gather.along_axis(len(shape), axis)
    if not plain or scatter.writes_state or grad.spec.dtype != FLOAT32:
        return
    one_each = grad.spec.shape == index.spec.shape == reduced_shape(shape, (axis,))
    if not one_each or not 1 < shape[axis] <= _LONGEST_LINE:
        return
    line = [extent if n == axis else 1 for n, extent in enumerate(shape)]
    positions = Array.owning(np.arange(shape[axis], dtype=FLOAT32).reshape(line))
    picked = Call.new(Position(shape[axis]), [index], scatter.origin)
    inputs = [grad, *picked.outputs, Value(positions.spec, positions.storage)]
    edit.replace_by(scatter, [picked, Call(WherePicked(), inputs, scatter.outputs, scatter.origin)])
