"""Whether images are in the order of a volume's slices."""

import math
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.columns import PIECE_BYTES

# What is looked at: runs of consecutive slices, and some cells of each slice.
_RUNS, _RUN_LENGTH, _CELLS = 3, 24, 4096
#: Fewer slices are in a smooth order by chance too often.
FEWEST_SLICES = 6
_SHUFFLES = 2000


def changes_gradually(field: Any, start: int, stop: int) -> bool:
    """Whether neighbours are clearly more alike than slices a little apart, and not by chance.

    Images that share a background, or that are sorted by kind, are alike at any small distance.
    """
    length = min(stop - start, _RUN_LENGTH)
    if length < FEWEST_SLICES:
        return False
    runs = min((stop - start) // length, _RUNS)
    firsts = np.linspace(start, stop - length, 2 * runs + 1, dtype=int)[1::2]
    generator = np.random.default_rng(0)
    near, far, shuffled = 0.0, 0.0, np.zeros(_SHUFFLES)
    for first in firsts.tolist():
        cells = _some_cells(field, first, first + length)
        distances = np.array([np.square(cells - row).sum(axis=1) for row in cells])
        near += distances.diagonal(1).mean()
        far += distances.diagonal(min(4, length // 2)).mean()
        orders = generator.permuted(np.tile(np.arange(length), (_SHUFFLES, 1)), axis=1)
        shuffled += distances[orders[:, :-1], orders[:, 1:]].mean(axis=1)
    # A shuffle of few slices may be their own order, summed with another rounding.
    chance = (shuffled < near * (1 - 1e-9)).mean()
    return bool((near < 0.8 * far and chance == 0) or (near < 0.5 * far and chance < 0.02))


def _some_cells(field: Any, start: int, stop: int) -> Buffer:
    size = math.prod(extent or 0 for extent in field.shape[1:])
    cells = np.random.default_rng(0).choice(size, min(size, _CELLS), replace=False)
    step = max(PIECE_BYTES // (size * field.dtype.itemsize), 1)
    pieces = (np.asarray(field[row : min(row + step, stop)]) for row in range(start, stop, step))
    found = np.concatenate([piece.reshape(-1, size)[:, cells] for piece in pieces], dtype=float)
    # What is not finite, or too large for a model, is reported when it is trained on.
    return np.where(np.abs(found) < 1e100, found, 0)
