"""The arguments of `fit`, checked."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentTypeError
from lamella.train.callbacks import Callback
from lamella.train.history import Record

#: Called after each update with the steps done in this epoch, their total, and the mean loss.
OnStep = Callable[[int, int, float], object]


@dataclass(frozen=True)
class Settings:
    epochs: int
    batch_size: int
    accumulate: int
    shuffle: bool
    metrics: Any
    checkpoint_steps: int | None
    checkpoint_seconds: float | None
    callbacks: dict[str, Callback]
    on_step: OnStep | None
    on_epoch: Callable[[Record], object] | None

    def __post_init__(self) -> None:
        checks.integer("epochs", self.epochs, 0)
        checks.integer("batch_size", self.batch_size, 1)
        checks.integer("accumulate", self.accumulate, 1)
        checks.flag("shuffle", self.shuffle)
        if self.checkpoint_steps is not None:
            checks.integer("checkpoint_steps", self.checkpoint_steps, 1)
        if self.checkpoint_seconds is not None:
            checks.number("checkpoint_seconds", self.checkpoint_seconds, 0)
        for name, function in (("on_step", self.on_step), ("on_epoch", self.on_epoch)):
            if function is not None and not callable(function):
                raise ArgumentTypeError(f"{name} must be a function, got {function!r}")


def named_callbacks(given: Any) -> dict[str, Callback]:
    """By class, so that adding one, a progress bar say, leaves the others their saved state."""
    seen: Counter[str] = Counter()
    named = {}
    for callback in [] if given is None else checks.listed(given):
        if not isinstance(callback, Callback):
            raise ArgumentTypeError(
                f"callbacks takes objects such as EarlyStopping(5), got {callback!r}; "
                "a plain function goes into on_step or on_epoch"
            )
        name = type(callback).__name__
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = callback
    return named
