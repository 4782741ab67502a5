"""The pass that makes a Map the last stage of the product or convolution whose result it reads."""

from collections import defaultdict
from dataclasses import replace

from lamella.backends.cpu.staged import can_stage
from lamella.compiler.passes.order import prerequisites
from lamella.compiler.program import Call, Program, Value
from lamella.core.devices import CUDA
from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.fused import FusedConv
from lamella.primitives.map import Map, as_map
from lamella.primitives.matmul import MatMul
from lamella.primitives.staged import Staged


def attach_stages(program: Program, *, aliased: bool = False) -> Program:
    """Takes a scheduled program, and gives one that `schedule` must put in order again.

    `aliased` says that outside arrays may share memory, so that no call may pass a write.
    """
    free = _candidates(program)
    if not free or any(call.origin.device == CUDA for call in program.calls):
        return program
    waits, consumers, results = prerequisites(program), program.consumers(), set(program.results)
    waiting: dict[Call, list[Call]] = defaultdict(list)
    for call, earlier in waits.items():
        for other in earlier:
            waiting[other].append(call)
    # Every call stays after all that it waits for, so joining two can make no cycle.
    position = {call: float(at) for at, call in enumerate(program.calls)}
    writes = [position[call] for call in program.calls if aliased and call.writes_state]
    joined: dict[Call, list[Call]] = {}

    for last in program.calls:
        firsts = [free[value] for value in last.reads if value in free]
        for first in sorted(firsts, key=position.__getitem__, reverse=True):
            start, end, result = position[first], position[last], first.outputs[0]
            ready = max([start, *(position[call] for call in waits[last])])
            deadline = min(position[call] for call in waiting[first])
            if ready >= deadline or any(start < write < end for write in writes):
                continue
            needed = result in results or consumers[result] != [last]
            if calls := _staged(first, last, needed):
                position[first] = position[last] = (ready + deadline) / 2
                joined[first], joined[last] = [], calls
                del free[result]
                break
    ordered = sorted(program.calls, key=position.__getitem__)
    return replace(program, calls=[new for call in ordered for new in joined.get(call, [call])])


def _candidates(program: Program) -> dict[Value, Call]:
    """By their results. What depends on unchanged weights alone runs once, and is none of them."""
    varying = {*program.inputs, *(value for value, _ in program.feeds)}
    written = {value.storage for value in program.producers()} - {None}
    found = {}
    for call in program.calls:
        if any(value in varying or value.storage in written for value in call.reads):
            varying.update(call.outputs)
            if isinstance(call.op, MatMul | FusedConv) and not call.writes_state:
                found[call.outputs[0]] = call
    return found


def _staged(first: Call, last: Call, needed: bool) -> list[Call]:
    """The two as one call, and after it any reductions. Empty if that is not possible."""
    result, specs = first.outputs[0], [value.spec for value in last.reads]
    op = None if last.writes_state else as_map(last.op, specs)
    if op is None or op.whole_shape(*specs) != result.spec.shape:
        return []
    outputs = list(zip(last.outputs, op.expression.outputs, op.closings, strict=True))
    stored = {instruction: value for value, instruction, closing in outputs if not closing}
    if any(instruction not in stored for _, instruction, _ in outputs):
        return []
    inputs = list(dict.fromkeys([result, *last.reads]))
    dtypes = [value.spec.dtype for value in inputs]
    given = dict(zip(inputs, ex.operands(dtypes), strict=True))
    terms = op.expression.on(*(given[value] for value in last.reads))
    whole = {
        value: term for (value, _, closing), term in zip(outputs, terms, strict=True) if not closing
    }
    # The kernel makes its result in the memory of the first output.
    keeps = needed or next(iter(whole)).spec.dtype != FLOAT32
    assert isinstance(first.op, MatMul | FusedConv)
    staged = Staged(first.op, ex.Expression.of(list(whole.values()), dtypes), keeps)
    if not can_stage(staged):
        return []
    parts = tuple(part for call in (first, last) for part in call.replaces or (call,))
    made = [*[result] * keeps, *whole]
    calls = [Call(staged, [*first.inputs, *inputs[1:]], made, first.origin, parts)]
    for value, instruction, closing in outputs:
        if closing:
            dtype = stored[instruction].spec.dtype
            reduce = Map(ex.Expression.of([ex.operand(0, dtype)], [dtype]), (closing,))
            calls.append(Call(reduce, [stored[instruction]], [value], last.origin))
    return calls
