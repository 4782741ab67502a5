"""Callbacks that act when a metric improves, or fails to."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.spelling import suggest
from lamella.nn.interface import is_built_in
from lamella.train.callbacks.base import Callback, Run
from lamella.train.history import Record
from lamella.train.metrics.collection import higher_is_better


class _Monitor(Callback):
    """Finds the best epoch in the history, which every checkpoint holds."""

    def __init__(self, monitor: str | None, mode: str | None, min_delta: float, every: int) -> None:
        if not isinstance(monitor, str | None):
            raise ArgumentTypeError(f"monitor must be the name of a metric, got {monitor!r}")
        self.monitor = monitor
        usual = "max" if higher_is_better(monitor or "loss") else "min"
        self.mode = usual if mode is None else checks.choice("mode", mode, ("min", "max"))
        self.min_delta = checks.number("min_delta", min_delta, 0)
        self.every = checks.integer("every", every, 1)
        self.best_epoch = 0
        self._best = math.inf

    def on_start(self, run: Run) -> None:
        self.best_epoch, self._best = 0, math.inf
        for record in run.history:
            self._observe(record)

    def settings(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        shown = [
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name != "best_epoch"
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def monitored_name(self, record: Record) -> str:
        name = self.monitor or ("val_loss" if "val_loss" in record else "loss")
        if name not in record:
            unvalidated = name.startswith("val_") and "val_loss" not in record
            remedy = "give fit validation data" if unvalidated else suggest(name, record)
            raise ArgumentError(f"{type(self).__name__} finds no metric {name!r}; {remedy}")
        if not isinstance(record[name], Real):
            raise ArgumentError(
                f"{type(self).__name__} needs a single number, and {name!r} is none"
            )
        return name

    def _observe(self, record: Record) -> bool:
        """Returns whether this epoch is one to look at. NaN is never an improvement."""
        value = record[self.monitored_name(record)] * (1 if self.mode == "min" else -1)
        if record["epoch"] % self.every:
            return False
        if value < self._best - self.min_delta:
            self.best_epoch, self._best = int(record["epoch"]), value
        return True


def check_monitors(callbacks: Iterable[Callback], expected: Record) -> None:
    """Finds a misspelt name before an epoch is spent on it."""
    for callback in callbacks:
        if not is_built_in(type(callback).on_epoch):
            return  # It may add what a later one watches.
        if isinstance(callback, _Monitor):
            callback.monitored_name(expected)


class EarlyStopping(_Monitor):
    """Ends the run once `patience` epochs have passed since the best one.

    `monitor` is "val_loss" by default, or "loss" if there is no validation data. `mode` is "min" or
    "max", which built-in metrics know; others are lowered. An improvement must exceed `min_delta`.
    With `every`, only each such epoch is looked at.
    """

    def __init__(
        self,
        patience: int = 10,
        *,
        monitor: str | None = None,
        mode: str | None = None,
        min_delta: float = 0,
        every: int = 1,
    ) -> None:
        self.patience = checks.integer("patience", patience, 1)
        super().__init__(monitor, mode, min_delta, every)

    def on_epoch(self, run: Run, record: Record) -> None:
        if self._observe(record) and run.epoch - self.best_epoch >= self.patience:
            run.stop(
                f"{self.monitored_name(record)} has not improved since epoch {self.best_epoch}"
            )


class KeepBest(_Monitor):
    """Ends the run with the weights of its best epoch. The options are as for EarlyStopping."""

    def __init__(
        self, monitor: str | None = None, *, mode: str | None = None, every: int = 1
    ) -> None:
        super().__init__(monitor, mode, 0, every)
        self._weights: dict[str, Buffer] = {}

    def on_start(self, run: Run) -> None:
        super().on_start(run)
        if not self.best_epoch:
            self._weights = {}

    def on_epoch(self, run: Run, record: Record) -> None:
        self._observe(record)
        if self.best_epoch == run.epoch:
            self._weights = run.model.state()

    def on_end(self, run: Run) -> None:
        if self._weights:
            run.model.load_state(self._weights)

    def state(self) -> dict[str, Any]:
        return self._weights

    def load_state(self, state: dict[str, Any]) -> None:
        self._weights = state


class ReduceOnPlateau(_Monitor):
    """Multiplies the learning rate by `factor` after each `patience` epochs without improvement.

    It sets the optimizer's `lr_scale`, which acts on top of a schedule, and stops at `min_lr`.
    The other options are as for EarlyStopping.
    """

    def __init__(
        self,
        factor: float = 0.1,
        patience: int = 5,
        *,
        min_lr: float = 0,
        monitor: str | None = None,
        mode: str | None = None,
        min_delta: float = 0,
    ) -> None:
        self.factor = checks.number("factor", factor, 0, 1, below=True)
        self.patience = checks.integer("patience", patience, 1)
        self.min_lr = checks.number("min_lr", min_lr, 0)
        super().__init__(monitor, mode, min_delta, 1)

    def on_epoch(self, run: Run, record: Record) -> None:
        self._observe(record)
        optimizer, waited = run.optimizer, run.epoch - self.best_epoch
        if waited and waited % self.patience == 0:
            floor = self.min_lr / optimizer.lr if optimizer.lr else 0
            scale = optimizer.lr_scale
            optimizer.lr_scale = min(scale, max(scale * self.factor, floor))
