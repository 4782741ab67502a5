"""Arithmetic on free sizes.

A graph is followed for several trial values of its batch size and free lengths at once. What comes
out the same in all trials is a constant, and two sizes that agree in all trials are the same size.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.refusals import needs_fixed_lengths

TRIALS = 16
#: A size's value in each trial.
Size = tuple[int, ...]
FREE_BATCH: Size = tuple(range(2, 2 + TRIALS))
#: Long enough for any receptive field.
LONG = 2**14
_VERY_ROUND = (2**13 * 3, 2**4 * 3**2 * 5**2 * 7)
#: Exporters write an open end as the largest integer, or as a round billion.
OPEN_END = 10**9


def shape_mismatch(reason: str, *sizes: Size) -> FormatError:
    """For sizes that are not the wanted ones. Free ones may be, for inputs of some lengths."""
    return needs_fixed_lengths(reason) if None in map(fixed, sizes) else FormatError(reason)


@dataclass(frozen=True)
class FreeLength:
    """The values that a free length is tried at. `least` is a multiple of `multiple`."""

    seed: int
    least: int = LONG
    multiple: int = 1

    def size(self) -> Size:
        """Random lengths have all sorts of remainders. The rest are those that chance misses."""
        step, least = self.multiple, self.least
        long = random.Random(self.seed).sample(range(LONG - LONG % -step, 2 * LONG, step), TRIALS)
        if least >= LONG:
            chosen = [n - n % step + offset for n in _VERY_ROUND for offset in (-step, 0, step)]
        else:
            chosen = [least + step * n for n in range(6)]
            chosen += [int(n) // step * step for n in np.geomspace(least + 6 * step, LONG, 7)[:-1]]
            turn = self.seed % len(chosen)
            chosen = chosen[turn:] + chosen[:turn]
        return (*long[len(chosen) :], *chosen)


def constant_size(extent: int) -> Size:
    return (int(extent),) * TRIALS


ONE = constant_size(1)


def fixed(size: Size) -> int | None:
    return size[0] if size.count(size[0]) == TRIALS else None


def product(sizes: Iterable[Size]) -> Size:
    return tuple(map(math.prod, zip(ONE, *sizes, strict=True)))


@dataclass(frozen=True, eq=False)
class Varying:
    """A value that depends on free sizes, but on no data: one array for each trial."""

    arrays: Sequence[Buffer]


def in_trial(value: Any, trial: int) -> Any:
    return value.arrays[trial] if isinstance(value, Varying) else value


def combined(arrays: Sequence[Buffer]) -> Buffer | Varying:
    same = all(np.array_equal(arrays[0], other) for other in arrays[1:])
    return arrays[0] if same else Varying(arrays)


def as_sizes(value: Any) -> list[Size]:
    """A list of whole numbers, such as a shape."""
    if not isinstance(value, np.ndarray | Varying | list):
        raise FormatError("its shape or its bounds depend on the data")
    rows = [np.asarray(in_trial(value, trial)) for trial in range(TRIALS)]
    if rows[0].size > 64 or (rows[0].size and rows[0].dtype.kind not in "iu"):
        raise FormatError(f"it wants a few whole numbers, got {rows[0].dtype} {rows[0].shape}")
    return list(zip(*(row.reshape(-1).tolist() for row in rows), strict=True))
