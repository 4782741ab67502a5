"""From the labels in files to class numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.spelling import suggest
from lamella.data.columns import Column
from lamella.data.derived import RowError, cell_by_cell
from lamella.data.fields import Classes
from lamella.data.numerals import padded_pair
from lamella.data.ragged import Values, cells, mapped, row_of
from lamella.data.table import MISSING, NUMBER

#: Gives the place of the first label that is spelt so.
Where = Callable[[str], str]

_TRUTHS = {"true": "1", "false": "0"}
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


def position(name: str, classes: Classes, where: str) -> int:
    """That of the class of this name, or else of the only one that is the same number."""
    names = list(map(_text, classes))
    if name in classes or _text(name) in names:
        return classes.index(name) if name in classes else names.index(_text(name))
    number = _number(name)
    equal = [
        at for at, known in enumerate(names) if number is not None and _number(known) == number
    ]
    # 1.10 may be the section after 1.9.
    if len(equal) != 1 or (number != round(number or 0) and padded_pair([name, names[equal[0]]])):
        raise FormatError(f"{where}: there is no class {name!r}; {suggest(name, classes)}")
    return equal[0]


def numbered(
    parts: Sequence[Column], name: str | None, classes: Classes | None, positions: bool = True
) -> tuple[Buffer, Classes]:
    """Single labels as 0, 1, ..., and the classes: those given, or else in alphabetical order.

    With `positions`, the labels 0, 1, ... may stand for the given classes in their order.
    """
    suffix = "" if name is None else f", column {name!r}"
    first_places: dict[str, tuple[Column, int]] = {}
    counts: Counter[str] = Counter()
    blocks = []
    for part in parts:
        start = 0
        for piece in part.pieces():
            values, rows, codes, sizes = np.unique_all(np.ravel(cells(piece)))
            texts = [_text(value) for value in values]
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
    known = _matched(list(counts), classes, positions, where)
    numbers = [
        np.array([known[text] for text in texts], np.int64)[codes] for texts, codes in blocks
    ]
    return np.concatenate([np.empty(0, np.int64), *numbers]), classes


def label_values(classes: Sequence[str] | None) -> list[int] | None:
    """The whole numbers by which the classes are named, if they all are."""
    if classes and all(re.fullmatch(r"-?\d{1,18}", name) for name in classes):
        return list(map(int, classes))
    return None


def numbered_cells(column: Column, classes: Sequence[str]) -> Column:
    """Each cell's position among the classes, if they are named by values such as 0 and 255."""
    values = label_values(classes)
    one_hot = column.sample_shape == (len(classes),)
    if values is None or values == list(range(len(values))) or one_hot:
        return column
    order = np.argsort(values).astype(np.min_scalar_type(len(values)))
    ascending = np.sort(values)

    def positions(given: Values) -> Values:
        labels = cells(given)
        places = np.searchsorted(ascending, labels).clip(max=len(values) - 1)
        if (unknown := ascending[places] != labels).any():
            cell = np.unravel_index(unknown.argmax(), unknown.shape)
            row = row_of(given, cell[0])
            raise RowError(row, f": the label {labels[cell]} is not among the classes {values}")
        return mapped(given, lambda _: order[places])

    return cell_by_cell(column, positions)


def are_names(parts: Sequence[Column]) -> bool:
    """Whether single labels are words. A text table gives numbers as text too."""
    firsts = (np.ravel(cells(part[:1]))[0] for part in parts if len(part))
    return all(isinstance(first, str) and _number(_text(first)) is None for first in firsts)


def _matched(texts: list[str], classes: Classes, positions: bool, where: Where) -> dict[str, int]:
    values = [_number(text) for text in texts]
    if None not in values and all(_number(name) is None for name in classes):
        for text, value in zip(texts, values, strict=True):
            if not positions:
                raise FormatError(
                    f"{where(text)}: the label is {text}, but the classes have the names "
                    f"{list(classes)}; use the names as labels, or, if the labels number them from "
                    f"0 in this order, say so with classes={list(classes)}"
                )
            if value not in range(len(classes)):
                raise FormatError(
                    f"{where(text)}: there is no class {text!r}; labels that are numbers must "
                    f"count {list(classes)} from 0"
                )
        return {text: int(value or 0) for text, value in zip(texts, values, strict=True)}
    known = {name: at for at, name in enumerate(classes)}
    known |= {text: position(text, classes, where(text)) for text in texts if text not in known}
    by_class: dict[int, list[str]] = {}
    for text in texts:
        by_class.setdefault(known[text], []).append(text)
    for pair in filter(None, map(padded_pair, by_class.values())):
        raise FormatError(
            f"{where(pair[1])}: the labels {pair[0]!r} and {pair[1]!r} would be one class; list "
            "both in `classes`, or give the label as a formula, such as 1 * label, if they are"
        )
    return known


def _found(counts: Counter[str], where: Where) -> Classes:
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
                "correct it, or list both in `classes` if they are two classes"
            )
    return tuple(spellings[folded] for folded in sorted(spellings))


def _folded(text: str) -> str:
    """Without what typing varies: case, spacing, the form of letters and a full stop."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value).strip())
    return str(int(value)) if float(value).is_integer() else str(value)


def _number(text: str) -> Decimal | None:
    """Exactly, as long whole numbers differ in digits that a float lacks. True is 1."""
    text = _TRUTHS.get(text.lower(), text).replace("\u2212", "-").replace(",", ".")
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None
