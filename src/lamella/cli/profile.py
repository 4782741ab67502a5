"""`lamella profile`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from lamella import nn
from lamella.cli import options, running, segmenting, sources
from lamella.cli.forecasting import training as forecasting
from lamella.cli.job import Job, configured, is_config, prepare
from lamella.cli.models import load_model
from lamella.core.errors import ArgumentError
from lamella.core.notices import show
from lamella.train.profiling import Profile
from lamella.train.source import Source
from lamella.train.trainer import Trainer

_BATCH_SIZE = 32


def profile(
    source: Annotated[
        str, Argument(metavar="CONFIG_OR_MODEL", help="A .toml file, 'demo', or a model file.")
    ],
    data: options.TrainingData = None,
    batch_size: options.BatchSize = None,
    input_shape: options.InputShape = None,
    length: Annotated[
        int, Option(min=1, metavar="N", help="For the axes that a model file leaves free.")
    ] = 64,
    device: options.Device = None,
    threads: options.Threads = None,
    seconds: Annotated[float, Option(min=0, metavar="S", help="How long to measure for.")] = 2,
) -> None:
    """Show each layer's time, algorithm and memory in a training step."""
    options.use_machine(threads)
    if is_config(source):
        settings = {"batch_size": batch_size, "device": device}
        config = configured(source, options.data_settings(data, {}), settings)
        if config.forecast is not None:
            show(_on_its_data(forecasting.prepare(config), seconds))
            return
        if segmenting.is_wanted(config):
            _, job, trainer = segmenting.prepare(config, Path(source).parent)
            batch = next(job.patches("training").batches(job.plan.batch_size or 1))
            show(trainer.profile(batch, seconds=seconds))
            return
        show(_on_its_data(prepare(config, demo=source == sources.DEMO), seconds))
    elif data is not None:
        raise ArgumentError("a model file is profiled on random numbers; --data goes with a config")
    else:
        trainer = Trainer(load_model(Path(source), input_shape), "mse", device=device or "cpu")
        x = _random_inputs(trainer.model, batch_size or _BATCH_SIZE, length)
        show(trainer.profile(x, trainer.model.predict(x, raw=True), seconds=seconds))


def _on_its_data(job: Job, seconds: float) -> Profile:
    trainer = running.trainer_for(job, job.phases[0])
    Source.of(trainer.stepper, job.splits.prepared).fit_transforms()
    batch = next(job.splits.prepared.batches(job.phases[0].batch_size))
    return trainer.profile(batch, seconds=seconds)


def _random_inputs(model: nn.Model, count: int, length: int) -> dict[str, Any]:
    graph, generator = model.graph, np.random.default_rng(0)
    # Zero is an index that every embedding has.
    scale = not any(isinstance(layer, nn.Embedding) for _, layer in model.walk())
    inputs = {}
    for name, x in zip(graph.input_names, graph.inputs, strict=True):
        shape = (count, *(n or length for n in x.usual_shape))
        # Integers may be a mask as well as ids, and ones hide nothing.
        inputs[name] = np.ones(shape, x.dtype) if x.dtype else scale * generator.random(shape, "f")
    return inputs
