"""Tables whose file lists its columns: their names, and why one of them cannot be read."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from lamella.core.errors import FormatError
from lamella.core.paths import unreadable
from lamella.data.columns import Column
from lamella.data.readers.table import Table

T = TypeVar("T")
Reader = Callable[[], Column]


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
