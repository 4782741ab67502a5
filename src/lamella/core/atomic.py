"""Writing a file so that a reader, or a crash, finds the old content or the new, never a part."""

import os
import secrets
import shutil
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lamella.core.errors import FileError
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
def replacing(path: Path, *, adding: bool = False) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` if the block ends without an error.

    With `adding`, the block carries the old content over, so nobody else may change that meanwhile.
    """
    check_writable(path)
    with file_errors("write", path):
        target = Path(os.path.realpath(path))  # A link keeps pointing at the file.
        version = _version(target)
        # Not from tempfile, whose files only their owner can read.
        temporary = target.parent / _temporary_name(target.name, secrets.token_hex(8))
        try:
            with temporary.open("x+b") as stream:
                _copy_permissions(target, temporary)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if adding and _version(target) != version:
                raise FileError(
                    f"cannot add to {path}: another program changed it meanwhile; try again, or "
                    "give each program a file of its own"
                )
            temporary.replace(target)
        except BaseException:
            with suppress(OSError):
                temporary.unlink()
            raise
    sync_folder(target.parent)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `path` if the block ends without an error.

    Folders cannot be swapped in one step, so a crash may leave the old one under a hidden name.
    """
    with file_errors("write", path):
        target = Path(os.path.realpath(path))
        new, old = (
            target.parent / _temporary_name(target.name, secrets.token_hex(8)) for _ in "12"
        )
        new.mkdir()
        try:
            yield new
            with suppress(FileNotFoundError):
                target.rename(old)
            new.rename(target)
        except BaseException:
            shutil.rmtree(new, ignore_errors=True)
            with suppress(OSError):
                old.rename(target)
            raise
        shutil.rmtree(old, ignore_errors=True)
    sync_folder(target.parent)


def check_writable(path: Path) -> None:
    """A rename would also replace a read-only file, a pipe or a device."""
    target = Path(os.path.realpath(path))
    with file_errors("write", path):
        target.parent.stat()
        if not os.path.lexists(target):
            return
        mode = target.stat().st_mode
    if not stat.S_ISREG(mode):
        raise FileError(f"cannot write {path}: it is a folder, a pipe or a device, not a file")
    # The system lets root write to anything, but a file is made read-only to keep it.
    if not mode & 0o222 or not os.access(target, os.W_OK):
        raise FileError(f"cannot write {path}: it is read-only; choose another name")


def _version(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _copy_permissions(old: Path, new: Path) -> None:
    """As far as the user and the file system allow."""
    with suppress(OSError):
        status = old.stat()
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(old, new)  # With the access lists, but also the times.
        os.utime(new)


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
