"""The ranks of this job, through mpi4py, which is imported only if there are several."""

import atexit
import os
import signal
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from lamella.backends.cpu import cores, machine
from lamella.core import extras
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, LamellaError, StateError
from lamella.core.notices import log_notice
from lamella.parallel import launcher

# A wait spins for this long, and then sleeps between looks.
_SPIN_SECONDS, _NAP_SECONDS = 0.2, 0.0005
#: Larger arrays travel in pieces, since MPI counts in 32 bits.
MESSAGE_BYTES = 2**30
# The hardware threads of one core.
_ONE_CORE = 2

_launched = cache(launcher.size_and_rank)


def size() -> int:
    """The number of ranks that the launcher started; 1 without one."""
    return _launched()[0]


def rank() -> int:
    """This process's number among the ranks; 0 without a launcher."""
    return _launched()[1]


class Communicator:
    """One rank, and the base of `World`. All ranks make each call, in the same order."""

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

    def bitwise_or(self, bits: int) -> int:
        return bits

    def gather_in_turn(self, value: Any, take: Callable[[int, Any], None], *, to_all: bool) -> None:
        """Calls `take(rank, value)` on all or on the leader, who hold one rank's value at once."""
        take(self.rank, value)

    def all_equal(self, value: Any) -> bool:
        """Whether its repr is the same on all ranks. It takes one small message."""
        ones, digest = 2**32 - 1, zlib.crc32(repr(value).encode())
        seen = self.bitwise_or(digest << 32 | digest ^ ones)
        return not seen >> 32 & seen  # No bit was set on one rank and clear on another.

    def require_same_data(self, description: Any) -> None:
        if not self.all_equal(description):
            raise ArgumentError(
                f"the ranks were given different data, and rank {self.rank} has {description}; "
                "each must name the whole of it, and call lm.seed before it splits or generates "
                f"any; {launcher.TASK_FARM}"
            )

    @contextmanager
    def sharing_errors(self, note: str = "") -> Iterator[None]:
        """Around work that each rank does alone. If any fails, all raise the first one's error
        with its `note`, so that a program which catches it stays in step.
        """
        failure = None
        try:
            yield
        except LamellaError as error:
            if note and self.size > 1:
                error.args = (f"{error} ({note})",)
            failure = error
        if self.bitwise_or(failure is not None):
            failures = self.allgather(failure)
            first = next(rank for rank, theirs in enumerate(failures) if theirs is not None)
            raise failure if failure and first == self.rank else failures[first]

    def on_leader(self, action: Callable[[], Any]) -> Any:
        """Runs `action` on the leader alone. All ranks get its result, or its error."""
        with self.sharing_errors():
            result = action() if self.leads else None
        return self.broadcast(result)


SINGLE_RANK = Communicator()


