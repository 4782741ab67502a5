"""How much memory data may take."""

import os
import re
import resource
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentError

# The rest is for the model, and for the copies that a split makes.
_SHARE_OF_LIMIT = 4
_UNITS = "kmgt"


def budget(memory: Any) -> int:
    """A user's `memory` in bytes: a number, text such as "2GB", or None for a share of the limit.

    The default follows the limit and not what happens to be free, because the order of streamed
    samples depends on it, and a resumed run must find the same order.
    """
    if memory is None:
        return limit() // _SHARE_OF_LIMIT
    if not isinstance(memory, str):
        return int(checks.number("memory", memory, 1))
    found = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", memory.strip().lower())
    if not found or not float(found[1]):
        raise ArgumentError(f"memory must be a size such as '500MB' or '2GiB', got {memory!r}")
    unit = (1024 if found[3] else 1000) ** (_UNITS.index(found[2]) + 1) if found[2] else 1
    return max(int(float(found[1]) * unit), 1)


def limit(root: Path = Path("/")) -> int:
    """The least of the machine's memory, the process's limits and those of its control groups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = PurePosixPath(group.lstrip("/"))
            for folder in (inner, *inner.parents):  # A queue often limits an enclosing group.
                with suppress(OSError, ValueError):
                    path = root / "sys/fs/cgroup" / controllers / folder / name
                    limits.append(int(path.read_text()))
    return min(value for value in limits if value > 0)


def fits(size: int, allowed: int) -> bool:
    """Whether to hold `size` bytes, given a budget and what other programs leave free."""
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text()):
            allowed = min(allowed, int(found[1]) * 1024 // 2)
    return size <= allowed
