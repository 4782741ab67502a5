"""What a callback is, and what it sees."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamella.nn import Model
from lamella.optim import Optimizer
from lamella.train.history import History, Record


@dataclass(kw_only=True)
class Run:
    """One call of `fit`, as far as it has come."""

    model: Model
    optimizer: Optimizer
    #: The folder `out`, if there is one.
    folder: Path | None
    #: How many epochs were asked for, and how many updates each has.
    epochs: int
    steps: int
    #: The epoch that is running or next, counted from 1, and how many of its updates are done.
    epoch: int = 1
    step: int = 0
    #: The mean loss of this epoch so far.
    loss: float = math.nan
    history: History = field(default_factory=History)
    #: Why the run ends early, if it does.
    stopped: str | None = None
    #: For `Progress`: the last epoch's results, with those that it shows beyond the history's.
    figures: Record = field(default_factory=dict, init=False)
    #: For each accuracy among them, that of always guessing the commonest class.
    baselines: dict[str, float] = field(default_factory=dict, init=False)
    #: False in the first epoch on an iterable with no length, where `steps` keeps up with `step`.
    steps_are_known: bool = field(default=True, init=False)
    #: Those of the finished epochs, if they may have differed in length.
    earlier_updates: int | None = field(default=None, init=False)

    @property
    def updates(self) -> int:
        """How many updates all epochs together have made."""
        if self.earlier_updates is not None:
            return self.earlier_updates + self.step
        return (self.epoch - 1) * self.steps + self.step

    def stop(self, reason: str = "a callback asked for it") -> None:
        """Ends the epoch after this step, and the run with it."""
        self.stopped = str(reason)


class Callback:
    """Subclass this and override the hooks that you need."""

    #: Of several ranks, whether only the first runs it: true of those that print or write.
    first_rank_only = False

    def on_start(self, run: Run) -> None:
        """Before the first step of this call. A resumed run has been restored by then."""

    def on_step(self, run: Run) -> None:
        """After each update."""

    def on_epoch(self, run: Run, record: Record) -> None:
        """After an epoch's validation, and before its checkpoint. `record` may be added to."""

    def on_end(self, run: Run) -> None:
        """When the run is complete, and before the model is saved for the last time."""

    def close(self) -> None:
        """When `fit` returns or raises."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint must hold: numbers, text and arrays, also within lists and dicts."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Takes back what `state` gave."""

    def settings(self) -> str | None:
        """What must stay the same for a run to resume. With None and no state, it may be absent."""
        return None
