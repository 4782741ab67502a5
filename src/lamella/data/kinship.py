"""Images that must stay on one side of a split: copies, and the slices of one volume."""

import hashlib
import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.notices import log_notice
from lamella.data import sampling
from lamella.data.slice_order import FEWEST_SLICES, changes_gradually

# Blank images and simple drawings may be equal by chance. In others, so many values differ from
# the one before, or else one in so many.
_DETAILS, _VALUES_FOR_A_DETAIL = 1000, 8
_NUMBER = re.compile(r"\d+")
_SERIES_LOOKED_AT = 3


@dataclass(frozen=True)
class Kinship:
    """For each image, a number that it shares with its copies, and one for its volume."""

    copies: Buffer
    volumes: Buffer

    def split(self, first: int, labels: Buffer | None, seed: int | None) -> Buffer:
        """Marks about `first` images, and of each class about its share."""
        groups = self._groups(2)
        if groups is None:
            return self.split_in_order(first)
        if (sizes := np.bincount(groups)).max() == 1:
            return sampling.split(len(groups), first, labels, seed)
        marked, owed = np.zeros(len(sizes), bool), 0.0
        classes = _of_groups(labels, groups)
        order = sampling.generator(seed).permutation(len(sizes))
        for label in np.unique(classes):
            own = order[classes[order] == label]
            owed += sizes[own].sum() * first / len(groups)
            for group in own:
                marked[group] = sizes[group] < 2 * owed
                owed -= sizes[group] * marked[group]
        if marked.all() or not marked.any():
            marked[order[sizes[order].argmin()]] ^= True
        return marked[groups]

    def split_in_order(self, first: int) -> Buffer:
        """Marks about the `first` images, and their copies."""
        originals = self._originals(2)
        marked: Buffer = originals <= min(originals[:first].max(), originals.max() - 1)
        return marked

    def folds(self, number: int, labels: Buffer | None, seed: int | None) -> Buffer:
        """The fold of each image."""
        if (groups := self._groups(number)) is None:
            originals = self._originals(number)
            runs: Buffer = originals * number // (originals.max() + 1)
            return runs
        return sampling.folds(groups.max() + 1, number, _of_groups(labels, groups), seed)[groups]

    def _originals(self, parts: int) -> Buffer:
        originals = numbered(self.copies.tolist())
        if (count := originals.max() + 1) < parts:
            raise ArgumentError(
                f"{len(originals):,} images cannot form {parts} parts, as they are copies of only "
                f"{count}; give more, or hold nothing back"
            )
        return originals

    def _groups(self, parts: int) -> Buffer | None:
        """None if there are too few volumes for that many parts."""
        self._originals(parts)
        groups = np.arange(len(self.copies))
        while True:  # A copy may join two volumes.
            before = groups
            for numbers in (self.copies, self.volumes):
                least = np.full(numbers.max() + 1, len(groups))
                np.minimum.at(least, numbers, groups)
                groups = least[numbers]
            if (groups == before).all():
                break
        groups = numbered(groups.tolist())
        if groups.max() + 1 >= parts:
            return groups
        log_notice(
            "the images are slices of too few volumes to hold whole ones out, so they are split "
            "in their order, where only those at a cut resemble the other part"
        )
        return None


def numbered(keys: Iterable[Hashable]) -> Buffer:
    """From 0, in the order in which they first come."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def digest_of(blocks: Iterable[Buffer]) -> bytes | None:
    """Of an image's values. None if it is so plain that an equal one need not be a copy."""
    digest, details, size = hashlib.sha256(), 0, 0
    for block in blocks:
        values = np.ascontiguousarray(block, np.float32).reshape(-1).view(np.uint32)
        digest.update(values.data)
        details += int(np.count_nonzero(values[1:] != values[:-1]))
        size += len(values)
    plain = details < min(_DETAILS, max(size / _VALUES_FOR_A_DETAIL, _VALUES_FOR_A_DETAIL))
    return None if plain else digest.digest()


def volumes_of(
    names: Sequence[str], shapes: Sequence[Hashable], read: Callable[[int], Buffer], fewest: int = 1
) -> Buffer:
    """A number for each flat image, which the slices of one volume share.

    Those have one shape and one name but for a number, and change gradually along it. If there
    are not the `fewest` such series, none counts.
    """
    for place in (-1, 0):
        series = series_of(names, shapes, place)
        long = [members for members in series if len(members) >= FEWEST_SLICES]
        longest = sorted(long, key=len, reverse=True)[:_SERIES_LOOKED_AT]
        if len(long) >= fewest and any(
            changes_gradually(_Stack(members, read), 0, len(members)) for members in longest
        ):
            found = np.empty(len(names), int)
            for number, members in enumerate(series):
                found[members] = number
            return found
    return np.arange(len(names))


def series_of(names: Sequence[str], shapes: Sequence[Hashable], place: int) -> list[list[int]]:
    """Those of one shape whose names differ only in the number at that place, in its order."""
    series: dict[Hashable, list[tuple[int, int]]] = {}
    for at, (name, shape) in enumerate(zip(names, shapes, strict=True)):
        if numbers := list(_NUMBER.finditer(name, name.rfind("/") + 1)):
            number = numbers[place]
            key = name[: number.start()], name[number.end() :], shape
            series.setdefault(key, []).append((int(number[0]), at))
        else:
            series[at] = [(0, at)]
    return [[at for _, at in sorted(members)] for members in series.values()]


class _Stack:
    """Some images as the rows of an array."""

    def __init__(self, members: list[int], read: Callable[[int], Buffer]) -> None:
        self._members, self._read, first = members, read, read(members[0])
        self.shape, self.dtype = (len(members), math.prod(first.shape)), first.dtype

    def __getitem__(self, rows: slice) -> Buffer:
        return np.stack([self._read(at) for at in self._members[rows]])


def _of_groups(labels: Buffer | None, groups: Buffer) -> Buffer:
    """The label of each group's first image."""
    firsts = np.unique(groups, return_index=True)[1]
    return np.zeros(len(firsts)) if labels is None else labels[firsts]
