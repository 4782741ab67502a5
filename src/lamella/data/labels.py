"""From the labels in files to class numbers."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.spelling import suggest
from lamella.data.columns import Column
from lamella.data.fields import Classes
from lamella.data.ragged import cells
from lamella.data.readers.table import MISSING, NUMBER


def position(name: str, classes: Classes, where: str) -> int:
    """That of the class of this name, or else of the only one that is spelt alike."""
    alike = [at for at, known in enumerate(classes) if _folded(known) == _folded(name)]
    if name in classes:
        return classes.index(name)
    if len(alike) != 1:
        raise FormatError(f"{where}: there is no class {name!r}; {suggest(name, classes)}")
    return alike[0]


def numbered(
    parts: Sequence[Column], name: str | None, classes: Classes | None
) -> tuple[Buffer, Classes]:
    """Single labels as 0, 1, ..., and the classes: those given, or else in alphabetical order."""
    suffix = "" if name is None else f", column {name!r}"
    first_places: dict[str, tuple[Column, int]] = {}
    counts: Counter[str] = Counter()
    blocks = []
    for part in parts:
        start = 0
        for piece in part.pieces():
            values, rows, codes, sizes = np.unique_all(np.ravel(cells(piece)))
            texts = [_text(value) for value in values.tolist()]
            for text, row, size in zip(texts, rows.tolist(), sizes.tolist(), strict=True):
                first_places.setdefault(text, (part, start + row))
                counts[text] += size
            blocks.append((texts, codes))
            start += len(codes)

    def where(text: str) -> str:
        part, row = first_places[text]
        return part.place(row) + suffix

    for text in counts:
        if text.lower() in MISSING and text not in (classes or ()):
            raise FormatError(f"{where(text)}: the label is missing ({text!r})")
    classes = classes or _found(counts, where)
    # Numbers are positions among the classes, unless the classes are named by numbers.
    positions = () if all(map(NUMBER.fullmatch, classes)) else map(str, range(len(classes)))
    known = {text: at for at, text in enumerate(positions)} | {c: i for i, c in enumerate(classes)}
    known |= {text: position(text, classes, where(text)) for text in counts if text not in known}
    numbers = [
        np.array([known[text] for text in texts], np.int64)[codes] for texts, codes in blocks
    ]
    return np.concatenate([np.empty(0, np.int64), *numbers]), classes


def _found(counts: Counter[str], where: Any) -> Classes:
    words = [text for text in counts if not NUMBER.fullmatch(text.replace(",", "."))]
    if words and 2 * sum(counts[text] for text in words) < counts.total():
        raise FormatError(
            f"{where(words[0])}: {words[0]!r} is not a number, as most labels are; "
            "if it names a class, list them all in `classes`"
        )
    spellings: dict[str, str] = {}
    for text, _ in counts.most_common():
        if (other := spellings.setdefault(_folded(text), text)) != text:
            raise FormatError(
                f"{where(text)}: the label {text!r} is spelt almost as {other!r} is; "
                "list the names in `classes`, with one spelling if they are one class"
            )
    return tuple(spellings[folded] for folded in sorted(spellings))


def _folded(text: str) -> str:
    """Without what typing varies: case, spacing, the form of letters and a full stop."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    return str(int(value)) if float(value).is_integer() else str(value)
