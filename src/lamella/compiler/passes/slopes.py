"""The pass that has forward store a costly activation's slope, in the place of its input."""

from dataclasses import replace

from lamella.compiler.program import Call, Program, Value
from lamella.primitives.elementwise import Multiply
from lamella.primitives.pointwise import Gradient, RealFunction, Slope

_COSTLY = {"exp", "expm1", "logistic", "tanh"}


def store_slopes(program: Program) -> Program:
    """The slope shares most of its work with the value, and backward is left one multiplication."""
    producers, consumers = program.producers(), program.consumers()
    changed: dict[Call, list[Call]] = {}
    for x, readers in consumers.items():
        if len(readers) != 2 or x not in producers or x.storage or x in program.results:
            continue
        forward, backward = readers
        function = forward.op
        if (
            isinstance(function, RealFunction)
            and backward.op == Gradient(function)
            and len(backward.reads) == 2
            and backward.reads[0] is not x
            and backward.reads[0].spec == x.spec == forward.outputs[0].spec
            and (forward.origin.phase, backward.origin.phase) == ("forward", "backward")
            and function.has_own_derivative
            and _is_costly(Slope(function), x)
        ):
            slope = Call.new(Slope(function), [x], forward.origin)
            factors = [backward.reads[0], *slope.outputs]
            changed[forward] = [forward, slope]
            changed[backward] = [
                replace(backward, op=Multiply(), inputs=factors, replaces=(backward,))
            ]
    calls = [new for call in program.calls for new in changed.get(call, [call])]
    return replace(program, calls=calls)


def _is_costly(slope: Slope, x: Value) -> bool:
    return any(step.code in _COSTLY for step in slope.expression((x.spec.dtype,)).instructions)
