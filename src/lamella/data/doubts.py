"""Columns that became features because none were named, and that hardly are any."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.listing import abridged
from lamella.core.notices import tell
from lamella.data.dataset import Dataset
from lamella.data.fields import Key, is_single, keyed

_WEIGHT = re.compile(r"^w$|weight|wgt", re.IGNORECASE)
_CELLS_LOOKED_AT = 2**20
_ROWS_OF_A_STREAM = 256
# With fewer, a column may well separate the classes by chance.
_FEWEST_ROWS = 40
_MOST_NAMES_SHOWN = 5


def about_features(data: Dataset, fields: Mapping[Key, Any]) -> None:
    """Says so, and leaves them in: a `weight` may be a patient's."""
    names = [name for each in keyed("x", data.feature_names).values() for name in each]
    if weights := list(filter(_WEIGHT.search, names)):
        remedy = "weight or name the features" if data.weights is None else "features"
        tell(
            f"Taken as a feature, though named like a sample weight: {_shown(weights)}. "
            f"If that is not meant, name the {remedy}."
        )
    if telling := list(_telling(data, fields)):
        tell(
            f"Taken as a feature, though it alone gives the label away: {_shown(telling)}. "
            "If it will not be known in prediction, name the features."
        )


def _telling(data: Dataset, fields: Mapping[Key, Any]) -> Iterator[str]:
    """The single numbers from which the label can be read off."""
    if not is_single(data.label_shape) or len(data) < _FEWEST_ROWS:
        return
    names, shapes = keyed("x", data.feature_names), keyed("x", data.shapes)
    for key, shape in shapes.items():
        if shape != (len(names[key]),):
            continue
        values = fields[key]
        most = _CELLS_LOOKED_AT // shape[0] if isinstance(values, np.ndarray) else _ROWS_OF_A_STREAM
        rows = np.linspace(0, len(data) - 1, min(len(data), max(most, _FEWEST_ROWS)), dtype=int)
        test = _separate if data.label_kind == "class" else _equal
        yield from np.compress(test(values[rows], np.ravel(data.y)[rows]), names[key]).tolist()


def _equal(columns: Buffer, labels: Buffer) -> Buffer:
    return np.asarray((columns == labels[:, None]).all(axis=0))


def _separate(columns: Buffer, labels: Buffer) -> Buffer:
    """For each column, whether no two classes' ranges overlap."""
    order = np.argsort(labels)
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    # The classes beside the largest must be no chance either.
    if 4 * (len(labels) - counts.max()) < _FEWEST_ROWS:
        return np.zeros(columns.shape[1], bool)
    lows, highs = (
        np.sort(extreme.reduceat(columns[order], starts), axis=0)
        for extreme in (np.minimum, np.maximum)
    )
    return np.asarray((highs[:-1] < lows[1:]).all(axis=0))


def _shown(names: list[str]) -> str:
    return abridged(map(repr, names), _MOST_NAMES_SHOWN)
