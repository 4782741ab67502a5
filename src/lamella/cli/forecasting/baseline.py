"""How a forecast compares with repeating the last value."""

from collections.abc import Mapping

from lamella.data.series.data_set import Windows
from lamella.nn import Model
from lamella.train import forecast_errors
from lamella.train.forecast_errors import OURS, REPEATED
from lamella.train.history import Record


def figures(model: Model, data: Windows) -> Record:
    """Several targets may have other units, so each has figures of its own."""
    labels = data.settings.labels
    each = zip(
        labels,
        forecast_errors.overall(forecast_errors.by_step(model, data)).T.tolist(),
        strict=True,
    )
    return {
        f"{key}_{label}" if len(labels) > 1 else key: value
        for label, values in each
        for key, value in zip((OURS, REPEATED), values, strict=True)
    }


def below_figures(columns: Mapping[str, Record]) -> str:
    """The comparison in words, on the last of the columns."""
    part, scores = list(columns.items())[-1] if columns else ("", {})
    lines = []
    for key in (key for key in scores if key.startswith(REPEATED)):
        suffix = key.removeprefix(REPEATED)
        ours, repeated = scores[OURS + suffix], scores[key]
        start = f"On the {part} data, the error" if part else "The error"
        start += f" of {suffix[1:]!r}" * bool(suffix)
        if ours < repeated:
            lines.append(f"{start} is {ours / repeated:.0%} of that of repeating the last value.")
        else:
            lines.append(f"{start} is no smaller than that of repeating the last value.")
    return "\n\n" + "\n".join(lines) if lines else ""
