"""Which rows of which files a data set holds, so that none is on both sides of a split."""

import gzip
import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.core.paths import file_errors
from lamella.data.kinship import Kinship, numbered
from lamella.data.ragged import starts_of

#: A file, and the tree, group or data set inside it.
Location = tuple[Path, str | None]

_BLOCKS_COMPARED, _BLOCK_BYTES = 16, 4096
# Files of fewer rows may be equal by chance.
_FEWEST_ROWS_OF_A_COPY = 10


class File:
    """A file as it was when it was read, whatever name or link led to it."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with file_errors("read", path):
            self.stamp = _stamp(self._path.stat())

    @cached_property
    def size(self) -> int:
        """That of the content, modulo 2**32 as the end of a gzipped file gives it."""
        if self._path.suffix != ".gz":
            return self.stamp[0] % 2**32
        with suppress(OSError), self._path.open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            return int.from_bytes(stream.read(), "little")
        return self.stamp[0]

    @cached_property
    def sampled_digest(self) -> Hashable:
        return self._digest(self.size // _BLOCKS_COMPARED)

    @cached_property
    def digest(self) -> Hashable:
        return self._digest(0)

    def _digest(self, gap: int) -> Hashable:
        """A file that has since been changed or removed is the copy of no other."""
        opened: Any = gzip.open if self._path.suffix == ".gz" else open
        with suppress(OSError, EOFError, zlib.error), opened(self._path, "rb") as stream:
            if _stamp(os.fstat(stream.fileno())) == self.stamp:
                digest = hashlib.sha256()
                while block := stream.read(_BLOCK_BYTES):
                    digest.update(block)
                    stream.seek(gap, os.SEEK_CUR)
                return self.size, digest.digest()
        return self.stamp


def identities(files: Sequence[File]) -> list[Hashable]:
    """Equal for a file and its copies, gzipped or not. Each is read as far as it is like others."""
    distinct = {file.stamp: file for file in files}
    keys: dict[Hashable, Hashable] = {stamp: file.size for stamp, file in distinct.items()}
    for closer in (attrgetter("sampled_digest"), attrgetter("digest")):
        counts = Counter(keys.values())
        keys |= {stamp: closer(file) for stamp, file in distinct.items() if counts[keys[stamp]] > 1}
    return [keys[file.stamp] for file in files]


@dataclass(frozen=True, eq=False)
class Source:
    """The columns that a link or a virtual data set takes its values from."""

    file: File
    columns: frozenset[Hashable]
    #: Rows of the table above the rows of the source that they show. None if they are the same.
    mapping: Buffer | None


@dataclass(frozen=True, eq=False)
class Rows:
    """Consecutive samples of a data set that come from one file, tree or object."""

    origin: str
    #: Their places in it, in ascending order. The objects of one entry share its number.
    numbers: range | Buffer
    file: File | None = None
    #: The addresses of the inputs within the file, which may hold x_train beside x_test.
    columns: frozenset[Hashable] = frozenset([None])
    sources: Sequence[Source] = ()
    #: How many rows the table has, those that a cut or a split has left out too.
    entries: int | None = None
    #: What it was read from, for its other columns: a `Location`, or an object that lasts.
    source: Any = None
    #: Where the samples are objects: what those are called, each one's index in its entry, and
    #: how many every entry of the table has.
    collection: str | None = None
    objects: Buffer | None = None
    counts: Buffer | None = None
    #: Where the file is one image: a digest of it, unless it is plain, and its volume's number.
    digest: bytes | None = None
    volume: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The user's object may be large, or an open file."""
        return vars(self) | {"source": self.source if is_location(self.source) else None}

    def __len__(self) -> int:
        return len(self.numbers)

    def array(self) -> Buffer:
        return np.arange(len(self)) if isinstance(self.numbers, range) else self.numbers

    def places(self) -> Buffer:
        """Among all entries of the table, or among all of their objects."""
        if self.counts is None:
            return self.array()
        places: Buffer = starts_of(self.counts)[self.array()] + self.objects
        return places

    def some(self, samples: Buffer) -> "Rows":
        objects = None if self.objects is None else self.objects[samples]
        return replace(self, numbers=self.array()[samples], objects=objects)

    def in_sources(self) -> Iterator["Rows"]:
        own = self.array()
        for source in self.sources if len(own) else ():
            numbers = own
            if source.mapping is not None:
                shown, stored = source.mapping
                numbers = np.unique(stored[own.take(own.searchsorted(shown), mode="clip") == shown])
            yield Rows(self.origin, numbers, source.file, source.columns)


def is_location(source: object) -> bool:
    return isinstance(source, tuple) and isinstance(source[0], Path)


def edges(provenance: Sequence[Rows]) -> Buffer:
    """The samples at which one file ends and the next begins, from 0 to the number of all."""
    return np.cumsum([0, *map(len, provenance)])


