"""Element-wise functions, the joining of arrays, and the conversion of arguments to floats."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply, as_variable, converted, elementwise, operands
from lamella.core import checks
from lamella.core.dtypes import BOOL, common_float
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.primitives import elementwise as each
from lamella.primitives.movement import Concat
from lamella.primitives.reduce import Broadcast


def as_floats(*values: Any) -> list[Any]:
    """Variables of one float type, for ops that do not mix types. None stays None."""
    variables = [None if value is None else as_variable(value) for value in values]
    dtype = common_float(*(variable.dtype for variable in variables if variable is not None))
    return [None if variable is None else converted(variable, dtype) for variable in variables]


def as_float(value: Any) -> Variable:
    variable = as_variable(value)
    return converted(variable, common_float(variable.dtype))


def as_batch(name: str, value: Any, *, spatial: bool) -> Variable:
    """Floats with a batch axis and channels, and if `spatial` at least one more axis."""
    variable = as_float(value)
    if variable.ndim < 2 + spatial:
        rest = "*space" if spatial else "..."
        raise ShapeError(f"{name} wants (batch, channels, {rest}), got shape {variable.shape}")
    return variable


def abs(x: Any) -> Variable:
    """|x|, whose slope at 0 is 0."""
    return elementwise(each.Absolute(), x)


def exp(x: Any) -> Variable:
    """e to the power of x."""
    return elementwise(each.Exp(), x)


def log(x: Any) -> Variable:
    """The natural logarithm."""
    return elementwise(each.Log(), x)


def sqrt(x: Any) -> Variable:
    """The square root."""
    return elementwise(each.Sqrt(), x)


def sin(x: Any) -> Variable:
    """The sine, of radians."""
    return elementwise(each.Sin(), x)


def cos(x: Any) -> Variable:
    """The cosine, of radians."""
    return elementwise(each.Cos(), x)


def maximum(a: Any, b: Any) -> Variable:
    """The larger of each pair. At a tie each gets half of the gradient."""
    return elementwise(each.Maximum(), a, b)


def minimum(a: Any, b: Any) -> Variable:
    """The smaller of each pair. At a tie each gets half of the gradient."""
    return elementwise(each.Minimum(), a, b)


def where(condition: Any, a: Any, b: Any) -> Variable:
    """`a` where the condition holds and `b` elsewhere."""
    return apply(
        each.Where(), converted(as_variable(condition, BOOL), BOOL), *operands(a, b, integers=True)
    )


def broadcast_to(x: Any, shape: checks.Ints) -> Variable:
    """x repeated to fill `shape`, by NumPy's rules."""
    return apply(Broadcast(checks.shape(shape)), as_variable(x))


def flatten(x: Any) -> Variable:
    """(batch, *sample) to (batch, features), channel by channel."""
    x = as_float(x)
    if not x.ndim:
        raise ShapeError("flatten needs a batch axis, got a scalar")
    return x.reshape(x.shape[0], x.size_from(1))  # type: ignore[no-any-return]


def concat(parts: Iterable[Any], axis: int = 1) -> Variable:
    """Joins arrays along an axis that they have: the channels, by default."""
    variables = _parts("concat", parts)
    return apply(Concat(checks.axis(axis, variables[0].ndim)), *variables)


def stack(parts: Iterable[Any], axis: int = 0) -> Variable:
    """Joins arrays of one shape along a new axis."""
    variables = _parts("stack", parts)
    shape = variables[0].shape
    if any(variable.shape != shape for variable in variables):
        raise ShapeError(f"stack needs equal shapes, got {[part.shape for part in variables]}")
    position = checks.axis(axis, len(shape) + 1)
    widened = (*shape[:position], 1, *shape[position:])
    return concat([variable.reshape(widened) for variable in variables], position)


def _parts(name: str, parts: Iterable[Any]) -> list[Variable]:
    if not isinstance(parts, Iterable) or getattr(parts, "ndim", 1) == 0:
        raise ArgumentTypeError(f"{name} takes a list of arrays, got {type(parts).__name__}")
    variables = [as_variable(part) for part in parts]
    if not variables:
        raise ArgumentError(f"{name} needs at least one array")
    dtypes = {variable.dtype for variable in variables}
    dtype = np.result_type(*dtypes)
    if any(each.kind == "f" for each in dtypes):
        dtype = common_float(*dtypes)
    return [converted(variable, dtype) for variable in variables]
