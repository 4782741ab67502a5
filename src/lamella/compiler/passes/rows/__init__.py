"""The pass that moves a product to where there are fewest rows.

A layer on the edges of a graph multiplies rows that were gathered from the nodes, so each many
times over. It can multiply the nodes' rows first, and so can both of its gradients.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from lamella.compiler.passes.order import prune
from lamella.compiler.passes.rows.moves import Builder
from lamella.compiler.passes.rows.products import Mixing, Pairing, as_product
from lamella.compiler.passes.rows.sinks import Sink, cheaper_sinks, mixed_late
from lamella.compiler.passes.rows.sources import cheapest_source, mixed_early, paired_early
from lamella.compiler.program import Call, Program, Value
from lamella.compiler.views import VIEWS
from lamella.core.array import Spec
from lamella.core.devices import CUDA
from lamella.primitives.elementwise import Add
from lamella.primitives.gather import Gather, Scatter
from lamella.primitives.movement import Reshape
from lamella.primitives.reduce import Broadcast


def move_products(program: Program) -> Program:
    """Outside arrays must share no memory."""
    if any(call.origin.device == CUDA for call in program.calls):
        return program
    producers = program.producers()
    program = replace(program, calls=[_on_whole_rows(call, producers) for call in program.calls])
    build, results, consumers = Builder(), set(program.results), program.consumers()
    for stretch in _stretches(program):
        _move_within(stretch, build, consumers, results)
    return prune(replace(program, calls=build.calls), checked=build.repeated)


def _stretches(program: Program) -> Iterator[list[Call]]:
    """Runs of calls within which no state is overwritten that another call has read."""
    stretch: list[Call] = []
    read: set[object] = set()
    for call in program.calls:
        stretch.append(call)
        if not call.writes_state:
            read.update(value.storage for value in call.reads if value.storage)
        elif any(value.storage in read for value in call.outputs):
            yield stretch
            stretch = []
    yield stretch


def _move_within(
    calls: list[Call], build: Builder, consumers: Mapping[Value, list[Call]], results: set[Value]
) -> None:
    positions = {call: at for at, call in enumerate(calls) if not call.writes_state}
    makers = {value: call for call in positions for value in call.outputs}
    late: dict[Value, tuple[Mixing, Sink]] = {}
    for call in calls:
        build.origin, new = call.origin, None
        if call.outputs and call.outputs[0] in late:
            new = mixed_late(build, *late[call.outputs[0]])
        elif product := as_product(call):
            new = _early(build, product, makers)
            if new is None and isinstance(product, Mixing) and product.bias is None:
                sinks = cheaper_sinks(call, product, consumers, results, positions)
                late |= {value: (product, sink) for value, sink in sinks.items()}
        if new is None:
            build.calls.append(call)
        else:
            same = Reshape(call.outputs[0].spec.shape)
            build.calls.append(Call(same, [new], call.outputs, call.origin))


def _on_whole_rows(call: Call, producers: Mapping[Value, Call]) -> Call:
    """A gather or a scatter does without the broadcast of an index, if it gives the same."""
    op = call.op
    if not isinstance(op, Gather | Scatter):
        return call
    x, *indices = call.reads
    gather, few = (
        (op, x.spec) if isinstance(op, Gather) else (op.gather, Spec(op.shape, x.spec.dtype))
    )
    many = gather.infer(few, *(index.spec for index in indices))
    for slot, index in enumerate(indices):
        maker = producers.get(index)
        if maker and isinstance(maker.op, Broadcast) and not _is_state(maker.reads[0], producers):
            fewer = [*indices[:slot], *maker.reads, *indices[slot + 1 :]]
            if index.spec.size and gather.infer(few, *(x.spec for x in fewer)) == many:
                indices = fewer
    return replace(call, inputs=[x, *indices])


def _is_state(value: Value, producers: Mapping[Value, Call]) -> bool:
    """Whether it lies in an outside array that the program writes."""
    while (call := producers.get(value)) and isinstance(call.op, VIEWS) and not value.storage:
        value = call.reads[0]
    return value.storage is not None and any(made.storage is value.storage for made in producers)


def _early(
    build: Builder, product: Mixing | Pairing, producers: Mapping[Value, Call]
) -> Value | None:
    if isinstance(product, Pairing):
        first, second = (cheapest_source(x, product.axis, producers) for x in product[:2])
        if second.call:
            return paired_early(build, first.x, second)
        return build.moved(paired_early(build, second.x, first), 1, 0) if first.call else None
    source = cheapest_source(product.x, product.axis, producers)
    if source.call is None:
        return None
    y = mixed_early(build, source, product.matrix(build))
    if product.bias is None:
        return y
    shape = product.bias.spec.shape + (1,) * (len(y.spec.shape) - 2)
    return build(Add(), y, build.reshaped(product.bias, shape))
