"""Which columns of a table hold its times, and what these are."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, FormatError
from lamella.data import numerals
from lamella.data.columns import Column
from lamella.data.formulas.expressions import Expression
from lamella.data.readers.cells import Seconds
from lamella.data.series import dates
from lamella.data.table import Table

_NAMES_OF_TIMES = re.compile(
    r"t|(?i:(date.?)?time(.?stamp)?|date|ds|m?jd|year|month|day|step)([\W_].*)?"
)
_HINTS = re.compile("date|datum|time|stamp|utc", re.IGNORECASE)
#: Such a column is the time or an error, as the rows may be in any order.
_SURELY_TIMES = re.compile(r"(date.?)?time(.?stamp)?|date", re.IGNORECASE)
#: Parquet and Feather keep pandas' index, but do not list it among the columns.
_INDEXES = ("date", "time", "datetime", "timestamp", "ds", "t", "__index_level_0__")
_NAMES_OF_CLOCKS = re.compile(r"(time|hour|hr)([\W_]+(utc|gmt|local|of.day)\W*)?", re.IGNORECASE)
_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_CLOCK = re.compile(r"\s*\d\d?:\d\d.*")
_ROWS_LOOKED_AT = 64
_NONE = "or give 'none' as the time to take the rows as they come"


def usual_time(table: Table, labels: Sequence[str]) -> str | None:
    """Dates, or else numbers that are named like a time. Commas join the parts of a date."""
    free = [name for name in table.names if name not in labels]
    spelt = (spell(name) for name in _INDEXES for spell in (str, str.title, str.upper))
    indexes = [name for name in map(table.find, spelt) if name and name not in table.names]
    named = [name for name in indexes + free if _NAMES_OF_TIMES.fullmatch(name)]
    hinted = list(dict.fromkeys(named + list(filter(_HINTS.search, free))))
    for name in dict.fromkeys(hinted + indexes + free[:2]):
        if holds_dates(table, name) or (name in hinted and _holds_digits(table, name)):
            return _with_its_clock(table, name, free)
    fields = list(itertools.takewhile(free.__contains__, map(table.find, _FIELDS)))
    if len(fields) > 1:
        return ",".join(map(str, fields))
    for name in named:
        column = table.columns([name])[name]
        if column.sample_shape:
            continue
        if column.dtype.kind == "U" and _SURELY_TIMES.fullmatch(name):
            return name
        if column.dtype.kind in "iuf" and _count_time(np.asarray(column[:], float)):
            return name
    return None


def _count_time(values: Buffer) -> bool:
    """Unlike a measurement, they mostly run one way, or are even steps in some other order."""
    values = values[np.isfinite(values)]
    ways = np.sign(np.diff(values))
    if abs(ways.sum()) > 0.75 * np.count_nonzero(ways):
        return True
    steps = np.diff(np.sort(values))
    return bool(len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], atol=0))


def _with_its_clock(table: Table, name: str, free: Sequence[str]) -> str:
    """Days that come several times may have their hours in another column."""
    days = first_cells(table.columns([name])[name])
    if (days[1:] == days[:-1]).any():
        for other in free:
            if other != name and _NAMES_OF_CLOCKS.fullmatch(other):
                return f"{name},{other}"
    return name


def holds_dates(table: Table, name: str) -> bool:
    try:
        column = table.verbatim([name])[name]
    except FormatError:  # That is an error only where the column is used.
        return False
    cells = first_cells(column.times if isinstance(column, Seconds) else column)
    if cells.dtype.kind != "U" or cells.ndim != 1:
        return cells.dtype.kind == "M" and cells.ndim == 1
    seconds = dates.parsed(cells.tolist())
    return seconds is not None and not np.isnan(seconds).all()


def _holds_digits(table: Table, name: str) -> bool:
    cells = first_cells(table.columns([name])[name])
    return cells.ndim == 1 and dates.from_digits(cells) is not None


def names_in(table: Table, time: str) -> Sequence[str]:
    return _parts(table, time) or Expression(time, table).names


def _parts(table: Table, time: str) -> list[str]:
    """The columns of a time such as "date,hour", or none if it is no such list."""
    found = [table.find(part.strip()) for part in time.split(",")]
    return list(map(str, found)) if len(found) > 1 and all(found) and not table.find(time) else []


def time_of(table: Table, time: str) -> tuple[Buffer, bool]:
    """For each of its rows, from columns or a formula; and whether these are dates."""
    first, *others = _parts(table, time) or [time]
    values, are_dates = _read(table, first)
    if not others:
        return values, are_dates
    if are_dates and len(others) == 1:
        clock, in_seconds = _read(table, others[0])[0], _is_a_duration(table, others[0])
        if in_seconds or clock.max() <= 24:
            return values + clock * (1.0 if in_seconds else 3600.0), True
    elif not are_dates and len(others) < len(_FIELDS):
        seconds = dates.from_fields([values, *(_read(table, name)[0] for name in others)])
        if seconds is not None:
            return seconds, True
    raise FormatError(
        f"{table.origin}: the columns {time!r} must hold a date and a time of day, or numbers for "
        f"the year, the month and so on, in every row; name other columns, {_NONE}"
    )


def _is_a_duration(table: Table, name: str) -> bool:
    column = table.verbatim([name])[name]
    cells = first_cells(column).ravel().tolist()
    return isinstance(column, Seconds) or all(_CLOCK.fullmatch(str(cell)) for cell in cells)


def _read(table: Table, text: str) -> tuple[Buffer, bool]:
    expression = Expression(text, table)
    columns = table.columns(expression.names)
    name = expression.names[0] if expression.is_name else None
    column = expression.column(columns) if name is None else columns[name]
    if column.sample_shape:
        raise ArgumentError(f"{table.origin}: the time {text!r} must be one value for each row")
    if (values := np.asarray(column[:])).dtype.kind == "U":
        return _from_text(values.tolist(), column, text)
    if name is not None and holds_dates(table, name):
        spelt = table.verbatim([name])[name]
        if spelt.dtype.kind == "U" and dates.are_midnights(first_cells(spelt).tolist()):
            return _from_text(np.asarray(spelt[:]).tolist(), spelt, text)
        return values, True
    seconds = None if name is None else dates.from_digits(values)
    return (values, False) if seconds is None else (seconds, True)


def _from_text(cells: list[str], column: Column, name: str) -> tuple[Buffer, bool]:
    """A time of day by itself is a number of seconds."""
    clocks = all(map(_CLOCK.fullmatch, cells))
    seconds = dates.parsed([f"1970-01-01 {cell.strip()}" for cell in cells] if clocks else cells)
    if seconds is not None:
        return seconds, not clocks
    known = (numerals.kind_of(cell) != "text" or dates.is_a_date(cell) for cell in cells)
    row = next((row for row, is_known in enumerate(known) if not is_known), 0)
    raise FormatError(
        f"{column.place(row)}: the time {name!r} is {cells[row]!r}, and the column must hold "
        f"numbers, or dates as in 2024-01-31 12:00:00; write them so, {_NONE}"
    )


def first_cells(column: Column) -> Buffer:
    values = column[:_ROWS_LOOKED_AT]
    return values if isinstance(values, np.ndarray) else np.empty((0, 0))
