"""The positions of the largest values along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import INT64, Buffer
from lamella.core.op import Op, Outputs
from lamella.primitives.movement import resized


@dataclass(frozen=True)
class TopPositions(Op):
    """Those of the k largest, in falling order. NaN is above all, and a tie goes to the first."""

    axis: int
    k: int

    def infer(self, x: Spec) -> Sequence[Spec]:
        return [Spec(resized(x, self.axis, self.k).shape, INT64)]

    def compute(self, out: Outputs, x: Buffer) -> None:
        # NumPy only sorts upwards. Negating would not do for NaN or for unsigned integers.
        rising = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
        out[0][...] = x.shape[self.axis] - 1 - rising.take(-1 - np.arange(self.k), self.axis)

    def mixes(self, axis: int) -> bool:
        return axis == self.axis
