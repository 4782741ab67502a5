"""Text for messages. Names come from users' files, and must not steer a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


def printable(text: str) -> str:
    """One line, with control, bidirectional and other invisible characters as `repr` shows them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    """Keeps the line breaks. A name in `text` stays on its line if it was made `printable`."""
    return "\n".join(map(printable, text.split("\n")))


def abridged(names: Iterable[str], most: int, separator: str = ", ") -> str:
    """As in "a, b and 7 more"."""
    items = list(names)
    more = len(items) - most
    return separator.join(items[:most]) + (f" and {more} more" if more > 0 else "")


def show(text: object = "") -> None:
    """Prints to standard output at once, so that a queue's log is up to date."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    encoded = printable_lines(str(text)).encode(encoding, "backslashreplace")
    print(encoded.decode(encoding), flush=True)


def log_notice(message: str) -> None:
    """One line that users should know, where it is no error."""
    # As a warning it reaches stderr with no setting up.
    _logger().warning(printable(message), stacklevel=2)


@contextmanager
def logging_each_once() -> Iterator[None]:
    """Around work that may do the same thing twice, such as reading a file."""
    logged: set[str] = set()

    def is_new(record: Any) -> bool:
        new = record.getMessage() not in logged
        logged.add(record.getMessage())
        return new

    _logger().addFilter(is_new)
    try:
        yield
    finally:
        _logger().removeFilter(is_new)


def _logger() -> Any:
    import logging  # Here, to keep it out of `import lamella`.

    return logging.getLogger("lamella")
