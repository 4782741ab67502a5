"""The ops by which a training step is taken whole or not at all.

A *verdict* is a float64 number that is handed from check to check. While all is well it is the
limit that magnitudes must stay below, which may be infinite. The first check that fails makes it
minus its own `place`. NaN is below no limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.op import Copy, Op, Outputs

VERDICT = Spec((), FLOAT64)


@dataclass(frozen=True)
class Check(Op):
    """Its last input is the verdict, and its output the next one."""

    place: int

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [VERDICT]

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        verdict = float(inputs[-1])
        out[0][...] = verdict if verdict <= 0 or self.passes(verdict, *inputs[:-1]) else -self.place

    def passes(self, limit: float, *inputs: Buffer) -> bool:
        return all(below(values, limit) for values in inputs)


class CheckValues(Check):
    """(x, verdict)"""


class Backup(Copy):
    """A copy of an array that is about to be written, for `Restore`."""


@dataclass(frozen=True)
class Restore(Op):
    """(x, backup, verdict): x, or its backup if the verdict is bad."""

    def compute(self, out: Outputs, x: Buffer, backup: Buffer, verdict: Buffer) -> None:
        out[0][...] = x if verdict > 0 else backup


def below(values: Buffer, limit: float) -> bool:
    return float(np.abs(values).max(initial=0)) < limit
