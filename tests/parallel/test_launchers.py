"""Which processes count as ranks, and how their exits end a job."""

import os
import subprocess
import sys

import pytest
from parallel.launch import LIMIT_SECONDS, command, environment, mpiexec

from lamella.core.errors import ArgumentError
from lamella.parallel import launcher

STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"}
START = """import sys, numpy as np, lamella as lm
model, x = lm.nn.Sequential(lm.nn.Input(4), lm.nn.Dense(1)), np.ones((8, 4))
"""
TRAIN = "lm.Trainer(model, 'mse').step(x, x[:, 0])"


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        (STEP, (1, 0)),
        (STEP | {"PMIX_RANK": "2"}, (4, 2)),
        (STEP | {"PMI_SIZE": "8", "PMI_RANK": "5"}, (8, 5)),
        (STEP | {"OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_RANK": "5"}, (8, 5)),
        (STEP | {"PMIX_RANK": "2", "LAMELLA_MPI": "0"}, (1, 0)),
    ],
)
def test_only_a_launcher_of_mpi_makes_ranks(variables, wanted):
    assert launcher.size_and_rank(variables) == wanted


def test_the_switch_takes_no_near_miss():
    with pytest.raises(ArgumentError, match="LAMELLA_MPI"):
        launcher.size_and_rank({"LAMELLA_MPI": "off"})


@pytest.mark.parametrize(("terminal", "wanted"), [(True, (1, 0)), (False, (4, 0))])
def test_the_shell_of_srun_is_no_rank_but_can_start_some(terminal, wanted, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: terminal)
    assert launcher.size_and_rank(STEP | {"PMIX_RANK": "0", "SLURM_PTY_PORT": "1"}) == wanted


def test_an_error_at_the_prompt_ends_nothing_and_nor_does_an_mpi_that_does_not_fit():
    done = subprocess.run(
        [sys.executable, "-i"],
        input="import lamella\n1 / 0\nprint(lamella.ranks())\n",
        env=environment() | {"PMI_SIZE": "2", "PMI_RANK": "0"},
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    assert (done.returncode, done.stdout) == (0, "2\n")


@pytest.mark.parametrize(
    ("before", "rank"),
    [
        ("if lm.rank(): sys.exit('no input file')", 1),
        ("if not lm.rank(): sys.exit()", 0),
        ("from mpi4py import MPI\nif lm.rank(): sys.exit()", 1),
    ],
)
def test_a_rank_that_exits_before_its_trainer_ends_the_job(before, rank):
    done = mpiexec(2, "-c", f"{START}{before}\n{TRAIN}", check=False)
    assert done.returncode
    assert f"rank {rank} has exited" in done.stderr


def test_so_does_one_that_catches_an_error_of_its_own_in_a_step():
    script = """
try:
    lm.Trainer(model, lambda y, targets: y * (1 / (1 - lm.rank()))).step(x, x[:, 0])
except ZeroDivisionError:
    pass
"""
    assert "rank 1 has exited" in mpiexec(2, "-c", START + script, check=False).stderr


def test_ranks_that_never_join_end_well_and_their_children_take_no_part():
    script = """
if lm.rank():
    import subprocess
    subprocess.run([sys.executable, "-c", "import lamella"], check=True, close_fds=False)
    print(lm.Trainer(model, "mse", parallel=False).step(x, x[:, 0]) > 0)
"""
    assert mpiexec(2, "-c", START + script).stdout == "True\n"


def test_a_farm_that_was_started_with_mpi_is_refused():
    script = """
import os
def refused(rate):
    try:
        lm.Trainer(model, "mse", lm.optim.SGD(rate))
    except lm.LamellaError as error:
        return "LAMELLA_MPI=0" in str(error)
assert refused(0.1 + lm.rank())
sys.argv.append(f"--seed={lm.rank()}")
assert not refused(0.1)
os.environ["SLURM_STEP_NUM_TASKS"] = "2"
del os.environ["MPI_LOCALNRANKS"]
assert refused(0.1)
"""
    mpiexec(2, "-c", START + script)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_ranks_that_open_mpi_has_bound_to_one_core_are_pointed_out():
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    script = f"import os; os.sched_setaffinity(0, [{min(cores)}])\n{START}{TRAIN}"
    variables = environment() | {"OMPI_COMM_WORLD_SIZE": "2", "LAMELLA_THREADS": ""}
    done = subprocess.run(
        command(2, "-c", script),
        env=variables,
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    assert done.stderr.count("--bind-to none") == 1
