"""Expressions as C++ statements, for CUDA and for the models that are written as C++."""

import math

from lamella.core.dtypes import DType
from lamella.primitives.expression import Expression, Instruction

#: By the kind and the size of a dtype.
TYPES = dict(
    (
        *(("b1", "bool"), ("f4", "float"), ("f8", "double")),
        *(("i1", "signed char"), ("i2", "short"), ("i4", "int"), ("i8", "Int")),
        *(("u1", "unsigned char"), ("u2", "unsigned short"), ("u4", "unsigned"), ("u8", "Word")),
    )
)
# Any other instruction is a function of its own name, in C++ or in cuda/kernels/map.cuh.
_FORMS = {
    "cast": "{0}",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "power": "pow({0}, {1})",
    "arctan2": "atan2({0}, {1})",
    "floor_divide": "floor_quotient({0}, {1})",
    "remainder": "floor_remainder({0}, {1})",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "logical_and": "{0} && {1}",
    "logical_or": "{0} || {1}",
    "logical_not": "!{0}",
    "where": "{0} ? {1} : {2}",
}


def type_of(dtype: DType) -> str:
    return TYPES[dtype.str[1:]]


def statements(expression: Expression, operand: str, constant: str | None = None) -> list[str]:
    """One for each instruction, of which the nth defines `vn`.

    `operand` is how to read one, with {0} for its slot. `constant` is the same, with {0} for the
    instruction's position; without it, constants are written out.
    """
    lines = []
    for position, step in enumerate(expression.instructions):
        if step.code == "operand":
            value = operand.format(step.numbers[0])
        elif step.code == "constant":
            value = constant.format(position) if constant else literal(step.numbers[0])
        else:
            value = _computed(step)
        lines.append(f"const {type_of(step.dtype)} v{position} = {value};")
    return lines


def literal(number: float) -> str:
    if isinstance(number, int) and abs(number) >= 2**63:
        return f"Int({number % 2**64}ull)"
    if math.isfinite(number):
        return repr(number).lower()
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"


def _computed(step: Instruction) -> str:
    code, args = step.code, [f"v{arg}" for arg in step.args]
    if code == "polynomial":
        first, *others = (f"{type_of(step.dtype)}({literal(n)})" for n in step.numbers)
        return "(" * len(others) + first + "".join(f" * {args[0]} + {n})" for n in others)
    if step.dtype.kind in "iu":
        if code == "absolute":
            return f"{args[0]} > 0 ? Word({args[0]}) : 0 - Word({args[0]})"
        if code in ("add", "subtract", "multiply", "negative"):
            args = [f"Word({arg})" for arg in args]
        elif code in ("floor_divide", "remainder"):
            args = [f"{'Int' if step.dtype.kind == 'i' else 'Word'}({arg})" for arg in args]
    return _FORMS[code].format(*args) if code in _FORMS else f"{code}({', '.join(args)})"
