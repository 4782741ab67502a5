"""Collecting all that a reader or a writer cannot handle, so that one error names it."""

from lamella.core.errors import FormatError, LamellaError
from lamella.core.notices import abridged

# A hostile file can hold any number of layers, with names of any length.
_MOST_NAMES = 200
_LONGEST_NAME = 120
FIX_LENGTHS = "give lm.load an input_shape= with fixed lengths"


class UnsupportedError(FormatError):
    """Says why one layer cannot be converted, without naming it: "dilation is not supported"."""


class FreeLengthError(FormatError):
    """A file needs something that is known only once the lengths of its inputs are."""


def needs_fixed_lengths(reason: str) -> FreeLengthError:
    return FreeLengthError(f"{reason}; {FIX_LENGTHS}")


class Refusals:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], dict[str, None]] = {}
        self._needs_lengths = False

    def add(self, name: str, kind: str, reason: str | LamellaError) -> None:
        self._names.setdefault((kind[:_LONGEST_NAME], str(reason)), {})[name[:_LONGEST_NAME]] = None
        self._needs_lengths |= isinstance(reason, FreeLengthError)

    def raise_if_any(self, heading: str, error: type[LamellaError]) -> None:
        lines = [
            f"  {abridged(map(repr, names), _MOST_NAMES)} ({kind}): {reason}"
            for (kind, reason), names in self._names.items()
        ]
        if lines:
            error = FreeLengthError if self._needs_lengths else error
            raise error(f"{heading}:\n" + abridged(lines, _MOST_NAMES, "\n"))
