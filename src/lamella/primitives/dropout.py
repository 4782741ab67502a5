"""Dropout, whose mask is a function of a key and of each element's row-major index."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core import random
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, Buffer, Shape
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs

#: The probability and the two 32-bit halves of the key, all exact in float64.
DRAW = Spec((3,), FLOAT64)


def next_draw(probability: float) -> tuple[float, int, int]:
    key = random.next_key()
    return probability, key & 0xFFFFFFFF, key >> 32


@dataclass(frozen=True)
class Dropout(Op):
    """(x, draw): zero with probability p, else x / (1 - p). The gradient draws the mask again."""

    #: If x is part of a larger array: the shape of that, and the positions of x along each axis.
    whole: Shape | None = None
    part: tuple[Sequence[int], ...] = ()
    needs_inputs = {0: (1,)}
    keeps_layout = True

    def compute(self, out: Outputs, x: Buffer, draw: Buffer) -> None:
        probability = float(draw[0])
        bits = random.threefry((int(draw[1]), int(draw[2])), self._indices(x.size))
        kept = (bits >> 8) >= int(probability * 2**24)
        gain = 1 / (1 - probability) if probability < 1 else 0.0
        out[0][...] = np.where(kept.reshape(x.shape), x * gain, 0)

    def _indices(self, count: int) -> Buffer:
        if not self.whole:
            return np.arange(count, dtype=np.uint64)
        cells = np.ix_(*(np.array(positions, int) for positions in self.part))
        return np.ravel(np.ravel_multi_index(cells, self.whole)).astype(np.uint64)

    def gradient(self, step: Backward) -> Gradients:
        return [call(self, step.grad, step.inputs[1])]
