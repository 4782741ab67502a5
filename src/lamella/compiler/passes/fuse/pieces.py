"""The pass that writes the gradients of an array's slices side by side, instead of adding them.

Each is otherwise padded with zeros to the whole array, so a loop over n steps would cost n * n.
"""

import itertools
from dataclasses import replace

from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.program import Call, Program, Value
from lamella.primitives.elementwise import Add
from lamella.primitives.movement import Slice, SliceGradient


def join_pieces(program: Program) -> Program:
    if sum(isinstance(call.op, SliceGradient) for call in program.calls) < 2:
        return program
    producers, consumers, results = program.producers(), program.consumers(), set(program.results)
    # A call that moved past a write of state might read the wrong version of it.
    writes = itertools.accumulate(call.writes_state for call in program.calls)
    stretch = dict(zip(program.calls, writes, strict=True))

    def absorbable(value: Value, root: Call) -> Call | None:
        """The call that makes a term, if the term is of no other use."""
        call = producers.get(value)
        if call is None or call.writes_state or stretch[call] != stretch[root]:
            return None
        alone = len(consumers[value]) == 1 and consumers[value][0].reads.count(value) == 1
        return (
            call if alone and value not in results and value.spec == root.outputs[0].spec else None
        )

    rewritten: dict[Call, list[Call]] = {}
    seen: set[Call] = set()
    for root in reversed(program.calls):
        if not isinstance(root.op, Add) or root in seen or root.writes_state:
            continue
        sums, pieces, others = [root], [], []
        for total in sums:  # It grows, until it holds all the additions of one sum.
            for term in total.reads:
                call = absorbable(term, root)
                if call and isinstance(call.op, Add):
                    sums.append(call)
                elif call and isinstance(call.op, SliceGradient):
                    pieces.append(call)
                else:
                    others.append(term)
        seen.update(sums)
        if any(is_free(call.op) for call in pieces):
            continue
        groups = _disjoint_groups(pieces)
        if len(groups) < len(pieces):
            rewritten |= {call: [] for call in (*sums, *pieces)}
            rewritten[root] = _sum_of(groups, others, root)
    calls = [new for call in program.calls for new in rewritten.get(call, [call])]
    return replace(program, calls=calls)


def _pieces(call: Call) -> tuple[Slice, ...]:
    assert isinstance(call.op, SliceGradient)
    return call.op.pieces


def _disjoint_groups(calls: list[Call]) -> list[list[Call]]:
    """Groups within which no two pieces share a position on one axis, so that none overlap."""
    lines = [[piece.positions for piece in _pieces(call)] for call in calls]
    axes = range(len(calls[0].outputs[0].spec.shape) if calls else 0)
    axis = max(axes, key=lambda n: len({own[0][n] for own in lines}), default=None)
    if axis is None:
        return [[call] for call in calls]
    groups: list[tuple[set[int], list[Call]]] = []
    for call, own in zip(calls, lines, strict=True):
        positions = [piece[axis] for piece in own]
        free = (group for group in groups if all(map(group[0].isdisjoint, positions)))
        if (group := next(free, None)) is None:
            groups.append(group := (set(), []))
        group[0].update(*positions)
        group[1].append(call)
    return [members for _, members in groups]


def _sum_of(groups: list[list[Call]], others: list[Value], root: Call) -> list[Call]:
    """The calls that give the root's result."""
    calls = []
    for group in groups:
        pieces = tuple(piece for call in group for piece in _pieces(call))
        parts = [value for call in group for value in call.inputs]
        calls.append(
            Call.new(SliceGradient(pieces, root.outputs[0].spec.shape), parts, root.origin)
        )
    total, *terms = *(call.outputs[0] for call in calls), *others
    for term in terms:
        calls.append(Call.new(Add(), [total, term], root.origin))
        total = calls[-1].outputs[0]
    return [*calls[:-1], Call(calls[-1].op, calls[-1].inputs, root.outputs, root.origin)]
