"""What the environment says of how this process was started."""

import os
from collections.abc import Mapping

from lamella.core import checks

#: Set to 0, it makes each process a job of its own.
SWITCH = "LAMELLA_MPI"
# What gives the number of ranks, and a process's own. Slurm gives each step a number of tasks, so
# the rank is PMIx's, which comes only with `srun --mpi=pmix`. Its `--mpi=pmi2` sets the first pair.
_VARIABLES = (
    ("PMI_SIZE", "PMI_RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "PMIX_RANK"),
)
_FIRST_PROCESS = "LAMELLA_RANK_PID"

TASK_FARM = f"if each task is to train a model of its own, set {SWITCH}=0"


def size_and_rank(environment: Mapping[str, str] = os.environ) -> tuple[int, int]:
    if checks.choice(SWITCH, environment.get(SWITCH) or "1", ("0", "1")) == "0":
        return 1, 0
    # The shell of `srun --pty` is one task of a step, but no other runs what is typed into it.
    # A launcher that is started there gives its ranks a pipe to read.
    if "SLURM_PTY_PORT" in environment and os.isatty(0):
        return 1, 0
    for names in _VARIABLES:
        values = [environment.get(name, "") for name in names]
        if all(value.isdecimal() for value in values):
            return int(values[0]), int(values[1])
    return 1, 0


def by_slurm() -> bool:
    """Whether srun started the ranks itself. Below it, mpiexec's have one of these variables."""
    own = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE")
    return "SLURM_STEP_NUM_TASKS" in os.environ and not any(name in os.environ for name in own)


def by_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def is_the_rank() -> bool:
    """False in a process that a rank has started, which inherits the launcher's variables."""
    return os.environ.setdefault(_FIRST_PROCESS, str(os.getpid())) == str(os.getpid())
