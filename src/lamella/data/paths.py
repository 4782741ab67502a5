"""Paths from users, and the errors that come with them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lamella.core.errors import ArgumentError, ArgumentTypeError, FileError, LamellaError

PathLike = str | os.PathLike[str]


def as_path(value: Any) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"expected a path, got {type(value).__name__}")
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on "~name")


@contextmanager
def file_errors(action: str, path: Path) -> Iterator[None]:
    """Turns the system's errors into "cannot <action> <path>: <reason>"."""
    try:
        yield
    except LamellaError:
        raise
    except OSError as error:
        raise FileError(f"cannot {action} {path}: {error.strerror or error}") from error
