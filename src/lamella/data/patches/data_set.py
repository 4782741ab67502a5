"""The data set of patches, and the checks of its arguments."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.core import checks, loaders
from lamella.core.dtypes import Buffer, Shape, as_numbers, sliceable
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.loaders import Record
from lamella.data.augment import make_augmentation
from lamella.data.dataset import Dataset
from lamella.data.distortion import Distortion
from lamella.data.on_demand import OnDemand
from lamella.data.patches.sampler import Sampler
from lamella.data.patches.targets import Targets
from lamella.data.scans import Scans
from lamella.data.scans.grid import checked_spacing
from lamella.parallel.world import SINGLE_RANK, Communicator

#: What `augmented()` does if it is told nothing. It also flips along every axis.
_USUAL = {"rotate": 30, "scale": 0.25, "elastic": 0.1, "intensity": 1}
#: Scans whose spacings differ by a smaller share are taken as they are.
_SAME_SPACING = 0.02
#: An array with more planes, and a class for each of their cells, is a volume.
_MOST_COLOURS = 4


class Patches(OnDemand):
    """`count` patches of `size` voxels an epoch, from `load_scans`' scans or from lists of arrays.

    The share `foreground` of them lies around a voxel whose label is not 0, each class as often as
    the others. The scans are brought to one orientation, and to `spacing` or else their median one.
    Two numbers as the `size` for volumes give slices. `label_values` lists the labels that are to
    become the classes 0, 1, 2 and so on.

    Outside a scan the image is 0 and the label is `ignore`, which the Trainer leaves out. Targets
    that are not whole numbers are interpolated, and NaN outside; `ignore=nan` asks for that.
    """

    def __init__(
        self,
        scans: Any,
        labels: Any = None,
        *,
        size: checks.Ints,
        count: int | None = None,
        foreground: float = 1 / 3,
        spacing: float | Sequence[float] | None = None,
        ignore: float = -1,
        label_values: Sequence[int] | None = None,
        classes: Sequence[str] | None = None,
        memory: float | str | None = None,
    ) -> None:
        size = checks.integers("each extent of a patch", size, 1)
        given = _as_scans(scans, labels, len(size))
        size = size * given.dims if len(size) == 1 else size
        if not 2 <= len(size) <= given.dims:
            hint = "" if scans is given else "; a single volume must be in a list"
            raise ShapeError(f"the scans have {given.dims} axes, and a patch is {size}{hint}")
        foreground = checks.number("foreground", foreground, 0, 1)
        targets = Targets.of(given, ignore, label_values)
        spacing = _spacing_of(given) if spacing is None else spacing
        resampled = given.at(spacing, memory, numbers=targets.labels is None)
        #: It also stands for that of scans that give none.
        self._spacing = None if spacing is None else checked_spacing(spacing, given.dims)
        self.sampler = Sampler(given, resampled, size, foreground, targets, total=len(given))
        if count is None:
            count = sum(-(-math.prod(x.image.grid.shape) // math.prod(size)) for x in resampled)
        super().__init__(checks.integer("count", count, 1), [self.sampler.blank()], classes)

    @property
    def scans(self) -> Scans:
        """In the orientation and at the spacing at which the patches are cut."""
        return self.sampler.scans

    @property
    def size(self) -> Shape:
        """The extents of a patch."""
        return self.sampler.size

    @property
    def ignore(self) -> float:
        """What its targets are where they do not count."""
        return self.sampler.targets.unknown

    def with_count(self, count: int) -> "Patches":
        """With so many patches in an epoch."""
        return self._with(self.sampler, checks.integer("count", count, 1))

    def split(  # type: ignore[override]
        self, fraction: float = 0.8, *, shuffle: bool = True, seed: int | None = None
    ) -> tuple["Patches", "Patches"]:
        """Those of about `fraction` of the scans, and of the rest. The count is shared likewise."""
        return self._divided(self.sampler.given.split(fraction, shuffle=shuffle, seed=seed)[0])

    def folds(  # type: ignore[override]
        self, number: int = 5, *, seed: int | None = None
    ) -> Iterator[tuple["Patches", "Patches"]]:
        """The training and the held-out part of each fold. Each scan is held out once."""
        return (self._divided(first) for first, _ in self.sampler.given.folds(number, seed=seed))

    def augmented(  # type: ignore[override]
        self,
        *,
        flip: checks.Ints | None = None,
        rotate: float | None = None,
        scale: float | None = None,
        elastic: float | None = None,
        intensity: float | None = None,
        chance: float = 0.25,
    ) -> "Patches":
        """With the changes that are given, as for `Dataset.augmented`, or else the usual ones."""
        if self.augmentation is not None:
            raise ArgumentError("the data is augmented already; give all changes in one call")
        dims = len(self.size)
        given = {"rotate": rotate, "scale": scale, "elastic": elastic, "intensity": intensity}
        limits: Any = {name: 0 if limit is None else limit for name, limit in given.items()}
        if flip is None and all(limit is None for limit in given.values()):
            flip, limits = tuple(range(-dims, 0)), _USUAL
        changes = Distortion.checked(**limits, chance=chance)
        flips = checks.axes(() if flip is None else flip, 2 + dims)
        if min(flips, default=2) < 2:
            raise ShapeError(f"flip={flip!r} names no axis of space; the last axis is -1")
        spacing = (self._spacing or self.scans.common_spacing() or (1,) * dims)[-dims:]
        shapes: Any = {("x", None): self.shapes}
        result = copy.copy(self)
        result.augmentation = make_augmentation(shapes, flips, self.size, False, changes, spacing)
        return result

    def shared_rows(self, other: Dataset) -> str | None:
        """The scans that both are cut from, in words, or None."""
        if not isinstance(other, Patches):
            return super().shared_rows(other)
        shared = self.sampler.given.shared_cases(other.sampler.given)
        return shared and f"the voxels of {shared}"

    def unknown_label(self) -> float | None:
        small = any(np.less(case.image.grid.shape, self.sampler.box).any() for case in self.scans)
        changes = self.augmentation and self.augmentation.distortion
        occurs = small or (changes and changes.moves) or self.sampler.targets.have_gaps
        return self.ignore if occurs and self.scans.labelled else None

    def marking_unknown_as(self, label: float) -> "Patches":
        if label == self.ignore or self.sampler.targets.labels is None:  # NaN is always left out.
            return self
        targets = replace(self.sampler.targets, unknown=label)
        result = copy.copy(self)
        result.sampler = replace(self.sampler, targets=targets, voxels={})
        result.made = self.made | {("y", None): (self.made["y", None][0], targets.dtype)}
        return result

    def content(self, *, comm: Communicator = SINGLE_RANK, glance: bool = False, **_: Any) -> str:
        sampler = self.sampler
        with comm.sharing_errors():
            mine = sampler.given.cases[comm.rank :: comm.size]
            digests = [case.name if glance else case.digest for case in mine]
        shares = comm.allgather(digests)
        cases = [shares[at % comm.size][at // comm.size] for at in range(len(self.scans))]
        grids = [case.image.grid.shape for case in self.scans]
        changes = self.augmentation and (self.augmentation.flips, self.augmentation.distortion)
        targets = sampler.targets.ignored, sampler.targets.order, sampler.targets.labels is None
        return repr((cases, grids, self.size, sampler.foreground, targets, changes))

    def make(self, rows: Buffer, seeds: Buffer, training: bool) -> list[list[Record]]:
        augmentation = self.augmentation if training else None
        each = zip(rows.tolist(), seeds.tolist(), strict=True)
        return [[self.sampler.patch(row, seed, augmentation)] for row, seed in each]

    def _divided(self, first: Scans) -> tuple["Patches", "Patches"]:
        chosen = np.isin(list(map(id, self.sampler.given)), list(map(id, first)))
        count = round(len(self) * chosen.mean())
        return (
            self._with(self.sampler.subset(np.flatnonzero(chosen).tolist()), count),
            self._with(self.sampler.subset(np.flatnonzero(~chosen).tolist()), len(self) - count),
        )

    def _with(self, sampler: Sampler, count: int) -> "Patches":
        result = copy.copy(self)
        result.sampler = sampler
        OnDemand.__init__(result, max(count, 1), [sampler.blank()], self.classes)
        result.augmentation = self.augmentation
        return result

    def __repr__(self) -> str:
        return f"Patches({len(self):,} of shape {self.shapes}, from {self.scans})"


def _as_scans(images: Any, labels: Any, dims: int) -> Scans:
    """`dims` is that of a patch, or 1 if it is not known."""
    if isinstance(images, Scans):
        if labels is not None:
            raise ArgumentError("scans bring their own label maps; give those to load_scans")
        return images
    images = _arrays(images, "an image")
    labels = None if labels is None else _arrays(labels, "a label map")
    shape = tuple(images[0].shape)
    if not 2 <= len(shape) <= 4:
        raise ShapeError(
            f"an image is (channels, y, x) or (channels, z, y, x), or that without the channels, "
            f"got {shape}; a single image must be in a list"
        )
    by_voxel = labels and tuple(labels[0].shape) == shape and labels[0].dtype.kind != "f"
    if len(shape) in (2, dims) or (len(shape) == 3 and by_voxel and shape[0] > _MOST_COLOURS):
        images = [as_numbers(image)[None] for image in images]
    return Scans.of_arrays(images, labels)


def _arrays(given: Any, what: str) -> list[Any]:
    listed = isinstance(given, list | tuple) and all(map(loaders.is_array, given))
    if not (listed or (loaders.is_array(given) and np.ndim(given))) or not len(given):
        raise ArgumentTypeError(
            f"expected a list of arrays, or what lm.data.load_scans gives, got {given!r:.60}"
        )
    return [sliceable(each, what) for each in given]


def _spacing_of(scans: Scans) -> tuple[float, ...] | None:
    """That to which they must be resampled, if any."""
    common = scans.common_spacing()
    grids = (case.image.grid.canonical() for case in scans if case.image.grid.has_spacing)
    alike = all(np.allclose(grid.spacing, common or (), _SAME_SPACING, 0) for grid in grids)
    return None if alike else common
