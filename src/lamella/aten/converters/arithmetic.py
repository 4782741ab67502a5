"""Arithmetic."""

from lamella.aten.table import converts
from lamella.aten.values import Operand, promoted
from lamella.autograd.variable import Variable


@converts("add.Tensor", "add.Scalar")
def _add(x: Operand, y: Operand, alpha: float) -> Variable:
    a, b = promoted(x, y)
    return a + (b if alpha == 1 else b * alpha)


@converts("mul.Tensor", "mul.Scalar")
def _mul(x: Operand, y: Operand) -> Variable:
    a, b = promoted(x, y)
    return a * b
