"""Makes Ctrl-C wait, as it does for native code anyway, until a plan's results are in place."""

import signal
import threading
from collections.abc import Callable


def uninterrupted(action: Callable[[], None]) -> None:
    """A second Ctrl-C acts at once. A program's own handler is left alone."""
    usual, held = signal.default_int_handler, list[bool]()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (in_main_thread and signal.getsignal(signal.SIGINT) is usual):
        action()
        return

    def hold(*_: object) -> None:
        if held:
            raise KeyboardInterrupt
        held.append(True)

    signal.signal(signal.SIGINT, hold)
    try:
        action()
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        raise KeyboardInterrupt
