"""The rows that two sets of windows have in common."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data import provenance
from lamella.data.series.series import Series
from lamella.data.series.settings import Name

# Two series may agree in fewer by chance.
_FEWEST_EQUAL_VALUES = 4


class Covered(NamedTuple):
    """The rows of a series that some window holds, and the names of its columns."""

    series: Series
    rows: Buffer
    columns: list[Name]


def in_files(covered: Sequence[Covered]) -> list[provenance.Rows]:
    return [each.series.rows.some(each.rows) for each in covered]


def shared(ours: Sequence[Covered], theirs: Sequence[Covered]) -> str | None:
    if found := provenance.shared(in_files(ours), in_files(theirs)):
        return found
    for one, other in itertools.product(ours, theirs):
        if count := _at_same_places(one, other) or _at_same_times(one, other):
            return f"{count:,} rows of {one.series.rows.origin}"
    return None


def _at_same_places(one: Covered, other: Covered) -> int:
    if one.series is other.series:
        return len(np.intersect1d(one.rows, other.rows, assume_unique=True))
    a, b = one.series.memory, other.series.memory
    if a is None or b is None or not np.may_share_memory(a, b):
        return 0
    addresses = (
        x.ctypes.data + x.strides[0] * each.series.rows.array()[each.rows]
        for x, each in ((a, one), (b, other))
    )
    return len(np.intersect1d(*addresses))


def _at_same_times(one: Covered, other: Covered) -> int:
    """Exports of one series overlap so. They have equal values at all times that both have."""
    a, b = one.series, other.series
    names = [name for name in one.columns if name in other.columns]
    if a.times is None or b.times is None or not names:
        return 0
    first, second = a.times.values, b.times.values
    if first[-1] < second[0] or second[-1] < first[0]:
        return 0
    partners = np.searchsorted(second, first).clip(max=len(second) - 1)
    rows = np.flatnonzero((second[partners] == first) & a.complete & b.complete[partners])
    if len(rows) * len(names) < _FEWEST_EQUAL_VALUES:
        return 0
    for some in (rows[-_FEWEST_EQUAL_VALUES:], rows):  # The few mostly settle it.
        ours = a.take(some, list(map(one.columns.index, names)))
        theirs = b.take(partners[some], list(map(other.columns.index, names)))
        if not np.array_equal(ours, theirs):
            return 0
    if (ours == ours[0]).all():  # Any two gauges agree while it does not rain.
        return 0
    return len(np.intersect1d(first[one.rows], second[other.rows], assume_unique=True))
