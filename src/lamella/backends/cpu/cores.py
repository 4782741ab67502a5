"""How many cores this process has been given."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path


def allowed_cores() -> set[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(0) if affinity else range(os.cpu_count() or 1))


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
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents):
            if controllers:  # Version 1 has a tree for each controller.
                folder = mount / controllers / level
                words = [
                    _read(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")
                ]
            else:
                words = _read(mount / level / "cpu.max").split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
