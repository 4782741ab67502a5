"""The tiles of one section of a sample: what each computes, and what it keeps for later ones."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lamella.compiler.program import Value
from lamella.core.dtypes import Shape
from lamella.parallel.placement import Region, common, within
from lamella.parallel.tiles.forms import Box, overlap
from lamella.parallel.tiles.stages import Operand, Part, Stage, Stages, moved
from lamella.parallel.tiles.sweeps import Runs, Sweep

#: A step on each cut axis.
Tile = tuple[int, ...]
# The work of all tiles is gone through twice. That of so many is kept in between.
_FEW_TILES = 16


class Piece(NamedTuple):
    """A box of a value. If a stage computes that, the tile which does, and all that it computes."""

    value: Value
    box: Box
    tile: Tile | None = None
    made: Box = ()


class Gathering(NamedTuple):
    """The region of an operand that one call reads, and the pieces of it, each with its place."""

    operand: Operand
    region: Region
    unfolded: Shape
    pieces: list[tuple[Piece, Region]]


class Work(NamedTuple):
    """A call of a stage for these cells of the cut axes."""

    stage: Stage
    cells: Box
    operands: dict[int, Gathering]


class Section:
    """Its tiles share all that they can. With other sections it shares nothing."""

    def __init__(self, stages: Stages, sweeps: Sequence[Sweep]) -> None:
        self.stages, self._sweeps = stages, sweeps
        self.tiles = list(itertools.product(*(range(len(sweep.fresh)) for sweep in sweeps)))
        #: For each tile, the pieces of it that later tiles need, each with the last of those.
        self.kept: dict[Tile, dict[Piece, Tile]] = defaultdict(dict)
        self._work: dict[Tile, list[Work]] = {}
        for tile in self.tiles:
            works = self.work(tile)
            if len(self.tiles) <= _FEW_TILES:
                self._work[tile] = works
            operands = [item for work in works for item in work.operands.values()]
            for gathering in (*operands, *self.results(tile).values()):
                for piece, _ in gathering.pieces:
                    if piece.tile is not None and piece.tile != tile:
                        self.kept[piece.tile][piece] = tile

    def work(self, tile: Tile) -> list[Work]:
        return self._work.get(tile) or list(self._find_work(tile))

    def _find_work(self, tile: Tile) -> Iterator[Work]:
        fresh = [sweep.fresh[step] for sweep, step in zip(self._sweeps, tile, strict=True)]
        for stage in self.stages.stages:
            for cells in itertools.product(*(each.get(stage, ()) for each in fresh)):
                operands = {slot: self._gather(x, cells) for slot, x in stage.operands.items()}
                yield Work(stage, cells, operands)

    def results(self, tile: Tile) -> dict[int, Gathering]:
        """By position, those of which this tile has any cells."""
        shares = (sweep.results[step] for sweep, step in zip(self._sweeps, tile, strict=True))
        return {
            slot: self._gather(self.stages.results[slot], cells)
            for slot, cells in enumerate(zip(*shares, strict=True))
            if all(cells)
        }

    def _gather(self, operand: Operand, cells: Box) -> Gathering:
        """Several runs along an axis are put end to end."""
        form = operand.form
        runs: list[Runs] = [[range(extent)] for extent in form.unfolded]
        for cut, place in form.places.items():
            runs[place] = self._sweeps[cut].reads(operand, cells[cut])
        spans = [own[0] if len(own) == 1 else tuple(itertools.chain(*own)) for own in runs]
        pieces = []
        for box, part in itertools.product(itertools.product(*runs), operand.parts):
            if shared := common(box, part.box):
                back = [-by for by in part.shift]
                for piece in self._pieces(part, moved(shared, part.shift)):
                    pieces.append((piece, within(moved(piece.box, back), tuple(spans))))
        region = form.region({cut: spans[place] for cut, place in form.places.items()})
        return Gathering(operand, region, tuple(map(len, spans)), pieces)

    def _pieces(self, part: Part, box: Box) -> Iterator[Piece]:
        stage = self.stages.makers.get(part.value)
        if stage is None:
            yield Piece(part.value, box)
            return
        form = self.stages.forms[part.value]
        each = (x.makers(stage, box[form.places[cut]]) for cut, x in enumerate(self._sweeps))
        for makers in itertools.product(*each):
            tile, cells = zip(*makers, strict=True)
            made = form.box(cells)
            yield Piece(part.value, tuple(map(overlap, box, made)), tile, made)
