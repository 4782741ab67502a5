"""Gradient accumulation: one update from several micro-batches."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamella.core.array import Array
from lamella.core.dtypes import FLOAT64
from lamella.core.execute import update
from lamella.core.op import Copy
from lamella.core.recording import is_replayed
from lamella.core.storage import Storage
from lamella.primitives.elementwise import Add
from lamella.train.objective import OVERLAPS, Objective
from lamella.train.step.batch import Batch


class MicroBatch(NamedTuple):
    """The place of a batch among those whose gradients add up to one update."""

    first: bool
    last: bool
    #: For each output, its share of the loss elements of them all.
    shares: Sequence[float]


def micro_batches(
    batch: Batch, size: int, objectives: Sequence[Objective]
) -> Iterator[tuple[Batch, MicroBatch | None]]:
    """Batches of at most `size` samples, which together make the update that this one would."""
    if len(batch) <= size:
        yield batch, None
        return
    parts = list(batch.parts(size))
    counts = np.array([_counts(part, objectives) for part in parts], FLOAT64)
    for index, shares in enumerate(counts / np.maximum(counts.sum(axis=0), 1)):
        yield parts[index], MicroBatch(index == 0, index == len(parts) - 1, shares)


def _counts(part: Batch, objectives: Sequence[Objective]) -> list[int]:
    """In proportion to each output's loss elements, among the parts of one batch."""
    counts = []
    for objective, mask in itertools.zip_longest(objectives, part.target_masks):
        if mask is None:
            counts.append(len(part))
        else:
            per_sample = objective.kind in OVERLAPS
            counts.append(int(np.count_nonzero(mask.any(axis=1) if per_sample else mask)))
    return counts


class GradientSums:
    def __init__(self) -> None:
        #: By the storage of the parameter's `grad`.
        self._sums: dict[Storage, Array] = {}
        self._summed: set[Storage] = set()

    def add(self, gradients: dict[Storage, Array], first: bool) -> dict[Storage, Array]:
        """The sums with a micro-batch's gradients. Eager ones may reach different weights."""
        if first:
            self._summed = set()
        elif is_replayed():  # The first one's replay has left no note.
            self._summed = set(gradients)
        for storage, gradient in gradients.items():
            total = self._sums.setdefault(storage, Array.zeros(*gradient.spec))
            if storage in self._summed:
                update(Add(), [total, gradient], [total])
            else:
                update(Copy(total.dtype), [gradient], [total])
        self._summed |= gradients.keys()
        return {storage: self._sums[storage] for storage in self._summed}
