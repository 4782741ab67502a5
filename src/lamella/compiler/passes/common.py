"""The pass that removes common subexpressions."""

from collections.abc import Hashable
from dataclasses import replace

from lamella.compiler.program import Call, Program, Value
from lamella.primitives.map import as_map

# Keeping a pointwise result over more calls than this costs more than computing it again in a Map.
_NEARBY = 16


def share_common(program: Program, *, aliased: bool = False) -> Program:
    """Has the readers of a repeated call read the results of the first.

    Each write of state defines a new value, and each random key is a feed of its own, so calls on
    equal values are equal. With `aliased`, any write may change any outside array.
    """
    last_read = {value: at for at, call in enumerate(program.calls) for value in call.reads}
    results = set(program.results)
    seen: dict[Hashable, Call] = {}
    # For each value, the first that is known to equal it, and the one that stands in for it.
    first: dict[Value | None, Value] = {}
    stand_in: dict[Value | None, Value] = {}
    calls = []
    for at, call in enumerate(program.calls):
        if any(value in stand_in for value in call.inputs):
            call = replace(call, inputs=[stand_in.get(value, value) for value in call.inputs])
        calls.append(call)
        if call.writes_state or call.op.has_effects:
            if aliased:
                seen.clear()
            continue
        # What backward computes again, it does so that forward need not keep it.
        origin, inputs = call.origin, [first.get(value, value) for value in call.inputs]
        key = (type(call.op), call.op, origin.phase, origin.recompute, origin.device, *inputs)
        earlier = seen.setdefault(key, call)
        if earlier is call:
            continue
        pairs = list(zip(call.outputs, earlier.outputs, strict=True))
        first.update((new, first.get(old, old)) for new, old in pairs)
        stale = all(last_read.get(old, at) < at - _NEARBY for old in earlier.outputs)
        cheap = stale and as_map(call.op, [value.spec for value in call.reads]) is not None
        if cheap or not results.isdisjoint(call.outputs):
            seen[key] = call
            continue
        calls.pop()
        for new, old in pairs:
            stand_in[new] = old
            last_read[old] = max(last_read.get(old, at), last_read.get(new, at))
    return replace(program, calls=calls)
