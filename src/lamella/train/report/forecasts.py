"""The report's section on a forecast: its course over time, and its error at each step ahead."""

from collections.abc import Iterator, Mapping

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.random import keys_kept
from lamella.data import Dataset
from lamella.data.series.data_set import Windows
from lamella.nn import Model
from lamella.train import forecast_errors
from lamella.train.report import outputs, page, plots
from lamella.train.report.findings import CHANNELS, Regressed

_WINDOWS_DRAWN = 240
_BASELINE = (
    f"{forecast_errors.REPEATED} is the error of repeating the last value. A model that does not "
    "beat that on the test data has learnt nothing of use."
)


def section(
    model: Model, data: Mapping[str, Dataset], results: Mapping[str, outputs.Record]
) -> list[str]:
    """Empty unless the model forecasts values of windows. All ranks must call it."""
    windows = {side: each for side, each in data.items() if isinstance(each, Windows)}
    name, *others = model.graph.output_names
    found = outputs.findings_of(model, name, results).values()
    if others or len(windows) < len(data) or not all(isinstance(x, Regressed) for x in found):
        return []
    with keys_kept():
        errors = {side: forecast_errors.by_step(model, each) for side, each in windows.items()}
        side, last = list(windows.items())[-1]
        names = [x if isinstance(x, str) else f"column {x}" for x in last.settings.labels]
        drawn = list(_plots(model, last, side, names[:CHANNELS], errors[side]))
    parts = [page.text("h2", "Forecasts"), _table(names, errors), page.text("p", _BASELINE), *drawn]
    if len(names) > CHANNELS:
        parts.append(page.text("p", f"The first {CHANNELS} of {len(names)} targets are drawn."))
    return parts


def _table(names: list[str], errors: Mapping[str, Buffer]) -> str:
    rows: list[list[str | float]] = []
    for label, name in enumerate(names):
        for side, each in errors.items():
            ours, repeated = forecast_errors.overall(each)[:, label].tolist()
            verdict = f"{ours / repeated:.0%}" if ours < repeated else page.Alarm("no better")
            rows.append([name, side, ours, repeated, verdict])
    headings = ("target", "data", forecast_errors.OURS, forecast_errors.REPEATED, "ratio")
    return page.block([page.table(headings, rows)], "long")


def _plots(
    model: Model, data: Windows, side: str, names: list[str], errors: Buffer
) -> Iterator[str]:
    """Of the last windows of the last series."""
    settings = data.settings
    count = min(next(len(rows) for rows in data.provenance[::-1] if len(rows)), _WINDOWS_DRAWN)
    some = data.selected(np.arange(len(data)) >= len(data) - count)
    assert isinstance(some, Windows)
    shape, times = (count, len(settings.labels), settings.horizon), some.times
    truth, forecast = (np.reshape(x, shape) for x in (np.asarray(some.y), model.predict(some)))
    title = f"end of the {side} data"
    for label, name in enumerate(map(plots.short, names)):
        course = plots.over_time(
            times, truth[:, label], forecast[:, label], f"{name}, {title}", settings.time_name
        )
        steps = plots.errors_ahead(errors[:, label], f"Error of {name}, {side} data")
        yield page.block([page.block([course], "wide"), steps], "plots")
