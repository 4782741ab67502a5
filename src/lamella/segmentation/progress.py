"""Showing how a pass over scans goes: a bar on a terminal, plain lines in a log."""

import sys
import time
from typing import Self

from lamella.core.notices import printable, show
from lamella.parallel import world
from lamella.train.callbacks.progress import started_bar

_SECONDS_BETWEEN_LINES = 10


class Meter:
    def __init__(self, doing: str, total: int, shown: bool) -> None:
        self._doing, self._total, self._shown, self._done = doing, total, shown, 0
        self._bar = started_bar() if shown and sys.stdout.isatty() and world.size() == 1 else None
        if self._bar is not None:
            self._task = self._bar.add_task(doing, total=total, loss="")
        self._latest = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def part(self, share: float) -> None:
        """So much of the next scan is done."""
        if self._bar is not None:
            self._bar.update(self._task, completed=self._done + share, refresh=True)
        elif time.monotonic() - self._latest >= _SECONDS_BETWEEN_LINES:
            self._line(f"{self._doing} scan {self._done + 1} of {self._total}: {share:.0%}")

    def done(self, words: str | None = None) -> None:
        if words is None:
            self.part(1)
        else:
            self._line(f"[{self._done + 1}/{self._total}] {words}")
        self._done += 1

    def _line(self, text: str) -> None:
        if self._shown:
            show(printable(text))
        self._latest = time.monotonic()
