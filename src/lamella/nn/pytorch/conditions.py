"""What a recorded program assumes of its inputs' sizes.

An expression is a number, ("size", input, axis), or a function's name followed by its operands.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError

Expression = Any
#: Marks a condition that PyTorch's ops have set, and not the module's own code.
OF_OPS = "ops"
_LARGEST = 2**63


def _sliced(size: int, start: int, stop: int, step: int) -> int:
    return len(range(size)[start:stop:step])


#: Each with its number of operands.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "+": (operator.add, 2),
    "*": (operator.mul, 2),
    "/": (operator.truediv, 2),
    "//": (operator.floordiv, 2),
    "%": (operator.mod, 2),
    "==": (operator.eq, 2),
    "!=": (operator.ne, 2),
    "<": (operator.lt, 2),
    "<=": (operator.le, 2),
    ">": (operator.gt, 2),
    ">=": (operator.ge, 2),
    "and": (operator.and_, 2),
    "or": (operator.or_, 2),
    "not": (operator.not_, 1),
    "abs": (abs, 1),
    "max": (max, 2),
    "min": (min, 2),
    "pow": (math.pow, 2),
    "floor": (math.floor, 1),
    "ceil": (math.ceil, 1),
    "int": (int, 1),
    "round": (round, 1),
    "float": (float, 1),
    "sliced": (_sliced, 4),
    OF_OPS: (bool, 1),
}


def check(expression: Expression, ranks: Sequence[int]) -> None:
    """Refuses what is no expression of inputs with these numbers of axes."""
    match expression:
        case int() | float():
            return
        case ("size", int(slot), int(axis)) if 0 <= slot < len(ranks) and 0 <= axis < ranks[slot]:
            return
        case (str(name), *operands) if name in FUNCTIONS and len(operands) == FUNCTIONS[name][1]:
            for operand in operands:
                check(operand, ranks)
            return
    raise ArgumentError(f"{expression!r:.80} is no condition on the inputs' sizes")


def holds(condition: Expression, shapes: Sequence[Shape]) -> bool:
    try:
        return bool(_value(condition, shapes))
    except (ArithmeticError, ValueError, TypeError):
        return False


def _value(expression: Expression, shapes: Sequence[Shape]) -> Any:
    if not isinstance(expression, tuple):
        return expression
    name, *operands = expression
    if name == "size":
        return shapes[operands[0]][operands[1]]
    value = FUNCTIONS[name][0](*(_value(operand, shapes) for operand in operands))
    if abs(value) > _LARGEST:
        raise OverflowError
    return value


def as_text(expression: Expression, names: Sequence[str], *, nested: bool = False) -> str:
    """As Python would have it, such as x.shape[2] % 2 == 0."""
    if not isinstance(expression, tuple):
        return str(expression)
    name, *operands = expression
    if name == "size":
        return f"{names[operands[0]]}.shape[{operands[1]}]"
    if name == OF_OPS:
        return as_text(operands[0], names, nested=nested)
    infix = name in ("and", "or") or not name.isalpha()
    bracketed = infix and name not in ("==", "!=", "<", "<=", ">", ">=")
    parts = [as_text(operand, names, nested=bracketed) for operand in operands]
    if name == "sliced":
        size, *bounds = parts
        return f"len(range({size})[{':'.join(bounds)}])"
    if not infix:
        return f"{name}({', '.join(parts)})"
    text = f" {name} ".join(parts)
    return f"({text})" if nested else text