def event_edges(provenance: Sequence[Rows]) -> Buffer | None:
    """The samples at which one entry ends and the next begins, if the samples are objects."""
    if all(rows.objects is None for rows in provenance):
        return None
    starts = edges(provenance)
    firsts = (np.flatnonzero(np.diff(rows.array(), prepend=-1)) for rows in provenance)
    return np.concatenate([*(a + b for a, b in zip(firsts, starts, strict=False)), starts[-1:]])


def kinship_of(provenance: Sequence[Rows]) -> Kinship | None:
    """That of the samples, if each is an image in a file of its own."""
    if not provenance or any(rows.volume is None for rows in provenance):
        return None
    counts = list(map(len, provenance))
    copies = numbered(rows.digest or rows for rows in provenance)
    volumes = numbered(rows.volume for rows in provenance)
    return Kinship(copies.repeat(counts), volumes.repeat(counts))


def subset(provenance: Sequence[Rows], samples: Buffer) -> list[Rows]:
    """`samples` ascend."""
    starts = edges(provenance)
    shares = np.split(samples, np.searchsorted(samples, starts[1:-1]))
    return [
        rows.some(share - start)
        for rows, share, start in zip(provenance, shares, starts, strict=False)
        if len(share)
    ]


def shared(*sides: Sequence[Rows]) -> str | None:
    """In words, the rows that several sides hold."""
    found = _shared(sides)
    if found or len(sides) < 2 or not any(rows.sources for side in sides for rows in side):
        return found
    return _shared([[each for r in side for each in (r, *r.in_sources())] for side in sides])


def _shared(sides: Sequence[Sequence[Rows]]) -> str | None:
    every = [rows for side in sides for rows in side]
    side_of = [at for at, side in enumerate(sides) for _ in side]
    counts: Counter[str] = Counter()
    for first, second in _of_one_table(every):
        if side_of[first] != side_of[second]:
            a, b = every[first], every[second]
            name = a.origin if a.origin == b.origin else f"{a.origin} (which is also {b.origin})"
            counts[name] += len(np.intersect1d(a.array(), b.array()))
    return abridged((f"{n:,} rows of {name}" for name, n in (+counts).items()), 3) or None


def repeats(provenance: Sequence[Rows], classes: Sequence[str | None]) -> set[int]:
    """The positions of the tables that have been named before. None may be in two classes."""
    repeated = set()
    for first, second in _of_one_table(provenance):
        a, b = provenance[first], provenance[second]
        if classes[first] != classes[second]:
            also = "" if a.origin == b.origin else f", as {b.origin},"
            raise ArgumentError(
                f"{a.origin} is in the class {classes[first]!r} and{also} in {classes[second]!r}; "
                "name the files so that each is in one class"
            )
        if not _same_file(a, b):
            raise ArgumentError(
                f"{b.origin} is a copy of {a.origin}, so a split would put the same samples on "
                "both sides; leave one of them out"
            )
        repeated.add(second)
    if twice := shared(*([rows] for at, rows in enumerate(provenance) if at not in repeated)):
        raise ArgumentError(
            f"{twice} come twice, through a link or a virtual data set, so a split would put the "
            "same samples on both sides; name either that file or its sources"
        )
    return repeated


def _of_one_table(provenance: Sequence[Rows]) -> list[tuple[int, int]]:
    """The pairs of positions that read the same column of one file, or of its copy."""
    files = {at: rows.file for at, rows in enumerate(provenance) if rows.file and len(rows)}
    earlier: dict[Hashable, list[int]] = {}
    pairs = []
    for at, identity in zip(files, identities(list(files.values())), strict=True):
        rows = provenance[at]
        for other in earlier.setdefault(identity, []):
            before = provenance[other]
            telling = rows.digest or max(len(before), len(rows)) >= _FEWEST_ROWS_OF_A_COPY
            if (telling or _same_file(before, rows)) and before.columns & rows.columns:
                pairs.append((other, at))
        earlier[identity].append(at)
    return pairs


def _same_file(a: Rows, b: Rows) -> bool:
    return a.file is not None and b.file is not None and a.file.stamp == b.file.stamp


def without(ours: Sequence[Location], theirs: Sequence[Location]) -> list[Location]:
    """Those of `ours` that share no table with any of `theirs`."""
    keys = identities([File(path) for path, _ in (*ours, *theirs)])
    taken: dict[Hashable, list[str]] = {}
    for (_, name), key in zip(theirs, keys[len(ours) :], strict=True):
        taken.setdefault(key, []).append(_inside(name))
    return [
        location
        for location, key in zip(ours, keys, strict=False)
        if not any(_nested(_inside(location[1]), name) for name in taken.get(key, ()))
    ]


def _nested(a: str, b: str) -> bool:
    return a.startswith(b) or b.startswith(a)


def _inside(name: str | None) -> str:
    """Without ROOT's cycle."""
    return "".join(f"{step}/" for step in (name or "").partition(";")[0].split("/") if step)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_dev, status.st_ino
