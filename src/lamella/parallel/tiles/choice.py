"""Chooses how to cut a sample, from estimates of the time and the memory that each way takes.

Nothing is timed, and the number of threads plays no part, so that the choice is repeatable.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.compiler.program import Value
from lamella.core.dtypes import Buffer
from lamella.parallel.tiles.stages import Operand, Part, Stage, Stages
from lamella.parallel.tiles.sweeps import Sweep, count

# Seconds. Only their ratios matter.
_FLOP, _BYTE, _CALL, _PLAN_OF_CALL, _PLAN_OF_PRODUCT = 4e-12, 1e-10, 2e-4, 6e-4, 3e-3
# Kernels work on runs of about so many cells along each axis.
_RUN = 4
_PAGE_BYTES = 4096
#: So many bytes are worth taking to halve the time, and so many for a caller who names a tile.
_WORTH_HALF, _WORTH_HALF_WITH_TILE = 2**33, 2**31
#: Any tile is allowed so many bytes, since its halo does not shrink with it.
_LEAST_ALLOWANCE = 2**29
#: Exact tiles may have so many times the cells of the caller's, since fewer need fewer plans.
_MOST_TILES_AT_ONCE = 4
# A plan holds its weights in transformed forms, which are larger.
_COPIES_OF_WEIGHTS = 4
_MOST_SPARE = 2**28
# The tables of a resampling kernel grow with a step's length.
_LONGEST_STEP = 2**16
_LONGEST_PERIOD = 512


class Cutting(NamedTuple):
    """An axis falls into sections, which compute their halos anew, and those into steps."""

    section: int
    step: int
    gradual: bool = False

    def edges(self, size: int) -> list[list[int]]:
        """Those of the steps of each section."""
        ends = [(start, min(start + self.section, size)) for start in range(0, size, self.section)]
        return [[*range(start, stop, self.step), stop] for start, stop in ends]


class Choice(NamedTuple):
    cuttings: tuple[Cutting, ...]
    nbytes: int
    #: Memory beyond that, in which the plans that are not running may keep their weights.
    spare: int


def choose(stages: Stages, memory: int, tile_cells: int | None = None) -> Choice | None:
    """The best way within `memory`, if any.

    With `tile_cells` it keeps to what a sample of so many would need, unless that doubles the time.
    """
    links = _links(stages)
    axes = [_Axis(stages, links, cut) for cut in range(len(stages.size))]
    options = [axis.options(outermost=not cut) for cut, axis in enumerate(axes)]
    figures = [
        _spread([axis.figures(cutting) for cutting in own], cut, len(axes))
        for cut, (axis, own) in enumerate(zip(axes, options, strict=True))
    ]
    seconds, nbytes = _seconds(stages, links, figures), _bytes(stages, links, figures)
    weights = {value for call in stages.program.calls for value in call.reads if value.storage}
    packed = _COPIES_OF_WEIGHTS * sum(value.spec.nbytes for value in weights)
    nbytes = nbytes + packed
    # With no room for those of other plans, most tiles have to transform the weights anew.
    tiles = math.prod(each.steps for each in figures)
    seconds = seconds + (nbytes + packed > memory) * tiles * packed * 2 * _BYTE
    cells = np.asarray(math.prod(each.step for each in figures))
    allowed = nbytes <= memory
    if not allowed.any():
        return None
    if tile_cells is not None:
        allowed &= cells <= max(_MOST_TILES_AT_ONCE * tile_cells, cells[allowed].min())
        allowance = max(_bytes_at_once(stages, links, tile_cells) + packed, _LEAST_ALLOWANCE)
        bearable = allowed & (seconds <= 2 * seconds[allowed].min())
        allowed &= nbytes <= max(allowance, nbytes[bearable].min())
    worth = _WORTH_HALF if tile_cells is None else _WORTH_HALF_WITH_TILE
    cost = np.where(allowed, seconds * (1 + nbytes / worth), np.inf)
    best = np.unravel_index(cost.argmin(), cost.shape)
    cuttings = tuple(own[at] for own, at in zip(options, best, strict=True))
    return Choice(cuttings, int(nbytes[best]), min(memory - int(nbytes[best]), _MOST_SPARE))


class _Link(NamedTuple):
    """A stage's reading of what another stage has made."""

    reader: Stage
    operand: Operand
    part: Part
    maker: Stage


def _links(stages: Stages) -> list[_Link]:
    return [
        _Link(stage, operand, part, stages.makers[part.value])
        for stage in stages.stages
        for operand in stage.operands.values()
        for part in operand.parts
        if part.value in stages.makers
    ]


