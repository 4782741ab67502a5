"""Moves a product ahead of the gathers and broadcasts that made many rows of few."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lamella.compiler.passes.rows.moves import Builder, axis_before
from lamella.compiler.passes.rows.products import TRIP, mixed, paired
from lamella.compiler.program import Call, Value
from lamella.primitives.elementwise import Add, Subtract, Where
from lamella.primitives.gather import Gather
from lamella.primitives.movement import Concat, Reshape, Transpose, resized
from lamella.primitives.reduce import Broadcast

_DEEPEST = 16


class Source(NamedTuple):
    """How the rows of a value are made of others. Without a call, it is multiplied as it is."""

    x: Value
    axis: int
    #: The multiplications for each channel of the other factor, with trips through memory.
    cost: int
    call: Call | None = None
    parts: Sequence["Source"] = ()


def cheapest_source(
    x: Value,
    axis: int,
    producers: Mapping[Value, Call],
    beside: frozenset[Value] = frozenset(),
    depth: int = 0,
) -> Source:
    """`beside` has what the other parts of the same rows are made of."""
    plain = Source(x, axis, x.spec.size)
    call = producers.get(x)
    if call is None or depth == _DEEPEST or x.spec.shape[axis] == 1:
        return plain
    if any(value.spec.dtype != x.spec.dtype for value in _moved_by(call)):
        return plain
    trips, inner = 0, axis_before(call, axis) if call.reads else None
    if isinstance(call.op, Reshape | Transpose | Broadcast | Gather) and inner is not None:
        trips, axes = isinstance(call.op, Gather), [inner]
    elif call.op == Concat(axis):
        trips, axes = len(call.reads) - 1, [axis] * len(call.reads)
        beside = frozenset(_root(value, producers) for value in call.reads)
    elif isinstance(call.op, Add | Subtract):
        axes = [axis - len(x.spec.shape) + len(value.spec.shape) for value in call.reads]
        pairs = zip(call.reads, axes, strict=True)
        whole = all(n >= 0 and value.spec.shape[n] == x.spec.shape[axis] for value, n in pairs)
        # A difference of products loses the digits that its terms share. The whole product does
        # that too only if one of the terms is a part of it anyway.
        if not whole or beside.isdisjoint(_root(value, producers) for value in call.reads):
            return plain
        beside = frozenset()
    else:
        return plain
    parts = [
        cheapest_source(value, own, producers, beside, depth + 1)
        for value, own in zip(call.reads, axes, strict=False)
    ]
    cost = sum(part.cost for part in parts) + trips * TRIP * x.spec.size // x.spec.shape[axis]
    return Source(x, axis, cost, call, parts) if cost < plain.cost else plain


def _moved_by(call: Call) -> list[Value]:
    return call.reads[:1] if isinstance(call.op, Gather) else call.reads


def _root(value: Value, producers: Mapping[Value, Call]) -> Value:
    while (call := producers.get(value)) and isinstance(call.op, Reshape | Transpose | Broadcast):
        value = call.reads[0]
    return value


def _terms(source: Source) -> list[tuple[bool, Source]]:
    """Those that it is the sum of, and whether each is negated."""
    if source.call is None or not isinstance(source.call.op, Add | Subtract):
        return [(False, source)]
    first, second = source.parts
    return [(False, first), (isinstance(source.call.op, Subtract), second)]


def mixed_early(build: Builder, source: Source, matrix: Value) -> Value:
    x, axis, _, call, parts = source
    if call is None:
        return mixed(build, x, axis, matrix)
    if isinstance(call.op, Concat):
        pieces = call.op.pieces([part.x.spec for part in parts])
        # What is a term of several parts is multiplied once, by the sum of their weights.
        shares: dict[Value, tuple[Source, list[tuple[bool, Value]]]] = {}
        for part, piece in zip(parts, pieces, strict=True):
            own = build.part(matrix, 1, piece.starts[axis], piece.shape[axis])
            for negated, term in _terms(part):
                shares.setdefault(term.x, (term, []))[1].append((negated, own))
        products = [mixed_early(build, term, build.total(own)) for term, own in shares.values()]
        return build.total([(False, product) for product in products])
    terms = [mixed_early(build, part, matrix) for part in parts]
    if isinstance(call.op, Add | Subtract):
        return build(call.op, *terms)
    return build.again(call, axis, terms[0], matrix.spec.shape[0])


def paired_early(build: Builder, other: Value, source: Source, uses: Value | None = None) -> Value:
    """As (channels of the other factor, channels of the source).

    Behind a gather, `uses` counts how often each row is taken. One that never is may hold NaN.
    """
    x, axis, _, call, parts = source
    if call is None:
        x = x if uses is None else build(Where(), uses, x, build.number(0, x.spec.dtype))
        return paired(build, other, x, axis)
    if isinstance(call.op, Concat):
        return build(Concat(1), *(paired_early(build, other, part, uses) for part in parts))
    if uses is None and isinstance(call.op, Gather):
        uses = build(Broadcast(resized(x.spec, axis, 1).shape), build.number(1, x.spec.dtype))

    def back(value: Value, part: Source) -> Value:
        shape = resized(part.x.spec, part.axis, value.spec.shape[axis]).shape
        return build.adjoint(call, value, shape)

    terms = [paired_early(build, back(other, x), x, uses and back(uses, x)) for x in parts]
    return build(call.op, *terms) if isinstance(call.op, Add | Subtract) else terms[0]
