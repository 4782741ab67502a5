"""Runs the tiles of a sample in turn."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from lamella.compiler.planner import Planner
from lamella.core.dtypes import Buffer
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


def run_tiles(stages: Stages, choice: Choice, read: Reader, planner: Planner) -> Iterator[Share]:
    """The results' boxes form a grid, and each comes after those below it on every axis."""
    planner.trim(choice.spare, choice.nbytes)
    whole = stages.program
    untiled = {
        value: read(slot, tuple(map(range, value.spec.shape)))
        for slot, value in enumerate(whole.inputs)
        if value not in stages.forms
    }
    # All tiles get the same random keys, as all cells of the whole sample would.
    for value, supply in whole.feeds:
        untiled[value] = np.broadcast_to(np.asarray(supply(), value.spec.dtype), value.spec.shape)
    sweeps = [
        [Sweep(stages, cut, edges, gradual=cutting.gradual) for edges in cutting.edges(size)]
        for cut, (cutting, size) in enumerate(zip(choice.cuttings, stages.size, strict=True))
    ]
    total, done = math.prod(sum(len(sweep.fresh) for sweep in own) for own in sweeps), 0
    keys, latest = set(), None
    for own in itertools.product(*sweeps):
        section = Section(stages, own)
        held: dict[Piece, Buffer] = {}
        last_needed: dict[Tile, list[Piece]] = defaultdict(list)
        for tile in section.tiles:
            local = TileProgram(section, tile, list(untiled))
            done += 1
            if not local.program.results:
                continue
            key = (stages, local.key())
            if hash(key) != latest:  # Each shape of tile may want the weights in another form.
                planner.trim(choice.spare)
            keys.add(latest := hash(key))
            inputs = [
                read(whole.inputs.index(piece.value), piece.box)
                if piece.tile is None
                else held[piece]
                for piece in local.pieces
            ]
            results = planner.run_program(
                key, local.program, [*untiled.values(), *inputs], rivals=len(keys)
            )
            held.update(zip(local.kept, results[len(local.regions) :], strict=True))
            for piece, last in local.kept.items():
                last_needed[last].append(piece)
            for piece in last_needed.pop(tile, ()):
                del held[piece]
            del inputs, results[len(local.regions) :]
            for slot, region in local.regions.items():
                yield slot, region, results.pop(0), done / total
