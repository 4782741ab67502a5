"""An expression as the settings that csrc/kernels/map/expression.h reads."""

from functools import lru_cache
from typing import Any

import numpy as np

from lamella.backends.adapters import require
from lamella.backends.cpu.idioms import whole_loop, with_idioms
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8
from lamella.primitives.expression import Expression, Instruction
from lamella.primitives.map import Map

# Both are in the order of the lists in csrc/kernels/map/steps.h.
_TYPES = (BOOL, UINT8, INT32, INT64, FLOAT32, FLOAT64)
CODES = (
    *("operand", "constant", "cast", "polynomial"),
    *("negative", "absolute", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"),
    *("logistic", "floor", "logical_not", "bell"),
    *("add", "subtract", "multiply", "divide", "power", "minimum", "maximum", "copysign"),
    *("arctan2", "normal", "floor_divide", "remainder", "logical_and", "logical_or"),
    *("less", "less_equal", "equal", "not_equal", "gated", "gelu_slope", "where"),
)
_MOST_INSTRUCTIONS = 2048


def _is_native(step: Instruction, expression: Expression) -> bool:
    """float64 is only read, cast, compared and written."""
    if step.code in ("operand", "constant", "cast"):
        return step.dtype in _TYPES
    dtype = expression.instructions[step.args[-1]].dtype
    if dtype == BOOL:
        return step.code in CODES and step.code.startswith(("logical", "where"))
    return step.code in CODES and (dtype != FLOAT64 or step.dtype == BOOL)


@lru_cache(maxsize=1024)
def _can_evaluate(expression: Expression) -> bool:
    return (
        len(expression.instructions) <= _MOST_INSTRUCTIONS
        and all(dtype in _TYPES for dtype in expression.operands)
        and all(_is_native(step, expression) for step in expression.instructions)
    )


def has_kernel(op: Map) -> bool:
    outputs = zip(op.closings, op.expression.dtypes, strict=True)
    reduces_wide = any(closing and dtype == FLOAT64 for closing, dtype in outputs)
    return _can_evaluate(op.expression) and not reduces_wide


def expression_settings(expression: Expression, prefix: str = "") -> dict[str, Any]:
    """Declines an expression that the evaluator cannot run. A kernel's lists hold whole numbers."""
    require(_can_evaluate(expression))
    loop, expression = whole_loop(expression), with_idioms(expression)
    fields: list[int] = []
    coefficients: list[int] = []
    for code, dtype, args, numbers in expression.instructions:
        own = list(args)
        if code == "operand":
            own = list(numbers)
        elif code == "constant":
            bits = np.array(numbers[0], dtype).view(f"u{dtype.itemsize}").item()
            own = [bits % 2**32, bits // 2**32]
        elif code == "polynomial":
            own += [len(coefficients), len(numbers)]
            coefficients += np.array(numbers, FLOAT32).view(np.uint32).tolist()
        fields += [CODES.index(code), _TYPES.index(dtype), *own, *[0] * (3 - len(own))]
    settings = {
        "types": [_TYPES.index(dtype) for dtype in (*expression.operands, *expression.dtypes)],
        "instructions": fields,
        "coefficients": coefficients,
        "results": expression.outputs,
        **({"loop": loop} if loop else {}),
    }
    return {prefix + name: values for name, values in settings.items()}
