"""One rank's program under construction, and the moving of values to where they are wanted.

Every rank walks the whole program and takes the same decisions, and keeps its own calls.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lamella.compiler.program import Call, Program, Value
from lamella.core.array import Spec
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.parallel import messages
from lamella.parallel.messages import TOKEN, Message, Take, Transfer
from lamella.parallel.placement import Placement, Region, common, shape_of, within
from lamella.primitives.activation import ReLU
from lamella.primitives.norm import Normalize

# Every MPI allows this many tags.
_TAGS = 32767
#: The cells that each rank wants, or None if it wants none.
Wanted = Callable[[int], Region | None]


class Held(NamedTuple):
    """A value of the whole program, as this rank has it."""

    spec: Spec
    placement: Placement
    #: None on a rank outside of the placement's grid.
    local: Value | None
    #: The position of the call after which it exists.
    since: int = -1


class Piece(NamedTuple):
    region: Region
    value: Value


@dataclass(eq=False)
class Exchange:
    """Pieces that are on their way to this rank."""

    transfer: Transfer = field(default_factory=Transfer)
    #: By the rank that sends each, in rising order.
    arriving: dict[int, Piece] = field(default_factory=dict)
    sent: list[Value] = field(default_factory=list)


class Builder:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        #: The position and the origin of the call that is being distributed.
        self.position, self.origin = 0, Origin()
        self._calls: list[tuple[int, Call]] = []
        self._producers: dict[Value, Call] = {}
        self._tags = itertools.count()

    def emit(self, op: Op, *inputs: Value | None, outputs: Sequence[Value] = ()) -> list[Value]:
        """Adds a call, and gives its results. Tokens are left out of both."""
        chained = isinstance(op, Message)
        call = Call.new(op, [Value(TOKEN), *inputs] if chained else inputs, self.origin)
        call.outputs = outputs or call.outputs
        self._calls.append((self.position, call))
        self._producers.update(dict.fromkeys(call.outputs, call))
        return list(call.outputs[chained:])

    @contextmanager
    def inserting_after(self, position: int) -> Iterator[None]:
        """Calls that are added within go back to this place."""
        current, self.position = self.position, position
        try:
            yield
        finally:
            self.position = current

    def finish(self, program: Program) -> None:
        """Gives `program` the calls, with their tokens chained."""
        calls = [call for _, call in sorted(self._calls, key=lambda pair: pair[0])]
        program.calls = list(_with_polls(calls))
        ops = [call.op for call in program.calls]
        started = {op.transfer for op in ops if isinstance(op, messages.START)}
        finished = {op.transfer for op in ops if isinstance(op, messages.FINISH)}
        assert started <= finished, "a message was left open"
        token = Value(TOKEN)
        program.feeds.append((token, int))
        for call in program.calls:
            if isinstance(call.op, Message):
                call.inputs, token = [token, *call.inputs[1:]], call.outputs[0]

    def take(self, x: Value, region: Region) -> Value:
        """Cells of x, in memory of their own."""
        relu = self._producers.get(x)
        norm = relu and isinstance(relu.op, ReLU) and self._producers.get(relu.reads[0])
        # Reading the activation would make the planner store it, so its edge is computed again.
        if relu and norm and isinstance(norm.op, Normalize) and norm.op.axes == (1,):
            whole, edge = x.spec.shape, shape_of(region)
            if norm.inputs[4] is None and len(whole) > 2 and edge[1] == whole[1] and edge != whole:
                (raw,) = self.emit(Take(region), norm.inputs[0])
                (x,) = self.emit(relu.op, *self.emit(norm.op, raw, *norm.inputs[1:]))
                region = tuple(map(range, edge))
        return self.emit(Take(region), x)[0]

    def start_exchange(self, held: Held, wanted: Wanted) -> Exchange:
        """Sends the other ranks what they want of this one's share, and expects the like."""
        placement, shape, tag = held.placement, held.spec.shape, next(self._tags) % _TAGS
        own, mine = placement.region(shape, self.rank), wanted(self.rank)
        exchange, receivers, senders = Exchange(), [], []
        for other in (*range(self.rank), *range(self.rank + 1, self.size)):
            # The region of a single number is the empty tuple.
            part = common(own, wanted(other)) if placement.supplies(self.rank, other) else None
            if part is not None:
                assert own is not None and held.local is not None
                exchange.sent.append(self.take(held.local, within(part, own)))
                receivers.append(other)
            theirs = (
                placement.region(shape, other) if placement.supplies(other, self.rank) else None
            )
            if (part := common(mine, theirs)) is not None:
                senders.append((other, part))
        if receivers or senders:
            specs = tuple((other, Spec(shape_of(part), held.spec.dtype)) for other, part in senders)
            op = messages.StartExchange(exchange.transfer, tag, tuple(receivers), specs)
            buffers = self.emit(op, *exchange.sent)
            for (other, part), buffer in zip(senders, buffers, strict=True):
                exchange.arriving[other] = Piece(part, buffer)
        return exchange

    def finish_exchange(self, exchange: Exchange) -> list[Piece]:
        """The other ranks' pieces, each on its own."""
        arriving = list(exchange.arriving.values())
        if not (arriving or exchange.sent):
            return []
        specs = tuple(piece.value.spec for piece in arriving)
        places = tuple((slot, tuple(map(range, spec.shape))) for slot, spec in enumerate(specs))
        op = messages.FinishExchange(exchange.transfer, specs, places)
        values = self.emit(op, *(piece.value for piece in arriving), *exchange.sent)
        return [Piece(piece.region, value) for piece, value in zip(arriving, values, strict=True)]

    def fetch(self, held: Held, wanted: Wanted) -> Value | None:
        """The cells that this rank wants, as one array."""
        own, mine = held.placement.region(held.spec.shape, self.rank), wanted(self.rank)
        exchange = self.start_exchange(held, wanted)
        pieces, part = list(exchange.arriving.values()), common(own, mine)
        if part is not None or (mine is not None and own == mine):
            assert own is not None and held.local is not None
            part = own if part is None else part
            kept = held.local if part == own else self.emit(Take(within(part, own)), held.local)[0]
            if not pieces:
                self.finish_exchange(exchange)
                return kept
            # In the order of the ranks, so that all who add the same terms get the same bits.
            earlier = sum(other < self.rank for other in exchange.arriving)
            pieces.insert(earlier, Piece(part, kept))
        if mine is None:
            self.finish_exchange(exchange)
            return None
        op = messages.FinishExchange(
            exchange.transfer,
            (Spec(shape_of(mine), held.spec.dtype),),
            tuple((0, within(piece.region, mine)) for piece in pieces),
            held.placement.combine,
        )
        return self.emit(op, *(piece.value for piece in pieces), *exchange.sent)[0]

    def start_sum(self, terms: Sequence[Any], ranks: tuple[int, ...]) -> Callable[[], list[Any]]:
        """Starts summing over `ranks`, if this is one of them. What it gives waits for the sums."""
        if self.rank not in ranks or len(ranks) == 1:
            return lambda: list(terms)
        transfer = Transfer()
        (buffer,) = self.emit(messages.StartSum(transfer, ranks), *terms)
        finish = messages.FinishSum(transfer, tuple(term.spec for term in terms))
        return lambda: self.emit(finish, buffer)


def _with_polls(calls: Sequence[Call]) -> Iterator[Call]:
    """While sums are under way, MPI gets a turn before each product or convolution."""
    under_way: list[Transfer] = []
    for call in calls:
        if isinstance(call.op, messages.StartSum):
            under_way.append(call.op.transfer)
        elif isinstance(call.op, messages.FinishSum):
            under_way.remove(call.op.transfer)
        elif under_way and call.op.flops(*(value and value.spec for value in call.inputs)):
            yield Call.new(messages.Poll(tuple(under_way)), [Value(TOKEN)], call.origin)
        yield call
