"""Real MPI jobs on 2, 3 and 4 ranks, against one process."""

import json
import re
import subprocess
import sys

import h5py
import pytest
from parallel import jobs
from parallel.launch import HERE, LIMIT_SECONDS, command, environment, mpiexec
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close

import lamella as lm

JOBS = HERE / "jobs.py"


@pytest.fixture
def folder(tmp_path):
    x, y = jobs.volumes()
    with h5py.File(tmp_path / "volumes.h5", "w") as file:
        file["x"], file["x5"], file["y"] = x, x[:, None], y
    return tmp_path


def assert_same_run(first, second):
    states = [lm.load(run / "model.lamella").state() for run in (first, second)]
    for state in states:
        # A norm follows, so the gradient of this bias is all rounding.
        del state[next(name for name in state if name.endswith("_1.bias"))]
    assert_all_close(*states, FLOAT64_TOLERANCE)
    logs = [(run / "metrics.jsonl").read_text().splitlines() for run in (first, second)]
    for mine, theirs in zip(*logs, strict=True):
        assert_all_close(json.loads(mine), json.loads(theirs), FLOAT64_TOLERANCE)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_every_way_of_splitting_equals_one_process(ranks):
    cases = ["classifier", "branches", "geometries", "norm_groups", "own_code"]
    cases += ["second_derivatives", "attention"]
    cases += [
        "segmenter",
        "unknown_targets",
        "sequences",
        "sets",
        "every_layer",
        "products",
        "indexing",
        "pointwise",
    ] * (ranks == 2)
    printed = mpiexec(ranks, HERE / "equal_steps.py", *cases).stdout
    assert printed.splitlines() == [f"{case} agree" for case in cases]


def test_a_refused_step_changes_nothing():
    mpiexec(2, HERE / "refusals.py")


def test_large_messages_travel_in_pieces(folder):
    mpiexec(2, JOBS, "small_messages", folder)


def test_whole_runs_equal_those_of_one_process(tmp_path):
    mpiexec(3, HERE / "equal_runs.py", tmp_path)


def test_a_run_resumes_on_other_ranks_and_another_layout(folder):
    jobs.fit(folder / "alone", "sample")
    run = folder / "run"
    first = mpiexec(4, JOBS, "fit", run, "shard", 2, check=False)
    assert first.returncode
    assert first.stderr.count("SIGTERM: wrote a checkpoint") == 1
    assert mpiexec(3, JOBS, "fit", run, "sample", 4, check=False).returncode
    last = mpiexec(2, JOBS, "fit", run, "space")
    assert last.stderr.count("Resuming the run") == 1
    assert "at epoch 2, step 2" in last.stderr
    assert (last.stdout + last.stderr).count("val_dice") == 2
    assert_same_run(run, folder / "alone")


def test_accumulated_gradients_and_the_report(folder):
    jobs.accumulate(folder / "alone")
    mpiexec(3, JOBS, "accumulate", folder / "run")
    assert_same_run(folder / "run", folder / "alone")
    assert "split over ranks" in (folder / "run" / "report.html").read_text()


def test_each_rank_reads_its_share_and_predictions_go_to_hdf5(folder):
    mpiexec(4, JOBS, "shares", folder)
    models = [lm.load(folder / f"{rank}.lamella") for rank in range(4)]
    for model in models:
        assert_all_close(model.state(), models[0].state(), 0)
    with h5py.File(folder / "out.h5") as file:
        assert_close(
            file["conv_2"], models[0].predict(jobs.volumes()[0][:, None]), FLOAT64_TOLERANCE
        )


@pytest.mark.parametrize("ranks", [2, 3])
def test_each_sample_is_counted_once(ranks, folder):
    mpiexec(ranks, JOBS, "five_losses", folder)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("label", "ends the job: ArgumentError.*got 7.*in the share of rank 1"),
        ("error", "rank 1 ends the job: ValueError: of its own"),
        ("early", "rank 1 ends the job: OSError: before"),
        ("3", "rank 1 has exited"),
        ("kill", "(?i)kill|signal 9"),
    ],
)
def test_one_failing_rank_ends_the_job(how, cause, folder):
    done = mpiexec(3, JOBS, "fail", folder, how, check=False)
    assert done.returncode
    assert re.search(cause, done.stdout + done.stderr)


def test_a_rank_that_leaves_a_run_with_no_error_ends_the_job(folder):
    done = mpiexec(2, JOBS, "failing_callback", folder, check=False)
    assert done.returncode
    assert "rank 0 has exited" in done.stderr


def test_ranks_with_different_data_are_refused(folder):
    assert "call lm.seed before" in mpiexec(2, JOBS, "unseeded_split", folder, check=False).stderr


def test_ranks_share_the_cores(folder):
    own = {name: value for name, value in environment().items() if not name.endswith("_THREADS")}
    subprocess.run(command(2, JOBS, "threads", folder), env=own, check=True, timeout=LIMIT_SECONDS)


def test_a_launcher_from_another_mpi_is_noticed(folder):
    pretence = environment() | {"PMI_SIZE": "2", "PMI_RANK": "0"}
    done = subprocess.run(
        [sys.executable, JOBS, "threads", folder],
        env=pretence,
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    assert "the launcher started 2 ranks, but MPI sees 1" in done.stderr
