"""The pass that has backward repeat cheap pointwise ops, so that forward need not store them."""

import math
from dataclasses import replace

from lamella.compiler.passes.maps.members import bases, squeezed
from lamella.compiler.program import Call, Program, Value
from lamella.primitives.map import as_map
from lamella.primitives.pointwise import Pointwise

_FREE = {"operand", "constant"}
_CHEAP = {
    *("cast", "add", "subtract", "multiply", "divide", "negative", "absolute", "copysign"),
    *("minimum", "maximum", "less", "less_equal", "equal", "not_equal", "where"),
    *("logical_and", "logical_or", "logical_not"),
}
# This many instructions take about as long as writing an array and reading it back.
_MOST_INSTRUCTIONS = 8
_MOST_SOURCES = 2


def repeat_cheap(program: Program) -> Program:
    """A value is repeated only from arrays that backward needs anyway, and only into Maps."""
    if all(call.origin.phase == "forward" for call in program.calls):
        return program
    makers = _repeatable(program)
    calls: list[Call] = []
    copies: dict[Value, Value] = {}

    def again(value: Value | None) -> Value | None:
        if value is None or value not in makers:
            return value
        if value not in copies:
            maker = makers[value]
            inputs = [again(x) if x.spec.size == value.spec.size else x for x in maker.reads]
            calls.append(Call.new(maker.op, inputs, maker.origin._replace(phase="backward")))
            copies[value] = calls[-1].outputs[0]
        return copies[value]

    for call in program.calls:
        if call.origin.phase == "backward" and any(value in makers for value in call.reads):
            call = replace(call, inputs=[again(value) for value in call.inputs])
        calls.append(call)
    return replace(program, calls=calls)


def _repeatable(program: Program) -> dict[Value, Call]:
    base, consumers, results = bases(program), program.consumers(), set(program.results)
    position = {call: at for at, call in enumerate(program.calls)}
    kept = {
        base.get(x, x) for call in position if call.origin.phase != "forward" for x in call.reads
    }
    first_write = {y.storage: position[call] for call in program.calls[::-1] for y in call.outputs}
    makers: dict[Value, Call] = {}
    # For each of those, its instructions and the stored values that they start from.
    recipes: dict[Value, tuple[int, set[Value]]] = {}
    for call in program.calls:
        if (
            call.origin.phase != "forward"
            or not isinstance(call.op, Pointwise)
            or call.writes_state
        ):
            continue
        (value,) = call.outputs
        later = [reader for reader in consumers[value] if reader.origin.phase != "forward"]
        if value in results or not all(_can_share_a_map(reader, call) for reader in later):
            continue
        expression = call.op.expression(tuple(x.spec.dtype for x in call.reads))
        codes = [step.code for step in expression.instructions if step.code not in _FREE]
        cost, sources = max(len(codes), 1), set[Value]()
        for x in call.reads:
            inlined = x in recipes and x.spec.size == value.spec.size
            own_cost, own_sources = recipes[x] if inlined else (0, {x})
            cost, sources = cost + own_cost, sources | own_sources
        whole = [x for x in sources if x.spec.size == value.spec.size]
        until = max(map(position.__getitem__, later), default=0)
        homes = {base.get(x, x).storage for x in sources} - {None}
        if (
            _CHEAP.issuperset(codes)
            and cost <= _MOST_INSTRUCTIONS
            and len(whole) <= _MOST_SOURCES
            and all(base.get(x, x) in kept or base.get(x, x).storage for x in whole)
            and all(first_write.get(home, math.inf) > until for home in homes)
        ):
            makers[value], recipes[value] = call, (cost, sources)
    return makers


def _can_share_a_map(reader: Call, maker: Call) -> bool:
    specs = [value.spec for value in reader.reads]
    op = as_map(reader.op, specs)
    return (
        op is not None
        and (reader.origin.phase, reader.origin.device) == ("backward", maker.origin.device)
        and squeezed(op.whole_shape(*specs)) == squeezed(maker.outputs[0].spec.shape)
    )
