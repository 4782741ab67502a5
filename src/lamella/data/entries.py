"""The other columns of the entries that samples come from, read when they are wanted."""

import fnmatch
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ArgumentError, FormatError, ShapeError
from lamella.core.paths import unreadable
from lamella.data import files
from lamella.data.columns import Column, Nested, cells_in_pieces
from lamella.data.derived import as_type, concatenated
from lamella.data.fields import Per
from lamella.data.formulas.expressions import Expression
from lamella.data.memory import budget
from lamella.data.per_object import Objects
from lamella.data.provenance import File, Rows, is_location
from lamella.data.ragged import Values
from lamella.data.readers import objects
from lamella.data.readers.cells import Seconds, too_large
from lamella.data.table import Resources, Table

# As TMVA names a formula: "ratio := a / b".
_NAMED = re.compile(r"\s*(\w+)\s*:=")
_SHARE_OF_THE_BUDGET = 8


class Entries:
    """All entries of the tables behind some samples, end to end, those that were cut too.

    With `per`, a row of its columns is not an entry, but one of those objects.
    """

    def __init__(self, provenance: Sequence[Rows], per: Per | None, resources: Resources) -> None:
        self.parts, self.per, self._resources = provenance, per, resources
        self._tables: dict[Rows, Table | None] = {}
        for rows in provenance:
            if rows.entries is None:
                raise ArgumentError(
                    "the data set was made of arrays, and so has no other columns or entries; "
                    "read it with lm.data.load"
                )
        #: Where each table begins, and where the last ends.
        self.starts = np.cumsum([0, *map(self._size, provenance)]).tolist()

    def names(self) -> list[str]:
        """Those of the columns that any of the tables has."""
        tables = (self._table(rows) for rows in self.parts if rows.source is not None)
        return list(dict.fromkeys(name for table in tables if table for name in table.names))

    def columns(self, wanted: Sequence[str]) -> dict[str, Column]:
        """By name, from names, patterns and formulas. No value is rounded."""
        texts = self._expanded(wanted)
        each = [self._read(rows, texts) for rows in self.parts] if texts else []
        return {
            name: concatenated(_of_one_type(name, [found[name] for found in each]))
            for name in texts
        }

    def of_samples(self, formula: str) -> Buffer:
        """Its value in the entry of each sample."""
        found = [self._read(rows, {formula: formula})[formula] for rows in self.parts]
        if any(column.ragged for column in found):
            raise ShapeError(f"{formula!r} must give one value for each entry, and not a list")
        pairs = zip(_of_one_type(formula, found), self.parts, strict=True)
        return np.concatenate([np.asarray(column.read(rows.array())) for column, rows in pairs])

    def _size(self, rows: Rows) -> int:
        if self.per is None or rows.counts is None:
            return rows.entries or 0
        return int(rows.counts.sum())

    def _expanded(self, wanted: Sequence[str]) -> dict[str, str]:
        """What gives each column, by its name."""
        names = self.names() if any(re.search(r"[*?[]", text) for text in wanted) else []
        texts: dict[str, str] = {}
        for text in wanted:
            matches = [] if text in names else [n for n in names if fnmatch.fnmatchcase(n, text)]
            if not matches and text not in names and re.fullmatch(r"\*[\w.*]*|[\w.*]*\*", text):
                raise ArgumentError(f"{self.parts[0].origin} has no column that matches {text!r}")
            for item in matches or [text]:
                name = named[1] if (named := _NAMED.match(item)) else item
                if texts.setdefault(name, item) != item:
                    raise ArgumentError(f"both {texts[name]!r} and {item!r} would be {name!r}")
        return texts

    def _read(self, rows: Rows, texts: Mapping[str, str]) -> dict[str, Column]:
        # Whether the empty rows of a text table count depended on the label and the features.
        for keeps_padding, labelled in ((False, False), (True, False), (False, True)):
            if (table := self._table(rows, anew=keeps_padding or labelled)) is None:
                raise ArgumentError(f"{rows.origin} is one array, and has no columns by name")
            table.keeps_padding = keeps_padding
            if labelled:
                table.expect_labels(())
            columns = _computed(table, texts, self.per)
            wrong = [name for name, column in columns.items() if len(column) != self._size(rows)]
            if not wrong:
                return columns
        raise ShapeError(
            f"{rows.origin} has {rows.entries} entries, but {len(columns[wrong[0]])} rows of "
            f"{wrong[0]!r}"
        )

    def _table(self, rows: Rows, *, anew: bool = False) -> Table | None:
        if anew or rows not in self._tables:
            self._tables[rows] = self._opened(rows)
        return self._tables[rows]

    def _opened(self, rows: Rows) -> Table | None:
        if rows.source is None:
            raise ArgumentError(f"{rows.origin} cannot be read again; give a file or a data frame")
        if not is_location(rows.source):
            content = objects.adopt(rows.source, self._resources)
        elif rows.file is None or File(rows.source[0]).stamp[:2] != rows.file.stamp[:2]:
            raise unreadable(rows.source[0], "it has changed since it was loaded; load it again")
        else:
            content = files.read(rows.source, self._resources)
        return content if isinstance(content, Table) else None


