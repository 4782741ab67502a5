"""Paths from users, and the errors that come with them."""

import errno
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lamella.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileError,
    FormatError,
    LamellaError,
    OutOfMemoryError,
)

PathLike = str | os.PathLike[str]


def as_path(value: Any) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"expected a path, got {type(value).__name__}")
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on "~name")


def next_free_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of <stem>1<suffix>, <stem>2<suffix>, ... that the folder does not hold."""
    paths = (folder / f"{stem}{number}{suffix}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


@contextmanager
def file_errors(action: str, path: Path) -> Iterator[None]:
    """Turns the system's errors into "cannot <action> <path>: <reason>"."""
    try:
        yield
    except LamellaError:
        raise
    except OSError as error:
        raise FileError(f"cannot {action} {path}: {error.strerror or error}") from error


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Around a library's reading of a file, where damage may show as any error at all."""
    try:
        yield
    except LamellaError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{what} is damaged or too large: {error}") from None
    except NotImplementedError as error:
        raise unreadable(what, f"it uses what its library does not support ({error})") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise FileError(f"cannot read {what}: {error.strerror}") from error
        raise unreadable(what, f"it is damaged or truncated ({str(error).strip()})") from error


def unreadable(what: object, reason: str) -> FormatError:
    return FormatError(f"cannot read {what}: {reason}")
