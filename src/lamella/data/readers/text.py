"""CSV, TSV and the like, as people and spreadsheets save them."""

import codecs
import io
import itertools
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.errors import FormatError
from lamella.core.paths import unreadable
from lamella.data.columns import Column, Joined
from lamella.data.readers import dialect
from lamella.data.readers.arrow import pyarrow, texts
from lamella.data.readers.dialect import Record
from lamella.data.readers.numerals import numbers
from lamella.data.readers.table import Resources, Table, unzipped

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

_HEAD_LINES = 200
_BLOCK_CHARACTERS = 2**22
_BLOCK_LINES = 2**15
_ROW_INDEX = "Unnamed: 0"  # What pandas calls it after a round trip.


class Text(Table):
    def __init__(self, path: Path, resources: Resources) -> None:
        self._path, self._scratch = path, resources.scratch
        with closing(self._records()) as records:
            head = list(itertools.islice(records, _HEAD_LINES))
        self._dialect = dialect.detect(head, str(path))
        names = [name for name in self._dialect.names if name not in ("", _ROW_INDEX)]
        super().__init__(str(path), names)

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        textual: set[str] = set()
        while (columns := self._read(names, textual)) is None:
            pass
        return columns

    def objection(self, text: str) -> str | None:
        if numbers(pyarrow().array([text]), self._dialect.decimal_comma) is not None:
            return None
        if not re.fullmatch(r"[+-]?\d[\d.,]*", text):
            return "is not a number"
        mark = "comma" if self._dialect.decimal_comma else "point"
        return f"is not a number with a decimal {mark} and no thousands separator"

    def _read(self, names: Collection[str], textual: set[str]) -> dict[str, Column] | None:
        """None if a column turned out late to hold text. That is then among the `textual`."""
        blocks: dict[str, list[Column]] = {name: [] for name in names}
        positions = {name: self._dialect.names.index(name) for name in names}
        lines: list[Column] = []
        for block in self._blocks():
            table, late = self._parsed(block), False
            for name, position in positions.items():
                cells = table.column(position).combine_chunks()
                values = None if name in textual else numbers(cells, self._dialect.decimal_comma)
                if values is None:
                    late |= bool(lines) and name not in textual
                    textual.add(name)
                    values = np.char.strip(texts(cells))
                blocks[name].append(self._scratch.keep(values, self.origin))
            if late:
                return None
            lines.append(self._scratch.keep(np.array([line for line, _ in block]), self.origin))
        if not lines:
            raise unreadable(self._path, "it has no rows of data")
        joined: Any = Joined(lines)

        def place(row: int) -> str:
            return f"{self.origin}, line {joined[row : row + 1][0]}"

        return {name: Joined(parts, place) for name, parts in blocks.items()}

    def _records(self) -> Generator[Record]:
        with unzipped(self._path) as stream:
            encoding = "utf-16" if stream.read(2) in UTF16_MARKS else "utf-8-sig"
            stream.seek(0)
            with io.TextIOWrapper(stream, encoding, "surrogateescape") as lines:
                for number, text in dialect.records(lines, str(self._path)):
                    if not text.isascii() and any("\udc80" <= sign <= "\udcff" for sign in text):
                        raise unreadable(self._path, f"line {number} is not UTF-8; save it as that")
                    yield number, text.lstrip("\ufeff")

    def _blocks(self) -> Iterator[list[Record]]:
        layout = self._dialect
        block, size = [], 0
        for number, text in self._records():
            if number < layout.first_line or text == layout.header:
                continue
            if text.startswith("#") and self._is_comment(text):
                continue
            block.append((number, text))
            size += len(text)
            if size >= _BLOCK_CHARACTERS or len(block) >= _BLOCK_LINES:
                yield block
                block, size = [], 0
        if block:
            yield block

    def _is_comment(self, text: str) -> bool:
        """A full row whose first cell begins with # is data."""
        width = len(dialect.split(text, self._dialect.delimiter))
        full = width == len(self._dialect.names) > 1 and self._dialect.delimiter != dialect.SPACES
        return dialect.is_comment(text) and not full

    def _parsed(self, block: Sequence[Record]) -> Any:
        """An Arrow table of text."""
        arrow, csv, delimiter = pyarrow(), pyarrow(".csv"), self._dialect.delimiter
        lines = [
            " ".join(text.split()) if delimiter == dialect.SPACES else text for _, text in block
        ]
        content = "\n".join([*lines, ""]).encode()
        names = [str(position) for position in range(len(self._dialect.names))]
        try:
            table = csv.read_csv(
                arrow.BufferReader(content),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
                csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
                csv.ConvertOptions(column_types=dict.fromkeys(names, arrow.string())),
            )
            if len(table) == len(block) and b' "' not in content:
                return table
        except arrow.ArrowInvalid:
            pass
        # Arrow takes neither spaces before a quote nor stray delimiters at the end of a line.
        rows = [self._cells(*record) for record in block]
        return arrow.table([list(cells) for cells in zip(*rows, strict=True)], names)

    def _cells(self, line: int, text: str) -> list[str]:
        names, cells = self._dialect.names, dialect.split(text, self._dialect.delimiter)
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise FormatError(
                f"{self.origin}, line {line}: expected {len(names)} cells separated by "
                f"{self._dialect.delimiter!r}, got {len(cells)} in {text[:80]!r}"
            )
        return (cells + [""] * len(names))[: len(names)]
