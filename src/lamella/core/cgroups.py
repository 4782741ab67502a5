"""Linux's control groups, by which containers and batch queues limit a process."""

from collections.abc import Iterator
from pathlib import Path


def folders(controller: str, root: Path) -> Iterator[Path]:
    """Those of the process's group and of each group above it. Other systems have none."""
    for line in read(root / "proc/self/cgroup").splitlines():
        # Version 1 has a tree for each controller, and version 2 names none.
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            for level in (path, *path.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def read(path: Path) -> str:
    """The text of one of the kernel's files, which is empty if there is no such file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
