"""Showing how training goes: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lamella.core import checks
from lamella.core.notices import printable, show
from lamella.parallel import world
from lamella.train.callbacks.base import Callback, Run
from lamella.train.history import Record

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_FRAMES = 0.1


class Progress(Callback):
    """Prints a line after each epoch. In between, a terminal gets a bar.

    A log, and a run on several ranks, gets a plain line every `seconds` instead.
    """

    first_rank_only = True

    def __init__(self, seconds: float = 30) -> None:
        self.seconds = checks.number("seconds", seconds, 0)
        self._bar: rich.progress.Progress | None = None

    def on_start(self, run: Run) -> None:
        # Open MPI gives each rank a terminal, even where the job's output goes to a file.
        self._bar = started_bar() if sys.stdout.isatty() and world.size() == 1 else None
        self._started = self._shown = time.monotonic()

    def on_step(self, run: Run) -> None:
        now, bar = time.monotonic(), self._bar
        if now - self._shown < (self.seconds if bar is None else _SECONDS_BETWEEN_FRAMES):
            return
        self._shown = now
        loss, total = f"loss {_figure(run.loss)}", run.steps if run.steps_are_known else None
        if bar is None:
            show(f"{_heading(run)}  step {run.step}/{total or '?'}  {loss}")
            return
        if not bar.task_ids:
            bar.add_task(_heading(run), total=total, completed=run.step, loss=loss)
        bar.update(bar.task_ids[0], completed=run.step, loss=loss, refresh=True)

    def on_epoch(self, run: Run, record: Record) -> None:
        if self._bar is not None and self._bar.task_ids:
            self._bar.remove_task(self._bar.task_ids[0])
            self._bar.refresh()
        now = time.monotonic()
        metrics = "  ".join(_results(run, record))
        show(f"{_heading(run)}  {printable(metrics)}  {now - self._started:.1f} s")
        self._started = self._shown = now

    def on_end(self, run: Run) -> None:
        if run.stopped:
            show(f"Stopped after epoch {len(run.history)}: {printable(run.stopped)}.")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _results(run: Run, record: Record) -> Iterator[str]:
    figures = run.figures | record
    for key, value in figures.items():
        if key not in run.baselines:
            if isinstance(value, float):
                yield f"{key} {_figure(value)}"
        # Beside a ROC area, one accuracy in a line is enough.
        elif not {f"val_{key}", key.removesuffix("accuracy") + "roc_auc"} <= figures.keys():
            yield f"{key} {_figure(value)} (baseline {_figure(run.baselines[key])})"


def _figure(value: float) -> str:
    """A small unit or tiny weights must not show as a perfect 0.0000."""
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def _heading(run: Run) -> str:
    return f"epoch {run.epoch}/{run.epochs}"


def started_bar() -> "rich.progress.Progress | None":
    """None on a terminal that cannot redraw a line."""
    from rich import progress
    from rich.console import Console

    # All that is printed beside the bar passes through this console, and is to stay as it is.
    console = Console(
        force_terminal=True, highlight=False, markup=False, emoji=False, soft_wrap=True
    )
    if not console.is_interactive:
        return None
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[loss]}"),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        auto_refresh=False,  # A drawing thread would take a core from the kernels.
    )
    bar.start()
    return bar
