"""How many cores a process may use."""

import os

import pytest

from lamella.backends.cpu.cores import core_limits


def limits(root, files=None, **environment):
    for name, text in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    found = core_limits(environment, root)
    del found["affinity"]
    return found


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_affinity(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert core_limits({}, tmp_path) == {"affinity": 1}
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_tightest_quota_above_a_version_2_group(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/mine/step\n",
        "sys/fs/cgroup/jobs/cpu.max": "800000 100000\n",
        "sys/fs/cgroup/jobs/mine/cpu.max": "350000 100000\n",
        "sys/fs/cgroup/jobs/mine/step/cpu.max": "max 100000\n",
    }
    assert limits(tmp_path, files) == {"cgroup quota": 3}


@pytest.mark.parametrize(("quota", "expected"), [("50000", {"cgroup quota": 1}), ("-1", {})])
def test_a_version_1_group_that_a_container_shows_as_its_root(tmp_path, quota, expected):
    files = {
        "proc/self/cgroup": "5:memory:/box/7\n4:cpu,cpuacct:/box/7\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": f"{quota}\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    assert limits(tmp_path, files) == expected


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": "6", "SLURM_CPUS_ON_NODE": "2"}, {"SLURM_CPUS_PER_TASK": 6}),
        ({"SLURM_CPUS_ON_NODE": "12"}, {"SLURM_CPUS_ON_NODE": 12}),
        ({"OMP_NUM_THREADS": " 4,2"}, {"OMP_NUM_THREADS": 4}),
        ({"OMP_NUM_THREADS": "0", "SLURM_CPUS_PER_TASK": "all"}, {}),
    ],
)
def test_the_environment(tmp_path, environment, expected):
    assert limits(tmp_path, **environment) == expected
