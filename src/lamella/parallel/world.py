"""The ranks of this job, through mpi4py, which is imported only if there are several."""

import atexit
import os
import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from lamella.backends.cpu import cores, machine
from lamella.core import extras
from lamella.core.errors import StateError

# What MPICH's and Open MPI's launchers and srun tell a process: how many there are, and which it is.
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


class World:
    """Every call here is made by all ranks in the same order, unless it names its ranks."""

    def __init__(self) -> None:
        self.mpi = extras.require("mpi4py.MPI", "mpi", f"running on {size()} ranks")
        if (self.mpi.COMM_WORLD.size, self.mpi.COMM_WORLD.rank) != _launched():
            raise StateError(
                f"the launcher started {size()} processes, but MPI sees {self.mpi.COMM_WORLD.size}: "
                "the launcher and the library that mpi4py uses come from different MPIs, or srun "
                "needs --mpi=pmix or --mpi=pmi2"
            )
        self.comm, self._farewells = self.mpi.COMM_WORLD.Dup(), self.mpi.COMM_WORLD.Dup()
        self._groups: dict[tuple[int, ...], Any] = {tuple(range(size())): self.comm}
        #: How many steps and other joint actions this rank has begun.
        self.rounds = 0
        self._left_after: int | None = None
        self._pid = os.getpid()
        self._report_exception, sys.excepthook = sys.excepthook, self._end_by_exception
        atexit.register(self._leave)
        self._share_cores()

    def group(self, ranks: tuple[int, ...]) -> Any:
        """The communicator of these ranks, who alone call this."""
        if ranks not in self._groups:
            self._groups[ranks] = self.comm.Create_group(self.comm.group.Incl(ranks))
        return self._groups[ranks]

    def wait(self, requests: Sequence[Any]) -> None:
        """Unlike MPI's own wait, it yields a shared core, hears signals and notices a rank's exit."""
        done, start = self.mpi.Request.Testall, time.perf_counter()
        while not done(requests):
            if time.perf_counter() - start < _SPIN_SECONDS:
                os.sched_yield()
                continue
            time.sleep(_NAP_SECONDS)
            if self._neighbour_has_left() and (self._left_after or 0) < self.rounds:
                self.abort(f"rank {(rank() - 1) % size()} has exited, while the others go on")

    def barrier(self) -> None:
        self.rounds += 1
        self.wait([self.comm.Ibarrier()])

    def allgather(self, value: Any) -> list[Any]:
        self.barrier()
        return list(self.comm.allgather(value))

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        self.barrier()
        return self.comm.bcast(value)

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
        request = self._farewells.isend(self.rounds, (rank() + 1) % size())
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


def started() -> World | None:
    """The world, if this process has joined one."""
    return world() if world.cache_info().currsize else None
