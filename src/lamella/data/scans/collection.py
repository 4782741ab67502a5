"""Scans with their label maps, a case each."""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.notices import abridged, log_notice
from lamella.data import kinship
from lamella.data.memory import budget
from lamella.data.scans.files import result_suffix
from lamella.data.scans.grid import Grid, Spacing, checked_spacing, slabs
from lamella.data.scans.scan import BLOCK_VALUES, ArrayScan, Scan
from lamella.data.scans.stored import files_of

#: A map with more different values than this holds numbers, and not labels.
MOST_LABELS = 1000
# Of a larger scan, a digest covers blocks from all over it that add up to this.
_MOST_VALUES_IN_A_DIGEST, _CUBE_VOXELS = 2**30, 2**18
_MIDDLE_VOXELS = 2**15
_LARGEST_ZOOM = 200
# A scan may be resampled to so many times its voxels, or else to so many.
_LARGEST_GROWTH, _MANY_VOXELS = 64, 2**31


@dataclass(frozen=True, eq=False)
class Case:
    """An image, and perhaps a label map on the same grid."""

    name: str
    image: Scan
    label: Scan | None = None
    #: The name of a result, without its suffix. It may hold a folder.
    stem: str = ""

    @property
    def paths(self) -> list[Path]:
        """The image's files, then the label map's."""
        scans = [self.image] if self.label is None else [self.image, self.label]
        return [file.stored.path for scan in scans for file in files_of(scan)]

    @property
    def output_name(self) -> str:
        """That of a label map for it: in the image's format, unless that would lose something."""
        file = next(files_of(self.image), None)
        suffix = ".npy" if file is None else result_suffix(file.stored)
        flat_only = suffix.lower() == ".png" and self.image.grid.dims == 3
        return (self.stem or self.name) + (".tif" if flat_only else suffix)

    @cached_property
    def label_counts(self) -> dict[int, int] | None:
        """The voxels of each label, or None if the map holds other numbers. NaN is left out."""
        counts = Counter[int]()
        for _, block in self.label.blocks() if self.label is not None else ():
            if block.dtype in (np.uint8, np.uint16):
                numbers = np.bincount(block.ravel())
                values, numbers = np.flatnonzero(numbers), numbers[numbers > 0]
            else:
                values, numbers = np.unique(block[block == block], return_counts=True)
            if not (np.isfinite(values).all() and (values == np.trunc(values)).all()):
                return None
            counts.update(dict(zip(map(int, values), numbers.tolist(), strict=True)))
            if len(counts) > MOST_LABELS:
                return None
        return dict(sorted(counts.items()))

    @cached_property
    def digest(self) -> str:
        """Of the values and the spacing, however they are stored."""
        digest = hashlib.sha256()
        for scan in [self.image] if self.label is None else [self.image, self.label]:
            spacing = [f"{step:.5g}" for step in scan.grid.spacing]
            digest.update(f"{scan.shape} {spacing}".encode())
            for values in _cubes(scan):
                digest.update(values.data)
        return digest.hexdigest()[:32]

    @cached_property
    def glimpse(self) -> bytes | None:
        """Tells most images apart by a small part of each."""
        return kinship.digest_of([_middle(self.image.at())])

    @cached_property
    def identity(self) -> Hashable:
        """Equal for an image and its copies, in whatever format and orientation."""
        places = tuple(file.place for file in files_of(self.image))
        return kinship.digest_of(_cubes(self.image.at())) or places or self.image

    def release(self) -> None:
        """Frees what has been unpacked or cached."""
        for scan in (self.image, self.label):
            if scan is not None:
                scan.release()


