"""The program of one tile."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from lamella.compiler.program import Call, Program, Value
from lamella.core.array import Spec
from lamella.core.dtypes import Shape
from lamella.core.layout import channels_last, row_major
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.parallel.placement import Region, shape_of, within
from lamella.parallel.tiles.forms import Box
from lamella.parallel.tiles.sections import Gathering, Piece, Section, Tile, Work
from lamella.primitives.movement import Reshape, Slice, SliceGradient, Transpose
from lamella.primitives.reduce import Broadcast


class TileProgram:
    """Its inputs are the whole program's `untiled` inputs and feeds, and then `pieces`.

    Its results are the tile's own, and then the pieces that it has `kept` for later tiles.
    """

    def __init__(self, section: Section, tile: Tile, untiled: Sequence[Value]) -> None:
        self._stages, self._tile = section.stages, tile
        self.program = Program(list(untiled), calls=list(self._stages.shared))
        #: Boxes of the sample, and what earlier tiles have kept.
        self.pieces: list[Piece] = []
        self.kept = section.kept[tile]
        self._to_keep: dict[tuple[Value, Box], list[Piece]] = defaultdict(list)
        for piece in self.kept:
            self._to_keep[piece.value, piece.made].append(piece)
        self._copies: dict[Piece, Value] = {}
        self._made: dict[tuple[Value, Box], Value] = {}
        self._calls: dict[Hashable, Call] = {}
        self._producers = {value: call for call in self._stages.shared for value in call.outputs}
        self._origin = Origin()
        for work in section.work(tile):
            self._compute(work)
        results = section.results(tile)
        #: The region of each result that it gives, by position.
        self.regions = {slot: gathering.region for slot, gathering in results.items()}
        self.program.results = [self._gathered(gathering) for gathering in results.values()]
        self.program.results += [self._copies[piece] for piece in self.kept]

    def key(self) -> Hashable:
        """Tiles that differ only in where they lie have the same, and so share a plan."""
        program, calls = self.program, self._calls.values()
        own = [*program.inputs, *(value for call in calls for value in call.outputs)]
        numbers: dict[Any, Any] = {value: number for number, value in enumerate(own)}
        return (
            tuple(value.spec for value in program.inputs),
            tuple((c.op, c.origin.device, *(numbers.get(x, x) for x in c.inputs)) for c in calls),
            tuple(numbers.get(value, value) for value in program.results),
        )

    def _compute(self, work: Work) -> None:
        stage, call, forms = work.stage, work.stage.call, self._stages.forms
        self._origin = call.origin
        operands = [
            self._gathered(work.operands[slot]) if slot in work.operands else value
            for slot, value in enumerate(call.inputs)
        ]
        source = next(iter(work.operands.values())).region
        op = stage.localise(source, stage.form.region(work.cells))
        for value, result in zip(call.outputs, self._emit(op, *operands), strict=True):
            if value in forms:
                box = forms[value].box(work.cells)
                self._made[value, box] = self._reshaped(result, shape_of(box))
                for piece in self._to_keep[value, box]:  # At once, so that the rest can be freed.
                    arrangement = Transpose(self._order_in_memory(piece))
                    (self._copies[piece],) = self._emit(arrangement, self._piece(piece))

    def _gathered(self, gathering: Gathering) -> Value:
        value, *others = (self._piece(piece) for piece, _ in gathering.pieces)
        if others:
            places = tuple(_slice_of(place) for _, place in gathering.pieces)
            (value,) = self._emit(SliceGradient(places, gathering.unfolded), value, *others)
        return self._reshaped(value, shape_of(gathering.region))

    def _piece(self, piece: Piece) -> Value:
        value, box = piece.value, piece.box
        if value not in self._stages.forms:
            return self._shared_part(value, box)
        if piece.tile == self._tile:
            return self._taken(self._made[value, piece.made], within(box, piece.made))
        if (value, box) not in self._made:
            order = self._order_in_memory(piece)
            given = Value(Spec(tuple(len(box[axis]) for axis in order), value.spec.dtype))
            self.program.inputs.append(given)
            self.pieces.append(piece)
            back = Transpose(tuple(map(order.index, range(len(order)))))
            self._made[value, box] = given if piece.tile is None else self._emit(back, given)[0]
        return self._made[value, box]

    def _order_in_memory(self, piece: Piece) -> Shape:
        """Kept pieces pass from plan to plan as the kernels left them, so that none is copied."""
        has_channels = (
            piece.tile is not None and 1 not in self._stages.forms[piece.value].places.values()
        )
        return (channels_last if has_channels else row_major)(len(piece.box))

    def _shared_part(self, value: Value, box: Region) -> Value:
        """What is broadcast to the size of the sample is broadcast only to that of the box."""
        call = self._producers.get(value)
        if call is None or not isinstance(call.op, Broadcast):
            return self._taken(value, box)
        (small,) = call.reads
        lines = zip(box[len(box) - len(small.spec.shape) :], small.spec.shape, strict=True)
        own = tuple(cells if extent > 1 else range(1) for cells, extent in lines)
        return self._emit(Broadcast(shape_of(box)), self._shared_part(small, own))[0]

    def _taken(self, value: Value, box: Region) -> Value:
        return value if shape_of(box) == value.spec.shape else self._emit(_slice_of(box), value)[0]

    def _reshaped(self, value: Value, shape: Shape) -> Value:
        call = self._producers.get(value)
        if call and isinstance(call.op, Reshape) and call.reads[0].spec.shape == shape:
            return call.reads[0]
        return value if value.spec.shape == shape else self._emit(Reshape(shape), value)[0]

    def _emit(self, op: Op, *inputs: Value | None) -> Sequence[Value]:
        key = (op, self._origin.device, *inputs)
        if key not in self._calls:
            call = self._calls[key] = Call.new(op, inputs, self._origin)
            self._producers.update(dict.fromkeys(call.outputs, call))
            self.program.calls.append(call)
        return self._calls[key].outputs


def _slice_of(box: Region) -> Slice:
    return Slice.of([range(cells[0], cells[-1] + 1) for cells in box])
