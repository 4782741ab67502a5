"""Whether a few thousand samples show that a symmetry is broken."""

from typing import Any

import numpy as np

from lamella.cli.automatic.inputs import of_input
from lamella.core.dtypes import Buffer
from lamella.data import Dataset, Samples

#: A mean counts if it is so many standard errors from zero. Hundreds are tested at once.
_SIGNIFICANT = 5
_MOST_LABELS = 16


def is_significant(statistics: Buffer, labels: Buffer | None) -> bool:
    """Whether one of (samples, statistics), which the symmetry would make 0 on average, is not.

    Each is also tested against the labels, since what marks one class may cancel in the whole.
    """
    count, factors = len(statistics), [np.ones(len(statistics))]
    if count < 2:
        return False
    if labels is not None:
        factors += list((labels - labels.mean(0)).T[:_MOST_LABELS])
    for terms in (statistics * factor[:, None] for factor in factors):
        # Few samples give a poor estimate of the error, so they must show more.
        least = _SIGNIFICANT * (1 + 10 / count) * terms.std(0, ddof=1) / np.sqrt(count)
        if (abs(terms.mean(0)) > least + 1e-9).any():
            return True
    return False


def label_columns(data: Dataset, batch: Samples) -> Buffer | None:
    """A column for each class, or the ranks of each target. None for a label at each step."""
    outputs: Any = batch.y if isinstance(batch.y, dict) else {"": batch.y}
    columns = []
    for name, y in outputs.items():
        if y.ndim > 2 or None in of_input(data.label_shape, name):
            continue
        y = y.reshape(len(y), -1)
        if y.shape[1] == 1 and of_input(data.label_kind, name) == "class":
            columns.append(y == np.unique(y))
        else:
            columns.append(np.argsort(np.argsort(y, 0), 0) / len(y))
    return np.hstack(columns).astype(float) if columns else None
