"""What all readers share: named columns, why one of them cannot be read, and open files."""

import gzip
import re
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import Any, BinaryIO, Generic, NoReturn, TypeVar, cast

from lamella.core.errors import ArgumentError, FormatError
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.core.spelling import folded, suggest
from lamella.data.columns import Column
from lamella.data.provenance import Source
from lamella.data.ragged import Values, cells
from lamella.data.scratch import Scratch

NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([ed][+-]?\d+)?|inf|infinity)", re.IGNORECASE)
#: What people and programs write for a missing value, in lower case.
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "?")

T = TypeVar("T")
Reader = Callable[[], Column]

_GZIP = b"\x1f\x8b"
_MOST_OPEN_FILES = 64
_MOST_NAMES_SHOWN = 30
_MOST_RECENT_BYTES = 2**24


class Table(ABC):
    """Columns by name. Text has a dtype of kind "U", and a missing number is NaN."""

    #: What the format calls a column.
    noun = "column"
    #: The input and the weight, where the source itself says which they are.
    chosen: Any = None
    weight: str | None = None
    #: Which of the file's tables it is.
    part = ""
    #: Whether a run of empty rows at the end counts, as it must if they are filled or more follow.
    keeps_padding = False
    #: How many rows the tables before it have, where several are read as a chain.
    first_entry = 0

    def __init__(self, origin: str, names: list[str]) -> None:
        self.origin, self.names = origin, names
        self._known: dict[str, Column] = {}
        self._attached: dict[str, Column] = {}
        self._spellings: dict[str, list[str]] = {}
        for name in names:
            self._spellings.setdefault(folded(name), []).append(name)

    def address(self, name: str) -> Hashable:
        """What a column is within its file, by whichever path the table was opened."""
        return self.part, name

    def sources(self, names: Collection[str]) -> list[Source]:
        """Where the values of these columns lie, if that is elsewhere."""
        return []

    def columns(self, names: Collection[str]) -> dict[str, Column]:
        """Ask for all that are wanted at once, as some formats are read from end to end."""
        self._known |= self._attached
        if missing := [name for name in dict.fromkeys(names) if name not in self._known]:
            self._known |= self._read_columns(missing)
        return {name: self._known[name] for name in names}

    def verbatim(self, names: Collection[str]) -> dict[str, Column]:
        """Columns that are to be copied, and so must not be read as anything else than they are."""
        return self.columns(names)

    def expect_labels(self, names: Collection[str]) -> None:  # noqa: B027
        """Says, before any is read, that the rows have labels, from these columns if any."""

    def labels(self, name: str, named: bool) -> Column:
        """A column as labels. `named` if they are to be matched with a list of classes."""
        return self.columns([name])[name]

    def is_attached(self, name: str) -> bool:
        return name in self._attached

    def attach(self, name: str, column: Column) -> str:
        """Adds a column from elsewhere, and returns its name."""
        self.names = [*self.names, name]
        self._spellings.setdefault(folded(name), []).append(name)
        self._attached[name] = column
        return name

    @abstractmethod
    def _read_columns(self, names: Collection[str]) -> dict[str, Column]: ...

    def why_not_a_number(self, text: str) -> str | None:
        """Why a cell of a text column is not a number, if it is not."""
        return None if NUMBER.fullmatch(text) else "is not a number"

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs just in case or spaces."""
        alike = self._spellings.get(folded(name), [])
        found = [known for known in alike if known == name] or alike
        if len(found) > 1:
            raise FormatError(f"{self.origin} has more than one {self.noun} {name!r}: {found}")
        return found[0] if found else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        advice = suggest(name, self.names)
        if len(self.names) > _MOST_NAMES_SHOWN and advice.startswith("choose"):
            advice = f"it has {len(self.names)}, beginning with {self.names[:_MOST_NAMES_SHOWN]}"
        raise ArgumentError(f"{self.origin} has no {self.noun} {name!r}; {advice}")


class UnreadableError(FormatError):
    """One column cannot be read. The message goes on from the column's name: "holds a map"."""


def refuse(reason: str) -> NoReturn:
    raise UnreadableError(reason)


