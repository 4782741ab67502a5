"""Whether a row of a text table names its columns, or holds data."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.readers.numerals import Kind, kind_of, value_of

Row = Sequence[str]
Verdict = Literal["header", "no header", "either"]

# Fewer rows say little about what a column usually holds.
_ENOUGH_ROWS = 8
# So many numbers are hardly ever in order by chance.
_MANY_COLUMNS = 8
_NO_NAME = re.compile(r"[\W\d_]*|None|#.*[!?]")


def column_kind(column: Sequence[str]) -> Kind:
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


def is_data(cells: Row, kinds: Sequence[Kind]) -> bool:
    """Columns of numbers or dates have something in it, and nothing that does not fit."""
    pairs = zip(cells, kinds, strict=False)
    filled = any(cell and is_typed(kind) for cell, kind in pairs)
    filled = filled or (set(map(kind_of, cells)) == {"number"} and set(kinds) == {"missing"})
    return filled and not _misfits(cells, kinds)


def has_names(cells: Row, kinds: Sequence[Kind]) -> bool:
    """Beside numbers, it takes a word to make a header: a dash may well stand for no value."""
    if is_data(cells, kinds):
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


def counts(cells: Row, start: int = 0) -> bool:
    """Whether they are 0, 1, 2, ..., as pandas calls rows and columns that have no names."""
    return list(cells) == [str(start + number) for number in range(len(cells))]


def verdict(cells: Row, below: Sequence[Row], kinds: Sequence[Kind]) -> Verdict:
    """For a first row that has a cell for each column."""
    if has_names(cells, kinds):
        return "either" if _is_ambiguous(cells, kinds) else "header"
    if not (below and is_data(cells, kinds)):
        return "no header"
    with np.errstate(all="ignore"):  # Fill values may be as large as floats go.
        return _of_numbers(cells[: len(kinds)], below, kinds)


def _of_numbers(cells: Row, below: Sequence[Row], kinds: Sequence[Kind]) -> Verdict:
    """A first row of numbers may be wavelengths or years, which differ and are unlike the rest."""
    numeric = [at for at, cell in enumerate(cells) if kind_of(cell) == kinds[at] == "number"]
    names = [cells[at] for at in numeric]
    corner = not cells[0] and all(row[0] for row in below)  # Above a row index.
    numbered = counts(names)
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
