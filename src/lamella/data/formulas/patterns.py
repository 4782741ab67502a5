"""Features that stand for several: "pixel*", "Jet", "Jet_{pt,eta}", each with any [selection]."""

import fnmatch
import re
from collections.abc import Iterable

from lamella.core.errors import ArgumentError
from lamella.data import collections
from lamella.data.table import Table

# No formula looks so.
_WILDCARD = re.compile(r"\*[\w.*]*|[\w.*]*\*")
_LISTED = re.compile(r"([\w.]*)\{(.*)\}([\w.]*)", re.DOTALL)
_WORD = re.compile(r"[^\W\d]\w*(\.\w+)*")


def is_pattern(text: str, table: Table) -> bool:
    """Whether the table decides which columns it takes."""
    name, _ = collections.apart_from_selection(text)
    if table.find(text) is not None or table.find(name) is not None:
        return False
    if _WILDCARD.fullmatch(name):
        return True
    whole = _WORD.fullmatch(name) and collections.respelt(table, name) is None
    return bool(whole and collections.first_list(table, name))


def spelt_out(texts: Iterable[str], table: Table) -> list[str]:
    """Without braces."""
    found = []
    for text in texts:
        listed, selection = collections.apart_from_selection(text)
        if table.find(text) is None and (parts := _LISTED.fullmatch(listed)) and split(parts[2]):
            names = (f"{parts[1]}{item}{parts[3]}" for item in split(parts[2]))
            found += [_selected(name, selection, table) for name in names]
        else:
            found.append(text)
    return found


def expanded(texts: Iterable[str], table: Table, matchable: list[str]) -> list[str]:
    """A pattern stands for all columns that match, in the file's order."""
    found = []
    for text in spelt_out(texts, table):
        if not is_pattern(text, table):
            found.append(text)
            continue
        pattern, selection = collections.apart_from_selection(text)
        matches = _matches(pattern, table, matchable, bool(selection))
        if not matches:
            others = _matches(pattern, table, table.names, bool(selection))
            besides = ", besides the label and the weight" * bool(others)
            raise ArgumentError(
                f"{table.origin} has no {table.noun} that matches {pattern!r}{besides}"
            )
        found += [_selected(name, selection, table) for name in matches]
    return found


def _matches(pattern: str, table: Table, names: list[str], lists: bool) -> list[str]:
    """A collection's name leaves out a single number such as Jet_size, as does a selection."""
    wild = "*" in pattern
    found = fnmatch.filter(names, pattern) if wild else collections.members(names, pattern)
    if wild and not lists:
        return found
    return [name for name, column in table.columns(found).items() if column.sample_shape]


def _selected(text: str, selection: str, table: Table) -> str:
    if not selection or _WORD.fullmatch(text) or _WILDCARD.fullmatch(text):
        return text + selection
    return f"`{text}`{selection}" if table.find(text) is not None else f"({text}){selection}"


def split(text: str) -> list[str]:
    """Commas separate names, but for those within a formula's brackets or quotes."""
    names, depth = [""], 0
    for token in re.findall(r"`[^`]*`|\"[^\"]*\"|.", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth <= 0:
            names.append("")
        else:
            names[-1] += token
    return [name.strip() for name in names if name.strip()]