class Scans:
    """Cases of any sizes, with the same channels. Nothing is read before it is needed."""

    def __init__(self, cases: Iterable[Case], channel_names: Sequence[str] | None = None) -> None:
        self.cases = tuple(cases)
        if not self.cases:
            raise ArgumentError("there must be at least one scan")
        #: Where each channel is a file, what their names call them, such as "t1" and "t2".
        self.channel_names = channel_names
        first = self.cases[0]
        for case in self.cases:
            if (case.label is None) != (first.label is None):
                raise ArgumentError(f"only one of {first.name} and {case.name} has a label map")
            for scan, other in ((case.image, first.image), (case.label, first.label)):
                if scan is not None and other is not None:
                    _check_alike(scan, other)
            if case.label is not None and case.label.grid.shape != case.image.grid.shape:
                raise ShapeError(
                    f"{case.label.origin} has {case.label.grid}, but {case.image.origin} has "
                    f"{case.image.grid}"
                )
        self.dims, self.channels = first.image.grid.dims, first.image.channels
        self.labelled = first.label is not None

    @classmethod
    def of_arrays(
        cls, images: Sequence[Any], labels: Sequence[Any] | None = None, spacings: Any = None
    ) -> "Scans":
        """From arrays of shape (channels, ...). A label map may leave the channels out."""
        for name, given in (("label maps", labels), ("spacings", spacings)):
            if given is not None and len(given) != len(images):
                raise ShapeError(f"{len(images)} images came with {len(given)} {name}")
        cases = []
        for index, array in enumerate(images):
            grid = Grid.plain(array.shape[1:], None if spacings is None else spacings[index])
            image, label = ArrayScan(array, grid, f"image {index}"), None
            if labels is not None:
                values = labels[index]
                values = np.asarray(values)[None] if len(values.shape) == grid.dims else values
                label = ArrayScan(values, grid, f"label map {index}")
            cases.append(Case(str(index), image, label))
        return cls(cases)

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __getitem__(self, index: int) -> Case:
        return self.cases[index]

    def common_spacing(self) -> Spacing | None:
        """The median along each canonical axis, or None if the files give none."""
        grids = [case.image.grid.canonical() for case in self if case.image.grid.has_spacing]
        if not grids:
            return None
        median = tuple(float(f"{n:.6g}") for n in np.median([g.spacing for g in grids], axis=0))
        self.check_spacing(median)
        return median

    def check_spacing(self, spacing: float | Sequence[float]) -> None:
        """Refuses one that is so far from a scan's own that a unit must be wrong."""
        wanted = checked_spacing(spacing, self.dims)
        for scan in (case.image for case in self if case.image.grid.has_spacing):
            ratio = min(scan.grid.spacing) / min(wanted)
            before, after = (math.prod(g.shape) for g in (scan.grid, scan.grid.canonical(wanted)))
            swollen = after > max(_LARGEST_GROWTH * before, _MANY_VOXELS)
            if swollen or not 1 / _LARGEST_ZOOM <= ratio <= _LARGEST_ZOOM:
                raise ArgumentError(
                    f"{scan.origin} has {scan.grid}, which is too far from the spacing "
                    f"{list(wanted)}. Spacings are in mm; see to the unit in that file's header"
                )

    def at(
        self,
        spacing: float | Sequence[float] | None = None,
        memory: float | str | None = None,
        *,
        numbers: bool | None = None,
    ) -> "Scans":
        """In canonical orientation at about that spacing, and cached.

        The label maps are interpolated as images are if they hold `numbers`, and not labels.
        """
        if spacing is not None:
            self.check_spacing(spacing)
        grids = [case.image.grid.canonical(spacing) for case in self]
        bare = [case.image.origin for case in self if not case.image.grid.has_spacing]
        if spacing is not None and 0 < len(bare) < len(self):
            log_notice(f"no spacing is given in {abridged(bare, 3)}, so the common one is assumed")
        if numbers is None:
            resized = (g != c.image.grid.canonical() for g, c in zip(grids, self, strict=True))
            numbers = self.labelled and any(resized) and self.label_counts() is None
        cases, allowed = [], budget(memory)
        for case, grid in zip(self, grids, strict=True):
            label = case.label and case.label.on(grid, labels=not numbers).cached(allowed)
            cases.append(replace(case, image=case.image.on(grid).cached(allowed), label=label))
        return Scans(cases, self.channel_names)

    def subset(self, indices: Iterable[int]) -> "Scans":
        return Scans((self.cases[index] for index in indices), self.channel_names)

    def split(
        self, fraction: float = 0.8, *, shuffle: bool = True, seed: int | None = None
    ) -> tuple["Scans", "Scans"]:
        """About `fraction` of the cases, and the rest. Copies stay together, as do slices."""
        count = round(checks.number("the fraction", fraction, 0, 1) * len(self))
        if len(self) < 2 or fraction in (0, 1):
            raise ArgumentError(
                f"a split goes by file, and one of {len(self)} at {fraction} leaves a part empty; "
                "give more scans, or hold nothing back"
            )
        count = min(max(count, 1), len(self) - 1)
        if not checks.flag("shuffle", shuffle):
            return self._parts(self._kinship.split_in_order(count))
        return self._parts(self._kinship.split(count, None, seed))

    def folds(
        self, number: int = 5, *, seed: int | None = None
    ) -> Iterator[tuple["Scans", "Scans"]]:
        """The training and the held-out part of each fold. Each case is held out once."""
        number = checks.integer("the number of folds", number, 2, max(len(self), 1))
        fold = self._kinship.folds(number, None, seed)
        return (self._parts(fold != index) for index in range(number))

    def label_counts(self) -> dict[int, int] | None:
        """The voxels of each label in all maps, or None if they hold other numbers."""
        total = Counter[int]()
        for case in self:
            if case.label_counts is None:
                return None
            total.update(case.label_counts)
        return dict(sorted(total.items())) if len(total) <= MOST_LABELS else None

    def fingerprint(self) -> str:
        """A digest by which a resumed run notices other data. Names and formats do not count."""
        return hashlib.sha256(" ".join(case.digest for case in self).encode()).hexdigest()[:32]

    def shared_cases(self, other: "Scans") -> str | None:
        """The images that both hold, or hold copies of, in words. None if there are none."""
        copies = _copies([*self, *other])
        shared = np.flatnonzero(np.isin(copies[: len(self)], copies[len(self) :])).tolist()
        return abridged((self[index].image.origin for index in shared), 3) or None

    @cached_property
    def _kinship(self) -> kinship.Kinship:
        """Which cases are copies of each other, or slices of one volume."""
        volumes = np.arange(len(self))
        if self.dims == 2 and all(case.paths for case in self):
            names, shapes = zip(*((case.name, case.image.shape) for case in self), strict=True)
            volumes = kinship.volumes_of(names, shapes, lambda at: _middle(self[at].image))
        return kinship.Kinship(_copies(self.cases), volumes)

    def _parts(self, first: Buffer) -> tuple["Scans", "Scans"]:
        return self.subset(np.flatnonzero(first)), self.subset(np.flatnonzero(~first))

    def __repr__(self) -> str:
        kind = "images" if self.dims == 2 else "volumes"
        channels = f"{self.channels} channel{'s' * (self.channels > 1)}"
        return f"Scans({len(self):,} {kind} of {channels}{', with label maps' * self.labelled})"


