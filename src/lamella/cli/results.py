"""The figures that a command reports, as a table."""

from collections.abc import Mapping
from typing import Any

from lamella.core.notices import printable
from lamella.train.history import Record


def as_table(columns: Mapping[str, Record]) -> str:
    """A row for each metric. A single column has no heading."""
    names = list(next(iter(columns.values())))
    rows = [["", *columns]] if len(columns) > 1 else []
    rows += [[printable(name), *(_text(each[name]) for each in columns.values())] for name in names]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join("".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return str(value) if isinstance(value, int) else f"{value:.6g}"
