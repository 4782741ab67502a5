"""The ranks of this job, through mpi4py, which is imported only if there are several."""

import atexit
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from lamella.backends.cpu import cores, machine
from lamella.core import extras
from lamella.core.errors import LamellaError, StateError

# How MPICH's and Open MPI's launchers and srun tell a process the number of ranks, and its own.
_LAUNCHERS = (
    ("PMI_SIZE", "PMI_RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
# A wait spins for this long, and then sleeps between looks.
_SPIN_SECONDS, _NAP_SECONDS = 0.2, 0.0005


@cache
def _launched() -> tuple[int, int]:
    for names in _LAUNCHERS:
        values = [os.environ.get(name, "") for name in names]
        if all(value.isdecimal() for value in values):
            return int(values[0]), int(values[1])
    return 1, 0


def size() -> int:
    """The number of ranks that the launcher started; 1 without one."""
    return _launched()[0]


def rank() -> int:
    """This process's number among the ranks; 0 without a launcher."""
    return _launched()[1]


class Team:
    """A group of one. Every call is made by all of a group's ranks, in the same order."""

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def begin_round(self) -> None:
        """Marks the start of something that the ranks do together."""

    def barrier(self) -> None:
        """Waits for all."""

    def allgather(self, value: Any) -> list[Any]:
        return [value]

    def broadcast(self, value: Any) -> Any:
        """The leader's value."""
        return value

    def union(self, bits: int) -> int:
        return bits

    def one_by_one(self, value: Any) -> Iterator[Any]:
        """On the leader each rank's value, of which it holds one at a time. On the others none."""
        yield value

    def on_leader(self, action: Callable[[], Any]) -> Any:
        """Runs `action` on the leader alone. All ranks get its result, or its error."""
        return action()


ALONE = Team()


class World(Team):
    """All the ranks of the job."""

    def __init__(self) -> None:
        self.size, self.rank = _launched()
        self.mpi = extras.require("mpi4py.MPI", "mpi", f"running on {size()} ranks")
        if (self.mpi.COMM_WORLD.size, self.mpi.COMM_WORLD.rank) != _launched():
            raise StateError(
                f"the launcher started {size()} ranks, but MPI sees {self.mpi.COMM_WORLD.size}: "
                "the launcher and the library that mpi4py uses come from different MPIs, or srun "
                "needs --mpi=pmix or --mpi=pmi2"
            )
        self.comm, self._farewells = self.mpi.COMM_WORLD.Dup(), self.mpi.COMM_WORLD.Dup()
        # Unlike the plain communicator, it takes objects of more than 2 GB.
        self._objects = extras.require("mpi4py.util.pkl5", "mpi", "MPI").Intracomm(self.comm.Dup())
        self._groups: dict[tuple[int, ...], Any] = {tuple(range(size())): self.comm}
        #: How many steps and other joint actions this rank has begun.
        self._rounds = 0
        self._left_after: int | None = None
        self._pid = os.getpid()
        self._report_exception, sys.excepthook = sys.excepthook, self._end_by_exception
        atexit.register(self._leave)
        self._share_cores()

    def start_sum(self, values: Any, ranks: tuple[int, ...]) -> Any:
        """A request that sums an array in place over these ranks, who alone call this."""
        if ranks not in self._groups:
            self._groups[ranks] = self.comm.Create_group(self.comm.group.Incl(ranks))
        return self._groups[ranks].Iallreduce(self.mpi.IN_PLACE, values)

    def wait(self, requests: Sequence[Any]) -> None:
        """Unlike MPI's wait, it yields a shared core, hears signals and notices a rank's exit."""
        done, start = self.mpi.Request.Testall, time.perf_counter()
        while not done(requests):
            if time.perf_counter() - start < _SPIN_SECONDS:
                os.sched_yield()
                continue
            time.sleep(_NAP_SECONDS)
            if self._neighbour_has_left() and (self._left_after or 0) < self._rounds:
                self.abort(f"rank {(rank() - 1) % size()} has exited, while the others go on")

    def begin_round(self) -> None:
        self._rounds += 1

    def barrier(self) -> None:
        self.begin_round()
        self.wait([self.comm.Ibarrier()])

    def allgather(self, value: Any) -> list[Any]:
        self.barrier()
        return list(self._objects.allgather(value))

    def broadcast(self, value: Any) -> Any:
        self.barrier()
        return self._objects.bcast(value)

    def union(self, bits: int) -> int:
        self.begin_round()
        word = np.array([bits], np.uint64)
        self.wait([self.comm.Iallreduce(self.mpi.IN_PLACE, word, self.mpi.BOR)])
        return int(word[0])

    def one_by_one(self, value: Any) -> Iterator[Any]:
        self.barrier()
        if not self.leads:
            self._objects.ssend(value, 0)
            return
        yield value
        for other in range(1, self.size):
            yield self._objects.recv(source=other)

    def on_leader(self, action: Callable[[], Any]) -> Any:
        result, failure = None, None
        try:
            result = action() if self.leads else None
        except LamellaError as error:
            failure = error
        result, theirs = self.broadcast((result, failure))
        if theirs is not None:
            raise failure or theirs
        return result

    def abort(self, cause: str, status: int = 1) -> NoReturn:
        print(f"lamella: rank {rank()} ends the job: {cause}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.1)  # Launchers drop the output that they have not yet passed on.
        self.mpi.COMM_WORLD.Abort(status)
        os._exit(status)

    def _end_by_exception(
        self, kind: type[BaseException], error: BaseException, trace: Any
    ) -> None:
        self._report_exception(kind, error, trace)
        if os.getpid() == self._pid:
            self.abort(f"{kind.__name__}: {error}")

    def _leave(self) -> None:
        """Tells the next rank how far this one got. Were it waiting for more, it would hang."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        request = self._farewells.isend(self._rounds, (rank() + 1) % size())
        while not self._neighbour_has_left():
            time.sleep(_NAP_SECONDS)
        request.wait()

    def _neighbour_has_left(self) -> bool:
        if self._left_after is None and self._farewells.iprobe():
            self._left_after = self._farewells.recv()
        return self._left_after is not None

    def _share_cores(self) -> None:
        node = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        mine = cores.allowed_cores()
        everyone = node.allgather(mine)
        #: This rank's number among those on its node.
        self.local_rank: int = node.rank
        node.Free()
        machine.share_cores(sum(bool(mine & theirs) for theirs in everyone), len(everyone))


@cache
def world() -> World:
    return World()


def team() -> Team:
    return world() if size() > 1 else ALONE


def started() -> World | None:
    """The world, if this process has joined one."""
    return world() if world.cache_info().currsize else None
