"""From a config to a model, its trainer and its data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from lamella.cli import construct, sources
from lamella.cli.config import Config, read_config
from lamella.core import random
from lamella.data import Dataset
from lamella.train.trainer import Trainer

_DEMO_CONFIG = Path(__file__).with_name("demo.toml")


@dataclass(frozen=True)
class Job:
    config: Config
    trainer: Trainer
    training: Dataset
    validation: Dataset | None
    simulated: bool


def prepare(source: str, **overrides: Any) -> Job:
    """`source` is a config's path, or "demo". `overrides` are keys of [data] and [train]."""
    config = read_config(_DEMO_CONFIG if source == sources.DEMO else Path(source))
    given = {key: value for key, value in overrides.items() if value is not None}
    for_data = {key: given.pop(key) for key in config.data.__struct_fields__ if key in given}
    config = replace(config, data=replace(config.data, **for_data))
    config = replace(config, train=replace(config.train, **given))

    # These come before the data, so that a slip in the config does not wait for a large file.
    random.seed(config.train.seed)
    layers = construct.make_layers(config.model)
    optimizer = construct.make_optimizer(config.optimizer)

    validation: Dataset | None
    simulated = source == sources.DEMO and not for_data
    if simulated:
        training, validation = sources.demo_training_data(), sources.demo_validation_data()
    else:
        training, validation = sources.configured_data(config.data, config.train.seed)
    assert isinstance(training.x, np.ndarray)
    model = construct.make_model(config.model, layers, training.x.shape[1:], _input_name(config))
    return Job(
        config,
        Trainer(model, config.train.loss, optimizer, precision=config.train.precision),
        sources.shaped_for(model, training),
        validation and sources.shaped_for(model, validation),
        simulated,
    )


def _input_name(config: Config) -> str | None:
    """An input that is named after its array lets `predict` find that array by itself."""
    features = config.data.features
    names = [features] if isinstance(features, str) else features or []
    return names[0] if len(names) == 1 and "." not in names[0] else None
