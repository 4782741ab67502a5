"""How a forecast compares with repeating the last value."""

from collections.abc import Mapping

import numpy as np

from lamella.data.series.data_set import Windows
from lamella.nn import Model
from lamella.train.history import Record

_WINDOWS_AT_ONCE = 1024
_OURS, _REPEATED = "rmse", "last_value_rmse"


def figures(model: Model, data: Windows) -> Record:
    """Several targets may have other units, so each has figures of its own."""
    labels, last = data.settings.labels, data.last_values()
    squares = np.zeros((2, len(labels)))
    for batch in data.batches(_WINDOWS_AT_ONCE):
        truth = np.asarray(batch.y, float).reshape(len(batch), len(labels), -1)
        for row, forecast in enumerate((model.predict(batch.x), last[batch.rows])):
            errors = np.asarray(forecast).reshape(truth.shape) - truth
            squares[row] += (errors**2).mean(axis=2).sum(axis=0)
    each = zip(labels, np.sqrt(squares / len(data)).T.tolist(), strict=True)
    return {
        f"{key}_{label}" if len(labels) > 1 else key: value
        for label, values in each
        for key, value in zip((_OURS, _REPEATED), values, strict=True)
    }


def below_figures(columns: Mapping[str, Record]) -> str:
    """The comparison in words, on the last of the columns."""
    part, scores = list(columns.items())[-1] if columns else ("", {})
    lines = []
    for key in (key for key in scores if key.startswith(_REPEATED)):
        suffix = key.removeprefix(_REPEATED)
        ours, repeated = scores[_OURS + suffix], scores[key]
        start = f"On the {part} data, the error" if part else "The error"
        start += f" of {suffix[1:]!r}" * bool(suffix)
        if ours < repeated:
            lines.append(f"{start} is {ours / repeated:.0%} of that of repeating the last value.")
        else:
            lines.append(f"{start} is no smaller than that of repeating the last value.")
    return "\n\n" + "\n".join(lines) if lines else ""
