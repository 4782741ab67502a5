"""Labels for each cell whose classes are not numbered 0, 1, 2 and so on: 0 and 255, say."""

import re
from collections.abc import Sequence

import numpy as np

from lamella.data.columns import Column
from lamella.data.derived import RowError, cell_by_cell
from lamella.data.ragged import Values, cells, mapped, row_of


def label_values(classes: Sequence[str] | None) -> list[int] | None:
    """The whole numbers by which the classes are named, if they all are."""
    if classes and all(re.fullmatch(r"-?\d{1,18}", name) for name in classes):
        return list(map(int, classes))
    return None


def numbered(column: Column, classes: Sequence[str]) -> Column:
    """Each cell's position among the classes, if they are named by their values."""
    values = label_values(classes)
    one_hot = column.sample_shape == (len(classes),)
    if values is None or values == list(range(len(values))) or one_hot:
        return column
    order = np.argsort(values).astype(np.min_scalar_type(len(values)))
    ascending = np.sort(values)

    def positions(given: Values) -> Values:
        labels = cells(given)
        places = np.searchsorted(ascending, labels).clip(max=len(values) - 1)
        if (unknown := ascending[places] != labels).any():
            cell = np.unravel_index(unknown.argmax(), unknown.shape)
            row = row_of(given, cell[0])
            raise RowError(row, f": the label {labels[cell]} is not among the classes {values}")
        return mapped(given, lambda _: order[places])

    return cell_by_cell(column, positions)
