"""Expressions as CUDA source."""

import math
from functools import lru_cache
from typing import Any

from lamella.core.dtypes import DType
from lamella.primitives import expression as ex
from lamella.primitives.derivative import derivative
from lamella.primitives.expression import Expression, Instruction
from lamella.primitives.recurrent_activations import FORMULAS

#: By the kind and the size of a dtype.
TYPES = dict(
    (
        *(("b1", "bool"), ("f4", "float"), ("f8", "double")),
        *(("i1", "signed char"), ("i2", "short"), ("i4", "int"), ("i8", "Int")),
        *(("u1", "unsigned char"), ("u2", "unsigned short"), ("u4", "unsigned"), ("u8", "Word")),
    )
)
# Any other instruction is a function of its own name, in C++ or in kernels/map.cuh.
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
            value = constant.format(position) if constant else _literal(step.numbers[0])
        else:
            value = _computed(step)
        lines.append(f"const {type_of(step.dtype)} v{position} = {value};")
    return lines


def _literal(number: float) -> str:
    assert math.isfinite(number)
    return repr(number).lower()


def _computed(step: Instruction) -> str:
    code, args = step.code, [f"v{arg}" for arg in step.args]
    if code == "polynomial":
        first, *others = (f"{type_of(step.dtype)}({_literal(n)})" for n in step.numbers)
        return "(" * len(others) + first + "".join(f" * {args[0]} + {n})" for n in others)
    if step.dtype.kind in "iu":
        if code == "absolute":
            return f"{args[0]} > 0 ? Word({args[0]}) : 0 - Word({args[0]})"
        if code in ("add", "subtract", "multiply", "negative"):
            args = [f"Word({arg})" for arg in args]
        elif code in ("floor_divide", "remainder"):
            args = [f"{'Int' if step.dtype.kind == 'i' else 'Word'}({arg})" for arg in args]
    return _FORMS[code].format(*args) if code in _FORMS else f"{code}({', '.join(args)})"


@lru_cache(maxsize=1024)
def map_kernel(expression: Expression) -> tuple[str, tuple[int | float, ...]]:
    """The source of `map(count, constants, each operand and its Walk, the dense outputs)`.

    Also its constants. They are an argument, so that other settings need no other compilation.
    """
    fields, constants = ["Int unused;"], [0]  # A struct may not be empty.
    for position, step in enumerate(expression.instructions):
        if step.code == "constant":
            number, real = step.numbers[0], step.dtype.kind == "f"
            fields.append(f"{'double' if real else 'Int'} c{position};")
            constants.append(number if real else (number + 2**63) % 2**64 - 2**63)
    parameters = [
        "Int count, Constants constants",
        *(f"const {type_of(x)}* x{n}, Walk in_x{n}" for n, x in enumerate(expression.operands)),
        *(f"{type_of(y)}* y{n}" for n, y in enumerate(expression.dtypes)),
    ]
    # All are read before any is written, so an output may be an operand.
    body = statements(expression, "x{0}[in_x{0}.at(i)]", "constants.c{0}")
    body += [f"y{n}[i] = v{position};" for n, position in enumerate(expression.outputs)]
    lines = [
        f"struct Constants {{ {' '.join(fields)} }};",
        f'extern "C" __global__ void map({", ".join(parameters)}) {{',
        "  FOR_EACH(i, count) {",
        *(f"    {line}" for line in body),
        "  }",
        "}",
    ]
    return "\n".join(lines), tuple(constants)


def cell_functions(real: DType) -> str:
    """`cell_value` and `cell_slope`, which take a position in `FORMULAS`, x and two numbers."""
    x, *numbers = ex.operands([real] * 3)
    values = [one.value(x, *numbers[: len(one.defaults)]) for one in FORMULAS.values()]
    slopes: list[Any] = [derivative(value, x, ex.constant(1, real)) for value in values]
    lines = []
    for name, terms in (("cell_value", values), ("cell_slope", slopes)):
        lines.append(f"__device__ inline real {name}(Int formula, real x0, real x1, real x2) {{")
        for position, term in enumerate(terms):
            expression = Expression.of([term], [real] * 3)
            body = " ".join(statements(expression, "x{0}"))
            lines.append(
                f"  if (formula == {position}) {{ {body} return v{expression.outputs[0]}; }}"
            )
        lines += ["  return 0;", "}"]
    return "\n".join(lines)
