"""What a write may replace, by the rules in docs/reference/output-files.md."""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lamella.core.atomic import check_writable
from lamella.core.errors import ArgumentError, LamellaError
from lamella.core.notices import abridged
from lamella.core.paths import file_errors

#: The marks by which a file tells which kind of call wrote a part of it. Files outlive releases.
DATA, PREDICTIONS = "lamella data", "lamella predictions"
_JOINED = ", joined as "
_MOST_NAMES = 5


@dataclass(frozen=True)
class Destination:
    """A file that named arrays go to."""

    path: Path
    mark: str
    overwrite: bool = False
    #: How the caller's user says `overwrite`, if there is a way.
    option: str | None = None
    #: Whether the arrays are scores and the columns that identify them, and so stand as one table.
    joined: bool = False

    def array_mark(self, names: Collection[str]) -> str:
        """For each of the arrays of these `names`, in a file that may hold others too."""
        table = zlib.crc32(ascii(sorted(names)).encode())
        return f"{self.mark}{_JOINED}{table:08x}" if self.joined else self.mark

    def check_table(self, held: Mapping[str, Any], names: Collection[str], where: str = "") -> None:
        """For a table, which is replaced as a whole. `held` has the mark of each old column."""
        if self.mark == PREDICTIONS:
            lost = [name for name, mark in held.items() if mark != PREDICTIONS]
        else:
            lost = [name for name in held if name not in names]
        self._refuse_to_lose(lost, where)

    def replaced_arrays(self, held: Mapping[str, Any], names: Collection[str]) -> set[str]:
        """Which arrays of a file go when these `names` are written. Raises unless they may."""
        if self.mark == DATA and all(name in names for name in held):
            return set(names)
        marks = {name: str(held[name]) for name in names if name in held}
        lost = [name for name, mark in marks.items() if mark.partition(_JOINED)[0] != self.mark]
        # Old event numbers beside new scores would be a wrong join that nothing shows.
        tables = {mark for mark in marks.values() if _JOINED in mark and self.mark == PREDICTIONS}
        rest = [name for name, mark in held.items() if mark in tables and name not in names]
        self._refuse_to_lose(lost + rest)
        return {*names, *rest}

    def _refuse_to_lose(self, lost: list[str], where: str = "") -> None:
        if lost and not self.overwrite:
            raise ArgumentError(
                f"writing to {self.path} would destroy {abridged(lost, _MOST_NAMES)} in "
                f"{where or 'it'}; choose another name"
                + (f", or pass {self.option} to replace that" if self.option else "")
            )


@contextmanager
def inspecting(path: Path, kind: str) -> Iterator[None]:
    """Around a library's look into an old file, where another format may show as any error."""
    try:
        yield
    except LamellaError:
        raise
    except Exception as error:
        raise _not_a(path, f"{kind} that can be read ({str(error).strip():.200})") from error


def has_content(path: Path) -> bool:
    """An empty file, such as a new temporary one, has nothing to lose."""
    with file_errors("write", path):
        return path.is_file() and path.stat().st_size > 0


def check_replaceable(path: Path, kind: str, recognises: Callable[[BinaryIO], object]) -> None:
    """A file that is written as a whole may only take the place of one of its own `kind`."""
    check_writable(path)
    if has_content(path):
        with inspecting(path, kind), path.open("rb") as stream:
            if not recognises(stream):
                raise _not_a(path, kind)


def starting_with(start: bytes) -> Callable[[BinaryIO], bool]:
    return lambda stream: stream.read(len(start)) == start


def _not_a(path: Path, kind: str) -> ArgumentError:
    return ArgumentError(
        f"writing to {path} would destroy a file that is not {kind}; choose another name, or "
        "delete that file"
    )


def check_not_read(path: Path, what: str, sources: Iterable[Path]) -> None:
    """Refuses a file that the same call reads, under any name, or one in a folder that it reads."""
    real = Path(os.path.realpath(path))
    for source in sources:
        if same_file(real, source):
            raise ArgumentError(f"writing to {path} would destroy {what}; choose another name")
        if source.is_dir() and any(same_file(folder, source) for folder in real.parents):
            raise ArgumentError(f"{path} would become a part of {what}; choose another folder")


def same_file(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.samefile(second)
    return False


def files_behind(arrays: Iterable[Any]) -> Iterator[Path]:
    """The files of those that are memory maps, views of such, or HDF5 data sets."""
    for array in arrays:
        holder = array.file if _is_hdf5(array) else _memory_map(array)
        if name := getattr(holder, "filename", None):
            yield Path(name)


def overlap(first: Any, second: Any) -> bool:
    """Whether writing to one array may change the other, in memory or through a file."""
    if _is_hdf5(first) and _is_hdf5(second):
        return bool(first == second)
    if hasattr(type(first), "store_path") and hasattr(type(second), "store_path"):
        return _place_of_zarr(first) == _place_of_zarr(second)
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return first is second
    one, other = _memory_map(first), _memory_map(second)
    if one is None or other is None or one is other or not (one.filename and other.filename):
        return np.shares_memory(first, second)
    (start, end), (other_start, other_end) = _in_file(first, one), _in_file(second, other)
    return start < other_end and other_start < end and same_file(*files_behind([one, other]))


def _is_hdf5(array: Any) -> bool:
    return hasattr(type(array), "file") and hasattr(type(array), "id") and bool(array.id.valid)


def _place_of_zarr(array: Any) -> object:
    store, path = array.store_path.store, array.store_path.path
    root = getattr(store, "root", None)
    return os.path.realpath(Path(root, path)) if root else (str(store), path)


def _memory_map(array: Any) -> Any:
    """The outermost one, since its views report its offset as their own."""
    found = None
    while isinstance(array, np.ndarray):
        found, array = array if isinstance(array, np.memmap) else found, array.base
    return found


def _in_file(view: Any, whole: Any) -> list[int]:
    bounds = np.lib.array_utils.byte_bounds
    return [address - bounds(whole)[0] + whole.offset for address in bounds(view)]
