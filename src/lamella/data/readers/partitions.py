"""Data sets that are folders of Parquet or Feather files, as in "events/year=2020/part-0"."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from lamella.core.paths import unreadable

#: The files that writers put beside the parts. They hold no rows.
NOTES = ("_SUCCESS", "_metadata", "_common_metadata")

_NULL = "__HIVE_DEFAULT_PARTITION__"
# pyarrow passes over names that begin so.
_HIDDEN = ("_", ".")


@dataclass(frozen=True)
class Key:
    """A column that the name of a folder holds for all rows of the files inside."""

    value: int | float | str
    #: A folder above the data set may be called "lr=0.1" too.
    listed: bool


def members(folder: Path) -> list[Path]:
    """The files in and below a folder, if they are named as parts of one data set. Else none."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        if "_delta_log" in folders:
            raise unreadable(parent, "it is a Delta table, which keeps deleted rows; export it")
        folders[:] = [name for name in folders if "=" in name or not name.startswith(_HIDDEN)]
        if not all("=" in name for name in folders):
            return []
        found += [Path(parent, name) for name in names if not name.startswith(_HIDDEN)]
    # train.parquet and test.parquet are not to be joined.
    loose = {re.sub(r"[\da-f-]*\d[\da-f-]*", "", p.name) for p in found if p.parent == folder}
    return found if len(loose) <= 1 else []


def keys(paths: Sequence[Path], top: Path) -> list[Mapping[str, Key]]:
    """For each file. Those from folders below `top` are columns like any other."""
    texts = [_texts(path.absolute().parts[:-1]) for path in paths]
    values: dict[str, set[str]] = {}
    for own in texts:
        for name, text in own.items():
            values.setdefault(name, set()).add(text)
    typed = {name: _typed(found) for name, found in values.items()}
    above = _texts(top.parts)
    return [
        {name: Key(typed[name][text], name not in above) for name, text in own.items()}
        for own in texts
    ]


def _texts(folders: Sequence[str]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(name): unquote(text) for name, sign, text in pairs if name and sign}


def _typed(texts: set[str]) -> Mapping[str, int | float | str]:
    """Numbers, if all are numbers and no two are the same number."""
    present = texts - {_NULL}
    for pattern, number in ((r"-?\d{1,18}", int), (r"-?\d{1,15}(\.\d+)?([eE][+-]?\d+)?", float)):
        if all(re.fullmatch(pattern, text) for text in present):
            numbers = {text: number(text) for text in present}
            if len(set(numbers.values())) == len(numbers):
                return {**numbers, _NULL: math.nan}
    return {**{text: text for text in present}, _NULL: ""}
