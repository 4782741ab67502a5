"""The errors of a forecast, and those of repeating the last value."""

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.series.data_set import Windows
from lamella.nn import Model

OURS, REPEATED = "rmse", "last_value_rmse"


def by_step(model: Model, data: Windows) -> Buffer:
    """(2, labels, horizon): the root mean square errors, first the model's."""
    settings, last = data.settings, data.last_values()
    squares = np.zeros((2, len(settings.labels), settings.horizon))
    for batch in data.in_pieces():
        truth = np.asarray(batch.y, float).reshape(len(batch), *squares.shape[1:])
        for row, forecast in enumerate((model.predict(batch.x), last[batch.rows])):
            squares[row] += ((np.asarray(forecast).reshape(truth.shape) - truth) ** 2).sum(axis=0)
    return np.sqrt(squares / len(data))


def overall(errors: Buffer) -> Buffer:
    """(2, labels), from what `by_step` gives."""
    return np.asarray(np.sqrt((errors**2).mean(axis=-1)))
