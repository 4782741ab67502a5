"""Moves a product behind the sums and scatters that make few rows of its many."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.passes.rows.moves import Builder, axis_after
from lamella.compiler.passes.rows.products import TRIP, Mixing, mixed
from lamella.compiler.program import Call, Value
from lamella.primitives.elementwise import Add, Negative
from lamella.primitives.gather import ScatterAdd
from lamella.primitives.movement import Reshape, Slice, Transpose
from lamella.primitives.reduce import Sum

_MOST_CALLS = 32


class Term(NamedTuple):
    """Some channels of the product, after calls that moved its rows to these axes."""

    channels: range
    negated: bool = False
    path: tuple[tuple[Call, int], ...] = ()


class Sink(NamedTuple):
    """A value as a sum of terms, whose rows lie along this axis."""

    axis: int
    terms: Sequence[Term]


def cheaper_sinks(
    product: Call,
    mixing: Mixing,
    consumers: Mapping[Value, Sequence[Call]],
    results: Collection[Value],
    positions: Mapping[Call, int],
) -> dict[Value, Sink]:
    """The values to compute in the place of the product's result. Empty unless that saves work.

    It may pass the calls that have `positions`.
    """
    y = product.outputs[0]
    channels = y.spec.shape[mixing.axis]
    known = {y: Sink(mixing.axis, [Term(range(channels))])}
    passed: set[Call] = set()
    waiting = {call for call in consumers[y] if call in positions}
    while waiting and len(passed) < _MOST_CALLS:
        call = min(waiting, key=positions.__getitem__)
        waiting.remove(call)
        if sink := _through(call, known):
            passed.add(call)
            known[call.outputs[0]] = sink
            waiting.update(reader for reader in consumers[call.outputs[0]] if reader in positions)
    sinks = {
        value: sink
        for value, sink in known.items()
        if value in results or not consumers[value] or not passed.issuperset(consumers[value])
    }
    trips = sum(isinstance(call.op, Sum | ScatterAdd) for call in passed)
    cost = sum(value.spec.size * len(sink.terms) for value, sink in sinks.items())
    return sinks if trips and cost + trips * TRIP * y.spec.size // channels < y.spec.size else {}


def _through(call: Call, known: Mapping[Value, Sink]) -> Sink | None:
    op, x, y = call.op, call.reads[0], call.outputs[0]
    if x not in known or any(index in known for index in call.reads[1:]) != isinstance(op, Add):
        return None
    axis, terms = known[x]
    if isinstance(op, Add):
        other = call.reads[1]
        alike = other.spec == x.spec and known[other].axis == axis
        return Sink(axis, [*terms, *known[other].terms]) if alike and len(terms) < 4 else None
    if isinstance(op, Negative):
        return Sink(axis, [term._replace(negated=not term.negated) for term in terms])
    if isinstance(op, Slice):
        start, stop = op.starts[axis], op.starts[axis] + op.shape[axis]
        if is_free((start, stop)) or op != Slice.along(x.spec.shape, axis, start, stop):
            return None
        cut = [term._replace(channels=term.channels[start:stop]) for term in terms]
        return Sink(axis, cut) if stop - start > 1 else None
    moves = isinstance(op, Reshape | Transpose | Sum | ScatterAdd) and x.spec.size >= y.spec.size
    if not moves or x.spec.shape[axis] == 1 or (after := axis_after(call, axis)) is None:
        return None
    return Sink(after, [term._replace(path=(*term.path, (call, after))) for term in terms])


def mixed_late(build: Builder, mixing: Mixing, sink: Sink) -> Value:
    shares: dict[tuple[tuple[Call, int], ...], list[tuple[bool, Value]]] = {}
    for channels, negated, path in sink.terms:
        part = build.part(mixing.matrix(build), 0, channels.start, len(channels))
        shares.setdefault(path, []).append((negated, part))
    products = []
    for path, weights in shares.items():
        x = mixing.x
        for call, axis in path:
            x = build.again(call, axis, x, mixing.x.spec.shape[mixing.axis])
        products.append((False, mixed(build, x, sink.axis, build.total(weights))))
    return build.total(products)
