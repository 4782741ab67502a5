"""Convolution, pooling and resampling, whose results near a cut depend on other ranks' cells."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.core.dtypes import Shape
from lamella.parallel.builder import Piece
from lamella.parallel.messages import AddInto, Take
from lamella.parallel.placement import (
    CHANNEL,
    FILTER,
    SAMPLE,
    SPACE,
    Cells,
    Grid,
    Placement,
    Region,
    Split,
    cells_of,
    common,
    within,
)
from lamella.parallel.rules.context import Context
from lamella.plan.program import Call, Value
from lamella.primitives.conv import ConvGeometry, ConvTranspose, ConvWeightGradient
from lamella.primitives.elementwise import Add
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.resample import AxisMap, Resample, Taps
from lamella.primitives.window import Window


def inputs_read(window: Window, outputs: Region) -> Region:
    """Along each spatial axis, the span of the inputs that these outputs read."""
    return tuple(
        range(max(cells[0] * stride - before, 0), min(cells[-1] * stride - before + reach, size))
        for cells, stride, before, reach, size in zip(
            outputs, window.stride, window.before, window.reach, window.input, strict=True
        )
    )


def outputs_reading(window: Window, inputs: Region) -> Region:
    """Along each spatial axis, the outputs whose windows span any of these inputs."""
    return tuple(
        range(
            max((cells[0] + before - reach) // stride + 1, 0),
            min((cells[-1] + before) // stride + 1, size),
        )
        for cells, stride, before, reach, size in zip(
            inputs, window.stride, window.before, window.reach, window.output, strict=True
        )
    )


def window_between(window: Window, inputs: Region, outputs: Region) -> Window:
    """The window from just these inputs to just these outputs. All else counts as padding."""
    before = tuple(
        padding + source[0] - target[0] * stride
        for padding, source, target, stride in zip(
            window.before, inputs, outputs, window.stride, strict=True
        )
    )
    after = tuple(
        padding if source[-1] == size - 1 else 0
        for padding, source, size in zip(window.after, inputs, window.input, strict=True)
    )
    return replace(
        window,
        input=tuple(map(len, inputs)),
        output=tuple(map(len, outputs)),
        before=before,
        after=after,
    )


def _space_splits(grid: Grid, *sizes: Shape) -> tuple[Split | None, ...]:
    """An axis with fewer cells than ranks is too small to split."""
    smallest = [min(extents) for extents in zip(*sizes, strict=True)]
    return tuple(
        Split(SPACE[axis]) if axis < len(SPACE) and extent >= grid.extents[SPACE[axis]] else None
        for axis, extent in enumerate(smallest)
    )


def _batch_split(context: Context, x: Value) -> Split:
    split = context.holdings.placement(x).splits[0]
    return split if split and split.dimension == SAMPLE else Split(SAMPLE)


class _Convolution:
    """The placements of a convolution's large side (its input), its small side and its weights."""

    def __init__(self, context: Context, call: Call) -> None:
        op: Any = call.op
        self.context, self.op = context, op
        geometry, grid = op.geometry, context.grid
        self.window: Window = geometry.window
        ins, outs = self._channel_splits(geometry, grid)
        batch = _batch_split(context, call.reads[0])
        space = _space_splits(grid, self.window.input, self.window.output)
        self.large = Placement(grid, (batch, ins, *space))
        self.small = Placement(grid, (batch, outs, *space))
        across = ins if geometry.groups == 1 else None
        self.weight = Placement(grid, (outs, across, *(None for _ in space)))

    @staticmethod
    def _channel_splits(geometry: ConvGeometry, grid: Grid) -> tuple[Split | None, Split | None]:
        groups, counts = geometry.groups, (geometry.in_channels, geometry.out_channels)
        if groups == 1:
            ins, outs = (
                Split(dimension) if count >= grid.extents[dimension] else None
                for dimension, count in zip((CHANNEL, FILTER), counts, strict=True)
            )
            return ins, outs
        # Groups share nothing, so whole ones are dealt out.
        dimension = max((CHANNEL, FILTER), key=grid.extents.__getitem__)
        if groups < grid.extents[dimension]:
            return None, None
        return Split(dimension, 1, counts[0] // groups), Split(dimension, 1, counts[1] // groups)

    def between(self, large: Region, small: Region) -> Any:
        """The op on just these cells of each side."""
        whole = self.op.geometry
        geometry = replace(
            whole,
            window=window_between(self.window, large[2:], small[2:]),
            in_channels=len(large[1]),
            out_channels=len(small[1]),
            groups=max(whole.groups * len(large[1]) // whole.in_channels, 1),
        )
        return replace(self.op, geometry=geometry)

    def touched(self, region: Region, *, large: bool) -> Region:
        """The cells in space of the other side that meet this region of the large or small one."""
        return (outputs_reading if large else inputs_read)(self.window, region[2:])

    def halo(self, value: Value, other: Shape, *, large: bool) -> Any:
        """Starts fetching the cells of `value` that meet each rank's share of the other side.

        It gives a function that waits for them.
        """
        context = self.context
        source, target = (self.large, self.small) if large else (self.small, self.large)
        key = (value, source, self.window, large)
        if key in context.halos:
            return lambda: context.halos[key]

        def wanted(rank: int) -> Region | None:
            own, share = source.region(value.spec.shape, rank), target.region(other, rank)
            return own and share and (*own[:2], *self.touched(share, large=not large))

        held = context.held(value, source)
        exchange = context.builder.start_exchange(held, wanted)
        return lambda: context.halos.setdefault(key, context.builder.finish_exchange(exchange))

    def met_by(self, piece: Piece, share: Region, *, large: bool) -> Region | None:
        return common(share, (*share[:2], *self.touched(piece.region, large=large)))


def convolution(context: Context, call: Call) -> None:
    """A convolution is linear in its input. So a rank convolves its own cells, as if zeros lay
    around them, while its neighbours' are on their way, and then adds what those contribute.
    """
    rule, builder = _Convolution(context, call), context.builder
    (x, weight, bias), y = call.inputs, call.outputs[0]
    assert x is not None and weight is not None
    large = not isinstance(call.op, ConvTranspose)
    source, target = (rule.large, rule.small) if large else (rule.small, rule.large)
    terms = frozenset(source.dimensions - target.dimensions)
    local, weights = context.holdings.get(x, source), context.holdings.get(weight, rule.weight)
    biases = bias and context.holdings.get(bias, Placement(context.grid, target.splits[1:2]))
    arrived = rule.halo(x, y.spec.shape, large=large)
    own, share = (
        source.region(x.spec.shape, builder.rank),
        target.region(y.spec.shape, builder.rank),
    )
    result = None
    if own is not None and share is not None:

        def op_for(cells: Region, results: Region) -> Any:
            return rule.between(cells, results) if large else rule.between(results, cells)

        if any(context.grid.coordinates(builder.rank)[dimension] for dimension in terms):
            biases = None  # Of the terms of a sum, only the first has it.
        (result,) = builder.emit(op_for(own, share), local, weights, biases)
    regions, borders = [], []
    for piece in arrived():
        assert share is not None
        if border := rule.met_by(piece, share, large=large):
            borders += builder.emit(op_for(piece.region, border), piece.value, weights, None)
            regions.append(within(border, share))
    if borders:
        (result,) = builder.emit(AddInto(tuple(regions)), result, *borders)
    context.holdings.define(y, replace(target, partial=terms), result)


def weight_gradient(context: Context, call: Call) -> None:
    """The side that is a gradient travels, since the input's gradient needs the same cells."""
    assert isinstance(call.op, ConvWeightGradient)
    rule, builder = _Convolution(context, call), context.builder
    sides = list(zip(call.reads, (rule.large, rule.small), strict=True))
    values = [context.holdings.get(*side) for side in sides]
    regions: list[Any] = [where.region(value.spec.shape, builder.rank) for value, where in sides]
    large = call.reads[0] in context.gradients
    moving, staying = (0, 1) if large else (1, 0)
    arrived = rule.halo(call.reads[moving], call.reads[staying].spec.shape, large=large)
    total = None if values[0] is None else builder.emit(rule.between(*regions), *values)[0]
    for piece in arrived():
        whole = values[staying]
        if whole and (border := rule.met_by(piece, regions[staying], large=large)):
            near = Piece(border, builder.take(whole, within(border, regions[staying])))
            first, second = (piece, near) if large else (near, piece)
            op = rule.between(first.region, second.region)
            (total,) = builder.emit(Add(), total, *builder.emit(op, first.value, second.value))
    terms = frozenset(rule.large.dimensions - rule.weight.dimensions)
    context.holdings.define(call.outputs[0], replace(rule.weight, partial=terms), total)


def pooling(context: Context, call: Call) -> None:
    """A rank fetches what its windows span. Going back, it runs each window over its cells."""
    op: Any = call.op
    window, rank, forward = op.window, context.builder.rank, isinstance(op, MaxPool | AvgPool)
    leading = context.following(call.reads[0])[:2]
    placement = Placement(
        context.grid, (*leading, *_space_splits(context.grid, window.input, window.output))
    )
    batch_and_channels = call.outputs[0].spec.shape[:2]

    def sides(rank: int) -> tuple[Region, Region] | None:
        large = placement.region(batch_and_channels + window.input, rank)
        small = placement.region(batch_and_channels + window.output, rank)
        if large is None or small is None:
            return None
        outputs = small[2:] if forward else _windows_over(window, large[2:])
        inputs = map(_hull, inputs_read(window, outputs), large[2:], [not forward] * window.rank)
        return (*large[:2], *inputs), (*small[:2], *outputs)

    def wanted(rank: int) -> Region | None:
        both = sides(rank)
        return both and both[0 if forward else 1]

    context.note_gathering(call.reads[0], placement)
    operands = [context.holdings.cells(value, wanted) for value in call.reads]
    results: list[Any] = [None] * len(call.outputs)
    if (both := sides(rank)) is not None:
        local = replace(op, window=window_between(window, both[0][2:], both[1][2:]))
        results = context.builder.emit(local, *operands)
        share = placement.region(call.outputs[0].spec.shape, rank)
        if share and not forward and share != both[0]:
            results = context.builder.emit(Take(within(share, both[0])), *results)
    for value, result in zip(call.outputs, results, strict=True):
        context.holdings.define(value, placement, result)


def _windows_over(window: Window, inputs: Region) -> Region:
    """The outputs that read these inputs, from one that starts no later than they do."""
    spans = []
    for cells, reading, stride, before, size in zip(
        inputs,
        outputs_reading(window, inputs),
        window.stride,
        window.before,
        window.output,
        strict=True,
    ):
        assert isinstance(reading, range)
        first = min(reading.start, (cells[0] + before) // stride, size - 1)
        spans.append(range(first, max(reading.stop, first + 1)))
    return tuple(spans)


def _hull(read: Cells, own: Cells, always: bool) -> range:
    """The span that is read, and the rank's own cells beyond it if wanted or to save a copy."""
    keeps_end = always or read[0] == own[0]
    return range(read[0], max(read[-1], own[-1] if keeps_end else 0) + 1)


@dataclass(frozen=True)
class _PartOfMap(AxisMap):
    """A map from just the cells `sources` to just the cells `targets`."""

    whole: AxisMap
    sources: Cells
    targets: Cells

    def taps(self) -> Taps:
        targets, sources, weights = _taps_into(self.whole, self.targets)
        return Taps(targets - self.targets[0], np.searchsorted(self.sources, sources), weights)


def _taps_into(rule: AxisMap, targets: Cells) -> Taps:
    taps = rule.taps()
    chosen = (taps.targets >= targets[0]) & (taps.targets <= targets[-1])
    return Taps(*(part[chosen] for part in taps))


def resampling(context: Context, call: Call) -> None:
    """A rank fetches the cells that its results come from, which may lie at the far end."""
    assert isinstance(call.op, Resample)
    x, y, maps, rank = call.reads[0], call.outputs[0], call.op.maps, context.builder.rank
    leading = [
        None if rule else split for rule, split in zip(maps[:2], context.following(x), strict=False)
    ]
    placement = Placement(
        context.grid, (*leading, *_space_splits(context.grid, x.spec.shape[2:], y.spec.shape[2:]))
    )
    cut = [rule if placement.parts(axis) > 1 else None for axis, rule in enumerate(maps)]

    def wanted(rank: int) -> Region | None:
        own, share = placement.region(x.spec.shape, rank), placement.region(y.spec.shape, rank)
        if own is None or share is None:
            return None
        return tuple(
            cells
            if rule is None
            else cells_of(np.union1d(_taps_into(rule, targets).sources, cells))
            for rule, cells, targets in zip(cut, own, share, strict=True)
        )

    context.note_gathering(x, placement)
    operand, result = context.holdings.cells(x, wanted), None
    if (sources := wanted(rank)) and (share := placement.region(y.spec.shape, rank)):
        local = tuple(
            whole if rule is None else _PartOfMap(len(cells), len(targets), rule, cells, targets)
            for whole, rule, cells, targets in zip(maps, cut, sources, share, strict=True)
        )
        (result,) = context.builder.emit(replace(call.op, maps=local), operand)
    context.holdings.define(y, placement, result)
