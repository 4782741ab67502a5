"""Every error that a user can cause. Each is also the built-in error that one would expect."""

from lamella.core.notices import printable_lines


class LamellaError(Exception):
    """The base of all of Lamella's errors."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())  # It quotes names, and ends up in a terminal.


class ArgumentError(LamellaError, ValueError):
    """An argument has a value that cannot be used."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument is of a type that cannot be used."""


class ShapeError(ArgumentError):
    """Shapes do not fit each other."""


class UnknownSizeError(ShapeError):
    """An imported net may do at this size what was not recorded, so padding is no remedy."""


class IndexingError(ArgumentError, IndexError):
    """An index or an axis is out of range."""


class StateError(LamellaError, RuntimeError):
    """An object was used at the wrong time: after it was closed, say, or before it was built."""


class FileError(LamellaError, OSError):
    """A file cannot be opened, read or written."""


class FormatError(LamellaError, ValueError):
    """A file's content is damaged, or is not what it should be."""


class OutOfMemoryError(LamellaError, MemoryError):
    """An array is too large for the machine."""


class DeviceError(LamellaError, RuntimeError):
    """There is no GPU to use, or one of its libraries has failed."""


class MissingExtraError(LamellaError, ImportError):
    """An optional dependency is not installed."""


class RecordingError(StateError):
    """A value was read or written while a step was being recorded."""
