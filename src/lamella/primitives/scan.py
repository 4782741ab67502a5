"""Running sums along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs


@dataclass(frozen=True)
class CumulativeSum(Op):
    """Each element plus all before it or, with `reverse`, after it. Floats add up in float64."""

    axis: int
    reverse: bool = False
    keeps_layout = True

    def mixes(self, axis: int) -> bool:
        return axis == self.axis

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [x]

    def compute(self, out: Outputs, x: Buffer) -> None:
        result, given = (np.flip(a, self.axis) if self.reverse else a for a in (out[0], x))
        result[...] = given.cumsum(self.axis, FLOAT64 if x.dtype.kind == "f" else x.dtype)

    def gradient(self, step: Backward) -> Gradients:
        return [call(CumulativeSum(self.axis, not self.reverse), step.grad)]
