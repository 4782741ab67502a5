"""From a config with [forecast] to a job."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from lamella import nn
from lamella.cli import construct, model_building, overlap, sources
from lamella.cli.config import Config, Count, DataSection, ModelSection, TrainSection, check_keys
from lamella.cli.forecasting.net import forecaster
from lamella.cli.job import Job, Phase, check, model_to_start_from
from lamella.cli.metadata import LOSS
from lamella.core import random
from lamella.core.errors import ArgumentError
from lamella.data.series.data_set import Windows
from lamella.data.series.loading import windows
from lamella.data.series.settings import settings_of
from lamella.data.series.times import is_same_rate
from lamella.primitives.loss import MSE

#: The keys of [data] that a series has.
_OF_SERIES = ("path", "train", "features", "label", "cut", "memory", "validation", "test")
_VALIDATION, _LEAST_HISTORY = 0.2, 32
_OPTIMIZER = {"type": "AdamW", "lr": 0.001, "weight_decay": 0.01}


class _Section(Struct, omit_defaults=True):
    history: Count | None = None
    horizon: Count | None = None
    stride: Count | None = None
    time: str | int | None = None


def prepare(config: Config) -> Job:
    _check(config)
    start, section = model_to_start_from(config.model), sources.located(config.data)
    section, given = overlap.separated(section), _section(config)
    trained = start if start is not None and settings_of(start) else None
    if given.history is None and trained is None:
        given.history = max(2 * (given.horizon or 1), _LEAST_HISTORY)
    columns: dict[str, Any] = {"features": section.features, "label": section.label}
    reading: dict[str, Any] = {"cut": section.cut, "memory": section.memory}
    data = windows(section.path, **asdict(given), **columns, **reading, model=trained)
    found = data.settings
    time = "none" if found.time is None else found.time
    given = _Section(found.history, found.horizon, found.stride, time)
    if section.validation is None:
        section = replace(section, validation=_VALIDATION)
    held = {
        part: windows(
            paths, **asdict(given), features=found.features, label=found.labels, **reading
        )
        for part in ("validation", "test")
        if (paths := getattr(section, part)) and not isinstance(paths, float)
    }
    for part, other in held.items():
        if found.step and not is_same_rate(found.step, other.settings.step or found.step):
            raise ArgumentError(f"the {part} data has another rate than the training data")
    overlap.check_disjoint({"training": data} | held)
    for part in ("test", "validation"):
        if isinstance(share := getattr(section, part), float) and share:
            data, held[part] = data.split(1 - share)

    random.seed(config.train.seed or 0)
    model = _model(config.model, start, data)
    own = {key: value for key, value in asdict(config.train).items() if value is not None}
    train = TrainSection(**_schedule(len(data), "validation" in held) | own)
    assert train.loss and train.epochs and train.batch_size
    model.metadata[LOSS] = train.loss
    optimizer = config.optimizer or _OPTIMIZER
    callbacks = construct.make_callbacks(train.callbacks or [])
    phase = Phase(
        construct.make_optimizer(optimizer, model), train.epochs, train.batch_size, callbacks
    )
    chosen = msgspec.to_builtins(given)
    config = replace(config, data=section, forecast=chosen, optimizer=optimizer, train=train)
    splits = sources.Splits(data, data, held.get("validation"), held.get("test"))
    findings = _in_words(data, {"training": data} | dict(sorted(held.items(), reverse=True)))
    return Job(config, model, construct.make_loss(train.loss), [phase], splits, findings)


def _section(config: Config) -> _Section:
    check_keys(config.forecast or {}, _Section.__struct_fields__, "[forecast]")
    try:
        return msgspec.convert(config.forecast or {}, _Section)
    except msgspec.ValidationError as error:
        raise ArgumentError(f"[forecast]: {str(error).replace('`$.', '`')}") from None


def _check(config: Config) -> None:
    defaults = asdict(DataSection())
    for key, value in asdict(config.data).items():
        if key not in _OF_SERIES and value != defaults[key]:
            later = "; a later period is held out with --test 0.2" * key.startswith("fold")
            raise ArgumentError(f"`{key}` is for rows of samples, and not for a forecast{later}")
        if isinstance(value, dict):
            raise ArgumentError(f"for a forecast, `{key}` is a plain list, with no NAME=")
    if config.tmva is not None or config.segmentation is not None:
        raise ArgumentError("a forecast takes neither [tmva] nor the choices for scans")
    check(config)


def _model(section: ModelSection, start: nn.Model | None, data: Windows) -> nn.Model:
    if start is None and not section.layers:
        return forecaster(data)
    shape: Any = data.shapes
    inputs = start or [nn.Input(shape, kind="sequence", name=model_building.INPUT)]
    return model_building.make_model(section, inputs, data.feature_names)


def _schedule(count: int, validated: bool) -> dict[str, Any]:
    batch_size = 2 ** min(max((count // 32).bit_length() - 1, 3), 8)
    # Short epochs are noisy, and so need more patience.
    patience = min(max(round(200 * batch_size / count), 2), 10)
    callbacks = [
        {"type": "ReduceOnPlateau", "factor": 0.3, "patience": patience},
        {"type": "EarlyStopping", "patience": 2 * patience + 1},
        {"type": "KeepBest"},
    ]
    return {
        "loss": MSE,
        "metrics": ["mae", "r2"],
        "epochs": 100 if validated else 20,
        "batch_size": batch_size,
        "callbacks": callbacks if validated else [],
    }


def _in_words(data: Windows, parts: dict[str, Windows]) -> list[str]:
    settings = data.settings
    labels = ", ".join(map(str, settings.labels))
    lines = [
        f"The task is a forecast of {labels}, from a history of {settings.history} rows to a "
        f"horizon of {settings.horizon}.",
        "There is no column of times, so the rows are taken to be in order; --time names one."
        if settings.time is None
        else f"The time is {settings.time!r}.",
    ]
    for name, part in parts.items():
        first, last = part.period()
        rows = "row " * (settings.time is None)
        lines.append(f"The {name} targets are from {rows}{first} to {last}.")
    return lines
