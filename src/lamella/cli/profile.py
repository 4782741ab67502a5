"""`lamella profile`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from lamella.cli import options
from lamella.cli.job import prepare
from lamella.cli.models import load_model
from lamella.core.errors import ArgumentError
from lamella.train.profiling import Profile
from lamella.train.trainer import Trainer

_BATCH_SIZE = 32


def profile(
    source: Annotated[
        str, Argument(metavar="CONFIG_OR_MODEL", help="A TOML file, 'demo', or a model file.")
    ],
    data: options.TrainingData = None,
    batch_size: options.BatchSize = None,
    threads: options.Threads = None,
    seconds: Annotated[float, Option(min=0, metavar="S", help="How long to measure for.")] = 2,
) -> None:
    """Show each layer's time, algorithm and memory in a training step."""
    options.use_threads(threads)
    if source == "demo" or Path(source).suffix.lower() == ".toml":
        job = prepare(source, path=data, batch_size=batch_size)
        first = next(iter(job.training.batches(job.config.train.batch_size)))
        print(job.trainer.profile(first, seconds=seconds))
    elif data is not None:
        raise ArgumentError("a model file is profiled on random numbers; --data goes with a config")
    else:
        print(_on_random_numbers(Path(source), batch_size or _BATCH_SIZE, seconds))


def _on_random_numbers(path: Path, batch_size: int, seconds: float) -> Profile:
    model = load_model(path)
    graph, generator = model.graph, np.random.default_rng(0)
    if any(None in item.data_shape for item in graph.inputs):
        raise ArgumentError(f"{path} has an input of free length; profile its config, with data")

    def noise(shape: tuple[int | None, ...]) -> np.ndarray:
        return generator.standard_normal((batch_size, *(n or 0 for n in shape)), np.float32)

    x = {name: noise(s.data_shape) for name, s in zip(graph.input_names, graph.inputs, strict=True)}
    y = {name: noise(s.shape) for name, s in zip(graph.output_names, graph.outputs, strict=True)}
    return Trainer(model, "mse").profile(x, y, seconds=seconds)
