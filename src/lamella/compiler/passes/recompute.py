"""The pass that trades time for memory in blocks whose layer has `recompute` set."""

from dataclasses import replace

from lamella.compiler.program import Call, Program, Value
from lamella.primitives.norm import MergeMoments


def recompute(program: Program) -> Program:
    """Has backward read new copies of a block's inner values, made when they are first needed."""
    consumers = program.consumers()

    def is_inner(call: Call, value: Value) -> bool:
        return value not in program.results and all(
            reader.origin.phase != "forward" or reader.origin.recompute == call.origin.recompute
            for reader in consumers[value]
        )

    # Batch statistics are tiny and cost a pass over the data, so they are kept.
    makers = {
        value: call
        for call in program.calls
        if call.origin.recompute is not None and call.origin.phase == "forward"
        if not call.writes_state and not isinstance(call.op, MergeMoments)
        for value in call.outputs
        if is_inner(call, value)
    }
    calls: list[Call] = []
    copies: dict[Value, Value] = {}

    def with_copies(call: Call) -> list[Value | None]:
        return [copies[value] if value in makers else value for value in call.inputs]

    def make_copies(values: list[Value]) -> None:
        while values:
            if values[-1] not in makers or values[-1] in copies:
                values.pop()
                continue
            maker = makers[values[-1]]
            if missing := [v for v in maker.reads if v in makers and v not in copies]:
                values += missing
                continue
            again = Call.new(maker.op, with_copies(maker), maker.origin._replace(phase="backward"))
            copies.update(zip(maker.outputs, again.outputs, strict=True))
            calls.append(again)

    for call in program.calls:
        if call.origin.phase == "backward":
            make_copies(call.reads)
            call = replace(call, inputs=with_copies(call))
        calls.append(call)
    return replace(program, calls=calls)
