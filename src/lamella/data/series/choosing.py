"""Which columns of a table are the time, the features and the targets of its windows."""

import re
from collections.abc import Sequence

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, FormatError
from lamella.core.notices import abridged, log_notice
from lamella.data import non_features, numerals
from lamella.data.columns import Column, cells_in_pieces
from lamella.data.formulas import patterns
from lamella.data.formulas.expressions import Expression
from lamella.data.readers.cells import Seconds
from lamella.data.series import dates
from lamella.data.table import Table

_NAMES_OF_TIMES = re.compile(
    r"t|(?i:(date.?)?time(.?stamp)?|date|ds|m?jd|year|month|day|step)([\W_].*)?"
)
_ROWS_LOOKED_AT = 64
#: Smaller numbers are not read again to see whether they were dates.
_SECONDS_OF_A_DATE = 1e6
_NAMES_SHOWN = 8


def usual_time(table: Table, labels: Sequence[str]) -> str | None:
    """A column of dates, or else one that is named like a time and mostly runs one way."""
    free = [name for name in table.names if name not in labels]
    named = [name for name in free if _NAMES_OF_TIMES.fullmatch(name)]
    hinted = [name for name in free if re.search("date|time|stamp|utc", name, re.IGNORECASE)]
    for name in dict.fromkeys(named + hinted + free[:2]):
        if _holds_dates(table, name):
            return name
    for name in named:
        values = _first(table.columns([name])[name])
        if values.dtype.kind == "U":
            log_notice(
                f"The column {name!r} holds no dates that are written as 2024-01-31 12:00:00, so "
                "the rows are taken to be in order, with no gaps."
            )
        elif values.ndim == 1 and abs(np.sign(np.diff(1.0 * values)).sum()) > 0.75 * len(values):
            return name
    return None


def _holds_dates(table: Table, name: str) -> bool:
    try:
        column = table.verbatim([name])[name]
    except FormatError:  # That is an error only where the column is used.
        return False
    cells = _first(column.times if isinstance(column, Seconds) else column)
    if cells.dtype.kind != "U" or cells.ndim != 1:
        return cells.dtype.kind == "M" and cells.ndim == 1
    seconds = dates.parsed(cells.tolist())
    return seconds is not None and not np.isnan(seconds).all()


def time_of(table: Table, text: str) -> tuple[Buffer, bool]:
    """For each of its rows, from a column or a formula; and whether these are dates."""
    expression = Expression(text, table)
    columns = table.columns(expression.names)
    column = columns[expression.names[0]] if expression.is_name else expression.column(columns)
    if column.sample_shape:
        raise ArgumentError(f"{table.origin}: the time {text!r} must be one value for each row")
    if (values := np.asarray(column[:])).dtype.kind != "U":
        return values, expression.is_name and _holds_dates(table, expression.names[0])
    if (seconds := dates.parsed(values.tolist())) is not None:
        return seconds, True
    known = (numerals.kind_of(cell) != "text" or dates.is_a_date(cell) for cell in values.tolist())
    row = next((row for row, is_known in enumerate(known) if not is_known), 0)
    raise FormatError(
        f"{column.place(row)}: the time {text!r} is {str(values[row])!r}, and the column must hold "
        "numbers, or dates that are written as 2024-01-31 12:00:00"
    )


def columns(
    table: Table, features: Sequence[str], labels: Sequence[str], time: str | None
) -> tuple[list[str], list[str]]:
    """With patterns spelt out. By default all measurements are features, and all those targets."""
    used = [] if time is None else Expression(time, table).names
    others = [name for name in table.names if name not in used]
    labels = _spelt(table, labels, others)
    if features:
        features = _spelt(table, features, others)
        return features, labels or features
    measured = _measurements(table, others, labels)
    if not (features := list(dict.fromkeys([*measured, *labels]))):
        raise ArgumentError(f"{table.origin} has no column of numbers among {table.names}")
    return features, labels or features


def _spelt(table: Table, texts: Sequence[str], matchable: list[str]) -> list[str]:
    found = patterns.expanded(texts, table, matchable)
    return list(dict.fromkeys(table.find(text) or text for text in found))


def _measurements(table: Table, names: list[str], labels: Sequence[str]) -> list[str]:
    found = table.columns(names)
    kinds = non_features.by_name(names) | non_features.by_values(found)
    measured = {
        name
        for name, column in found.items()
        if kinds.get(name) != non_features.IDENTIFIER and _is_measured(table, name, column)
    }
    if left := [repr(name) for name in names if name not in measured and name not in labels]:
        log_notice(f"Left out of the features, as no measurements: {abridged(left, _NAMES_SHOWN)}.")
    return [name for name in names if name in measured or name in labels]


def _is_measured(table: Table, name: str, column: Column) -> bool:
    if column.sample_shape:
        return False
    if (cells := _first(column)).dtype.kind == "U":
        # A stray word among numbers is an error later on, and no reason to drop their column.
        return "number" in map(numerals.kind_of, cells.tolist())
    if all(np.isnan(piece).all() for piece in cells_in_pieces(column)):
        return False
    return not ((abs(1.0 * cells) > _SECONDS_OF_A_DATE).any() and _holds_dates(table, name))


def _first(column: Column) -> Buffer:
    values = column[:_ROWS_LOOKED_AT]
    return values if isinstance(values, np.ndarray) else np.empty((0, 0))
