"""Runs the tiles of a sample in turn."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lamella.compiler.planner import Planner
from lamella.compiler.program import Program
from lamella.core.dtypes import Buffer
from lamella.core.errors import OutOfMemoryError
from lamella.parallel.placement import Region
from lamella.parallel.tiles.choice import Choice
from lamella.parallel.tiles.forms import Box
from lamella.parallel.tiles.programs import TileProgram
from lamella.parallel.tiles.sections import Piece, Section, Tile
from lamella.parallel.tiles.stages import Stages
from lamella.parallel.tiles.sweeps import Sweep

#: Reads a box of the input in this slot.
Reader = Callable[[int, Box], Buffer]
#: Which result, where in it, its values, and the share of the work that is done.
Share = tuple[int, Region, Buffer, float]
# The programs of so many tiles are kept for the next sample. For more, that saves little.
_MOST_REMEMBERED = 64


class _Turn(NamedTuple):
    """What a `TileProgram` has, and the pieces that no later tile needs."""

    key: Hashable
    program: Program
    pieces: list[Piece]
    regions: dict[int, Region]
    kept: list[Piece]
    freed: list[Piece]


class Tiles:
    """Those of any sample of one size."""

    def __init__(self, stages: Stages, choice: Choice) -> None:
        self._stages, self._choice, whole = stages, choice, stages.program
        self._untiled = [value for value in whole.inputs if value not in stages.forms]
        self._sweeps = [
            [Sweep(stages, cut, edges, gradual=cutting.gradual) for edges in cutting.edges(size)]
            for cut, (cutting, size) in enumerate(zip(choice.cuttings, stages.size, strict=True))
        ]
        self._count = math.prod(sum(len(sweep.fresh) for sweep in own) for own in self._sweeps)
        self._remembered = list(self._turns()) if self._count <= _MOST_REMEMBERED else None

    def run(self, read: Reader, planner: Planner) -> Iterator[Share]:
        """The results' boxes form a grid, and each comes after those below it on every axis."""
        slot_of, spare = self._stages.program.inputs.index, self._choice.spare
        common = [read(slot_of(x), tuple(map(range, x.spec.shape))) for x in self._untiled]
        # All tiles get the same random keys, as all cells of the whole sample would.
        for value, supply in self._stages.program.feeds:
            common.append(np.broadcast_to(np.asarray(supply(), value.spec.dtype), value.spec.shape))
        planner.trim(spare, self._choice.nbytes)
        held: dict[Piece, Buffer] = {}
        seen, latest = set(), None
        turns: Iterable[_Turn] = self._remembered or self._turns()
        for done, turn in enumerate(turns, 1):
            results = []
            if turn.program.results:
                if (kind := hash(turn.key)) != latest:
                    planner.trim(spare)  # Each shape of tile may want the weights in another form.
                seen.add(latest := kind)
                inputs = [held[x] if x.tile else read(slot_of(x.value), x.box) for x in turn.pieces]
                run = partial(planner.run_program, turn.key, turn.program, rivals=len(seen))
                try:
                    results = run(common + inputs)
                except OutOfMemoryError:  # It was only an estimate, and others use memory too.
                    planner.trim(spare := 0, 0)
                    results = run(common + inputs)
                held.update(zip(turn.kept, results[len(turn.regions) :], strict=True))
                del inputs, results[len(turn.regions) :]
            for piece in turn.freed:
                del held[piece]
            for slot, region in turn.regions.items():
                yield slot, region, results.pop(0), done / self._count

    def _turns(self) -> Iterator[_Turn]:
        common = [*self._untiled, *(value for value, _ in self._stages.program.feeds)]
        for sweeps in itertools.product(*self._sweeps):
            section = Section(self._stages, sweeps)
            freed: dict[Tile, list[Piece]] = defaultdict(list)
            for tile in section.tiles:
                own = TileProgram(section, tile, common)
                for piece, last in own.kept.items():
                    freed[last].append(piece)
                key, kept = (self._stages, own.key()), list(own.kept)
                yield _Turn(key, own.program, own.pieces, own.regions, kept, freed.pop(tile, []))
