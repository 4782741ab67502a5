"""Sizes as Python numbers, and arithmetic on them. Python's functions are named "python.add"."""

import math
import operator

from lamella.aten.table import converts
from lamella.autograd.variable import Variable

for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "abs"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "not_"),
):
    converts(f"python.{_name}")(getattr(operator, _name))
for _name in ("floor", "ceil", "trunc", "sqrt"):
    converts(f"python.{_name}")(getattr(math, _name))
converts("python.sym_max", "python.max")(max)
converts("python.sym_min", "python.min")(min)
converts("python.sym_int")(int)
converts("python.sym_float")(float)
converts("python.sym_not")(operator.not_)
converts("python.sym_sum")(sum)
converts("python.round")(round)
converts("python.sym_sqrt", "python._sym_sqrt")(math.sqrt)
converts("python.sym_ite")(lambda condition, first, second: first if condition else second)


@converts("sym_size.int", "size.int")
def _size(x: Variable, dim: int) -> int:
    return x.shape[dim]


@converts("sym_numel", "numel")
def _numel(x: Variable) -> int:
    return x.size
