"""Lists of names that are short enough for a message."""

from collections.abc import Iterable


def abridged(names: Iterable[str], most: int, separator: str = ", ") -> str:
    """As in "a, b and 7 more"."""
    items = list(names)
    more = len(items) - most
    return separator.join(items[:most]) + (f" and {more} more" if more > 0 else "")
