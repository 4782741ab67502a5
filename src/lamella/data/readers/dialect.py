"""How a text table is laid out, and whether it has a header, found from its first lines."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.paths import unreadable
from lamella.data.numerals import Kind, has_decimal_commas, kind_of, value_of
from lamella.data.readers.records import MARKED, SPACES, Line, records, split, width

Row = Sequence[str]
Verdict = Literal["header", "no header", "either"]

_DELIMITERS = "\t;,|"
#: A line of these alone has nothing in its cells.
EMPTY = f' \xa0\x1a"{_DELIMITERS}'

_HEAD_LINES = 200
_HEAD_CHARACTERS = 2**17
_FEWEST_HEAD_LINES = 20
_LONGEST_PREAMBLE = 2**14
_EXCEL_HINT = re.compile(r'"?sep=(\\t|[^\w"])"?[\t;,]*', re.ASCII)
_SURELY_COMMENT = re.compile(r'#[ "#]|%"|#[-=*]*$')
_COLOUR = re.compile(r"#([\da-f]{3}|[\da-f]{6}|[\da-f]{8})", re.IGNORECASE)
# Fewer rows say little about what a column usually holds.
_ENOUGH_ROWS = 8
# So many numbers are hardly ever in order by chance.
_MANY_COLUMNS = 8
_NO_NAME = re.compile(r"[\W\d_]*|None|#.*[!?]")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: None if the first lines have only whole numbers.
    decimal_comma: bool | None
    #: One for each cell of a row, and empty where a column has none.
    names: list[str]
    kinds: list[Kind]
    #: The line on which the data begins.
    first_line: int
    #: Repeats of it are skipped, as files are often joined end to end.
    header: str | None
    #: What the first cells of the rows look like. None if they all begin with # or %.
    first_cells: frozenset[str] | None
    #: In a table of one column, spreadsheets write a missing value as a blank line.
    blank_is_row: bool

    def is_comment(self, text: str) -> bool | None:
        """For a record that begins with # or %. None if it could as well be data."""
        text = text.lstrip()
        cell, count = text.partition(self.delimiter)[0].strip(), len(self.names)
        needed = next(n for n in range(count, 0, -1) if self.names[n - 1] or n == 1)
        too_wide = width(text.rstrip(self.delimiter), self.delimiter) > count
        if too_wide or width(text, self.delimiter) < needed or _SURELY_COMMENT.match(text):
            return True
        if self.first_cells is None:
            return text.startswith("% ")
        if is_typed(self.kinds[0]) or _pattern(cell.lstrip("#% ")) in self.first_cells:
            return True
        if _COLOUR.fullmatch(cell):
            return False
        # Where spaces separate the cells, R, NumPy and MATLAB all take it for a comment.
        return True if self.delimiter == SPACES else False if cell[0] == "%" else None


def detect(lines: Iterator[Line], origin: str) -> Dialect:
    start = _head(lines)
    if start and (hint := _EXCEL_HINT.fullmatch(start[0][1])):
        delimiter, start = hint[1].replace(r"\t", "\t"), start[1:]
    else:
        delimiter = _delimiter(start)
    head = _filled(_head(records(itertools.chain(start, lines), delimiter, origin)))
    if not (later := _later(head)):
        raise unreadable(origin, "it has no rows of data")
    cells = split([text for _, text in head], delimiter)
    rows = {number: row for (number, _), row in zip(head, cells, strict=True)}
    usual = _usual([rows[number] for number, _ in later])
    kinds = [_column_kind(column) for column in zip(*usual, strict=True)]
    found = _header(head, rows, usual, kinds, delimiter, origin)
    first_line = found[0][0] + 1 if found else start[0][0]
    body = [(number, text) for number, text in head if number >= first_line]
    data = [rows[number] for number, _ in _unmarked(body) or body]
    if found:
        names = [*found[1], *[""] * len(kinds)][: len(kinds)]
    else:
        used = {at for row in data for at, cell in enumerate(row) if cell}
        names = [f"c{at}" if at in used else "" for at in range(len(kinds))]
    # A blank line after every line is how Python's csv module writes on Windows.
    spaced = len(head) > 2 and all(b[0] - a[0] > 1 for a, b in itertools.pairwise(head))
    return Dialect(
        delimiter,
        has_decimal_commas([cell for row in data for cell in row], delimiter == ";"),
        names,
        kinds,
        first_line,
        found[0][1] if found else None,
        frozenset(_pattern(row[0]) for row in data) if _unmarked(later) else None,
        blank_is_row=len(kinds) == 1 and not spaced,
    )


