"""Collections of objects, such as an event's jets: which columns form one, and its name."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.paths import unreadable
from lamella.data.columns import Column, Nested
from lamella.data.table import Table

# After Jet in Jet_pt, Jet.pt and JetPt.
_BREAK = re.compile(r"[._]+|(?<=[a-z\d])(?=[A-Z])")
_SEPARATOR = re.compile(r"[._]+")
_SELDOM = 0.02


def members(names: Iterable[str], collection: str) -> list[str]:
    """The columns whose names begin with that of the collection."""
    size = len(collection)
    begun = [name for name in names if name[:size].lower() == collection.lower()]
    separated = [name for name in begun if _SEPARATOR.match(name, size)]
    return separated or [name for name in begun if _BREAK.match(name, size)]


def counted(table: Table, name: str) -> str | None:
    """The collection of a column, if the file leaves no doubt, as with nJet beside Jet_pt."""
    return name.partition(".")[0] if "." in name else (_counter(table, name) or [None])[0]


def _counter(table: Table, name: str) -> tuple[str, str] | None:
    """The start of the name that another column counts, and that column."""
    for start in (name[: found.start()] for found in reversed(list(_SEPARATOR.finditer(name)))):
        for form in ("n{}", "n_{}", "{}_n"):
            with suppress(FormatError):
                if found := table.find(form.format(start)):
                    return start, found
    return None


def are_apart(table: Table, first: str, second: str) -> bool:
    """Whether the file has two columns in different collections, however long they are."""
    if len({counted(table, first), counted(table, second)} - {None}) < 2:
        return False
    for name in (first, second):  # n_btag need not be the length of btag_score.
        if "." not in name and (found := _counter(table, name)):
            column, counter = table.columns([name, found[1]]).values()
            if not np.array_equal(sizes(column), counter[:]):  # type: ignore[arg-type]
                return False
    return True


def respelt(table: Table, name: str) -> str | None:
    """Jet.pt in an awkward array is Jet_pt in its file."""
    other = name.replace(".", "_") if "." in name else name.replace("_", ".", 1)
    return other if other in table.names else None


def first_list(table: Table, collection: str) -> str | None:
    """A column with a value for each of its objects. jet_pt comes before jet_track_pt."""
    for name in sorted(members(table.names, collection), key=lambda n: len(_SEPARATOR.split(n))):
        with suppress(FormatError):  # Others may be readable.
            if table.columns([name])[name].sample_shape:
                return name
    return None


def sizes(column: Column) -> Buffer | None:
    """How many objects each row has, unless it is a single number."""
    if isinstance(column, Nested):
        return column.inner_lengths.lengths
    if column.ragged:
        return column.lengths
    return np.full(len(column), column.shape[1], np.int32) if column.sample_shape else None


def are_one(table: Table, first: str, second: str) -> bool:
    """Whether two columns describe the same objects."""
    columns = table.columns([first, second])
    own, other = sizes(columns[first]), sizes(columns[second])
    if own is None or other is None or not np.array_equal(own, other):
        return False
    return isinstance(columns[first], Nested) or not are_apart(table, first, second)


def pointers(table: Table, collection: str) -> list[str]:
    """The columns that give, by their names, each object's index in `collection`."""
    found = []
    for name in table.names:
        if parts := re.fullmatch(r"(.+?)(?:[._]|(?=[A-Z]))([^\W_]+?)_?(?i:idx|index)", name):
            pointing = _SEPARATOR.split(name)[0] if _SEPARATOR.search(name) else parts[1]
            target = _SEPARATOR.split(name[len(pointing) : parts.end(2)])[-1].lower()
            # FatJetPFCands_jetIdx counts the fat jets.
            ends = [end.start() for end in _BREAK.finditer(pointing)]
            owners = [pointing[:end].lower() for end in ends]
            target = next((owner for owner in owners if owner.endswith(target)), target)
            found += [name] * (target == collection.lower())
    return found


def common_name(names: Sequence[str]) -> str:
    """What the collection of these columns is called, in a form that suits an input."""
    start = os.path.commonprefix(list(names))  # noqa: RUF071 (these are no paths)
    breaks = _SEPARATOR if _SEPARATOR.search(start) else _BREAK
    ends = [end.start() for end in breaks.finditer(names[0]) if 0 < end.start() <= len(start)]
    if not ends:
        ends = [end.start() for end in _SEPARATOR.finditer(names[0]) if end.start()][:1]
    alone = len(set(names)) == 1
    name = names[0][: ends[0 if alone else -1]] if ends else names[0] if alone else "objects"
    return re.sub(r"\W+", "_", name).strip("_") or "objects"


def apart_from_selection(text: str) -> tuple[str, str]:
    """Such as "Jet_pt" and "[Jet_pt > 30][:4]". The second is all brackets at the end."""
    text = text.strip()
    depth, start = 0, len(text)
    for at in reversed(range(len(text))):
        if not depth and text[at] != "]":
            break
        depth += (text[at] == "]") - (text[at] == "[")
        start = start if depth else at
    return text[:start], text[start:]


def refuse_nested(table: Table, name: str, column: Column) -> None:
    if isinstance(column, Nested):
        raise unreadable(
            table.origin,
            f"the {table.noun} {name!r} holds var * var * {column.dtype}, a list for each object. "
            f"Make each object a sample with `per`, or name the features without this {table.noun}",
        )


def grouped(table: Table, lists: Mapping[str, tuple[str, Buffer]]) -> dict[str, list[str]]:
    """Features by the name of their collection.

    For each, `lists` has a column whose objects it describes, and its lengths in some rows.
    """
    groups: dict[str, list[str]] = {}

    def belong_together(first: str, text: str) -> bool:
        (leading, known), (name, lengths) = lists[first], lists[text]
        if not (filled := np.count_nonzero(known + lengths)):
            return common_name([leading]) == common_name([name])
        # Stored lists that seldom differ are one collection with a fault, which is then reported.
        allowed = filled * _SELDOM * ((first, text) == (leading, name))
        differing = int(np.count_nonzero(known != lengths))
        return bool(differing <= allowed) and not are_apart(table, leading, name)

    for text in lists:
        first = next((first for first in groups if belong_together(first, text)), text)
        groups.setdefault(first, []).append(text)
    named: dict[str, list[str]] = {}
    for texts in groups.values():
        names = [lists[text][0] for text in texts]
        named[free_name(common_name(names), named)] = texts
    return named


def free_name(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)
