"""How many cores this process has been given."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from lamella.core import cgroups


def allowed_cores(process: int = 0) -> set[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(process) if affinity else range(os.cpu_count() or 1))


def core_limits(
    environment: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> dict[str, int]:
    """Each limit that is in force, by its source. The smallest is the one to keep to."""
    limits = {"affinity": len(allowed_cores())}
    if quotas := list(_cgroup_quotas(root)):
        limits["cgroup quota"] = max(1, math.floor(min(quotas)))
    slurm = "SLURM_CPUS_PER_TASK" if "SLURM_CPUS_PER_TASK" in environment else "SLURM_CPUS_ON_NODE"
    for name in (slurm, "OMP_NUM_THREADS"):
        # These belong to other programs, so a value that makes no sense is not ours to refuse.
        value = environment.get(name, "").split(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            limits[name] = int(value)
    return limits


def _cgroup_quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of the process's control group and of each group above it."""
    for folder in cgroups.folders("cpu", root):
        words = cgroups.read(folder / "cpu.max").split() or [
            cgroups.read(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            yield int(words[0]) / int(words[1])
