"""How much memory data may take."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentError
from lamella.core.memory import limit

# The rest is for the model, and for the copies that a split makes.
_SHARE_OF_LIMIT = 4
_UNITS = "kmgt"


def budget(memory: Any) -> int:
    """A user's `memory` in bytes: a number, text such as "2GB", or None for a share of the limit.

    The default follows the limit and not what happens to be free, because the order of streamed
    samples depends on it, and a seeded run should be repeatable.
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


def fits(size: int, allowed: int) -> bool:
    """Whether to hold `size` bytes, given a budget and what other programs leave free."""
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text()):
            allowed = min(allowed, int(found[1]) * 1024 // 2)
    return size <= allowed
