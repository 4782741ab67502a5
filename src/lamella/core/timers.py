"""Time spent on a layer's behalf in eager steps."""

import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields

from lamella.core.storage import Storage

_UNTIMED = nullcontext()


@dataclass(eq=False)
class Timers:
    """Seconds since the last reset. Compute is the kernels alone, without Python around them."""

    forward: float = 0.0
    forward_compute: float = 0.0
    backward: float = 0.0
    backward_compute: float = 0.0
    #: The optimizer's work on the layer's weights, and its `update` hook.
    update: float = 0.0
    update_compute: float = 0.0

    def reset(self) -> None:
        for field in fields(self):
            setattr(self, field.name, 0.0)


#: The timers to which a write to a weight counts.
timers_of_weights: "weakref.WeakKeyDictionary[Storage, Sequence[Timers]]" = (
    weakref.WeakKeyDictionary()
)


def timed(timers: Sequence[Timers], field: str) -> AbstractContextManager[None]:
    """Adds the time of a block to a field of these timers. With none it costs next to nothing."""
    return _timed(timers, field) if timers else _UNTIMED


@contextmanager
def _timed(timers: Sequence[Timers], field: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        taken = time.perf_counter() - start
        for each in timers:
            setattr(each, field, getattr(each, field) + taken)
