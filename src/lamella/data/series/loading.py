"""`windows`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.notices import log_notice
from lamella.data.memory import budget
from lamella.data.ragged import ranges
from lamella.data.series import calendars, reading
from lamella.data.series.data_set import Windows
from lamella.data.series.series import Series
from lamella.data.series.settings import Name, Settings, settings_of
from lamella.data.series.times import is_same_rate

#: As the time, for rows that are to be taken as they come.
_NO_TIME = "none"


def windows(
    source: Any,
    history: int | None = None,
    horizon: int | None = None,
    *,
    stride: int | None = None,
    features: Name | Sequence[Name] | None = None,
    label: Any = None,
    time: Any = None,
    cut: str | None = None,
    model: Any = None,
    memory: float | str | None = None,
) -> Windows:
    """Each sample is `history` rows of a series, and its targets are the next `horizon` (or 1).

    `source` is an array (time, columns), a data frame or a file that `load` reads. A list or a
    pattern gives several series. `x` is (features, history), and `y` is (labels, horizon), or
    (horizon,) for one label. A window starts every `stride` rows, and is cut when it is read.

    `features`, `label` and `time` are columns or formulas, or numbers for an array. By default all
    columns of numbers are features, and all features are labels. The times must increase; they may
    also be an array, or "none", and by default a column of dates is taken. No window holds a gap in
    them, or a missing value. With `label=False` there are no targets, and the last window forecasts
    past the end. A `model` that was trained on windows supplies its own settings.
    """
    trained, labelled = _trained(model), label is not False
    if history is None and trained is None:
        raise ArgumentTypeError("say how many rows each window looks back on, as in history=48")
    defaults = (trained.history, trained.horizon, trained.stride) if trained else (1, 1, 1)
    given = {"history": history, "horizon": horizon, "stride": stride}
    history, horizon, stride = (
        checks.integer(name, default if value is None else value, 1)
        for (name, value), default in zip(given.items(), defaults, strict=True)
    )
    names = _names("features", features), _names("label", label if labelled else None)
    if trained is not None:
        names = names[0] or trained.features, names[1] or trained.labels
        if time is None:
            time = False if trained.step is None else trained.time
    time = False if isinstance(time, str) and time == _NO_TIME else time
    series, found = reading.read(
        source, reading.Wanted(*names, time, cut, labelled), budget(memory)
    )
    if trained is not None:
        _check_order("features", found.features, trained.features)
        _check_order("labels", found.labels, trained.labels)
    column = found.time if type(found.time) in (str, int) else None
    step = _step(series, trained.step if trained else None)
    week = _week(series, step) or (trained.week if trained else None)
    if week is not None:
        series = [replace(x, times=x.times and replace(x.times, week=week)) for x in series]
    settings = Settings(
        history, horizon, stride, tuple(found.features), tuple(found.labels), column, step, week
    )
    rows = [_rows(each, settings, labelled) for each in series]
    _report(series, rows, settings, labelled)
    return Windows(series, rows, settings, labelled)


def _trained(model: Any) -> Settings | None:
    if model is not None and (settings := settings_of(model)) is not None:
        return settings
    if model is not None:
        raise ArgumentError("the model was not trained on windows; leave it out, and give history")
    return None


def _names(what: str, given: Any) -> Sequence[Name]:
    names = [] if given is None else list(given) if checks.is_sequence(given) else [given]
    names = [int(name) if isinstance(name, np.integer) else name for name in names]
    if (given is not None and not names) or not all(isinstance(x, str | int) for x in names):
        raise ArgumentTypeError(f"{what} must be columns of the series, by their names or numbers")
    if len(set(names)) < len(names):
        raise ArgumentError(f"{what} must be columns of the series, each named once")
    return names


def _check_order(what: str, given: Sequence[Name], trained: Sequence[Name]) -> None:
    """Other names replace the model's one by one."""
    moved = (a != b and a in trained for a, b in zip(given, trained, strict=False))
    if len(given) != len(trained) or any(moved):
        raise ArgumentError(
            f"the model's {what} are {list(trained)}, but got {list(given)}; give a column for "
            "each, in that order"
        )


def _step(series: Sequence[Series], trained: float | None) -> float | None:
    """That of the model, or else of the longest series. All must have about the same."""
    timed = [(x, x.times, own) for x in series if x.times and (own := x.times.step())]
    if not timed:
        return trained if series[0].times else None
    longest, _, step = max(timed, key=lambda item: len(item[0]))
    wanted, whose = (trained, "the model") if trained else (step, longest.rows.origin)
    for each, times, own in timed:
        if not is_same_rate(own, wanted):
            raise ArgumentError(
                f"the rows of {each.rows.origin} are {times.in_words(own)} apart, but those of "
                f"{whose} are {times.in_words(wanted)} apart; resample the series to that rate"
            )
    return step


def _week(series: Sequence[Series], step: float | None) -> str | None:
    times = max(series, key=len).times
    daily = times and times.are_dates and step == calendars.DAY
    return calendars.week_of(times.values) if times and daily else None


def _rows(series: Series, settings: Settings, labelled: bool) -> Buffer:
    """The first row after each history. Without labels they are counted back from the end."""
    (starts, ends), stride = series.runs(settings.step), settings.stride
    spare = ends - starts - settings.history - settings.horizon * labelled
    counts = (spare // stride + 1).clip(0)
    firsts = starts + settings.history + (0 if labelled else spare % stride)
    return np.asarray(np.repeat(firsts, counts) + stride * ranges(np.zeros_like(counts), counts))


def _report(
    series: Sequence[Series], rows: Sequence[Buffer], settings: Settings, labelled: bool
) -> None:
    """Says where windows are left out, and why."""
    step, size = settings.step, settings.history + settings.horizon * labelled
    gaps = sum(int((~each.follows(step)).sum()) for each in series if each.times)
    missing = sum(int((~each.complete).sum()) for each in series)
    times = series[0].times
    usual = f"rows that are not {times.in_words(step)} after the last" if times and step else ""
    counts = {usual: gaps, "rows with a missing value": missing}
    causes = "; ".join(f"{cause}: {count:,}" for cause, count in counts.items() if count)
    if not any(map(len, rows)):
        longest = max(np.subtract(*each.runs(step)[::-1]).max(initial=0) for each in series)
        remedy = ", or give 'none' as the time if its gaps do not matter" * bool(gaps)
        remedy += ", or leave out or fill() the columns with missing values" * bool(missing)
        raise ArgumentError(
            f"a window takes {size:,} rows, but the longest unbroken stretch has {longest:,}"
            f"{f' ({causes})' * bool(causes)}; shorten the history or the horizon{remedy}"
        )
    if causes:
        log_notice(f"No window spans a break in the series ({causes}).")
    for each, own in zip(series, rows, strict=True):
        if not len(own):
            log_notice(f"{each.rows.origin} gives no window: it has no {size:,} unbroken rows.")
        elif not labelled and each.complete[own[-1] :].any():
            log_notice(
                f"There is no forecast from the end of {each.rows.origin}, as there is a break "
                f"within its last {size:,} rows."
            )
