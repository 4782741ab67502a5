"""Gradient accumulation: one update from several micro-batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamella.core.array import Array
from lamella.core.dtypes import Buffer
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
    #: For each term of the losses, its share of the loss elements of them all.
    shares: Sequence[float]


def micro_batches(
    batch: Batch,
    size: int,
    objectives: Sequence[Objective],
    gather: Callable[[list[Buffer]], list[list[Buffer]]],
) -> Iterator[tuple[Batch, MicroBatch | None]]:
    """Batches of at most `size` samples, which together make the update that this one would.

    `gather` gives what all ranks have counted, since each may have only some cells of a sample.
    """
    if len(batch) <= size:
        yield batch, None
        return
    parts, shares = list(batch.parts(size)), []
    for slot, objective in enumerate(objectives):
        masks = (part.target_masks[slot] if part.target_masks else None for part in parts)
        own = [objective.tallies(x.targets[slot], m) for x, m in zip(parts, masks, strict=True)]
        for term, tallies in enumerate(zip(*own, strict=True)):
            by_sample = objective.kind in OVERLAPS and not term
            each = zip(parts, zip(*gather(list(tallies)), strict=True), strict=True)
            counts = np.array([_count(ranks, len(part), by_sample) for part, ranks in each])
            shares.append(counts / (counts.sum() or 1))
    for index, part in enumerate(parts):
        yield part, MicroBatch(index == 0, index == len(parts) - 1, [x[index] for x in shares])


def _count(tallies: Sequence[Buffer], rows: int, by_sample: bool) -> float:
    """From the ranks' tallies, which are for all the rows or each for its own."""
    whole = all(len(tally) == rows for tally in tallies)
    tally = np.sum(tallies, axis=0) if whole else np.concatenate(tallies)
    return float((np.sign(tally) if by_sample else tally).sum())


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
