"""Convolution and its gradients, cut by sample, space, channel and filter."""

from dataclasses import replace
from typing import Any

from lamella.compiler.program import Call, Value
from lamella.core.dtypes import Shape
from lamella.parallel.builder import Held, Piece
from lamella.parallel.messages import AddInto
from lamella.parallel.placement import (
    CHANNEL,
    FILTER,
    SAMPLE,
    Grid,
    Placement,
    Region,
    Split,
    common,
    within,
)
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.windows import (
    inputs_read,
    outputs_reading,
    space_splits,
    window_between,
)
from lamella.primitives.conv import ConvGeometry, ConvTranspose, ConvWeightGradient
from lamella.primitives.elementwise import Add
from lamella.primitives.window import Window


class _Convolution:
    """The placements of a convolution's large side (its input), its small side and its weights."""

    def __init__(self, context: Context, call: Call) -> None:
        op: Any = call.op
        self.context, self.op = context, op
        geometry, grid = op.geometry, context.grid
        self.window: Window = geometry.window
        ins, outs = self._channel_splits(geometry, grid)
        first = context.values.placement(call.reads[0]).splits[0]
        batch = first if first and first.dimension == SAMPLE else Split(SAMPLE)
        space = space_splits(grid, self.window.input, self.window.output)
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

        held = Held(value.spec, source, context.values.get(value, source))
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
    local, weights = context.values.get(x, source), context.values.get(weight, rule.weight)
    biases = bias and context.values.get(bias, Placement(context.grid, target.splits[1:2]))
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
    context.values.define(y, replace(target, partial=terms), result)


def weight_gradient(context: Context, call: Call) -> None:
    """The side that is a gradient travels, since the input's gradient needs the same cells."""
    assert isinstance(call.op, ConvWeightGradient)
    rule, builder = _Convolution(context, call), context.builder
    sides = list(zip(call.reads, (rule.large, rule.small), strict=True))
    values = [context.values.get(*side) for side in sides]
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
    context.values.define(call.outputs[0], replace(rule.weight, partial=terms), total)
