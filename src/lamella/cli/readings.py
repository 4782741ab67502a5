"""Sparing a run with folds the reading of the same files for each fold and each of its steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lamella.core.dtypes import Buffer
from lamella.data import Dataset
from lamella.data.memory import budget
from lamella.data.ragged import cells

# A fold's own copy needs room beside what is kept.
_SHARE_OF_THE_BUDGET = 2


class Reading(NamedTuple):
    data: Dataset
    #: For each sample, the value that the folds go by. None without folds.
    values: Buffer | None


@dataclass
class _Store:
    room: int
    #: With their sizes. The latest to be used comes last.
    readings: dict[str, tuple[Reading, int]] = field(default_factory=dict)


_store: ContextVar[_Store | None] = ContextVar("store", default=None)


@contextmanager
def kept(memory: Any) -> Iterator[None]:
    """Within, `once` keeps as much as fits."""
    token = _store.set(_Store(budget(memory) // _SHARE_OF_THE_BUDGET))
    try:
        yield
    finally:
        _store.reset(token)


def once(request: str, read: Callable[[], Reading]) -> Reading:
    """`request` must hold all that decides what `read` gives."""
    if (store := _store.get()) is None:
        return read()
    if (found := store.readings.pop(request, None)) is None:
        reading = read()
        if not reading.data.in_memory:
            return reading
        fields: Any = reading.data.fields
        found = reading, sum(cells(values).nbytes for values in fields.values())
    store.readings[request] = found
    while sum(size for _, size in store.readings.values()) > store.room:
        del store.readings[next(iter(store.readings))]
    return found[0]
