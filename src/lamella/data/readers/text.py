"""CSV, TSV and the like, as people, spreadsheets, R and MATLAB save them."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.paths import unreadable
from lamella.data import numerals
from lamella.data.columns import Column, Joined, cells_in_pieces
from lamella.data.derived import are_unsigned, as_type
from lamella.data.readers import dialect, records
from lamella.data.readers.arrow_values import texts
from lamella.data.readers.records import Line
from lamella.data.table import Resources, Table, pyarrow

_BLOCK_CHARACTERS = 2**22
_BLOCK_LINES = 2**15
# Each column of each block takes some time, so a wide table needs larger blocks.
_BLOCK_CHARACTERS_PER_COLUMN = 2**11
_LARGEST_BLOCK = 2**26
_CELLS_TRIED = 200
_ROW_INDEX = "Unnamed: 0"  # What pandas calls it after a round trip.
# Labels with more spellings than this are measurements, as are fractions with more than a few.
_MOST_SPELLINGS = 2**14
_MOST_FRACTIONS = 32
# Leading zeros, hexadecimal numbers, dates and truth values; and more digits than a float has.
_LOST_IN_AN_INTEGER = re.compile(r"^(0[\dx]|\d+[-/]\d|true$|false$)", re.MULTILINE | re.IGNORECASE)
_LOST_IN_A_FLOAT = re.compile(
    _LOST_IN_AN_INTEGER.pattern + r"|^[+-]?\d{16,}$", _LOST_IN_AN_INTEGER.flags
)


def recognises(start: bytes) -> bool:
    """Whether a file that begins so is text, which has no NUL characters."""
    if b"\0" not in start:
        return bool(start)
    encoding = records.encoding_of(start)
    return encoding is not None and "\0" not in start.decode(encoding)


class Text(Table):
    def __init__(self, path: Path, resources: Resources) -> None:
        self._path, self._scratch = path, resources.scratch
        self._encoding = records.file_encoding(path)
        with closing(records.read_lines(path, self._encoding)) as lines:
            self._dialect = dialect.detect(lines, str(path))
        self._comma = self._dialect.decimal_comma
        self._positions = {name: at for at, name in enumerate(self._dialect.names)}
        self._label_names: set[str] = set()
        #: Labels that are numbers, as they are spelt, and the first line with each spelling.
        self._spellings_of_labels: dict[str, tuple[Column, dict[str, int]] | None] = {}
        self._has_empty_rows = self._skips_empty_rows = False
        names = [name for name in self._dialect.names if name not in ("", _ROW_INDEX)]
        super().__init__(str(path), names)

    def expect_labels(self, names: Collection[str]) -> None:
        """A row with nothing in it, not even a label, is no sample to learn from."""
        self._label_names |= self._positions.keys() & names
        if not self._skips_empty_rows:
            self._skips_empty_rows = True
            for name in self._positions if self._has_empty_rows else ():
                self._known.pop(name, None)

    def labels(self, name: str, named: bool) -> Column:
        if name in self._positions and name not in self._spellings_of_labels:
            self._label_names.add(name)
            self._known |= self._read_columns([name])
        if (spelt := self._spellings_of_labels.get(name)) is None:
            return self.columns([name])[name]
        column, lines = spelt
        if named:
            return column
        pair = numerals.padded_pair(lines)
        if pair and (len(lines) <= _MOST_FRACTIONS or all(map(str.isdigit, pair))):
            raise FormatError(
                f"{self.origin}, line {lines[pair[1]]}, column {name!r}: the label {pair[1]!r} is "
                f"the same number as {pair[0]!r} on line {lines[pair[0]]}; if they are two "
                f"classes, list all in `classes`, and if not, give the label as 1 * `{name}`"
            )
        return self.columns([name])[name]

    def verbatim(self, names: Collection[str]) -> dict[str, Column]:
        """Truth values stay so, and dates and identifiers such as 007 stay text."""
        columns = self.columns(names)
        numeric = {name for name, column in columns.items() if column.dtype.kind != "U"}
        for name, spelt in (self._read(numeric, numeric) if numeric else {}).items():
            pieces = (np.char.lower(piece) for piece in cells_in_pieces(spelt))
            lossy = _LOST_IN_A_FLOAT if columns[name].dtype.kind == "f" else _LOST_IN_AN_INTEGER
            if all(np.isin(piece, ("true", "false")).all() for piece in pieces):
                columns[name] = as_type(columns[name], bool)
            elif any(lossy.search("\n".join(piece.tolist())) for piece in cells_in_pieces(spelt)):
                columns[name] = spelt
        return columns

    def why_not_a_number(self, text: str) -> str | None:
        cell, comma = pyarrow().array([text]), bool(self._comma)
        dated = "date" in self._dialect.kinds and numerals.dates(cell) is not None
        if dated or numerals.numbers(cell, comma) is not None:
            return None
        if re.match(r"\d+([-./])\d\d?\1\d+( |T|$)", text):
            return "is not a number, or one of a column of dates written as 2024-01-31 12:00:00"
        if not re.fullmatch(r"[+-]?\d[\d.,]*", text):
            return "is not a number"
        mark, example = ("comma", "1234,5") if comma else ("point", "1234.5")
        return f"is not a number with a decimal {mark} and no thousands separator, as {example} is"

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        columns = self._read(names, set())
        if late := [name for name in names if name not in columns]:
            columns |= self._read(late, set(late))
        return columns

    def _read(self, names: Collection[str], textual: set[str]) -> dict[str, Column]:
        """Leaves out the columns that turn out to hold text only after the first block."""
        blocks: dict[str, list[Column]] = {name: [] for name in names}
        spelt: dict[str, tuple[list[Column], dict[str, int]]] = {
            name: ([], {}) for name in names if name in self._label_names
        }
        self._spellings_of_labels |= dict.fromkeys(spelt)
        lines: list[Column] = []
        for block in self._blocks():
            numbers = np.array([number for number, _ in block])
            wanted = [self._positions[name] for name in blocks]
            for name, cells in zip(list(blocks), self._parsed(block, wanted), strict=True):
                values = None if name in textual else self._numbers(name, cells)
                if values is None:
                    spelt.pop(name, None)
                    if lines and name not in textual:
                        del blocks[name]
                        continue
                    textual.add(name)
                    values = np.char.strip(texts(cells))
                blocks[name].append(self._scratch.keep(values, self.origin))
                if name in spelt and not self._record_spellings(cells, numbers, *spelt[name]):
                    del spelt[name]
            if not blocks:
                return {}
            lines.append(self._scratch.keep(numbers, self.origin))
        if not lines:
            raise unreadable(self._path, "it has no rows of data")
        joined: Any = Joined(lines)
        origin = self.origin

        def place(row: int) -> str:
            return f"{origin}, line {joined[row : row + 1][0]}"

        self._spellings_of_labels |= {
            name: (Joined(parts, place), at) for name, (parts, at) in spelt.items()
        }
        for name, parts in blocks.items():
            if are_unsigned(parts):
                blocks[name] = [as_type(part, np.uint64) for part in parts]
        return {name: Joined(parts, place) for name, parts in blocks.items()}

    def _numbers(self, name: str, cells: Any) -> Buffer | None:
        kind = self._dialect.kinds[self._positions[name]]
        values = None if kind == "date" else numerals.numbers(cells, bool(self._comma))
        if self._comma is None and (values is None or values.dtype.kind == "f"):
            marked = cells.filter(pyarrow(".compute").match_substring_regex(cells, r"[.,]\d"))
            sample = [cell.strip() for cell in marked[:_CELLS_TRIED].to_pylist()]
            self._comma = numerals.has_decimal_commas(sample, self._dialect.delimiter == ";")
            values = numerals.numbers(cells, True) if self._comma else values
        return numerals.dates(cells) if values is None and kind in ("date", "missing") else values

    def _record_spellings(
        self, cells: Any, numbers: Buffer, parts: list[Column], lines: dict[str, int]
    ) -> bool:
        """False if there are too many to be classes."""
        if len(cells.unique()) > _MOST_SPELLINGS:
            return False
        spellings = np.char.strip(texts(cells))
        parts.append(self._scratch.keep(spellings, self.origin))
        for row in np.sort(np.unique(spellings, return_index=True)[1]):
            lines.setdefault(str(spellings[row]), int(numbers[row]))
        return len(lines) <= _MOST_SPELLINGS

    def _blocks(self) -> Iterator[list[Line]]:
        wide = min(len(self._dialect.names) * _BLOCK_CHARACTERS_PER_COLUMN, _LARGEST_BLOCK)
        most = max(_BLOCK_CHARACTERS, wide)
        block, size = [], 0
        for row in self._rows():
            block.append(row)
            size += len(row[1])
            if size >= most or len(block) >= _BLOCK_LINES:
                yield block
                block, size = [], 0
        if block:
            yield block

    def _rows(self) -> Iterator[Line]:
        """The records that are rows of data."""
        layout, delimiter = self._dialect, self._dialect.delimiter
        started = layout.header is not None
        empty: list[Line] = []  # Those since the last row that has something in it.
        lines = records.read_lines(self._path, self._encoding)
        for number, text in records.records(lines, delimiter, self.origin):
            if number < layout.first_line:
                continue
            if text == layout.header:
                self._check_repeated_header(number)
                yield from self._empty_rows([line for line in empty if line[1]])
                empty = []
            elif not text.strip(dialect.EMPTY) and not _quotes_something(text):
                has_cells = '"' in text or delimiter in text
                if has_cells or (layout.blank_is_row and started):
                    empty.append((number, text if has_cells else ""))
            elif not (("#" in text or "%" in text) and self._is_comment(number, text)):
                if empty:
                    yield from self._empty_rows(empty)
                    empty = []
                started = True
                yield number, text
        empty = [line for line in empty if line[1]]
        # A spreadsheet leaves several rows of bare delimiters at the end.
        if len(empty) > 1 and not self.keeps_padding:
            empty = [line for line in empty if '"' in line[1]]
        yield from self._empty_rows(empty)

    def _empty_rows(self, empty: Sequence[Line]) -> Iterator[Line]:
        self._has_empty_rows |= bool(empty)
        no_cells = self._dialect.delimiter.join(['""'] * len(self._dialect.names))
        return ((number, no_cells) for number, _ in empty if not self._skips_empty_rows)

    def _check_repeated_header(self, number: int) -> None:
        if not any(map(dialect.is_typed, self._dialect.kinds)):
            raise FormatError(
                f"{self.origin}, line {number}: {self._dialect.header!r} is also on line "
                f"{self._dialect.first_line - 1}; if it is data, put a header above that line, and "
                "if it is the header, delete the repeat"
            )

    def _is_comment(self, number: int, text: str) -> bool:
        verdict = bool(records.MARKED.match(text)) and self._dialect.is_comment(text)
        if verdict is None:
            raise FormatError(
                f"{self.origin}, line {number}: {text[:80]!r} may be a comment or a row; put a "
                "space after the # if it is a comment, and its first cell in quotes if it is not"
            )
        return verdict

    def _parsed(self, block: Sequence[Line], wanted: list[int]) -> list[Any]:
        layout = self._dialect
        # Without a header, a column is left out because it is empty at first. It must stay so.
        unnamed = [at for at, name in enumerate(layout.names) if not (name or layout.header)]
        shape = (layout.delimiter, len(layout.names), wanted + unnamed)
        try:
            columns = records.parsed([text for _, text in block], *shape)
        except pyarrow().ArrowInvalid:
            columns = records.parsed([self._fitted(*row) for row in block], *shape)
        for at, cells in zip(unnamed, columns[len(wanted) :], strict=True):
            if len(rows := np.flatnonzero(np.char.strip(texts(cells)))):
                raise FormatError(
                    f"{self.origin}, line {block[rows[0]][0]}: {cells[rows[0]].as_py()!r} is the "
                    f"first value in column {at + 1}; name the columns in a header"
                )
        return columns[: len(wanted)]

    def _fitted(self, number: int, text: str) -> str:
        """With as many cells as the table has columns, if those that differ hold nothing."""
        names, delimiter = self._dialect.names, self._dialect.delimiter
        count = records.width(text, delimiter)
        if count <= len(names) and not any(names[count:]):
            return text + delimiter * (len(names) - count)
        kept, *surplus = text.rsplit(delimiter, max(count - len(names), 0))
        remark = delimiter == records.SPACES and records.MARKED.match("".join(surplus))
        spare = remark or all(cell.strip() in ("", '""') for cell in surplus)
        if spare and records.width(kept, delimiter) == len(names):
            return kept
        remedy = "add the missing ones" if count < len(names) else "quote a cell that holds one"
        raise FormatError(
            f"{self.origin}, line {number}: expected {len(names)} cells separated by "
            f"{delimiter!r}, got {count} in {text[:80]!r}; {remedy}, or begin the line with '# '"
        )


def _quotes_something(text: str) -> bool:
    """Of a record of quotes and delimiters alone, whether one of them is a cell's content."""
    return '"' in re.sub(r'(?<!")" *"(?!")', "", text)
