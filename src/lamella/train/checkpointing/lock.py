"""Keeping a second run out of a folder."""

import fcntl
import os
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from lamella.core.errors import FileError
from lamella.core.notices import log_notice
from lamella.core.paths import file_errors

_FILE = ".lock"
_NAME = re.compile(r"\S+ \d+ [0-9a-f]+")
_LONGEST_NAME = 1024
# What this process holds, since its own id in a file does not say whether that run has ended.
_held: set[str] = set()


class FolderLock:
    """The system's lock on a file, which dies with its process, and the owner's name in that file.

    The name serves where locks are missing or stop at the node's edge, as on some cluster file
    systems. Nobody can tell there whether a run on another node is alive. So the newer run takes
    over, and the older one finds that out before it writes again.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        self._name = f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(8)}"

    def acquire(self) -> None:
        with file_errors("write into the folder", self._path.parent):
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                self._take()
            except BaseException:
                os.close(self._descriptor)
                raise
        _held.add(self._name)

    def check(self) -> None:
        with file_errors("read", self._path):
            in_place = os.path.samestat(os.fstat(self._descriptor), self._path.stat())
            owner = self._owner() if in_place else ""
        if owner != self._name:
            raise FileError(
                f"another run{_described(owner)} has taken over {self._path.parent}, so this one "
                "stops without writing; give each run a folder of its own"
            )

    def release(self) -> None:
        _held.discard(self._name)
        with suppress(OSError):
            if self._owner() == self._name:
                os.ftruncate(self._descriptor, 0)
        with suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # A forked child may have the file open.
        os.close(self._descriptor)

    def _take(self) -> None:
        folder, owner, busy = self._path.parent, "", False
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            busy = True
            with suppress(OSError):  # On SMB, only the lock's holder may read.
                owner = self._owner()
        except OSError:
            owner = self._owner()
            busy = _is_running_here(owner)
            if owner and not busy:
                log_notice(f"{folder} has no locks. Taking over from a run{_described(owner)}.")
        if busy:
            raise FileError(
                f"another run{_described(owner)} is writing into {folder}; wait for it to end, "
                "or choose another folder"
            )
        if (content := self._owner()) and not _NAME.fullmatch(content):
            raise FileError(
                f"a run needs the name {self._path} for its lock, and another program's file has "
                "it; move that file, or choose another folder"
            )
        os.ftruncate(self._descriptor, os.pwrite(self._descriptor, self._name.encode(), 0))
        os.fsync(self._descriptor)

    def _owner(self) -> str:
        """Through the descriptor that holds the lock, since SMB mounts refuse any other."""
        return os.pread(self._descriptor, _LONGEST_NAME, 0).strip(b"\0").decode(errors="replace")


def _described(owner: str) -> str:
    words = owner.split()
    return f" (process {words[1]} on {words[0]})" if len(words) == 3 else ""


def _is_running_here(owner: str) -> bool:
    words = owner.split()
    if len(words) != 3 or words[0] != socket.gethostname() or not words[1].isdecimal():
        return False
    if int(words[1]) == os.getpid():
        return owner in _held
    try:
        os.kill(int(words[1]), 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass  # It runs, for another user.
    return True
