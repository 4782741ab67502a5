"""The files of scans that folders, patterns and paths name."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lamella.core.errors import ArgumentTypeError, FileError
from lamella.core.notices import abridged
from lamella.core.paths import as_path, file_errors, unreadable
from lamella.data.files import are_paths, is_path, natural_order
from lamella.data.scans.files import OTHER_FORMATS, suffix_of
from lamella.data.scans.formats import zarr

_WILDCARD = re.compile(r"[*?\[]")
_NOTES = re.compile(r"^(readme|licen[cs]e)\b|\.(db|ini|json|md|pdf)$", re.IGNORECASE)


class Found(NamedTuple):
    path: Path
    part: str | None
    #: Its path below the folder that all were found in, without suffixes.
    name: str


def find(source: Any) -> list[Found]:
    """In natural order, and each once."""
    if not are_paths(source):
        raise ArgumentTypeError(
            f"expected a folder, a pattern or a list of paths, got {source!r:.80}"
        )
    located = [_located(item) for item in ([source] if is_path(source) else source)]
    top = os.path.commonpath([os.path.abspath(folder) for folder, _, _ in located])  # noqa: PTH100
    found = {}
    for _, paths, part in located:
        for path in paths:
            steps = os.path.relpath(path, top).split(os.sep)  # noqa: PTH206
            name = "/".join(step.removesuffix(suffix_of(step)) for step in steps)
            found[name, os.path.abspath(path), part] = Found(path, part, name)  # noqa: PTH100
    return sorted(found.values(), key=lambda one: (natural_order(one.name), str(one)))


def first_path(source: Any) -> Path | None:
    """One of the scans that `find` would give, for a quick look.

    None if a pattern matches other files, such as tables, and scans only in folders beside them.
    """
    for pattern, _ in _readings(source if is_path(source) else source[0]):
        if not (matches := _matches(pattern)):
            continue
        direct = [path for path in matches if path.is_file() and not _NOTES.search(path.name)]
        if len(matches) == 1 and direct:
            return direct[0]
        below = (path for match in direct or matches for path in _below(match, ()))
        return next(below, None)
    return None


def is_folder(source: Any) -> bool:
    """Whether it names a folder of files, perhaps with the part of each."""
    readings = _readings(source) if is_path(source) else ()
    return any(os.path.isdir(pattern) for pattern, _ in readings)  # noqa: PTH112 (never raises)


def _readings(item: Any) -> list[tuple[str, str | None]]:
    """A colon may be part of the path, or come before the name of an array."""
    whole = str(as_path(item))
    ends = [len(whole), *(colon.start() for colon in reversed(list(re.finditer(":", whole))))]
    return [(whole[:end], whole[end + 1 :] or None) for end in ends if end]


def _located(item: Any) -> tuple[Path, list[Path], str | None]:
    """The last folder that it spells out, its scans, and the part of each."""
    for pattern, part in _readings(item):
        if paths := list(_scans(pattern)):
            named = Path(pattern)
            folders = (named.absolute().parent,) if paths == [named] else (named, *named.parents)
            return next(filter(os.path.isdir, folders), Path()), paths, part
        if matches := _matches(pattern):
            with file_errors("read", first := matches[0]):
                held = sorted(
                    path.name for path in (first.iterdir() if first.is_dir() else matches)
                )
            raise FileError(
                f"{pattern} holds no NIfTI, TIFF, PNG, JPEG, Zarr, HDF5 or .npy file; it has "
                f"{abridged(held, 5) or 'nothing'}"
            )
    if "://" in os.fsdecode(item):
        raise FileError(f"cannot read {item}: only local files are read; download it first")
    reason = (
        "no file matches" if _WILDCARD.search(os.fsdecode(item)) else "No such file or directory"
    )
    raise FileError(f"cannot read {os.fsdecode(item)}: {reason}")


def _matches(pattern: str) -> list[Path]:
    if os.path.lexists(pattern):
        return [Path(pattern)]
    return [Path(path) for path in glob.glob(pattern, recursive=True)]  # noqa: PTH207


def _scans(pattern: str) -> Iterator[Path]:
    """A file that is named by itself is taken whatever it is called."""
    if os.path.isfile(pattern):  # noqa: PTH113 (never raises)
        yield Path(pattern)
        return
    stores: set[Path] = set()
    for path in _matches(pattern):
        if not stores.isdisjoint(path.parents):  # As "**" finds what is inside them, too.
            continue
        if path.is_dir() and zarr.recognises(path):
            stores.add(path)
        yield from _below(path, ())


def _below(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir() or zarr.recognises(path):
        if suffix_of(path.name) or path.is_dir():
            yield path
        elif kind := OTHER_FORMATS.get(path.suffix.lower()):
            raise unreadable(path, f"it is {kind}")
    elif suffix_of(path.name).lower() in zarr.SUFFIXES:
        yield path  # For the reader to say what it lacks.
    elif path.name != "__MACOSX" and (real := path.resolve()) not in above:  # Links may loop.
        with file_errors("read", path):
            entries = sorted(path.iterdir())
        for entry in entries:
            if not entry.name.startswith("."):
                yield from _below(entry, (*above, real))
