"""Matrix products over the last two axes, with the others broadcast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape, common_float
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.elementwise import broadcast_shape


@dataclass(frozen=True)
class MatMul(Op):
    """a @ b. The flags transpose an operand first; they serve the gradient of the plain form."""

    transpose_a: bool = False
    transpose_b: bool = False
    needs_inputs = {0: (1,), 1: (0,)}

    def infer(self, a: Spec, b: Spec) -> Sequence[Spec]:
        rows, inner = a.shape[-2:][:: -1 if self.transpose_a else 1]
        depth, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        if inner != depth:
            raise ShapeError(
                f"matmul: shapes {a.shape} and {b.shape} do not fit: "
                f"{inner} columns against {depth} rows"
            )
        batch = broadcast_shape("matmul", Spec(a.shape[:-2], a.dtype), Spec(b.shape[:-2], b.dtype))
        return [Spec((*batch, rows, columns), common_float(a.dtype, b.dtype))]

    def compute(self, out: Outputs, a: Buffer, b: Buffer) -> None:
        a = a.mT if self.transpose_a else a
        b = b.mT if self.transpose_b else b
        np.matmul(a, b, out=out[0], dtype=out[0].dtype)

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        contracted = axis == len(before) - 1 - operand
        return None if contracted else axis + len(after) - len(before)

    def gradient(self, step: Backward) -> Gradients:
        return [
            call(MatMul(transpose_b=True), step.grad, step.inputs[1]) if step.wanted[0] else None,
            call(MatMul(transpose_a=True), step.inputs[0], step.grad) if step.wanted[1] else None,
        ]
