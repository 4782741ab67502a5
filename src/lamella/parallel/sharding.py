"""The ranks' weights and optimizer state: copies that are kept the same, or a shard each."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lamella.compiler.program import Program, Value
from lamella.core.array import Array, Spec
from lamella.core.devices import CPU
from lamella.core.dtypes import Buffer, Shape
from lamella.core.storage import Storage
from lamella.parallel.placement import SAMPLE, Grid, Placement, Region, Split, key_of, shape_of
from lamella.parallel.world import Communicator
from lamella.primitives.update import Update

_SHARDED = (
    "these values are sharded over the ranks; call trainer.gather() on every rank before reading "
    "or saving them"
)
# These belong to the arrays and not to a planner, since several trainers may share an array.
#: This rank's rows of each array.
_parts: "weakref.WeakKeyDictionary[Storage, Storage]" = weakref.WeakKeyDictionary()
#: The arrays that some rank has only rows of, and whether the leader has them whole.
_scattered: "weakref.WeakKeyDictionary[Storage, bool]" = weakref.WeakKeyDictionary()
#: Each weight's version when the ranks last had the same values.
_agreed: "weakref.WeakKeyDictionary[Storage, int]" = weakref.WeakKeyDictionary()


def weights_of(model: Any) -> list[Storage]:
    return [parameter.data.storage for parameter in model.layer_inventory().parameters]


@contextmanager
def synchronized(comm: Communicator, model: Any) -> Iterator[None]:
    """Around what the ranks compute together. If any has changed a weight, the leader's count."""
    weights = weights_of(model)
    changed = any(_agreed.get(weight) != weight.version for weight in weights)
    if comm.size > 1 and comm.bitwise_or(changed):
        gather(comm, weights)
        state = comm.on_leader(model.state)
        with comm.sharing_errors(f"rank {comm.rank} must build the same model as rank 0"):
            model.load_state(state)  # The leader too, or a guard would check less there.
    yield
    _agreed.update({weight: weight.version for weight in weights})


class Shards:
    """The arrays of which one planner's programs use just this rank's rows."""

    def __init__(self, everyone: Grid, rank: int) -> None:
        self._everyone, self._rank = everyone, rank
        #: They are held, so that the garbage collector cannot make the ranks' lists differ.
        self.chosen: dict[Storage, Storage] = {}

    def choose(self, program: Program) -> None:
        """Shards the matrices and kernels that this program updates, and the optimizer's state."""
        ranks = len(self._everyone.ranks)
        for call in program.calls:
            shape = call.outputs[0].spec.shape
            if not isinstance(call.op, Update) or len(shape) < 2 or shape[0] < ranks:
                continue
            own = shape_of(_rows(shape, self._rank, ranks))
            for value in call.outputs:
                if value.storage and value.spec.shape == shape:
                    part = _parts.setdefault(value.storage, Storage(own, value.spec.dtype))
                    self.chosen[value.storage] = part

    def at_home(self, value: Value) -> tuple[Placement, Value]:
        """Where a value from outside the program is, and this rank's array of it."""
        part = value.storage and self.chosen.get(value.storage)
        if part is None:
            return Placement.copies(self._everyone, len(value.spec.shape)), value
        return _by_rows(self._everyone, len(part.shape)), Value(Spec(part.shape, part.dtype), part)

    def prepare(self, comm: Communicator, used: Iterable[Storage]) -> None:
        """Before a program runs. The arrays that are chosen are empty until they are gathered."""
        if _scattered:
            gather(comm, (whole for whole in used if whole not in self.chosen))
        for whole, part in self.chosen.items():
            if whole.evicted is None:
                Array(part).assign(whole.home()[key_of(_rows(whole.shape, comm.rank, comm.size))])
                whole.evict(_SHARDED)
            _scattered[whole] = False


def gather(comm: Communicator, arrays: Iterable[Storage], *, everywhere: bool = True) -> None:
    """Makes those that are sharded whole, `everywhere` or on the leader."""
    for whole in arrays:
        if whole not in _scattered or (_scattered[whole] and not everywhere):
            continue
        own = _parts[whole].home()
        if _scattered.pop(whole) and comm.leads:  # It may have been changed there.
            own = whole.home()[key_of(_rows(whole.shape, comm.rank, comm.size))].copy()
        comm.gather_in_turn(own, partial(_put_back, whole, comm.size), to_all=everywhere)
        if not everywhere:
            _scattered[whole] = True


def _put_back(whole: Storage, ranks: int, rank: int, rows: Buffer) -> None:
    whole.evicted = None
    whole.for_writing_on(CPU, write_only=True)[key_of(_rows(whole.shape, rank, ranks))] = rows


def _by_rows(everyone: Grid, ndim: int) -> Placement:
    return Placement(everyone, (Split(SAMPLE), *(None,) * (ndim - 1)))


def _rows(shape: Shape, rank: int, ranks: int) -> Region:
    return _by_rows(Grid(0, (ranks,)), len(shape)).region(shape, rank) or ()
