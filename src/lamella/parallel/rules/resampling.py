"""Padding, cropping and interpolation, cut in space."""

from dataclasses import dataclass, replace

import numpy as np

from lamella.compiler.program import Call
from lamella.core.dtypes import FLOAT64, INT64, Buffer
from lamella.parallel.placement import Cells, Placement, Region, cells_of
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.windows import space_splits
from lamella.primitives.resample import AxisMap, Resample, Taps


@dataclass(frozen=True)
class _Table(AxisMap):
    """Its taps are bytes, so that equal parts of a map are equal wherever they lie."""

    targets: bytes
    sources: bytes
    weights: bytes

    def taps(self) -> Taps:
        targets, sources = (np.frombuffer(part, INT64) for part in (self.targets, self.sources))
        return Taps(targets, sources, np.frombuffer(self.weights, FLOAT64))


def sources_read(rule: AxisMap, targets: Cells) -> Buffer:
    """The cell that each tap of these results reads."""
    return _taps_into(rule, targets).sources


def map_between(rule: AxisMap, sources: Cells, targets: Cells) -> AxisMap:
    """The map from just the cells `sources` to just the cells `targets`."""
    taps = _taps_into(rule, targets)
    is_run = isinstance(sources, range)
    own = taps.sources - sources[0] if is_run else np.searchsorted(sources, taps.sources)
    into, out_of = (part.astype(INT64).tobytes() for part in (taps.targets - targets[0], own))
    return _Table(len(sources), len(targets), into, out_of, taps.weights.astype(FLOAT64).tobytes())


def _taps_into(rule: AxisMap, targets: Cells) -> Taps:
    return rule.taps_into(np.arange(targets[0], targets[-1] + 1))


def resampling(context: Context, call: Call) -> None:
    """A rank fetches the cells that its results come from, which may lie at the far end."""
    assert isinstance(call.op, Resample)
    x, y, maps, rank = call.reads[0], call.outputs[0], call.op.maps, context.builder.rank
    leading = [
        None if rule else split for rule, split in zip(maps[:2], context.following(x), strict=False)
    ]
    placement = Placement(
        context.grid, (*leading, *space_splits(context.grid, x.spec.shape[2:], y.spec.shape[2:]))
    )
    cut = [rule if placement.parts(axis) > 1 else None for axis, rule in enumerate(maps)]

    def wanted(rank: int) -> Region | None:
        own, share = placement.region(x.spec.shape, rank), placement.region(y.spec.shape, rank)
        if own is None or share is None:
            return None
        return tuple(
            cells if rule is None else cells_of(np.union1d(sources_read(rule, targets), cells))
            for rule, cells, targets in zip(cut, own, share, strict=True)
        )

    context.values.note_gathering(x, placement)
    operand, result = context.values.cells(x, wanted), None
    if (sources := wanted(rank)) and (share := placement.region(y.spec.shape, rank)):
        local = tuple(
            whole if rule is None else map_between(rule, cells, targets)
            for whole, rule, cells, targets in zip(maps, cut, sources, share, strict=True)
        )
        (result,) = context.builder.emit(replace(call.op, maps=local), operand)
    context.values.define(y, placement, result)
