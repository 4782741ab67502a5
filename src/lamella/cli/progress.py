"""Showing how training goes: a bar on a terminal, plain lines in a log."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from lamella.train.history import Record

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LINES = 30.0


class Display:
    """Its `step` and `epoch` are the `on_step` and `on_epoch` of `Trainer.fit`."""

    def __init__(self, epochs: int) -> None:
        self._epochs = epochs
        self._epoch = 1
        console = Console(force_terminal=sys.stdout.isatty(), highlight=False)
        self._live = console.is_interactive
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[loss]}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            auto_refresh=False,  # A drawing thread would take a core from the kernels.
        )
        self._task = self._bar.add_task(self._heading(), total=None, loss="")
        self._started = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def step(self, step: int, steps: int, loss: float) -> None:
        now = time.monotonic()
        if now - self._shown < (_SECONDS_BETWEEN_FRAMES if self._live else _SECONDS_BETWEEN_LINES):
            return
        self._shown = now
        text = f"loss {loss:.4f}"
        if self._live:
            self._bar.update(self._task, completed=step, total=steps, loss=text, refresh=True)
        else:
            print(f"{self._heading()}  step {step}/{steps}  {text}", flush=True)

    def epoch(self, record: Record) -> None:
        now = time.monotonic()
        metrics = "  ".join(f"{key} {value:.4f}" for key, value in record.items() if key != "epoch")
        print(f"{self._heading()}  {metrics}  {now - self._started:.1f} s", flush=True)
        self._started = self._shown = now
        self._epoch = min(self._epoch + 1, self._epochs)
        if self._live:
            self._bar.reset(self._task, description=self._heading(), loss="")

    def _heading(self) -> str:
        return f"epoch {self._epoch}/{self._epochs}"
