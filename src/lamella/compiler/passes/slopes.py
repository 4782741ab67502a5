"""The pass that has forward store a costly activation's slope, in the place of its input."""

from dataclasses import replace
from functools import lru_cache

from lamella.compiler.program import Call, Program, Value
from lamella.core.dtypes import DType
from lamella.primitives import expression as ex
from lamella.primitives.elementwise import Multiply
from lamella.primitives.map import Map
from lamella.primitives.pointwise import Gradient, RealFunction

_COSTLY = {"exp", "expm1", "logistic", "tanh"}


def store_slopes(program: Program) -> Program:
    """The slope shares most of its work with the value, and backward is left one multiplication."""
    producers, results = program.producers(), set(program.results)
    changed: dict[Call, Call] = {}
    for x, readers in program.consumers().items():
        if len(readers) != 2 or x not in producers or x.storage or x in results:
            continue
        forward, backward = readers
        if (
            isinstance(forward.op, RealFunction)
            and backward.op == Gradient(forward.op)
            and backward.reads[1:] == [x]
            and backward.reads[0] is not x
            and backward.reads[0].spec == x.spec == forward.outputs[0].spec
            and (forward.origin.phase, backward.origin.phase) == ("forward", "backward")
            and not forward.writes_state
            and (both := _with_slope(forward.op, x.spec.dtype))
        ):
            slope = Value(x.spec)
            changed[forward] = Call(
                both, [x], [*forward.outputs, slope], forward.origin, (forward,)
            )
            factors = [backward.reads[0], slope]
            changed[backward] = replace(
                backward, op=Multiply(), inputs=factors, replaces=(backward,)
            )
    return replace(program, calls=[changed.get(call, call) for call in program.calls])


@lru_cache(maxsize=64)
def _with_slope(function: RealFunction, dtype: DType) -> Map | None:
    """Its value and its slope, unless the slope is cheap."""
    if not function.has_own_derivative:
        return None
    y = function(x := ex.operand(0, dtype))
    slope = function.derivative(x, y).astype(dtype)
    if _COSTLY.isdisjoint(step.code for step in ex.Expression.of([slope], [dtype]).instructions):
        return None
    return Map(ex.Expression.of([y, slope], [dtype]))