@contextmanager
def opened(
    provenance: Sequence[Rows], memory: int | None, per: Per | None = None
) -> Iterator[Entries]:
    resources = Resources(budget(memory) // _SHARE_OF_THE_BUDGET)
    try:
        yield Entries(provenance, per, resources)
    finally:
        resources.close()


def rows_in(column: Column, rows: Buffer) -> Values:
    """Some that lie close together, or none."""
    return column.take(rows) if len(rows) else column.read(rows)


def _computed(table: Table, texts: Mapping[str, str], per: Per | None) -> dict[str, Column]:
    """Columns are as they are stored, and formulas see them as they do in a cut."""
    expressions = {name: Expression(text, table) for name, text in texts.items()}
    plain = [each.names[0] for each in expressions.values() if each.is_name]
    used = (each.names for each in expressions.values() if not each.is_name)
    try:
        stored = table.verbatim(plain)
        columns = table.columns(list(itertools.chain(*used)))
    except FormatError as error:
        # The readers' remedy is for features.
        raise FormatError(str(error).partition(". To do without this")[0]) from error.__cause__
    stored = {name: x.times if isinstance(x, Seconds) else x for name, x in stored.items()}
    for name in (name for name, x in stored.items() if isinstance(x, Nested) and per is None):
        raise FormatError(f"{table.origin}: {name!r} holds lists of lists, which cannot be copied")
    compute = Expression.column if per is None else Objects(table, per).column
    return {
        name: compute(each, stored if each.is_name else columns)
        for name, each in expressions.items()
    }


def _of_one_type(name: str, columns: Sequence[Column]) -> Sequence[Column]:
    """Files may store a column in different types, which NumPy would join as floats."""
    dtypes = [column.dtype for column in columns if len(column)] or [columns[0].dtype]
    mismatch = ArgumentError(
        f"the files hold {name!r} as {' and '.join(sorted(set(map(str, dtypes))))}, "
        "and no one type has all of its values exactly; take the files one by one"
    )
    if len(set(dtypes)) > 1 and any(dtype.kind in "Mm" for dtype in dtypes):
        raise mismatch
    common = np.result_type(*dtypes)
    if all(dtype.kind in "biu" for dtype in dtypes) and common.kind == "f":
        common = np.dtype(np.uint64)
    for column in columns:
        at_risk = column.dtype.kind in "iu" and common.kind in "uf" and column.dtype != common
        if at_risk and not all(map(partial(_fits, common), cells_in_pieces(column))):
            raise mismatch
    return [column if column.dtype == common else as_type(column, common) for column in columns]


def _fits(dtype: DType, whole: Buffer) -> bool:
    return bool((whole >= 0).all()) if dtype.kind == "u" else too_large(whole) is None
