"""How much memory the process may have.

Linux grants more than there is, and kills the process that then uses it. So what is large is
checked against the limits before it is asked for.
"""

import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lamella.core import cgroups
from lamella.core.errors import OutOfMemoryError

# Reading the limits takes about as long as filling this much new memory.
_CHECK_FROM_BYTES = 2**20


class Limit(NamedTuple):
    nbytes: int
    source: str
    #: The line of /proc/self/status that counts against it.
    counter: str = "RssAnon"


def limit(root: Path = Path("/")) -> int:
    """The least of the machine's memory, the process's limits and those of its control groups."""
    return min(_limits(root)).nbytes


def room(untouched: int = 0, root: Path = Path("/")) -> int:
    """How many more bytes the process can use.

    `untouched` bytes are allocated but not yet written, and so count against only some limits.
    """
    status = cgroups.read(root / "proc/self/status")
    left = [
        allowed - _counted(counter, status) - (untouched if counter == "RssAnon" else 0)
        for allowed, _, counter in _limits(root)
    ]
    if available := _counted("MemAvailable", cgroups.read(root / "proc/meminfo")):
        left.append(available - untouched)
    return max(min(left), 0)


def require_room(nbytes: int, purpose: str, remedy: str, root: Path = Path("/")) -> None:
    """Refuses `nbytes` more if, with what the process has already, they would pass a limit."""
    if nbytes < _CHECK_FROM_BYTES:
        return
    status = cgroups.read(root / "proc/self/status")
    for allowed, source, counter in sorted(_limits(root)):
        used = _counted(counter, status)
        if used + nbytes > allowed:
            raise OutOfMemoryError(
                f"cannot allocate {_size(nbytes)} for {purpose}: {source} is {_size(allowed)}, "
                f"of which this process has {_size(used)} already; {remedy}"
            )


def _counted(counter: str, table: str) -> int:
    found = re.search(rf"{counter}:\s*(\d+) kB", table)
    return 1024 * int(found[1]) if found else 0


def _limits(root: Path) -> Iterator[Limit]:
    yield Limit(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "the machine's memory")
    for kind, flag, counter in (
        (resource.RLIMIT_AS, "v", "VmSize"),
        (resource.RLIMIT_DATA, "d", "VmData"),
    ):
        if (allowed := resource.getrlimit(kind)[0]) > 0:
            yield Limit(allowed, f"the limit of 'ulimit -{flag}'", counter)
    for folder in cgroups.folders("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (text := cgroups.read(folder / name).strip()).isdecimal() and int(text):
                yield Limit(int(text), "the limit of the job or container")


def _size(nbytes: int) -> str:
    # In whole numbers, since a damaged file can ask for more than a float holds.
    return f"{(nbytes + 500_000) // 10**6:,} MB"
