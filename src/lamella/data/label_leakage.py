"""Refusing a column that became a feature because none were named, and is the label in disguise."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.listing import abridged
from lamella.data.dataset import Dataset
from lamella.data.fields import Key, keyed

_CELLS_LOOKED_AT = 2**20
_ROWS_OF_A_STREAM = 256
# With fewer, a column may well follow the label by chance.
_FEWEST_ROWS = 40
_MOST_NAMES_SHOWN = 5


def refuse_copies_of_labels(data: Dataset, fields: Mapping[Key, Any]) -> None:
    """A measurement that merely separates the classes well is a good feature, and passes."""
    if copies := list(dict.fromkeys(_copies(data, fields))):
        raise ArgumentError(
            f"the label can be read off {abridged(map(repr, copies), _MOST_NAMES_SHOWN)}, which "
            "would be a feature as no features are named; name them, with such a column only if "
            "it will be known in prediction ('*' is all columns)"
        )


def _copies(data: Dataset, fields: Mapping[Key, Any]) -> Iterator[str]:
    names, kinds = keyed("x", data.feature_names), keyed("y", data.label_kind)
    if len(data) < _FEWEST_ROWS or sum(map(len, names.values())) < 2:
        return
    for key, listed in names.items():
        values = fields[key]
        if values.shape[1:] != (len(listed),):
            continue
        most = _CELLS_LOOKED_AT // len(listed) if data.in_memory else _ROWS_OF_A_STREAM
        rows = np.linspace(0, len(data) - 1, min(len(data), max(most, _FEWEST_ROWS)), dtype=int)
        columns = values[rows]
        for output, kind in kinds.items():
            shape = fields[output].shape[1:]
            if shape not in ((), (1,), (len(keyed("y", data.label_names).get(output, ())),)):
                continue
            for labels in fields[output][rows].reshape(len(rows), -1).T:
                copied = _follow(columns, labels, kind == "class")
                yield from np.compress(copied, listed).tolist()


def _follow(columns: Buffer, labels: Buffer, classes: bool) -> Buffer:
    """For each column, whether it equals the labels, or has one value of its own for each class."""
    _, first, which, counts = np.unique_all(labels)
    # The rows beside the commonest label must be no chance either.
    if 4 * (len(labels) - counts.max()) < _FEWEST_ROWS:
        return np.zeros(columns.shape[1], bool)
    if not classes or 2 * len(first) > len(labels):
        return np.asarray((columns == labels[:, None]).all(axis=0))
    distinct = np.diff(np.sort(columns[first], axis=0), axis=0).all(axis=0)
    return np.asarray(distinct & (columns == columns[first][which]).all(axis=0))
