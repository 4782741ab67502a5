"""What each stage computes at each step along one axis, so that nothing is computed twice.

Early stages run ahead of late ones by their halo. The axes are independent: a tile is a step on
each, and its stages compute the boxes that those steps span.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lamella.parallel.tiles.forms import overlap
from lamella.parallel.tiles.stages import Operand, Part, Stage, Stages

#: Rising ranges with gaps between them. Only circular padding and the like lead to several.
Runs = list[range]


class Sweep:
    """The steps between `edges`, which are cells of the first tiled input along a cut axis.

    The first step has the whole halo to compute. If `gradual`, steps with no results lead up to it.
    """

    def __init__(
        self, stages: Stages, cut: int, edges: Sequence[int], *, gradual: bool = False
    ) -> None:
        self._stages, self._cut = stages, cut
        #: For each step, what each stage computes, and the cells of each result.
        self.fresh: list[dict[Stage, Runs]] = []
        self.results: list[list[range]] = []
        self._reads: dict[tuple[Operand, range], Runs] = {}
        self._done: dict[Stage, Runs] = defaultdict(list)
        self._made: dict[Stage, list[tuple[int, int, int]]] = defaultdict(list)
        if gradual:
            self._lead_up(edges[0], edges[1])
        for start, stop in itertools.pairwise(edges):
            self._step([self._share(x, start, stop) for x in stages.results], {})

    def reads(self, operand: Operand, cells: range) -> Runs:
        if (operand, cells) not in self._reads:
            self._reads[operand, cells] = operand.reads[self._cut](cells)
        return self._reads[operand, cells]

    def sources(self, operand: Operand, part: Part, cells: range) -> Runs:
        """The cells of the part's own value that these results need."""
        place = operand.form.places[self._cut]
        held, by = part.box[place], part.shift[place]
        runs = (overlap(run, held) for run in self.reads(operand, cells))
        return [range(run.start + by, run.stop + by) for run in runs if run]

    def makers(self, stage: Stage, cells: range) -> Iterator[tuple[int, range]]:
        """The steps that computed any of these cells, each with the whole run that it computed."""
        made = self._made[stage]
        at = bisect.bisect_right(made, cells.start, key=lambda item: item[1])
        while at < len(made) and made[at][0] < cells.stop:
            yield made[at][2], range(*made[at][:2])
            at += 1

    def _share(self, result: Operand, start: int, stop: int) -> range:
        scale = self._stages.scales[result.value][self._cut]
        length = result.form.unfolded[result.form.places[self._cut]]
        last = stop >= self._stages.size[self._cut]
        end = length if last else min(math.ceil(stop * scale), length)
        return range(min(math.ceil(start * scale), end), end)

    def _lead_up(self, start: int, stop: int) -> None:
        (first,) = Sweep(self._stages, self._cut, (start, stop)).fresh
        quotas = {stage: math.ceil((stop - start) * stage.scales[self._cut]) for stage in first}
        steps = max((count(runs) - 1) // quotas[x] for x, runs in first.items()) if first else 0
        for left in range(steps, 0, -1):
            wishes = {x: _head(runs, count(runs) - left * quotas[x]) for x, runs in first.items()}
            self._step([range(0)] * len(self._stages.results), wishes)

    def _step(self, results: list[range], wishes: Mapping[Stage, Runs]) -> None:
        needs: dict[Stage, Runs] = defaultdict(list, wishes)

        def read(operand: Operand, cells: range) -> None:
            for part in operand.parts:
                if maker := self._stages.makers.get(part.value):
                    needs[maker] += self.sources(operand, part, cells)

        for operand, cells in zip(self._stages.results, results, strict=True):
            if cells:
                read(operand, cells)
        fresh = {}
        for stage in reversed(self._stages.stages):
            grain = stage.grains[self._cut]
            length = stage.form.unfolded[stage.form.places[self._cut]]
            wanted = _union(
                range(run.start - run.start % grain, min(run.stop + -run.stop % grain, length))
                for run in needs[stage]
            )
            if runs := _without(wanted, self._done[stage]):
                fresh[stage], self._done[stage] = runs, _union(self._done[stage] + runs)
            for run in runs:
                bisect.insort(self._made[stage], (run.start, run.stop, len(self.fresh)))
                for operand in stage.operands.values():
                    read(operand, run)
        self.fresh.append(fresh)
        self.results.append(results)


def count(runs: Iterable[range]) -> int:
    return sum(map(len, runs))


def _head(runs: Runs, cells: int) -> Runs:
    """The first so many cells."""
    before = itertools.accumulate(map(len, runs), initial=0)
    return [run[: cells - n] for run, n in zip(runs, before, strict=False) if n < cells]


def _union(runs: Iterable[range]) -> Runs:
    joined: Runs = []
    for run in sorted(runs, key=lambda run: run.start):
        if joined and run.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, run.stop))
        else:
            joined.append(run)
    return joined


def _without(runs: Runs, others: Runs) -> Runs:
    for other in others:
        halves = [
            (range(a.start, min(a.stop, other.start)), range(max(a.start, other.stop), a.stop))
            for a in runs
        ]
        runs = [half for both in halves for half in both if half]
    return runs
