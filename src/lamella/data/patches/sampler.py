"""Choosing where a patch lies, and cutting it out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.core.loaders import Record
from lamella.data.augment import Augmentation, Cut
from lamella.data.patches.foreground import voxels_by_class
from lamella.data.patches.targets import Targets
from lamella.data.scans import Case, Scan, Scans

#: The voxels that stand for a class in one scan. Many scans and classes share `_VOXELS_IN_ALL`.
_FEWEST_VOXELS, _MOST_VOXELS, _VOXELS_IN_ALL = 16, 2048, 2**23


@dataclass(frozen=True, eq=False)
class Sampler:
    #: As they were given, and on the grids from which the patches are cut.
    given: Scans
    scans: Scans
    size: Shape
    foreground: float
    targets: Targets
    #: By case and by class. Those that are derived from this one share it.
    voxels: dict[Case, dict[int, Buffer]] = field(default_factory=dict)
    #: How many cases there were before any split.
    total: int = 1

    @property
    def box(self) -> Shape:
        """The size, with a depth of 1 for slices."""
        return (1,) * (self.scans.dims - len(self.size)) + self.size

    def subset(self, cases: Sequence[int]) -> "Sampler":
        return replace(self, given=self.given.subset(cases), scans=self.scans.subset(cases))

    def blank(self) -> Record:
        """Arrays with the shapes and types of a patch's."""
        patch: Record = {
            ("x", None): np.broadcast_to(np.float32(0), (self.scans.channels, *self.size))
        }
        if (label := self.scans[0].label) is not None:
            shape = (label.channels,) * (label.channels > 1) + self.size
            patch["y", None] = np.broadcast_to(np.zeros((), self.targets.dtype), shape)
        return patch

    def patch(self, row: int, seed: int, augmentation: Augmentation | None) -> Record:
        random = np.random.default_rng(seed)
        case, voxel = self._voxel(row, random)
        box, dims = np.array(self.box), len(self.size)
        # The voxel lies anywhere in the middle half, or a net would learn to look at the centre.
        start = voxel - box // 2 + random.integers(-(box // 4), box // 4 + 1)
        spare = case.image.grid.shape - box
        start = start.clip(spare.clip(max=0), spare.clip(min=0)).tolist()
        cut = augmentation.draw(1, random)[0] if augmentation else Cut((), self.size)
        cut, extents = replace(cut, start=tuple(start[-dims:])), case.image.grid.shape[-dims:]
        plane = [slice(at, at + 1) for at in start[:-dims]]

        def read(scan: Scan, box: tuple[slice, ...]) -> Buffer:
            values = scan.values((*plane, *box))
            return values[:, 0] if plane else values

        patch: Record = {("x", None): cut.image(lambda box: read(case.image, box), extents, 0)}
        if (label := case.label) is not None:
            values = cut.of(
                lambda box: self.targets.converted(read(label, box)),
                extents,
                nearest=self.targets.labels is not None,
                fill=self.targets.unknown,
            )
            patch["y", None] = values[0] if len(values) == 1 else values
        return patch

    def _voxel(self, row: int, random: np.random.Generator) -> tuple[Case, Buffer]:
        """The one around which a patch is cut."""
        share = self.foreground
        if math.floor((row + 1) * share) > math.floor(row * share) and self._classes:
            holders = self._classes[random.integers(len(self._classes))]
            case, voxels = holders[random.integers(len(holders))]
            return case, np.array(np.unravel_index(random.choice(voxels), case.image.grid.shape))
        case = self.scans[int(random.integers(len(self.scans)))]
        return case, random.integers(case.image.grid.shape)

    @cached_property
    def _classes(self) -> list[list[tuple[Case, Buffer]]]:
        """For each, the cases that have it, with some of its voxels."""
        if not (labels := self.targets.labels):
            return []
        most = min(max(_VOXELS_IN_ALL // (self.total * len(labels)), _FEWEST_VOXELS), _MOST_VOXELS)
        holders: dict[int, list[tuple[Case, Buffer]]] = {}
        for case in self.scans:
            if case.label is not None and case not in self.voxels:
                self.voxels[case] = voxels_by_class(case.label, self.targets.background, most)
            for label, voxels in self.voxels[case].items():
                holders.setdefault(label, []).append((case, voxels))
        return [holders[label] for label in sorted(holders)]
