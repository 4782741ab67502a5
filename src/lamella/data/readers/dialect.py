"""How a text table is laid out, found from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lamella.core.paths import unreadable
from lamella.data.readers.numerals import has_decimal_commas, is_number
from lamella.data.readers.table import MISSING

#: A line's number, and its text. A quoted cell may continue it over several lines.
Record = tuple[int, str]

#: Stands for any run of spaces and tabs.
SPACES = " "
_DELIMITERS = "\t;,|"
_BLANK = f" \t\n\xa0\x1a{_DELIMITERS}"
_QUOTED = re.compile(rf'(?:^|(?<=[ {_DELIMITERS}]))"(?:[^"]|"")*+("?)')
_LONGEST_RECORD = 2**24
_SURELY_NUMBERED = 8


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal_comma: bool
    #: One for each cell of a row, and empty where a column has none.
    names: list[str]
    #: The line on which the data begins.
    first_line: int
    #: Repeats of it are skipped, as files are often joined end to end.
    header: str | None


def records(lines: Iterable[str], origin: str) -> Iterator[Record]:
    """The lines that are not blank, as those of empty cells alone are."""
    numbered = enumerate(lines, start=1)
    for number, text in numbered:
        if '"' in text:
            while text.count('"') % 2 and "" in _QUOTED.findall(text):
                more = next(numbered, None)
                if more is None or len(text) > _LONGEST_RECORD:
                    raise unreadable(origin, f"the quote that opens on line {number} never closes")
                text += more[1]
            # A lone "" is how a missing value is written in a table of one column.
            if text.count('"') > 2 and not text.strip(f'"{_BLANK}'):
                continue
        if text.strip(_BLANK):
            yield number, text.rstrip("\n")


def split(text: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        text = " ".join(text.split())
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def detect(head: Sequence[Record], origin: str) -> Dialect:
    # A title may come first, so the later lines show what the data looks like.
    later = [text for _, text in head[len(head) // 2 :] if not is_comment(text)]
    if not later:
        raise unreadable(origin, "it has no rows of data")
    delimiter = _delimiter(later)
    body = _usual_rows(later, delimiter)
    columns = list(zip(*body, strict=True))
    cells = [cell for _, text in head if not is_comment(text) for cell in split(text, delimiter)]
    comma = has_decimal_commas(cells, delimiter == ";")
    for index, (number, text) in enumerate(head):
        # NumPy writes the header as a comment.
        commented = is_comment(text)
        cells = split(text.lstrip("# ") if commented else text, delimiter)
        following = head[index + 1 : index + 2]
        if commented and following and not _is_data(split(following[0][1], delimiter), columns):
            continue
        if following and _is_prose(text, following[0][1], delimiter, columns):
            continue
        if _counts(cells) and 2 < len(cells) < _SURELY_NUMBERED and not commented:
            raise unreadable(origin, f"line {number} may be data or a header; name the columns")
        if _is_header(cells, columns) and following:
            names = (cells + [""] * len(columns))[: len(columns)]
            return Dialect(delimiter, comma, names, number + 1, text)
        if not commented and _is_data(cells, columns):
            if index and not is_comment(head[index - 1][1]):
                raise unreadable(
                    origin,
                    f"line {head[index - 1][0]} does not name the {len(columns)} columns that "
                    f"{delimiter!r} separates below it; if it is a title, begin it with #",
                )
            names = [f"c{at}" if any(column) else "" for at, column in enumerate(columns)]
            return Dialect(delimiter, comma, names, number, None)
    raise unreadable(origin, "it has no rows of numbers under a header")


def is_comment(text: str) -> bool:
    return text.startswith("#") and not text.upper().startswith("#N/A")


def _usual_rows(texts: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = [split(text, delimiter) for text in texts]
    width = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
    return [row for row in rows if len(row) == width]


def _delimiter(texts: Sequence[str]) -> str:
    """Of those that split most lines alike, the one that leaves most cells as numbers."""
    shares: dict[str, float] = {}
    for delimiter in _DELIMITERS + SPACES:
        rows = _usual_rows(texts, delimiter)
        if len(rows[0]) > 1 and 2 * len(rows) >= len(texts) and (delimiter != SPACES or not shares):
            filled = [cell for row in rows for cell in row if cell]
            shares[delimiter] = sum(map(is_number, filled)) / max(len(filled), 1)
    return max(shares, key=shares.__getitem__, default=",")


def _holds_numbers(column: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, column)) > sum(cell.lower() not in MISSING for cell in column)


def _counts(cells: Sequence[str]) -> bool:
    """Whether they are 0, 1, 2, ..., as pandas calls columns that have no names."""
    return list(cells) == [str(number) for number in range(len(cells))]


def _is_header(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """It names every column that is used but perhaps the first, a row index."""
    used = [at for at, column in enumerate(columns) if any(column) and (at or len(columns) == 1)]
    if any(cells[len(columns) :]) or not all(at < len(cells) and cells[at] for at in used):
        return False
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) > 2 and _counts(numbers):
        return True
    return not numbers or any(
        _holds_numbers(column) and not is_number(cell) and cell.lower() not in MISSING
        for cell, column in zip(cells, columns, strict=False)
    )


def _is_prose(text: str, below: str, delimiter: str, columns: Sequence[Sequence[str]]) -> bool:
    """A title may have as many commas as the header below it, but has spaces after them."""
    spaced, cells = f"{delimiter} ", split(below, delimiter)
    named = any(map(_holds_numbers, columns)) and not any(map(is_number, cells))
    return spaced in text and spaced not in below and named and _is_header(cells, columns)


def _is_data(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """It has numbers, and no text where the columns hold numbers."""
    numeric = [cell for cell, column in zip(cells, columns, strict=False) if _holds_numbers(column)]
    filled = [cell for cell in numeric if cell.lower() not in MISSING]
    return bool(filled) and all(map(is_number, filled))
