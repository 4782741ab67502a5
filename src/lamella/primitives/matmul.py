"""Matrix products over the last two axes, with the others broadcast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.backend import Request, run_all, select_kernel
from lamella.core.dtypes import Buffer, Shape, common_float
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.core.layout import allocate, allocate_bytes, layout_of
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.pointwise import broadcast_shape


@dataclass(frozen=True)
class MatMul(Op):
    """a @ b, of which the flags transpose an operand first.

    `summed` adds the whole stack up into one matrix. Neither operand may then be broadcast.
    """

    transpose_a: bool = False
    transpose_b: bool = False
    summed: bool = False
    operands = ("a", "b")
    needs_inputs = {0: (1,), 1: (0,)}

    def stack(self, a: Spec, b: Spec) -> Shape:
        """The shape to which the axes before the matrices broadcast."""
        if a.shape[:-2] == b.shape[:-2]:
            return a.shape[:-2]
        return broadcast_shape("matmul", Spec(a.shape[:-2], a.dtype), Spec(b.shape[:-2], b.dtype))

    def infer(self, a: Spec, b: Spec) -> Sequence[Spec]:
        rows, inner = a.shape[-2:][:: -1 if self.transpose_a else 1]
        depth, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        if inner != depth:
            raise ShapeError(
                f"matmul: shapes {a.shape} and {b.shape} do not fit: "
                f"{inner} columns against {depth} rows"
            )
        stack = () if self.summed else self.stack(a, b)
        return [Spec((*stack, rows, columns), common_float(a.dtype, b.dtype))]

    def compute(self, out: Outputs, a: Buffer, b: Buffer) -> None:
        a = a.mT if self.transpose_a else a
        b = b.mT if self.transpose_b else b
        stack = np.matmul(a, b, dtype=out[0].dtype)
        out[0][...] = stack.sum(tuple(range(stack.ndim - 2))) if self.summed else stack

    def flops(self, a: Spec, b: Spec) -> int:
        columns = b.shape[-2 if self.transpose_b else -1]
        return 2 * math.prod((*self.stack(a, b), *a.shape[-2:], columns))

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        from_end = len(before) - axis
        if from_end > 2:
            return None if self.summed else len(after) - from_end
        transposed = (self.transpose_a, self.transpose_b)[operand]
        contracted = from_end == (2 - operand if transposed else 1 + operand)
        return None if contracted else len(after) - 2 + operand

    def gradient(self, step: Backward) -> Gradients:
        grad, turn_a, turn_b = step.grad, self.transpose_a, self.transpose_b
        a, b = step.inputs.get(0), step.inputs.get(1)
        # For each operand, the two factors of its gradient, and whether each is transposed.
        rules = (
            (b, grad, turn_b, True) if turn_a else (grad, b, False, not turn_b),
            (grad, a, True, turn_a) if turn_b else (a, grad, not turn_a, False),
        )
        stacked = math.prod(self.stack(*step.specs)) != 1
        gradients: list[Array | None] = [None, None]
        for slot, (left, right, turn_left, turn_right) in enumerate(rules):
            if step.wanted[slot]:
                shape = step.specs[slot].shape
                # A matrix that served a whole stack gets one deep product.
                summed = stacked and math.prod(shape[:-2]) == 1
                found = call(MatMul(turn_left, turn_right, summed), left, right)
                gradients[slot] = found.reshaped(shape) if found.ndim < len(shape) else found
        return gradients


@dataclass(frozen=True)
class MatMulAndSums(MatMul):
    """Also the sum of one factor over all axes but its last, which are the product's depth."""

    slot: int = 0

    def infer(self, a: Spec, b: Spec) -> Sequence[Spec]:
        shape, dtype = (a, b)[self.slot]
        return [*super().infer(a, b), Spec((1,) * (len(shape) - 1) + shape[-1:], dtype)]

    def compute(self, out: Outputs, a: Buffer, b: Buffer) -> None:
        super().compute(out, a, b)
        factor = (a, b)[self.slot]
        out[1][...] = factor.sum(tuple(range(factor.ndim - 1)), dtype=np.float64)


def product(a: Buffer, b: Buffer) -> Buffer:
    """`a @ b` for the NumPy meanings of other ops, on the host's own kernel.

    NumPy's would start the threads of its BLAS, on whose number the bits also depend.
    """
    dtype = common_float(a.dtype, b.dtype)
    factors = [np.asarray(x, dtype) for x in (a, b)]
    factors = [x if x.flags.aligned and layout_of(x) else x.copy() for x in factors]
    specs = tuple(Spec(x.shape, dtype) for x in factors)
    (spec,) = MatMul().infer(*specs)
    kernel = select_kernel(Request(MatMul(), specs, tuple(map(layout_of, factors)), (spec,)))
    result = allocate(*spec, kernel.layouts[0])
    run_all(kernel.bind(factors, [result], allocate_bytes(kernel.scratch_bytes)))
    return result
