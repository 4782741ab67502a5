"""The arguments of `fit`, checked."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentTypeError
from lamella.train.callbacks import Callback, Run

#: Told after each update how many of the epoch's steps are done, their number, and the mean loss.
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

    def __post_init__(self) -> None:
        checks.integer("epochs", self.epochs, 0)
        checks.integer("batch_size", self.batch_size, 1)
        checks.integer("accumulate", self.accumulate, 1)
        checks.flag("shuffle", self.shuffle)
        if self.checkpoint_steps is not None:
            checks.integer("checkpoint_steps", self.checkpoint_steps, 1)
        if self.checkpoint_seconds is not None:
            checks.number("checkpoint_seconds", self.checkpoint_seconds, 0)


def checked_callbacks(given: Any, on_step: OnStep | None, on_epoch: Any) -> dict[str, Callback]:
    """By class, so that adding one, a progress bar say, leaves the others their saved state."""
    for name, function in (("on_step", on_step), ("on_epoch", on_epoch)):
        if function is not None and not callable(function):
            raise ArgumentTypeError(f"{name} must be a function, got {function!r}")
    callbacks = [] if given is None else checks.listed(given)
    seen: Counter[str] = Counter()
    named = {}
    for callback in callbacks if on_step is None else [*callbacks, Teller(on_step)]:
        if not isinstance(callback, Callback):
            raise ArgumentTypeError(
                f"callbacks takes objects such as EarlyStopping(5), got {callback!r}; "
                "a plain function goes into on_step or on_epoch"
            )
        name = type(callback).__name__
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = callback
    return named


class Teller(Callback):
    """Calls the function `on_step`."""

    def __init__(self, function: OnStep) -> None:
        self.function = function

    def on_step(self, run: Run) -> None:
        self.function(run.step, run.steps, run.loss)
