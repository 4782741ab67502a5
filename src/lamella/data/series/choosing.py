"""Which columns of a table are the features and the targets of its windows."""

from collections.abc import Sequence

import numpy as np

from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged, log_notice
from lamella.data import non_features, numerals
from lamella.data.columns import Column, cells_in_pieces
from lamella.data.formulas import patterns
from lamella.data.series import time_column
from lamella.data.table import Table

#: Smaller numbers are not read again to see whether they were dates.
_SECONDS_OF_A_DATE = 1e6
_NAMES_SHOWN = 8


def columns(
    table: Table, features: Sequence[str], labels: Sequence[str], time: str | None
) -> tuple[list[str], list[str]]:
    """With patterns spelt out. By default all measurements are features, and all those targets."""
    used = [] if time is None else time_column.names_in(table, time)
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
    if (cells := time_column.first_cells(column)).dtype.kind == "U":
        # A stray word among numbers is an error later on, and no reason to drop their column.
        return "number" in map(numerals.kind_of, cells.tolist())
    if all(np.isnan(piece).all() for piece in cells_in_pieces(column)):
        return False
    return not (
        (abs(1.0 * cells) > _SECONDS_OF_A_DATE).any() and time_column.holds_dates(table, name)
    )
