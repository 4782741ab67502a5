"""Writers of the ops that are a formula of single elements, and of arrays made from sizes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.constants import Number, Ramp
from lamella.compiler.free_sizes.sizes import Extent, is_free
from lamella.compiler.program import Value
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from lamella.core.op import Copy
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.movement import reshaped
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.formats.refusals import UnsupportedError
from lamella.primitives import expression as ex
from lamella.primitives.activation import PReLU
from lamella.primitives.elementwise import Divide
from lamella.primitives.expression import Expression, Term
from lamella.primitives.map import Map
from lamella.primitives.movement import Reshape
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Sum

_NODES = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "minimum": "Min",
    "maximum": "Max",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
    "logistic": "Sigmoid",
    "floor": "Floor",
    "power": "Pow",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "where": "Where",
}


def _log1p(x: Term) -> Term:
    # The quotient undoes the rounding of 1 + x.
    rounded = 1 + x
    near = ex.where(rounded == 1, x, ex.log(rounded) * (x / (rounded - 1)))
    return ex.where(x < 1, near, ex.log(rounded))


def _has_sign(x: Term) -> Term:
    return (x < 0) | (1 / x < 0)


def _copysign(size: Term, sign: Term) -> Term:
    return abs(size) * ex.where(_has_sign(sign), -1.0, 1.0)


def _arctan2(y: Term, x: Term) -> Term:
    angle = Term("arctan", y.dtype, (ex.where(y == 0, 0, abs(y / x)),))
    return _copysign(ex.where(_has_sign(x), math.pi - angle, angle), y)


#: The instructions that ONNX has no node for, in others.
_REWRITTEN: dict[str, Any] = {
    "expm1": lambda x: ex.tanh(x * 0.5) * (ex.exp(x) + 1),
    "log1p": _log1p,
    "copysign": _copysign,
    "arctan2": _arctan2,
}


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """With the sign of b. For integers, NumPy's answer to a divisor of 0 is 0."""
    if a.dtype.kind != "f":
        return a % b.op("Equal", 0).where(1, b)
    rest = a.op("Mod", b, fmod=1)
    return (((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))).where(rest + b, rest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    zero, whole = b.op("Equal", 0), a - _remainder(a, b)
    if a.dtype.kind != "f":
        return zero.where(0, whole / zero.where(1, b))
    return zero.where(a / b, (whole / b + 0.5).op("Floor"))


_COMPOSED: dict[str, Any] = {
    "not_equal": lambda a, b: (
        a.op("IsNaN") if a is b and a.dtype.kind == "f" else ~a.op("Equal", b)
    ),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    # No instruction: only `_arctan2` makes it. Runtimes have it only in float32.
    "arctan": lambda x: x.astype(FLOAT32).op("Atan").astype(x.dtype),
}


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


def _written(graph: Graph, expression: Expression, inputs: Sequence[Tensor]) -> Tensor:
    """A node or a few for each instruction."""
    made: list[Tensor] = []
    for code, dtype, positions, numbers in expression.instructions:
        args = [made[position] for position in positions]
        if code == "operand":
            result = inputs[numbers[0]]
        elif code == "constant":
            result = graph.tensor(numbers[0], dtype)
        elif code == "cast":
            result = args[0].astype(dtype)
        elif code == "polynomial":
            result = polynomial(numbers, *args)
        elif code in _REWRITTEN:
            types = [arg.dtype for arg in args]
            rewritten = Expression.of([_REWRITTEN[code](*ex.operands(types))], types)
            result = _written(graph, rewritten, args)
        elif code in _COMPOSED:
            result = _COMPOSED[code](*args)
        elif code in _NODES:
            result = graph.op(_NODES[code], *args)
        else:
            raise UnsupportedError(f"ONNX has no operator with the meaning of NumPy's {code}")
        made.append(result)
    return made[expression.outputs[0]]


def _formula(graph: Graph, op: Pointwise | Map, *inputs: Any) -> Tensor:
    dtypes = tuple(x.dtype for x in inputs)
    if isinstance(op, Pointwise) and {*dtypes} == {FLOAT32}:
        result: Any = op.in_onnx(graph.op, *inputs)
        if isinstance(result, Tensor):
            return result
    expression = op.expression if isinstance(op, Map) else op.expression(dtypes)
    result = _written(graph, expression, inputs)
    read = {step.numbers[0] for step in expression.instructions if step.code == "operand"}
    # An operand that the formula does not read still has a say in the shape.
    shaped = any(graph.call.reads[slot].spec.shape == graph.result_shape for slot in read)
    whole: Tensor = result
    return (
        whole if shaped or len(read) == len(inputs) else whole.op("Expand", [*graph.result_shape])
    )


def _prelu(graph: Graph, op: PReLU, x: Tensor, slope: Tensor) -> Tensor:
    plain = graph.shape == graph.result_shape and x.dtype == slope.dtype == FLOAT32
    return x.op("PRelu", slope) if plain else _formula(graph, op, x, slope)


def _divide(graph: Graph, op: Divide, *inputs: Tensor) -> Tensor:
    """A sum over its count is a mean."""
    total, divisor = graph.call.reads
    view = graph.made_by(total, Reshape)
    adding: Any = graph.made_by(view.reads[0] if view else total, Sum)
    if adding and adding.op.axes and total.spec.dtype.kind == "f" and not divisor.spec.shape:
        (x,) = adding.reads
        count = math.prod(x.spec.shape[axis] for axis in adding.op.axes)
        if x.spec.dtype == graph.call.outputs[0].spec.dtype and _equals(graph, divisor, count):
            mean = graph.of(x).op("ReduceMean", [*adding.op.axes])
            if graph.may_be_empty(count):  # The mean of nothing is NaN, but 0 in onnxruntime.
                mean = mean + 0 / inputs[1].astype(mean.dtype)
            return reshaped(mean, adding.outputs[0].spec.shape, graph.result_shape)
    return _formula(graph, op, *inputs)


def _equals(graph: Graph, number: Value, count: Extent) -> bool:
    if graph.is_fixed(number):
        return not is_free(count) and bool(graph.content(number) == count)
    ramp: Any = graph.made_by(number, Ramp)
    factor, size, power = ramp.op.start if ramp else (0, 0, 0)
    return bool(power == 1 and factor % 1 == 0 and size * int(factor) == count)


def _number(graph: Graph, number: Number, dtype: DType) -> Tensor:
    factor: Tensor = graph.tensor(number.factor, dtype)
    if not is_free(number.size):
        return factor
    size: Tensor = graph.tensor(number.size, dtype)
    size = size if abs(number.power) == 1 else size.op("Sqrt")
    return (
        factor / size if number.power < 0 else size if (number.factor == 1).all() else factor * size
    )


def _ramp(graph: Graph, op: Ramp) -> Tensor:
    numbers, rank = [op.start, *(slope for _, slope in op.slopes)], len(op.shape)
    whole = op.dtype.kind != "f" or op.table is not None
    exact = all(x.power == 1 and (x.factor == np.round(x.factor)).all() for x in numbers)
    dtype = INT64 if whole and exact else FLOAT64
    total = _number(graph, op.start, dtype)
    for axis, slope in op.slopes:
        positions = graph.range(op.shape[axis]).astype(dtype).unsqueezed(range(1, rank - axis))
        total = total + positions * _number(graph, slope, dtype)
    if op.table is not None:
        total = graph.constant(op.table).op("Gather", total.op("Clip", 0, len(op.table) - 1))
    elif whole and not exact and op.dtype != BOOL:
        total = total.op("Round")
    return total.astype(op.dtype).op("Expand", [*op.shape]) if op.shape else total


WRITERS: Writers = {
    Pointwise: _formula,
    Map: _formula,
    PReLU: _prelu,
    Divide: _divide,
    Copy: lambda graph, op, x: x.astype(op.dtype),
    Ramp: _ramp,
}