class _Figures(NamedTuple):
    """Of one way to cut one axis. The arrays count cells: for each stage, and then each link."""

    #: In all steps together, as the kernels round them up.
    total: Buffer
    #: In the largest step, and in the largest section.
    widest: Buffer
    span: Buffer
    #: Kept from one step for later ones.
    lag: Buffer
    step: Buffer
    steps: Buffer
    #: How many of the steps differ.
    kinds: Buffer


def _spread(figures: Sequence[_Figures], cut: int, rank: int) -> _Figures:
    """With an axis of options for each cut axis, so that they broadcast to all combinations."""
    shape = [len(figures) if n == cut else 1 for n in range(rank)]
    stacks = (np.array(each, np.float32) for each in zip(*figures, strict=True))
    return _Figures(*(stack.reshape(*shape, *stack.shape[1:]) for stack in stacks))


class _Axis:
    """Measures the halos along one axis, with short sweeps at its start and in its middle."""

    def __init__(self, stages: Stages, links: Sequence[_Link], cut: int) -> None:
        self._size, self._stages, self._links, self._cut = stages.size[cut], stages, links, cut
        period = 1
        for stage in stages.stages:
            if (longer := math.lcm(period, stage.scales[cut].denominator)) <= _LONGEST_PERIOD:
                period = longer
        #: Steps of a multiple of this are alike in all stages.
        self._period = period = min(period, self._size)
        makers = [*stages.stages, *(link.maker for link in links)]
        self._lengths = np.array([x.form.unfolded[x.form.places[cut]] for x in makers], float)
        self._scales = np.array([float(x.scales[cut]) for x in makers])
        first = stages.results[0]
        reached = first.form.unfolded[first.form.places[cut]] / stages.scales[first.value][cut]
        middle = min(int(reached), self._size) // 2 // period * period
        inner = Sweep(stages, cut, range(middle, middle + 2 * period + 1, period))
        self._halo = self._beyond_period(inner)
        self._halo_at_start = self._beyond_period(Sweep(stages, cut, (0, period)))
        self._lag = np.array([0] * len(stages.stages) + [self._lag_of(inner, x) for x in links])

    def _read(self, sweep: Sweep, step: int, link: _Link) -> list[range]:
        runs = sweep.fresh[step].get(link.reader, ())
        return [read for run in runs for read in sweep.sources(link.operand, link.part, run)]

    def _beyond_period(self, sweep: Sweep) -> Buffer:
        made = [count(sweep.fresh[0].get(stage, ())) for stage in self._stages.stages]
        read = [count(self._read(sweep, 0, link)) for link in self._links]
        halo: Buffer = np.maximum(np.array(made + read) - self._period * self._scales, 0)
        return halo

    def _lag_of(self, sweep: Sweep, link: _Link) -> int:
        made, read = sweep.fresh[0].get(link.maker), self._read(sweep, 1, link)
        return max(made[-1].stop - read[0].start, 0) if made and read else 0

    def options(self, *, outermost: bool) -> list[Cutting]:
        """Along the outermost axis a longer section takes no more memory, so there is just one."""
        size, period = self._size, self._period
        periods = -(-size // period)
        counts = [n for power in range(periods.bit_length()) for n in (2 << power, 3 << power)]
        lengths = sorted({size, *(-(-periods // n) * period for n in counts)}, reverse=True)
        lengths = [n for n in lengths if n <= _LONGEST_STEP]
        found = [Cutting(n, n) for n in lengths if n == size or not outermost]
        steps = [period << power for power in range(periods.bit_length())]
        if outermost:
            steps = sorted({*steps, *(3 * step for step in steps), *lengths[:4]})
        for section in [size] if outermost else [size, *lengths[1:6:2]]:
            own = [step for step in steps if step < section and step <= _LONGEST_STEP]
            found += [Cutting(section, step) for step in own[0 if outermost else -4 :]]
            if outermost:
                found += [Cutting(section, step, gradual=True) for step in own]
        return found

    def figures(self, cutting: Cutting) -> _Figures:
        section, step, gradual = cutting
        sections, steps = -(-self._size // section), -(-min(section, self._size) // step)
        scales, lengths, halo = self._scales, self._lengths, self._halo_at_start
        if sections > 1:  # At an end, a section has a halo on one side only.
            halo = np.maximum(halo, self._halo - halo) if sections == 2 else self._halo
        span = np.minimum(section * scales + halo, lengths) if sections > 1 else lengths
        first = np.minimum(step * scales + (self._halo if sections > 1 < steps else halo), span)
        usual = np.minimum(step * scales + np.minimum(self._lag, 2), span)
        total = np.minimum(lengths + (sections - 1) * self._halo, sections * span)
        calls = sections * np.maximum(np.ceil((span - first) / (step * scales)) + 1, 1)
        run = np.ceil(step * scales) if steps > 1 else span
        ahead = math.ceil((np.minimum(halo, span) / scales).max(initial=0) / step)
        kinds = min(steps, 2 + ahead) + (ahead if gradual else 0)
        ends = 1 + 2 * math.ceil((self._halo / scales).max(initial=0) / 2 / section)
        return _Figures(
            total * _RUN * np.ceil(run / _RUN) / run + calls / 2,
            usual if gradual else first,
            span,
            np.minimum(self._lag, span) * (steps > 1),
            np.array(min(step, self._size)),
            np.array(sections * (steps + (ahead if gradual else 0))),
            np.array(kinds * min(sections, ends + 1)),
        )


def _cells(stage: Stage) -> int:
    return math.prod(digit.length for _, digit in stage.form.present())


def _bytes_per_cell(stages: Stages, links: Sequence[_Link]) -> Buffer:
    made = [sum(x.spec.nbytes for x in s.call.outputs) / _cells(s) for s in stages.stages]
    read = [link.part.value.spec.nbytes / _cells(link.maker) for link in links]
    return np.array(made + read, np.float32)


def _seconds(stages: Stages, links: Sequence[_Link], figures: Sequence[_Figures]) -> Buffer:
    calls = [stage.call for stage in stages.stages]
    flops = [call.op.flops(*(x and x.spec for x in call.inputs)) for call in calls]
    per_cell = _BYTE * _bytes_per_cell(stages, links) / 2
    per_cell[: len(calls)] += _FLOP * np.array(flops) / list(map(_cells, stages.stages))
    plan = sum(_PLAN_OF_PRODUCT if own else _PLAN_OF_CALL for own in flops)
    seconds: Buffer = (
        (math.prod(each.total for each in figures) * per_cell).sum(-1)
        + math.prod(each.steps for each in figures) * _CALL * (len(calls) + 1)
        + math.prod(each.kinds for each in figures) * plan
    )
    for value in _ends(stages):  # They may lie on disk, where short runs of bytes are slow.
        shape, itemsize = value.spec.shape, value.spec.dtype.itemsize
        for cut, (axis, _, length) in stages.forms[value].present():
            share = figures[cut].step / stages.size[cut]
            run = share * length * math.prod(shape[axis + 1 :]) * itemsize
            seconds = seconds + (share < 1) * value.spec.nbytes * _BYTE * _PAGE_BYTES / run
    return seconds


def _ends(stages: Stages) -> list[Value]:
    """The tiled inputs, and the results."""
    return [x for x in (*stages.program.inputs, *stages.program.results) if x in stages.forms]


def _bytes(stages: Stages, links: Sequence[_Link], figures: Sequence[_Figures]) -> Buffer:
    per_cell = _bytes_per_cell(stages, links)
    sizes = math.prod(each.widest for each in figures) * per_cell
    # What is kept along an axis spans the whole section along those within it.
    kept: Any = sum(
        math.prod([*(x.widest for x in figures[:cut]), *(x.span for x in figures[cut + 1 :])])
        * figures[cut].lag
        * per_cell
        for cut in range(len(figures))
    )
    # A tile's share of the pieces to keep has room in its arena as well as outside it.
    arena = np.minimum(kept, sizes).sum(-1)
    share = math.prod(each.step for each in figures) / math.prod(stages.size)
    total: Buffer = (
        _most_alive(stages, links, sizes)
        + arena
        + kept.sum(-1)
        + 3 * share * sum(value.spec.nbytes for value in _ends(stages))
    )
    return total


def _bytes_at_once(stages: Stages, links: Sequence[_Link], cells: int) -> float:
    """About what a sample of so many cells needs, if it is not cut."""
    whole = [_cells(stage) for stage in (*stages.stages, *(link.maker for link in links))]
    sizes = _bytes_per_cell(stages, links) * whole
    return float(_most_alive(stages, links, sizes)) * cells / math.prod(stages.size)


def _most_alive(stages: Stages, links: Sequence[_Link], sizes: Buffer) -> Buffer:
    """The last axis of `sizes` has the bytes of each stage, and then of each link."""
    order, made = {stage: at for at, stage in enumerate(stages.stages)}, len(stages.stages)
    last_read = {link.maker: order[link.reader] for link in links}
    changes = np.zeros((made + 2, *sizes.shape[:-1]), np.float32)
    spans = [(order[x], last_read.get(x, made)) for x in stages.stages]
    for item, (first, last) in enumerate(spans + [(order[x.reader],) * 2 for x in links]):
        changes[first] += sizes[..., item]
        changes[last + 1] -= sizes[..., item]
    most: Buffer = changes.cumsum(0).max(0)
    return most