def _head(lines: Iterable[Line]) -> list[Line]:
    """Comments and blank lines do not count towards its length, and long lines count for more."""
    head, count, size = [], 0, 0
    for number, text in itertools.islice(lines, _LONGEST_PREAMBLE):
        head.append((number, text))
        count += bool(text.strip(EMPTY)) and not MARKED.match(text)
        size += len(text)
        enough = _FEWEST_HEAD_LINES if size > _HEAD_CHARACTERS else _HEAD_LINES
        if count >= enough or (len(head) > _HEAD_LINES and size > _HEAD_CHARACTERS * 2**5):
            break
    return head


def _filled(lines: Iterable[Line]) -> list[Line]:
    return [line for line in lines if line[1].strip(EMPTY)]


def _unmarked(lines: Iterable[Line]) -> list[Line]:
    return [line for line in lines if not MARKED.match(line[1])]


def _later(head: Sequence[Line]) -> list[Line]:
    """A title may come first, so the later lines show what the data looks like."""
    lines = _unmarked(head)
    if lines and not re.search(r"(?<![\w.])\d", lines[0][1]):  # It may be the header.
        lines[1:] = [line for line in lines if line[1] != lines[0][1]]
        # All rows under it may begin with #, as colours do.
        lines[1:] = lines[1:] or [
            line for line in head if line > lines[0] and re.match(r"[#%]\S", line[1])
        ]
    return lines[len(lines) // 2 :]


def _usual(rows: Sequence[Row]) -> list[Row]:
    count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
    return [row for row in rows if len(row) == count]


def _pattern(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _delimiter(lines: Sequence[Line]) -> str:
    """Of those that split most lines alike, the one that leaves most cells as numbers."""
    shares: dict[str, float] = {}
    for delimiter in _DELIMITERS + SPACES:
        if not any(delimiter in text for _, text in lines):
            continue
        head: list[Line] = []
        with suppress(FormatError):  # These lines may end inside a quoted cell.
            head.extend(records(lines, delimiter, ""))
        texts = [text for _, text in _later(_filled(head))]
        rows = _usual(split(texts, delimiter)) if texts else [[]]
        if len(rows[0]) < 2 or 2 * len(rows) < len(texts):
            continue
        kinds = Counter(kind_of(cell) for row in rows for cell in row if cell)
        share = (kinds["number"] + kinds["date"] + kinds["truth"]) / max(kinds.total(), 1)
        if delimiter == SPACES:
            # Words and time stamps have spaces too, so these must explain more than the others.
            quoted = '"' in texts[0] and not any(shares.values())
            words = (shares or not share) and SPACES not in _unmarked(_filled(head))[0][1]
            if (shares and share < 1 and not quoted) or words or kind_of(texts[0]) == "date":
                continue
        shares[delimiter] = share
    return max(shares, key=shares.__getitem__, default=",")


def _header(
    head: Sequence[Line],
    rows: dict[int, list[str]],
    usual: Sequence[Row],
    kinds: Sequence[Kind],
    delimiter: str,
    origin: str,
) -> tuple[Line, Row] | None:
    """Its line and its names. None if the data comes first."""
    typed, title = any(map(is_typed, kinds)), None
    for index, (number, text) in enumerate(head):
        cells: Row = rows[number]
        if MARKED.match(text):
            # NumPy writes the header as the last comment, above rows that may be commented out.
            if _is_commented_out(text, cells):
                continue
            following = (head[at] for at in range(index + 1, len(head)))
            below = next(
                (line for line in following if not _is_commented_out(line[1], rows[line[0]])), None
            )
            if not below or not _is_data(rows[below[0]], kinds):
                continue
            in_comments = index and head[index - 1][1].lstrip().startswith("%")
            if in_comments or text[0] == "#" or len(cells) != len(kinds):  # Else it is "%fat,age".
                first = cells[0].lstrip("#% ")
                cells = [first, *cells[1:]] if first or delimiter != SPACES else cells[1:]
                cells = [cell.strip('"') for cell in cells]
            if _names_all(cells, usual) and _has_names(cells, kinds):
                return (number, text), cells
            continue
        rest = _unmarked(head[index + 1 :]) or head[index + 1 :]
        others = [rows[at] for at, _ in rest if len(rows[at]) == len(kinds)]
        if rest and _is_prose(text, rest[0][1], rows[rest[0][0]], usual, kinds, delimiter):
            title = number
            continue
        short = len(cells) == len(kinds) - 1 and not _names_all(cells, usual)
        above_data = bool(others) and (not typed or _is_data(rows[rest[0][0]], kinds))
        quoted = _all_quoted(text, cells, delimiter)
        if (
            short
            and above_data
            and (typed or quoted)
            and _has_row_names(cells, quoted, rest, others)
        ):
            cells = ["", *cells]
        if rest and _names_all(cells, usual):
            alone = quoted and not any(_all_quoted(t, rows[at], delimiter) for at, t in rest)
            verdict = "header" if alone and above_data else _header_verdict(cells, others, kinds)
            if verdict == "header":
                return (number, text), cells
            if verdict == "either":
                raise unreadable(
                    origin,
                    f"line {number} may be data or a header, {text[:60]!r}; if it is data, put a "
                    "header above it, and if not, put its names in quotes or a letter into each",
                )
        if _is_data(cells, kinds):
            if title is None:
                return None
            raise unreadable(
                origin,
                f"line {title} does not name the {len(kinds)} columns that {delimiter!r} separates "
                f"below it, {dict(head)[title][:60]!r}; if it is a title, begin it with #, and if "
                "another character separates the cells, say so in a first line such as sep=;",
            )
        title = number
    raise unreadable(origin, "it has no rows of numbers under a header")


def _is_commented_out(text: str, cells: Row) -> bool:
    """Whether it is a row of numbers that is commented out."""
    words = [cells[0].lstrip("#% "), *cells[1:]]
    return bool(MARKED.match(text)) and {"number"} == set(map(kind_of, words)) - {"missing"}


def _names_all(cells: Row, usual: Sequence[Row]) -> bool:
    """It has a cell for every column that is used but perhaps the first, a row index."""
    count = len(usual[0])
    gaps = (at for at in range(count > 1, count) if at >= len(cells) or not cells[at])
    return not any(cells[count:]) and not any(row[at] for at in gaps for row in usual)


def _all_quoted(text: str, cells: Row, delimiter: str) -> bool:
    """Quotes that no delimiter calls for say that numbers are meant as names."""
    return text == delimiter.join(f'"{cell}"' for cell in cells) and delimiter not in "".join(cells)


def _has_row_names(cells: Row, quoted: bool, rest: Sequence[Line], others: Sequence[Row]) -> bool:
    """R's write.table gives each row a name, and leaves that column out of the header."""
    names = [row[0] for row in others]
    if len(set(names)) < len(names):
        return False
    if all(text.startswith('"') for _, text in rest):
        return quoted or "number" not in map(kind_of, cells)
    words = _column_kind(names) in ("text", "date")
    numbered = _counts_up(names) or _counts_up(names, 1)
    return len(cells) > 1 and "number" not in map(kind_of, cells) and (words or numbered)


def _is_prose(
    text: str, below: str, cells: Row, usual: Sequence[Row], kinds: Sequence[Kind], delimiter: str
) -> bool:
    """A title may have as many commas as the header below it, but has spaces after them."""
    if f"{delimiter} " not in text or f"{delimiter} " in below or not _names_all(cells, usual):
        return False
    named = any(map(is_typed, kinds)) and "number" not in map(kind_of, cells)
    return named and _has_names(cells, kinds)


def _column_kind(column: Sequence[str]) -> Kind:
    """That of most cells, missing ones aside."""
    counts = Counter(map(kind_of, column))
    del counts["missing"]
    if not counts:
        return "missing"
    kind = max(counts, key=lambda kind: (counts[kind], kind != "text"))
    return kind if 2 * counts[kind] >= counts.total() else "text"


def is_typed(kind: Kind) -> bool:
    return kind not in ("text", "missing")


def _misfits(cells: Row, kinds: Sequence[Kind]) -> list[str]:
    """The cells that their columns could not hold. Na is sodium, where NA is a missing value."""
    return [
        cell
        for cell, kind in zip(cells, kinds, strict=False)
        if is_typed(kind) and (kind_of(cell) not in (kind, "number", "missing") or cell == "Na")
    ]


def _is_data(cells: Row, kinds: Sequence[Kind]) -> bool:
    """Columns of numbers or dates have something in it, and nothing that does not fit."""
    pairs = zip(cells, kinds, strict=False)
    filled = any(cell and is_typed(kind) for cell, kind in pairs)
    filled = filled or (set(map(kind_of, cells)) == {"number"} and set(kinds) == {"missing"})
    return filled and not _misfits(cells, kinds)


def _has_names(cells: Row, kinds: Sequence[Kind]) -> bool:
    """Beside numbers, it takes a word to make a header: a dash may well stand for no value."""
    if _is_data(cells, kinds):
        return False
    if "number" not in map(kind_of, cells) or not any(map(is_typed, kinds)):
        return True
    misfits = _misfits(cells, kinds)
    return any(kind_of(cell) == "date" or not _NO_NAME.fullmatch(cell) for cell in misfits)


def _is_ambiguous(cells: Row, kinds: Sequence[Kind]) -> bool:
    """Whether it has more measurements than names, as a first row with a slip in one cell has."""
    numbers = [cell for cell in cells if kind_of(cell) == "number" and not cell.isalpha()]
    if len(numbers) < max(len(_misfits(cells, kinds)), 1) or all(map(str.isdigit, numbers)):
        return False
    values = np.array(list(map(value_of, numbers)))
    return len(values) < (2 if (values > 0).all() else 3) or not _ordered(values)


def _counts_up(cells: Row, start: int = 0) -> bool:
    """Whether they are 0, 1, 2, ..., as pandas calls rows and columns that have no names."""
    return list(cells) == [str(start + number) for number in range(len(cells))]


def _header_verdict(cells: Row, below: Sequence[Row], kinds: Sequence[Kind]) -> Verdict:
    """For a first row that has a cell for each column."""
    if _has_names(cells, kinds):
        return "either" if _is_ambiguous(cells, kinds) else "header"
    if not (below and _is_data(cells, kinds)):
        return "no header"
    with np.errstate(all="ignore"):  # Fill values may be as large as floats go.
        return _of_numbers(cells[: len(kinds)], below, kinds)


def _of_numbers(cells: Row, below: Sequence[Row], kinds: Sequence[Kind]) -> Verdict:
    """A first row of numbers may be wavelengths or years, which differ and are unlike the rest."""
    numeric = [at for at, cell in enumerate(cells) if kind_of(cell) == kinds[at] == "number"]
    names = [cells[at] for at in numeric]
    corner = not cells[0] and all(row[0] for row in below)  # Above a row index.
    numbered = _counts_up(names)
    if numbered and corner and len(names) > 2:
        return "header"
    first = np.array(list(map(value_of, names)))
    if not names or len(set(names)) < len(names) or not np.isfinite(first).all():
        return "no header"
    ordered, whole = len(names) > 2 and _ordered(first), all(map(str.isdigit, names))
    if not (ordered or whole):
        return "no header"
    values = np.array([[value_of(row[at]) for at in numeric] for row in below])
    values[~np.isfinite(values)] = np.nan
    if not corner and _begins_a_series(first, values):
        return "no header"
    if numbered and len(names) >= _MANY_COLUMNS:
        ranks = (np.sort(values) == first).all(axis=1).any()
        return "either" if ranks else "header"
    others = [row[at] for row in below for at in numeric]
    far, alone = _is_far(first, values), ordered and _is_alone_in_order(first, values)
    fractions = len(below) >= _ENOUGH_ROWS and 10 * sum(map(str.isdigit, others)) < len(others)
    signs = far + corner + (whole and fractions) + alone
    if ordered and (signs > 2 or (len(names) > 3 and signs > 1 and (far or corner))):
        return "header"
    if alone and _even(first) and min(len(names), len(below)) >= _MANY_COLUMNS:
        return "header"
    ambiguous = signs >= (1 if ordered or numbered else 2) or (numbered and ordered)
    return "either" if ambiguous else "no header"


def _ordered(row: Buffer) -> bool:
    steps = np.diff(row)
    return bool((steps > 0).all() or (steps < 0).all())


def _even(row: Buffer) -> bool:
    return _ordered(row) and np.allclose(np.diff(row), row[1] - row[0], rtol=1e-3, atol=0)


def _begins_a_series(first: Buffer, values: Buffer) -> bool:
    """A simulation starts from round numbers. Its time then runs evenly, and nothing jumps."""
    if len(values) < _ENOUGH_ROWS:
        return False
    start = np.vstack([first, values[:_ENOUGH_ROWS]])
    steps = abs(np.diff(start, axis=0))
    return any(map(_even, start.T)) and bool((steps[0] <= 3 * steps[1:].max(axis=0)).all())


def _is_far(first: Buffer, values: Buffer) -> bool:
    """Whether most of its cells lie far outside the range of their columns."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    size = np.maximum(-low, high)
    far = (size > 0) & (abs(first) / 10 > size)
    if len(values) >= _ENOUGH_ROWS:
        far |= (high > low) & (np.maximum(first - high, low - first) / 3 > high - low)
    return bool(far.mean() > 0.5)


def _is_alone_in_order(first: Buffer, values: Buffer) -> bool:
    """Whether it is too regular for chance, and the other rows are not."""
    if len(first) >= _MANY_COLUMNS and 10 * sum(map(_ordered, values)) < len(values):
        return True
    unlikely = len(first) > 4 or abs(first).max() >= 100
    return bool(unlikely) and _even(first) and 10 * sum(map(_even, values)) < len(values)
