"""From the bytes of a text file to its lines, its records and their cells.

A quoted cell may continue a record over several lines. Records are rewritten as standard CSV, so
that Arrow's parser takes them all.
"""

import io
import math
import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from lamella.core.extras import require
from lamella.core.paths import unreadable
from lamella.data.table import pyarrow, unzipped

#: A line's number, counted from 1, and its text.
Line = tuple[int, str]

#: Stands for any run of spaces and tabs.
SPACES = " "
#: A line that begins with # or %, other than with a spreadsheet's error value.
MARKED = re.compile(r"\s*(%|#(?!(?i:N/A)|NV\b|NAME\?|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!))")

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SAMPLE_BYTES = 2**12
_LONGEST_RECORD = 2**24


def encoding_of(sample: bytes) -> str | None:
    # Numbers and symbols are no prose. Judged as such, "η,φ" in UTF-8 is taken for cp1252, so only
    # one character is judged, and a byte-order mark or else the first encoding that fits wins.
    matches = require("charset_normalizer", "tables", "reading CSV").from_bytes(
        sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS
    )
    return str(matches.best().encoding) if matches else None


def file_encoding(path: Path) -> str:
    """ASCII is the same in all that it could be, so the sample is the first piece that is not."""
    with unzipped(path) as stream:
        while (sample := bytearray(stream.read(_SAMPLE_BYTES))) and sample.isascii():
            pass
        while not sample[-1:].isascii() and (more := stream.read(4)):  # It may cut a character.
            sample += more
    if (encoding := encoding_of(bytes(sample))) is None:
        raise unreadable(path, "it is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return encoding


def read_lines(path: Path, encoding: str) -> Generator[Line]:
    number = 0
    with unzipped(path) as stream, io.TextIOWrapper(stream, encoding) as decoded:
        try:
            for number, text in enumerate(decoded, start=1):
                # Files that were joined end to end have byte-order marks in the middle.
                yield number, text.strip("\n\ufeff")
        except UnicodeDecodeError as error:
            number += 1 + error.object[: error.start].count(b"\n")
            raise unreadable(
                path,
                f"line {number} has {error.object[error.start : error.end]!r}, which is not "
                f"{encoding} as the lines above are; save all of the file as UTF-8",
            ) from None


class _Quoting:
    """A quote opens a cell only at its start. Inside, one is doubled, or in R has a backslash."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        between = r"\s" if delimiter == SPACES else re.escape(delimiter)
        start, end = rf"(?<![^{between}])", rf"(?= *(?:{between}|\Z))"
        padding = "" if delimiter == SPACES else " *+"
        escaped, doubled = r'(?:\\"|[^"])*+', r'(?:[^"]|"")*+'
        #: Matches a line that is standard as it is.
        self.plain = re.compile(rf'(?:[^"]*+{start}"[^"\\]*+"(?![^{between}]))*+[^"]*+').fullmatch
        self.standard_cell = re.compile(rf'(?<![^{re.escape(delimiter)}])"{doubled}"')
        self.cell = re.compile(
            rf'{start}{padding}"(?:(?P<escaped>{escaped})"{end}|(?P<doubled>{doubled})"{end}'
            rf'|(?P<open>(?:{doubled}|{escaped})\Z)|(?P<stray>{doubled})")'
            + (r"|\s+" if delimiter == SPACES else "")
        )

    def states(self, text: str) -> list[str]:
        """How each quoted cell ends, as the name of the group in `cell` that it matches."""
        return [match.lastgroup for match in self.cell.finditer(text) if match.lastgroup]

    def standard(self, text: str) -> str:
        def rewritten(match: re.Match[str]) -> str:
            if match.lastgroup is None:
                return SPACES
            content = match[match.lastgroup]
            if match.lastgroup in ("escaped", "open"):
                content = content.replace('\\"', '"').replace('"', '""')
            return f'"{content}"'

        return self.cell.sub(rewritten, text.strip() if self._delimiter == SPACES else text)


_quoting = cache(_Quoting)


def records(lines: Iterable[Line], delimiter: str, origin: str) -> Iterator[Line]:
    """Each with the number of its first line."""
    quoting, lines = _quoting(delimiter), iter(lines)
    for number, text in lines:
        tidy = " ".join(text.split()) if delimiter == SPACES else text
        if '"' not in text or (tidy == text and quoting.plain(text)):
            yield number, tidy
            continue
        parts, states, size = [text], quoting.states(text), 0
        mark = MARKED.match(text)
        prose = mark and (delimiter == SPACES or text[mark.end() :].startswith(" "))
        while states[-1:] == ["open"] and not prose:
            _, more = next(lines, (0, None))
            if more is not None:
                parts.append(more)
                states, size = quoting.states(f'"{more}'), size + len(more) + 1
            # Text right after the next quote shows that this one opens another cell.
            if more is None or states[0] == "stray" or size > _LONGEST_RECORD:
                raise unreadable(
                    origin,
                    f"the quote that opens on line {number} never closes, in {text[:80]!r}; "
                    "close it or delete it",
                )
        yield number, quoting.standard("\n".join(parts))


def width(text: str, delimiter: str) -> int:
    """The number of cells in a record."""
    if '"' in text:
        text = _quoting(delimiter).standard_cell.sub("", text)
    return text.count(delimiter) + 1


def parsed(texts: Sequence[str], delimiter: str, count: int, wanted: Iterable[int]) -> list[Any]:
    """The `wanted` columns of records of `count` cells, as Arrow's text."""
    arrow, csv = pyarrow(), pyarrow(".csv")
    content = "\n".join([*texts, ""]).encode()
    names = list(map(str, wanted))
    table = csv.read_csv(
        arrow.BufferReader(content),
        csv.ReadOptions(
            column_names=list(map(str, range(count))), use_threads=False, block_size=len(content)
        ),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, arrow.string()), include_columns=names
        ),
    )
    return [column.chunk(0) for column in table.columns]


def split(texts: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of a few records, which may differ in width."""
    groups: dict[int, list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        groups[width(text, delimiter)].append(index)
    rows: list[list[str]] = [[] for _ in texts]
    for count, indices in groups.items():
        columns = parsed([texts[index] for index in indices], delimiter, count, range(count))
        cells = pyarrow().concat_arrays(columns).to_numpy(zero_copy_only=False)
        for at, index in enumerate(indices):
            rows[index] = [cell.strip() for cell in cells[at :: len(indices)]]
    return rows