def _copies(cases: Sequence[Case]) -> Buffer:
    """A number for each, which copies share. An image is read as far as it is like others."""
    keys: list[Hashable] = [tuple(sorted(case.image.shape)) for case in cases]
    for closer in (attrgetter("glimpse"), attrgetter("identity")):
        counts = Counter(keys)
        keys = [(k, closer(c)) if counts[k] > 1 else k for k, c in zip(keys, cases, strict=True)]
    return kinship.numbered(keys)


def _middle(scan: Scan) -> Buffer:
    edge = round(_MIDDLE_VOXELS ** (1 / scan.grid.dims))
    return scan.read(tuple(slice(max(n - edge, 0) // 2, (n + edge) // 2) for n in scan.grid.shape))


def _cubes(scan: Scan) -> Iterator[Buffer]:
    """Its values in blocks that suit any way of storing it, and do not depend on that."""
    cube = (round(_CUBE_VOXELS ** (1 / scan.grid.dims)),) * scan.grid.dims
    boxes = list(slabs(scan.grid.shape, BLOCK_VALUES // scan.channels, cube))
    for box in boxes[:: -(-math.prod(scan.shape) // _MOST_VALUES_IN_A_DIGEST)]:
        yield np.ascontiguousarray(scan.values(box), np.float32)


def _check_alike(scan: Scan, first: Scan) -> None:
    for what, count, wanted in (
        ("axes of space", scan.grid.dims, first.grid.dims),
        ("channels", scan.channels, first.channels),
    ):
        if count != wanted:
            raise ShapeError(
                f"all scans must have the same number of {what}, but {first.origin} has {wanted} "
                f"and {scan.origin} has {count}"
            )
