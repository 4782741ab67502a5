"""Warnings about a file that is read or written all the same."""

import inspect
import warnings

from lamella.core.notices import printable_lines


def warn(message: str) -> None:
    """It points at the call of `load` or `save`, however deep a format has gone since.

    Python shows a warning once for each place, so one that pointed in here would be shown for
    the first file alone.
    """
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("lamella.formats"):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), stacklevel=level)
