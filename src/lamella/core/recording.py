"""The switch between running op calls at once and recording them for a plan."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from lamella.core.scoped import Scope

#: What op calls go to, if they are not run at once: a `Trace` or a `Recorder` of `compiler`.
active_recorder: ContextVar[Any] = ContextVar("lamella_recorder", default=None)


class Origin(NamedTuple):
    """On whose behalf a call is recorded."""

    path: tuple[str, ...] = ()  # layer names, outermost first
    phase: str = "forward"  # or "backward", "update" or, on ranks, "results"
    #: Calls of one block that trades time for memory share a number.
    recompute: int | None = None
    #: The `core.timers.Timers` of the watched layers among those.
    timers: tuple[Any, ...] = ()
    #: That of the innermost layer. Outside layers, a call runs where its inputs were computed.
    device: str | None = None
    #: Is shown each array that an op is about to overwrite, so that a guard can back it up.
    before_update: Callable[[Any], None] | None = None


current_origin: ContextVar[Origin] = ContextVar("lamella_origin", default=Origin())  # noqa: B039


def on_behalf_of(origin: Origin) -> AbstractContextManager[None]:
    return Scope(current_origin, origin)


def unrecorded() -> AbstractContextManager[None]:
    """Runs op calls at once, for work that is done a single time and must not be replayed."""
    return Scope(active_recorder, None)


def running_trace() -> Any:
    """The recorder, if it belongs to a step whose Python runs every time."""
    recorder = active_recorder.get()
    return None if recorder is None or recorder.replayed else recorder


def is_replayed() -> bool:
    """Whether the calls are being recorded for steps that will not run this Python."""
    recorder = active_recorder.get()
    return recorder is not None and recorder.replayed


def is_for_one_sample() -> bool:
    """Whether the calls are being recorded for one sample, which will run with no padding."""
    return bool(getattr(active_recorder.get(), "for_one_sample", False))


def is_for_any_size() -> bool:
    """Whether the calls that are being recorded must not hang on two sizes that happen to agree."""
    return bool(getattr(active_recorder.get(), "for_any_size", False))
