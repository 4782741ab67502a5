"""Batches that make one update together, though their shapes may differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lamella.train.step.batch import Batch


@dataclass(slots=True)
class Group(Batch):
    """It shows the arrays of its first member, and has all of them as its parts."""

    members: Sequence[Batch] = ()

    @classmethod
    def of(cls, members: Sequence[Batch]) -> "Group":
        first = members[0]
        return cls(first.inputs, first.targets, first.weights, first.masks, members=members)

    def __len__(self) -> int:
        return sum(map(len, self.members))

    def parts(self, size: int) -> Iterator[Batch]:
        return iter(self.members)