@contextmanager
def naming(origin: str, noun: str, name: str) -> Iterator[None]:
    """Completes the message of an `UnreadableError`."""
    try:
        yield
    except UnreadableError as error:
        remedy = f"To do without this {noun}, name the features"
        raise unreadable(origin, f"the {noun} {name!r} {error}. {remedy}") from error.__cause__


@dataclass(frozen=True)
class Entry(Generic[T]):
    name: str
    #: What the table needs to read it.
    source: T
    #: Whether it is data of the samples. An index or a grid's axis is read only if it is named.
    listed: bool = True
    #: Other names that it goes by, unless a column is called so.
    aliases: tuple[str, ...] = ()


class Catalog(Table, Generic[T]):
    """A table whose file lists its columns."""

    def __init__(self, origin: str, entries: Iterable[Entry[T]]) -> None:
        entries = list(entries)
        super().__init__(origin, [entry.name for entry in entries if entry.listed])
        self._sources = {entry.name: entry.source for entry in entries}
        self._meanings: dict[str, list[str]] = {}
        for entry in entries:
            self._meanings.setdefault(entry.name, []).append(entry.name)
        for entry in entries:
            for alias in set(entry.aliases).difference(self._sources):
                self._meanings.setdefault(alias, []).append(entry.name)

    def find(self, name: str) -> str | None:
        if name not in self._meanings:
            return super().find(name)
        if len(found := self._meanings[name]) > 1:
            remedy = f"name one of {found}" if len(set(found)) > 1 else "rename one in the file"
            raise FormatError(f"{self.origin} has more than one {self.noun} {name!r}; {remedy}")
        return found[0]


class Columnwise(Catalog[Reader]):
    """Each column is read by itself."""

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        columns = {}
        for name in names:
            with naming(self.origin, self.noun, name):
                columns[name] = self._sources[name]()
        return columns


Content = Table | Column
Opener = Callable[[Path], AbstractContextManager[Any]]


class Resources:
    """What the readers of one `load` share. Of many files, only the latest are kept open."""

    def __init__(self, allowance: int) -> None:
        self.scratch = Scratch(allowance)
        self._recent: OrderedDict[Hashable, Values] = OrderedDict()
        self._room = min(allowance // 4, _MOST_RECENT_BYTES)
        self._open: OrderedDict[tuple[Path, Opener], tuple[Any, ExitStack]] = OrderedDict()
        self._stamps: dict[Path, tuple[int, int]] = {}
        # The training and the validation part each have a reader thread.
        self._lock = RLock()
        self.close = weakref.finalize(self, _close_all, self._open)

    def recent(self, key: Hashable, read: Callable[[], Values]) -> Values:
        """Unpacks once what several formulas read in turn, as all of Jet_*[Jet_pt > 30] do."""
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
                return self._recent[key]
            self._recent[key] = values = read()
            self._room -= _size(values)
            while self._room < 0:
                self._room += _size(self._recent.popitem(last=False)[1])
            return values

    @contextmanager
    def opened(self, path: Path, opener: Opener) -> Iterator[Any]:
        """`path` is absolute, since the working folder may change while the data streams."""
        with self._lock:
            status = path.stat()
            stamp = (status.st_size, status.st_mtime_ns)
            if self._stamps.setdefault(path, stamp) != stamp:
                raise unreadable(path, "it has changed since it was loaded; load it again")
            key = (path, opener)
            if key not in self._open:
                if len(self._open) >= _MOST_OPEN_FILES:
                    self._open.popitem(last=False)[1][1].close()
                stack = ExitStack()
                self._open[key] = (stack.enter_context(opener(path)), stack)
            self._open.move_to_end(key)
            yield self._open[key][0]


def _size(values: Values) -> int:
    """With about what its lengths and its entry take."""
    return cells(values).nbytes + 4 * len(values) + 1024


def _close_all(files: dict[Any, tuple[Any, ExitStack]]) -> None:
    while files:
        files.popitem()[1][1].close()


@contextmanager
def unzipped(path: Path) -> Iterator[BinaryIO]:
    """The file's content, whether or not it is gzipped."""
    with reading(path), path.open("rb") as stream:
        packed = stream.peek(2).startswith(_GZIP)
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if packed else stream


def pyarrow(part: str = "") -> Any:
    return require(f"pyarrow{part}", "tables", "reading and writing CSV or Parquet")
