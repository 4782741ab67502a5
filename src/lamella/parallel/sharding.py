"""Weights and optimizer state of which each rank keeps only a part."""

import weakref

from lamella.core.array import Array, Spec
from lamella.core.storage import Storage
from lamella.parallel.placement import SAMPLE, Grid, Placement, Split, key_of, shape_of
from lamella.parallel.world import world
from lamella.plan.program import Program, Value
from lamella.primitives.update import Update

_AWAY = (
    "these values are sharded over the ranks; call trainer.gather() on every rank before reading "
    "or saving them"
)


class Shards:
    """Each rank has some rows of a sharded array, and the array itself is empty until `gather`."""

    def __init__(self, everyone: Grid, rank: int) -> None:
        self._everyone, self._rank = everyone, rank
        self._parts: weakref.WeakKeyDictionary[Storage, Storage] = weakref.WeakKeyDictionary()
        self._weights: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.scattered = False

    def choose(self, program: Program) -> None:
        """Shards the matrices and kernels that this program updates, and the optimizer's state."""
        for call in program.calls:
            shape = call.outputs[0].spec.shape
            if (
                isinstance(call.op, Update)
                and len(shape) > 1
                and shape[0] >= len(self._everyone.ranks)
            ):
                self._weights.add(call.outputs[0].storage)  # type: ignore[arg-type]
                for value in call.outputs:
                    if (
                        value.storage
                        and value.spec.shape == shape
                        and value.storage not in self._parts
                    ):
                        self._parts[value.storage] = Storage(
                            shape_of(self._rows(shape, self._rank)), value.spec.dtype
                        )
                        self.scattered = False

    def at_home(self, value: Value) -> tuple[Placement, Value]:
        """Where a value from outside the program is, and this rank's array of it."""
        part = value.storage and self._parts.get(value.storage)
        if part is None:
            return Placement.copies(self._everyone, len(value.spec.shape)), value
        return self._placement(len(part.shape)), Value(Spec(part.shape, part.dtype), part)

    def __len__(self) -> int:
        return len(self._parts)

    def scatter(self) -> None:
        for whole, part in () if self.scattered else self._parts.items():
            if whole.away is None:
                Array(part).assign(whole.home()[key_of(self._rows(whole.shape, self._rank))])
                whole.send_away(_AWAY)
        self.scattered = True

    def gather(self, *, state_everywhere: bool = True) -> None:
        """Makes the weights whole on every rank, and the optimizer's state at least on one."""
        for whole, part in self._parts.items():
            if not world().union(whole.away is not None):
                continue
            everywhere = state_everywhere or whole in self._weights
            own = (
                part.home()
                if whole.away
                else whole.home()[key_of(self._rows(whole.shape, self._rank))].copy()
            )
            if everywhere or world().leads:
                whole.away = None
                home = whole.home_for_writing(write_only=True)
            for rank, rows in enumerate(
                (world().allgather if everywhere else world().one_by_one)(own)
            ):
                home[key_of(self._rows(whole.shape, rank))] = rows
        self.scattered = False

    def _placement(self, ndim: int) -> Placement:
        return Placement(self._everyone, (Split(SAMPLE), *(None,) * (ndim - 1)))

    def _rows(self, shape: tuple[int, ...], rank: int) -> tuple[range | tuple[int, ...], ...]:
        return self._placement(len(shape)).region(shape, rank) or ()
