"""The targets of a patch, from what its label map stores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import FLOAT32, INT64, Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.data.scans import Scans


@dataclass(frozen=True)
class Targets:
    #: Those that the maps hold, or None if they hold numbers that are to be interpolated.
    labels: frozenset[int] | None
    #: The stored label that does not count, and what a patch has in its place and outside a scan.
    ignored: float
    unknown: float
    #: The labels that become 0, 1, 2 and so on, if they are numbered anew.
    order: tuple[int, ...] | None = None
    #: Whether the maps have voxels that do not count.
    have_gaps: bool = False

    @classmethod
    def of(cls, scans: Scans, ignore: Any, label_values: Any) -> "Targets":
        numbers = isinstance(ignore, float | np.floating) and math.isnan(ignore)
        ignore = ignore if numbers else checks.integer("ignore", ignore)
        if numbers or not scans.labelled or (counts := scans.label_counts()) is None:
            if label_values is not None or not (numbers or ignore == -1):
                raise ArgumentError(
                    "ignore and label_values are for label maps of whole numbers; among other "
                    "targets, mark the unknown ones with NaN"
                )
            return cls(None, math.nan, math.nan)
        voxels = sum(math.prod(case.label.shape) for case in scans if case.label)
        gaps = ignore in counts or sum(counts.values()) < voxels
        order = None if label_values is None else _checked_order(label_values, scans, ignore)
        # Once the labels have new numbers, the ignored one may be that of a class.
        return cls(frozenset(counts), ignore, ignore if order is None else -1, order, gaps)

    @property
    def dtype(self) -> DType:
        if self.labels is None or not float(self.unknown).is_integer():
            return FLOAT32
        largest = max(map(abs, [self.unknown, *(() if self.order else self.labels)]))
        return np.dtype(np.int16) if largest < 2**15 else INT64

    @property
    def background(self) -> set[float]:
        """The stored labels around which no patch is to be cut."""
        return {self.order[0], self.ignored} if self.order else {0, self.ignored, self.unknown}

    def converted(self, stored: Buffer) -> Buffer:
        if self.order is not None:
            values = np.full(stored.shape, self.unknown, self.dtype)
            for number, label in enumerate(self.order):
                values[stored == label] = number
            return values
        if not self.have_gaps or (stored.dtype.kind != "f" and self.unknown == self.ignored):
            return stored.astype(self.dtype, copy=False)
        unknown = (stored != stored) | (stored == self.ignored)
        return np.where(unknown, np.array(self.unknown, self.dtype), stored).astype(self.dtype)


def _checked_order(given: Any, scans: Scans, ignore: int) -> tuple[int, ...]:
    order = checks.integers("each of label_values", given)
    if not order or len({*order, ignore}) <= len(order):
        raise ArgumentError(f"label_values must differ from each other and from ignore: {given}")
    for case in scans:
        if case.label and (others := set(case.label_counts or ()) - {*order, ignore}):
            raise ArgumentError(
                f"{case.label.origin} has the label {min(others)}, which is not among "
                f"{list(order)}; list it, or give it as `ignore`"
            )
    return order
