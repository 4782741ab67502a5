"""Values on one grid from those on another whose axes are parallel to its own.

Each axis is done in turn, by a weighted sum of a few voxels. The order of those sums depends only
on the grids, so a voxel gets the same bits in whichever box it is read.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.data.columns import Box
from lamella.data.scans.grid import TOLERANCE, Grid, extents_of, slabs

# Voxels of the finer grid at once, which keeps the passes over them in the cache.
_VOXELS_AT_ONCE, _EDGE = 2**18, 32


class _Taps(NamedTuple):
    """For each voxel along an axis, a row: where its values come from, and their weights."""

    indices: Buffer
    weights: Buffer

    @property
    def mixes(self) -> bool:
        return bool(self.indices.shape[1] > 1)


class Resampling:
    def __init__(self, source: Grid, target: Grid, labels: bool) -> None:
        change = source.indices_of(target) if source.dims == target.dims else np.zeros((1, 2))
        #: The source's axis for each of the target's.
        self._order: list[int] = np.abs(change[:, :-1]).argmax(axis=0).tolist()
        steps = change[self._order, range(len(self._order))]
        drift = (np.abs(change[:, :-1]).sum(axis=0) - np.abs(steps)) * target.shape
        if sorted(self._order) != list(range(target.dims)) or drift.max() > TOLERANCE:
            raise ArgumentError(f"the axes of the grids are not parallel: {source}, and {target}")
        self._taps = [
            _taps(count, source.shape[axis], float(step), float(change[axis, -1]))
            for count, axis, step in zip(target.shape, self._order, steps, strict=True)
        ]
        # The axes that shrink go first, which leaves the others less to do.
        self._turns: list[int] = np.argsort(-np.abs(steps).round(6), kind="stable").tolist()
        self._voxels = max(int(_VOXELS_AT_ONCE / np.abs(steps).clip(1).prod()), 1)
        self._labels = labels
        #: Whether values are mixed, and not only moved.
        self.mixes = any(taps.mixes for taps in self._taps)

    def dtype(self, source: DType) -> DType:
        return np.dtype(np.float32) if self.mixes and not self._labels else source

    def read(self, source: Callable[[Box], Buffer], box: Box, out: Buffer) -> None:
        """Fills `out`, which is (channels, ...), with a box of the target."""
        edge = min(_EDGE, math.ceil(self._voxels ** (1 / len(box))))
        for inner in slabs(extents_of(box), self._voxels, (edge,) * len(box)):
            needed, own = [], []
            for (indices, weights), outer, part in zip(self._taps, box, inner, strict=True):
                rows = indices[outer][part]
                needed.append(slice(first := int(rows.min()), int(rows.max()) + 1))
                own.append(_Taps(rows - first, weights[outer][part]))
            values = source(tuple(needed[self._order.index(axis)] for axis in range(len(box))))
            values = values.transpose(0, *(axis + 1 for axis in self._order))
            voted = self._labels and self.mixes
            out[:, *inner] = self._voted(values, own) if voted else self._mixed(values, own)

    def _mixed(self, values: Buffer, taps: list[_Taps]) -> Buffer:
        if self.mixes:
            values = np.ascontiguousarray(values, np.float32)
        for axis in self._turns:
            values = _along(values, axis + 1, taps[axis])
        return values

    def _voted(self, values: Buffer, taps: list[_Taps]) -> Buffer:
        """The label with the most weight, and of equals the highest. NaN counts as a label."""
        shape = (len(values), *(len(own.indices) for own in taps))
        labels = np.unique(values)
        chosen, most = np.full(shape, labels[0]), np.zeros(shape, np.float32)
        for label in labels if len(labels) > 1 else ():
            weight = self._mixed(values == label if label == label else np.isnan(values), taps)
            np.copyto(chosen, label, where=weight >= most)
            np.maximum(most, weight, out=most)
        return chosen


def _taps(count: int, available: int, step: float, start: float) -> _Taps:
    """A triangle, which widens where voxels get larger so that fine detail cannot alias."""
    centres = (start + step * np.arange(count)).round(9)
    nearest = np.rint(centres)
    if abs(abs(step) - 1) * count < TOLERANCE and np.abs(centres - nearest).max() <= TOLERANCE:
        indices = nearest.clip(0, available - 1).astype(np.intp)[:, None]
        return _Taps(indices, np.ones(indices.shape, np.float32))
    centres, reach = centres.clip(0, available - 1)[:, None], max(round(abs(step), 9), 1)
    places = np.floor(centres - reach) + 1 + np.arange(math.ceil(2 * reach))
    weights = (1 - np.abs(places - centres) / reach).clip(0) * (places >= 0) * (places < available)
    # A voxel that has no weight must not be read, as it might be NaN.
    indices = np.where(weights > 0, places, np.rint(centres)).astype(np.intp)
    return _Taps(indices, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))


def _along(values: Buffer, axis: int, taps: _Taps) -> Buffer:
    if not taps.mixes:
        indices, before = taps.indices[:, 0], (slice(None),) * axis
        if len(indices) > values.shape[axis]:  # Past the source's edge.
            return values.take(indices, axis)
        return values[*before, :: 1 if indices[0] == 0 else -1]
    weights = taps.weights.T.reshape(*taps.weights.shape[::-1], *[1] * (values.ndim - axis - 1))
    total = values.take(taps.indices[:, 0], axis)
    with np.errstate(invalid="ignore", over="ignore"):
        total *= weights[0]
        for indices, weight in zip(taps.indices.T[1:], weights[1:], strict=True):
            term = values.take(indices, axis)
            term *= weight
            total += term
    return total
