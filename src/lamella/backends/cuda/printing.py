"""Expressions as CUDA source."""

from functools import lru_cache
from typing import Any

from lamella.backends.printing import statements, type_of
from lamella.core.dtypes import DType
from lamella.primitives import expression as ex
from lamella.primitives.derivative import derivative
from lamella.primitives.expression import Expression
from lamella.primitives.recurrent_activations import FORMULAS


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
