"""Writing a file so that a reader, or a crash, finds the old content or the new, never a part."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lamella.core.paths import file_errors


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def write_all_atomically(contents: Mapping[Path, bytes]) -> None:
    """All files are written out before the first takes its place. They do so in this order."""
    with ExitStack() as stack:
        for path, content in reversed(list(contents.items())):
            stream = stack.enter_context(replacing(path))
            stream.write(content)
            stream.flush()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` if the block ends without an error."""
    with file_errors("write", path):
        target = Path(os.path.realpath(path))  # A link keeps pointing at the file.
        # Not from tempfile, whose files only their owner can read.
        temporary = target.parent / _temporary_name(target.name, secrets.token_hex(8))
        try:
            with temporary.open("x+b") as stream:
                with suppress(OSError):
                    shutil.copymode(target, temporary)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(target)
        except BaseException:
            with suppress(OSError):
                temporary.unlink()
            raise
    sync_folder(target.parent)


def remove_leftovers(folder: Path, name: str | None = None) -> None:
    """Removes what killed writers of that file, or of any, left. None may be running now."""
    for leftover in folder.glob(_temporary_name(name, "*")):
        with suppress(OSError):
            leftover.unlink()


def _temporary_name(name: str | None, token: str) -> str:
    """With a hash of the name, which itself may be as long as a name can be."""
    tag = "*" if name is None else f"{zlib.crc32(os.fsencode(name)):08x}"
    return f".lamella-{tag}-{token}.tmp"


def sync_folder(folder: Path) -> None:
    """Makes a rename survive a power cut, on the file systems that allow it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