class World(Communicator):
    """All the ranks of the job."""

    def __init__(self) -> None:
        self.size, self.rank = _launched()
        purpose = f"training as one of {size()} ranks, and not alone as with {launcher.SWITCH}=0,"
        self.mpi = extras.require("mpi4py.MPI", "mpi", purpose)
        if (self.mpi.COMM_WORLD.size, self.mpi.COMM_WORLD.rank) != _launched():
            raise StateError(
                f"the launcher started {size()} ranks, but MPI sees {self.mpi.COMM_WORLD.size}: "
                "the launcher and the library that mpi4py uses come from different MPIs, or srun "
                f"needs another --mpi=; {launcher.TASK_FARM}"
            )
        self._comm, self._farewells = self.mpi.COMM_WORLD.Dup(), self.mpi.COMM_WORLD.Dup()
        # Unlike the plain communicator, it takes objects of more than 2 GB.
        self._objects = extras.require("mpi4py.util.pkl5", "mpi", "MPI").Intracomm(self._comm.Dup())
        self._groups: dict[tuple[int, ...], Any] = {tuple(range(size())): self._comm}
        #: How many steps and other joint actions this rank has begun.
        self._rounds = 0
        self._left_after: int | None = None
        self._pid = os.getpid()
        _hook_exceptions()  # The program may have set a hook of its own since the import.
        atexit.unregister(_leave_unjoined)
        atexit.register(self.leave)
        self._share_cores()

    def start_sum(self, values: Buffer, ranks: tuple[int, ...]) -> list[Any]:
        """Requests that sum a dense array in place over these ranks, who alone call this."""
        if ranks not in self._groups:
            self._groups[ranks] = self._comm.Create_group(self._comm.group.Incl(ranks))
        group = self._groups[ranks]
        return [group.Iallreduce(self.mpi.IN_PLACE, piece) for piece in _pieces(values)]

    def start_send(self, values: Buffer, receiver: int, tag: int) -> list[Any]:
        return [self._comm.Isend(piece, receiver, tag) for piece in _pieces(values)]

    def start_receive(self, values: Buffer, sender: int, tag: int) -> list[Any]:
        return [self._comm.Irecv(piece, sender, tag) for piece in _pieces(values)]

    def poll(self, requests: Sequence[Any]) -> None:
        """Most MPIs move messages on only during a call of theirs."""
        self.mpi.Request.Testall(requests)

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
        self.wait([self._comm.Ibarrier()])

    def allgather(self, value: Any) -> list[Any]:
        self.barrier()
        return list(self._objects.allgather(value))

    def broadcast(self, value: Any) -> Any:
        self.barrier()
        return self._objects.bcast(value)

    def bitwise_or(self, bits: int) -> int:
        self.begin_round()
        word = np.array([bits], np.uint64)
        self.wait([self._comm.Iallreduce(self.mpi.IN_PLACE, word, self.mpi.BOR)])
        return int(word[0])

    def gather_in_turn(self, value: Any, take: Callable[[int, Any], None], *, to_all: bool) -> None:
        self.barrier()
        values = self._in_turn(value, to_all)
        with self.sharing_errors():
            try:
                for sender, theirs in enumerate(values):
                    take(sender, theirs)
            finally:
                for _ in values:  # After an error, the others still wait to send.
                    pass

    def _in_turn(self, value: Any, to_all: bool) -> Iterator[Any]:
        if to_all:
            for sender in range(self.size):
                yield self._objects.bcast(value, sender)
        elif self.leads:
            yield value
            for sender in range(1, self.size):
                yield self._objects.recv(source=sender)
        else:
            self._objects.ssend(value, 0)

    def abort(self, cause: str, status: int = 1) -> NoReturn:
        _announce_the_end(cause)
        self.mpi.COMM_WORLD.Abort(status)
        os._exit(status)

    def leave(self) -> None:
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
        node = self._comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        mine = cores.allowed_cores()
        everyone = node.allgather(mine)
        node.Free()
        machine.share_cores(sum(bool(mine & theirs) for theirs in everyone), len(everyone))
        if self.leads and launcher.by_open_mpi() and len(mine) <= _ONE_CORE:
            idle = cores.allowed_cores(os.getppid()).difference(*everyone)
            if idle and not os.environ.get(machine.THREADS_VARIABLE):
                log_notice(
                    f"Open MPI has bound each rank to one core, which leaves {len(idle)} CPUs of "
                    "this node idle. To use them, start it with mpiexec --bind-to none."
                )


def _pieces(values: Buffer) -> list[Buffer]:
    flat, count = values.reshape(-1, copy=False), MESSAGE_BYTES // values.itemsize
    return [flat[start : start + count] for start in range(0, flat.size, count)]


@cache
def world() -> World:
    return World()


def communicator() -> Communicator:
    return world() if size() > 1 else SINGLE_RANK


def _announce_the_end(cause: str) -> None:
    print(f"lamella: rank {rank()} ends the job: {cause}", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(0.1)  # Launchers drop the output that they have not yet passed on.


def end_job(cause: str) -> None:
    """Ends all ranks, if there are several."""
    if world.cache_info().currsize:  # This process has joined the others.
        world().abort(cause)
    if size() > 1:
        _announce_the_end(cause)
        # The others would wait for this one to join, and not every launcher heeds a mere exit.
        os.kill(os.getpid(), signal.SIGKILL)


def _end_by_exception(
    report: Callable[..., Any], pid: int, kind: type, error: BaseException, trace: Any
) -> None:
    report(kind, error, trace)
    at_prompt = sys.flags.interactive or hasattr(sys, "ps1")
    if os.getpid() == pid and not at_prompt:
        end_job(f"{kind.__name__}: {error}")


def _hook_exceptions() -> None:
    if getattr(sys.excepthook, "func", None) is not _end_by_exception:
        sys.excepthook = partial(_end_by_exception, sys.excepthook, os.getpid())


def skip_joining() -> None:
    """For a program that has done what all its ranks do, so that none waits for this one.

    A launcher lets each rank join once, which this leaves to the next program of a script.
    """
    atexit.unregister(_leave_unjoined)


def _leave_unjoined(pid: int) -> None:
    """Other ranks may wait for this one to join, now or later. So it joins, to tell them it left.

    A process of its own does that, since an MPI that does not fit the launcher may abort, and
    tasks that have never used MPI must not fail for it.
    """
    if os.getpid() != pid:
        return
    if (mpi := sys.modules.get("mpi4py.MPI")) is None or not mpi.Is_initialized():
        import subprocess  # Here, to keep it out of `import lamella`.

        join = [sys.executable, "-P", "-c", f"from {__name__} import world; world()"]
        sys.stdout.flush()
        subprocess.run(join, stderr=subprocess.DEVNULL, close_fds=False, check=False)
    elif not mpi.Is_finalized():
        with suppress(LamellaError):
            joined = world()
            atexit.unregister(joined.leave)
            joined.leave()


if size() > 1 and launcher.is_the_rank():
    _hook_exceptions()
    atexit.register(_leave_unjoined, os.getpid())
