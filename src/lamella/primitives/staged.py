"""A product or a convolution that has a pointwise expression as its last stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.op import Op, Outputs
from lamella.primitives.expression import Expression
from lamella.primitives.fused import FusedConv
from lamella.primitives.map import Map
from lamella.primitives.matmul import MatMul


@dataclass(frozen=True)
class Staged(Op):
    """The inputs are those of `first`, and then the stage's from its second on.

    The stage's first operand is the result of `first`, to whose shape all the others broadcast.
    """

    first: MatMul | FusedConv
    stage: Expression
    #: Whether that result is an output too, before the stage's.
    keeps: bool

    def split(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        """Those of `first`, and the others."""
        count = len(self.first.operands)
        return inputs[:count], inputs[count:]

    def infer(self, *specs: Spec | None) -> Sequence[Spec]:
        own, others = self.split(specs)
        (result,) = self.first.infer(*own)
        return [*[result] * self.keeps, *Map(self.stage).infer(result, *others)]

    def compute(self, out: Outputs, *inputs: Buffer | None) -> None:
        own, others = self.split(inputs)
        result = out[0] if self.keeps else np.empty(out[0].shape, self.stage.operands[0])
        self.first.compute([result], *own)
        Map(self.stage).compute(out[self.keeps :], result, *others)
