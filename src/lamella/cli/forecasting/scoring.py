"""`evaluate` and `predict` with a model that was trained on windows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lamella.cli import matching, options
from lamella.cli.config import Table
from lamella.core import frames
from lamella.core.array_files import HDF5_SUFFIXES
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.overwriting import PREDICTIONS
from lamella.data import files
from lamella.data.series.data_set import Windows
from lamella.data.series.loading import windows
from lamella.data.series.settings import Name, settings_of
from lamella.data.writing import output_location, write_marked
from lamella.nn import Model
from lamella.parallel import world
from lamella.train.predictions import check_data_is_kept

_NOT_FOR_SERIES = "classes shapes weight per constituents keep friend spatial"


def is_for(model: Model, time: str | None) -> bool:
    """`time` is the option, which other models do not take."""
    if settings_of(model) is None and time is not None:
        raise ArgumentError("--time is for a model that was trained with --history or --horizon")
    return settings_of(model) is not None


def read(model: Model, paths: Any, given: Table, *, labels: bool = True) -> Windows:
    """`given` are the command's parameters."""
    for name in (name for name in _NOT_FOR_SERIES.split() if given.get(name)):
        option = {"classes": "class", "shapes": "shape"}.get(name, name)
        raise ArgumentError(f"--{option} is not for a model that forecasts; leave it out")
    section = options.data_section(paths, given)
    trained = settings_of(model)
    assert trained is not None
    data = windows(
        section.path,
        features=_replacing(section.features, trained.features),
        label=_replacing(section.label, trained.labels) if labels else False,
        time=given.get("time"),
        cut=section.cut,
        model=model,
        memory=section.memory,
    )
    data.feature_names = data.label_names = None  # They are in the model's order, by any names.
    return data


def _replacing(given: Any, known: Sequence[Name]) -> Any:
    """With "c as a" put in the place of the model's a."""
    return (matching.replacing(given, {"": list(map(str, known))}) or {"": given})[""]


def predict(model: Model, paths: list[str], output: str | None, given: Table) -> None:
    """A row for each window and each step of its horizon."""
    path, tree = (None, None) if output in (None, "-") else output_location(output)
    if path is not None:
        check_data_is_kept(path, tree, files.located(paths))
    data = read(model, paths, given, labels=False)
    if world.rank() == 0:
        rows = _rows(model, data, given, _holds_dates(path))
        write_marked(output or "-", rows, PREDICTIONS, given["overwrite"])


def _holds_dates(path: Path | None) -> bool:
    return path is None or path.suffix.lower() not in (".root", *HDF5_SUFFIXES)


def _rows(model: Model, data: Windows, given: Table, dates: bool) -> Iterator[dict[str, Buffer]]:
    settings = data.settings
    # All batches need the same type, which holds the first and the last times of each series.
    ends = np.cumsum([len(rows) for rows in data.provenance])
    dtype = data.times_of(np.unique(np.r_[ends - 1, ends[:-1], 0].clip(0, len(data) - 1))).dtype
    origins = np.array([rows.origin for rows in data.provenance])
    which = np.repeat(np.arange(len(origins)), list(map(len, data.provenance)))
    time = settings.time_name
    names = [x if isinstance(x, str) else f"column_{x}" for x in settings.labels]
    names = [f"{given['prefix'] or ''}{name}" for name in names]
    if taken := {"file", "ahead", time} & set(names):
        raise ArgumentError(
            f"{taken.pop()!r} would name two columns; give the forecasts a --prefix"
        )
    settings_of_call = {key: given[key] for key in ("batch_size", "device")}
    for batch in data.in_pieces():
        found = np.asarray(model.predict(batch.x, **settings_of_call))
        forecasts = found.reshape(len(batch), len(names), settings.horizon).swapaxes(0, 1)
        times = data.times_of(np.asarray(batch.rows)).astype(dtype).ravel()
        if dtype.kind == "M" and not dates:
            times = frames.seconds(times)
        of_file = {"file": np.repeat(origins[which[batch.rows]], settings.horizon)}
        yield (
            (of_file if len(origins) > 1 else {})
            | {time: times}
            | {"ahead": np.tile(np.arange(1, settings.horizon + 1), len(batch))}
            | {name: values.ravel() for name, values in zip(names, forecasts, strict=True)}
        )
