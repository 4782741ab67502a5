"""Passes that drop calls and put the rest in order."""

import heapq
import itertools
from collections.abc import Container
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np

from lamella.compiler.program import Call, Program, Value, upstream
from lamella.compiler.views import VIEWS
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.primitives.guard import Check
from lamella.primitives.movement import Reshape


def prune(program: Program, checked: Container[Call] = ()) -> Program:
    """Drops the calls whose outputs nobody needs. Others check the values of those `checked`."""
    kept = [call for call in program.calls if call.writes_state or call.op.has_effects]
    kept += [c for c in program.calls if checks_values(c.op, c.origin) and c not in checked]
    wanted = [*program.results, *(value for call in kept for value in call.reads)]
    needed = upstream(wanted, program.producers()).union(kept)
    return replace(program, calls=[call for call in program.calls if call in needed])


def schedule(program: Program, *, early_updates: bool = False) -> Program:
    """Orders calls after all that they wait for, and otherwise leaves them as they are.

    With `early_updates`, a weight is updated as soon as it can be, which frees its gradient while
    that is still in the cache. A guarded update is checked then, and has to wait for all checks.
    """
    if _is_in_order(program):
        return replace(program, calls=list(program.calls))
    rank = {
        call: (not (early_updates and (call.writes_state or isinstance(call.op, Check))), position)
        for position, call in enumerate(program.calls)
    }
    sorter = TopologicalSorter(prerequisites(program))
    sorter.prepare()
    ready: list[tuple[bool, int]] = []
    calls = []
    while sorter.is_active():
        for call in sorter.get_ready():
            heapq.heappush(ready, rank[call])
        calls.append(program.calls[heapq.heappop(ready)[1]])
        sorter.done(calls[-1])
    return replace(program, calls=calls)


def _is_in_order(program: Program) -> bool:
    """Whether its calls wait only for their inputs, as in inference, and come after those."""
    to_come = {value for call in program.calls for value in call.outputs}
    if any(value.storage is not None for value in to_come):
        return False
    for call in program.calls:
        if isinstance(call.op, Check) or not to_come.isdisjoint(call.inputs):
            return False
        to_come.difference_update(call.outputs)
    return True


def shares_memory(program: Program) -> bool:
    """Whether two outside arrays wrap the same NumPy memory, which `schedule` cannot see."""
    storages = {value.storage for value in (*program.consumers(), *program.producers())}
    lent = [storage for storage in storages if storage is not None and storage.lent]
    homes = [storage.home() for storage in lent if not storage.exports_from_gpu]
    if len(lent) - len(homes) > 1:
        return True  # Two arrays that are borrowed on the GPU may.
    return any(np.may_share_memory(*pair) for pair in itertools.combinations(homes, 2))


def prerequisites(program: Program) -> dict[Call, set[Call]]:
    """What each call waits for: its inputs, and the readers of any state that it overwrites.

    State is also written only after the earlier calls that could end the run with an error.
    """
    producers, consumers = program.producers(), program.consumers()
    waits = {
        call: {producers[value] for value in call.reads if value in producers}
        for call in program.calls
    }
    latest: dict[object, Value] = {
        value.storage: value for value in consumers if value.storage and value not in producers
    }
    earlier: set[Call] = set()
    checks: set[Call] = set()
    for call in program.calls:
        earlier.add(call)
        if checks_values(call.op, call.origin):
            checks.add(call)
        for value in call.outputs:
            if value.storage is None:
                continue
            waits[call] |= checks - {call}
            if (old := latest.get(value.storage)) is not None:
                waits[call] |= _readers(old, consumers, earlier) - {call}
                if old in producers:
                    waits[call].add(producers[old])
            latest[value.storage] = value
    return waits


def checks_values(op: Op, origin: Origin) -> bool:
    """A gradient's indices have been checked by the forward pass."""
    return op.can_refuse and origin.phase != "backward"


def _readers(value: Value, consumers: dict[Value, list[Call]], earlier: set[Call]) -> set[Call]:
    """The calls that read a value's memory, directly or through a view.

    A transpose or a slice is copied if it has to outlast a write, so only `earlier` readers count.
    """
    found = set(consumers.get(value, ()))
    for call in list(found):
        if isinstance(call.op, VIEWS):
            behind = _readers(call.outputs[0], consumers, earlier)
            found |= behind if isinstance(call.op, Reshape) else behind & earlier
    return found
