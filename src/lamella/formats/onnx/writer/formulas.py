"""The writer of any layer that only applies pointwise ops, from the calls that it makes."""

import math
from typing import Any

from onnx import helper

from lamella import nn
from lamella.autograd.tape import no_grad
from lamella.autograd.variable import Variable
from lamella.compiler.program import Program, Value
from lamella.compiler.tracing import record
from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT32, DType
from lamella.core.errors import LamellaError
from lamella.core.op import Copy
from lamella.formats.onnx.writer.graph import Graph
from lamella.formats.refusals import UnsupportedError
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression, Term
from lamella.primitives.map import expression_of
from lamella.primitives.movement import Reshape
from lamella.primitives.pointwise import Pointwise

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
    "arctan": "Atan",  # No instruction: only `_arctan2` makes it.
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
    "not_equal": lambda a, b: ~(a == b),
    "expm1": lambda x: ex.tanh(x * 0.5) * (ex.exp(x) + 1),
    "log1p": _log1p,
    "copysign": _copysign,
    "arctan2": _arctan2,
}


def pointwise_layer(graph: Graph, layer: nn.Layer, *inputs: str) -> str:
    program = _traced(graph, layer, 2)
    if _summary(program) != _summary(_traced(graph, layer, 3)):
        raise UnsupportedError("it computes with the size of the batch, or with a free length")
    names = dict(zip(program.inputs, inputs, strict=True))
    constants = _constants(program)

    def name_of(value: Value) -> str:
        if value in constants:
            return graph.constant(constants[value], _written_type(value.spec.dtype))
        return names[value]

    for call in program.calls:
        op, (result,) = call.op, call.outputs
        if result in constants:
            continue
        args = [name_of(value) for value in call.reads]
        dtypes = tuple(_written_type(value.spec.dtype) for value in call.reads)
        name = None
        if isinstance(op, Pointwise) and set(dtypes) == {FLOAT32}:
            name = op.in_onnx(graph.op, *args)
        if name is None:
            expression = expression_of(
                Copy(_written_type(op.dtype)) if isinstance(op, Copy) else op, dtypes
            )
            assert expression is not None
            name = _written(graph, expression, args)
        names[result] = name
    (result,) = program.results
    name, is_float = name_of(result), result.spec.dtype.kind == "f"
    return name if is_float else graph.op("Cast", name, to=graph.type_of(graph.call))


def _written_type(dtype: DType) -> DType:
    return FLOAT32 if dtype.kind == "f" else dtype


def _traced(graph: Graph, layer: nn.Layer, free: int) -> Program:
    """Its calls, with this extent for the batch and for each free length."""
    shapes = [(None, *parent.shape) for parent in graph.call.parents]
    specs = [Spec(tuple(free if n is None else n for n in shape), FLOAT32) for shape in shapes]
    try:
        with no_grad():
            program = record(lambda arrays: [layer.forward(*map(Variable, arrays)).data], specs)
    except LamellaError as error:
        raise UnsupportedError(f"its forward cannot be recorded: {error}") from None
    constants = _constants(program)
    for call in program.calls:
        plain = isinstance(call.op, Pointwise | Copy) or call.outputs[0] in constants
        if program.feeds or call.writes_state or not plain:
            raise UnsupportedError(
                f"its own forward may only apply pointwise functions, and calls {call.op.name}"
            )
    return program


def _constants(program: Program) -> dict[Value, Any]:
    """The numbers, arrays and weights that it reads, under each of their shapes."""
    read = [*(value for call in program.calls for value in call.reads), *program.results]
    found = {x: Array(x.storage).read() for x in read if x.storage is not None}
    for call in program.calls:
        if isinstance(call.op, Reshape) and call.reads[0] in found:
            found[call.outputs[0]] = found[call.reads[0]].reshape(call.op.shape)
    return found


def _summary(program: Program) -> list[Any]:
    constants = [(x.shape, x.tobytes()) for x in _constants(program).values()]
    return [*(call.op for call in program.calls), *constants]


def _written(graph: Graph, expression: Expression, inputs: list[str]) -> str:
    """A node or a few for each instruction."""
    names: list[str] = []
    for code, dtype, positions, numbers in expression.instructions:
        args = [names[position] for position in positions]
        if code == "operand":
            name = inputs[numbers[0]]
        elif code == "constant":
            name = graph.constant(numbers[0], dtype)
        elif code == "cast":
            name = graph.op("Cast", *args, to=helper.np_dtype_to_tensor_dtype(dtype))
        elif code == "polynomial":
            name = graph.constant(numbers[0], dtype)
            for number in numbers[1:]:
                name = graph.op("Add", graph.op("Mul", name, *args), graph.constant(number, dtype))
        elif code in _REWRITTEN:
            types = [expression.instructions[position].dtype for position in positions]
            rewritten = Expression.of([_REWRITTEN[code](*ex.operands(types))], types)
            name = _written(graph, rewritten, args)
        elif code in _NODES:
            name = graph.op(_NODES[code], *args)
        else:
            raise UnsupportedError(f"ONNX has no operator with the meaning of NumPy's {code}")
        names.append(name)
    return names[expression.outputs[0]]
