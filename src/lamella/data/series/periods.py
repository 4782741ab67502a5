"""Dividing windows at moments in time. One that spans such a moment is on neither side."""

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError

#: For each window, whether it is on the earlier side, and whether it is on the later one.
Sides = tuple[Buffer, Buffer]


def split(starts: Buffer, ends: Buffer, fraction: float) -> Sides:
    """From the times of each window's first and last row. `fraction` is of the windows kept."""
    moments = np.sort(starts)
    earlier = np.searchsorted(np.sort(ends), moments)
    later = len(moments) - np.searchsorted(moments, moments)
    if not earlier.any():
        raise _too_short(len(starts), 2)
    misses = np.where(earlier > 0, abs(earlier / (earlier + later) - fraction), np.inf)
    moment = moments[misses.argmin()]
    return ends < moment, starts >= moment


def folds(starts: Buffer, ends: Buffer, number: int) -> list[Sides]:
    """Of `number` + 1 periods, each but the first is held out from training on those before it."""
    held = np.sort(starts[split(starts, ends, 1 / (number + 1))[1]])
    moments = np.unique(held[len(held) * np.arange(number) // number])
    if len(moments) < number:
        raise _too_short(len(starts), number + 1)
    period = np.searchsorted(moments, starts, "right") - 1
    return [(ends < moment, period == index) for index, moment in enumerate(moments)]


def _too_short(count: int, parts: int) -> ArgumentError:
    return ArgumentError(
        f"{count:,} windows cannot form {parts} periods that share no row, as the series is too "
        "short for that; shorten the history or the horizon, or hold out other files"
    )
