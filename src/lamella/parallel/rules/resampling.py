"""Padding, cropping and interpolation, cut in space."""

from dataclasses import dataclass, replace

import numpy as np

from lamella.compiler.program import Call
from lamella.parallel.placement import Cells, Placement, Region, cells_of
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.windows import space_splits
from lamella.primitives.resample import AxisMap, Resample, Taps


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
        context.grid, (*leading, *space_splits(context.grid, x.spec.shape[2:], y.spec.shape[2:]))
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

    context.values.note_gathering(x, placement)
    operand, result = context.values.cells(x, wanted), None
    if (sources := wanted(rank)) and (share := placement.region(y.spec.shape, rank)):
        local = tuple(
            whole if rule is None else _PartOfMap(len(cells), len(targets), rule, cells, targets)
            for whole, rule, cells, targets in zip(maps, cut, sources, share, strict=True)
        )
        (result,) = context.builder.emit(replace(call.op, maps=local), operand)
    context.values.define(y, placement, result)
