"""Where each value of the whole program is, and how it gets to where a call wants it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamella.compiler.program import Value
from lamella.parallel.builder import Builder, Held, Wanted
from lamella.parallel.placement import SPACE, Placement

# Gradients are summed in buckets of this size, each as soon as it is full.
BUCKET_BYTES = 2**22


@dataclass(eq=False)
class _Bucket:
    """Partial values that are summed in one message."""

    key: Hashable
    values: list[Value] = field(default_factory=list)
    finish: Callable[[], list[Any]] | None = None


class DistributedValues:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._held: dict[Value, Held] = {}
        self._moved: dict[Hashable, Value | None] = {}
        self._buckets: dict[Value, _Bucket] = {}
        self._filling: dict[Hashable, _Bucket] = {}
        #: The layers that had to join what was split in space.
        self.gathered: set[tuple[str, ...]] = set()

    def __contains__(self, value: Value) -> bool:
        return value in self._held

    def placement(self, value: Value) -> Placement:
        return self._held[value].placement

    def local(self, value: Value) -> Value | None:
        """This rank's share, or its term, as it is."""
        return self._held[value].local

    def define(self, value: Value, placement: Placement, local: Value | None) -> None:
        self._held[value] = Held(value.spec, placement, local, self._builder.position)

    def get(self, value: Value, target: Placement) -> Value | None:
        """This rank's share of the value, when that is placed as `target`."""
        held, builder = self._held[value], self._builder
        self.note_gathering(value, target)
        if held.placement == target:
            return held.local
        # A weight that was gathered for the forward pass is not kept for the backward one.
        key = (value, target, builder.origin.phase if value.storage else None)
        if key not in self._moved:
            scatters = (
                held.placement.grid == target.grid and held.placement.partial & target.dimensions
            )
            if not scatters or self.is_being_summed(value):
                held = self.summed(value)
            # Sent at once, or the ranks of a branch would wait for another branch to finish.
            early = set(target.grid.ranks) < set(held.placement.grid.ranks) and not value.storage
            with builder.inserting_after(held.since if early else builder.position):
                self._moved[key] = builder.fetch(
                    held, lambda rank: target.region(value.spec.shape, rank)
                )
        return self._moved[key]

    def note_gathering(self, value: Value, target: Placement) -> None:
        origin, before = self._builder.origin, self.placement(value)
        if origin.phase == "forward" and before.dimensions.intersection(SPACE) - target.dimensions:
            self.gathered.add(origin.path)

    def cells(self, value: Value, wanted: Wanted) -> Value | None:
        """Any cells of the value, which other ranks may want too."""
        return self._builder.fetch(self.summed(value), wanted)

    def summed(self, value: Value) -> Held:
        """The value with its terms added up, if they are a sum."""
        placement = self.placement(value)
        if placement.partial and placement.combine is np.add:
            bucket = self._buckets.get(value) or _Bucket(None, [value])
            self._start(bucket)
            assert bucket.finish is not None
            for member, local in zip(bucket.values, bucket.finish(), strict=True):
                self.define(member, self.placement(member).summed(), local)
        return self._held[value]

    def settled_placement(self, value: Value) -> Placement:
        """Its placement, for a call that could work on its terms. A sum that has been arranged is
        finished instead, as MPI writes into its buffer until then.
        """
        return (self.summed(value) if value in self._buckets else self._held[value]).placement

    def is_being_summed(self, value: Value) -> bool:
        return value in self._buckets

    def sum_together(self, values: Sequence[Value]) -> None:
        """Has these partial values, which are placed alike, share one message."""
        self._buckets.update(dict.fromkeys(values, _Bucket(None, list(values))))

    def sum_in_bucket(self, value: Value) -> None:
        """Sums a partial value that is not needed soon, while the program goes on."""
        placement = self.placement(value)
        key = (placement.grid, placement.partial, value.spec.dtype)
        bucket = self._buckets[value] = self._filling.setdefault(key, _Bucket(key))
        bucket.values.append(value)
        if sum(member.spec.nbytes for member in bucket.values) >= BUCKET_BYTES:
            self._start(bucket)

    def start_sums(self) -> None:
        """Starts the buckets that are not full."""
        for bucket in list(self._filling.values()):
            self._start(bucket)

    def _start(self, bucket: _Bucket) -> None:
        if bucket.finish is None:
            self._filling.pop(bucket.key, None)
            placement = self.placement(bucket.values[0])
            ranks = placement.grid.along(self._builder.rank, placement.partial)
            bucket.finish = self._builder.start_sum([*map(self.local, bucket.values)], ranks)
