"""Holding back signals until a checkpoint has been written."""

import signal
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

#: Those that end the run. SIGUSR1 only asks for a checkpoint.
FATAL = (signal.SIGTERM, signal.SIGINT)


class Signals(AbstractContextManager["Signals"]):
    """Within its block, signals are noted, and the loop passes them on when it is safe.

    Python runs handlers in the main thread alone, so in any other this does nothing.
    """

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._earlier: dict[int, Any] = {}

    def catch(self, *numbers: int) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in numbers:
            earlier = signal.getsignal(number)
            # None is a handler from outside Python, which could not be put back.
            if earlier is not None and not (earlier == signal.SIG_IGN and number in FATAL):
                self._earlier[number] = earlier
                signal.signal(number, self._note)

    def share(self, numbers: Sequence[int]) -> None:
        """Takes signals that another rank has had for this one's own."""
        self.pending += [n for n in numbers if n in self._earlier and n not in self.pending]

    def pass_on(self, numbers: Sequence[int]) -> None:
        """Does what these pending signals would have done. A program's own handler decides."""
        for number in numbers:
            if number in self.pending:
                self.pending.remove(number)
                if callable(earlier := self._earlier[number]):
                    earlier(number, None)
                elif number in FATAL:
                    # The status that a shell shows for it, but with files flushed and closed.
                    raise SystemExit(128 + number)

    def release(self, *numbers: int) -> None:
        """From now on these act at once again."""
        for number in self._earlier.keys() & numbers:
            signal.signal(number, self._earlier[number])
        self.pass_on(numbers)

    def __exit__(self, kind: object, *details: object) -> None:
        for number, earlier in self._earlier.items():
            signal.signal(number, earlier)
        if kind is None:
            self.pass_on(list(self.pending))

    def _note(self, number: int, frame: FrameType | None) -> None:
        # Only Ctrl-C insists by repeating. A queue may well send its SIGTERM twice.
        if number == signal.SIGINT and number in self.pending:
            self.pass_on([number])
        elif number not in self.pending:
            self.pending.append(number)
