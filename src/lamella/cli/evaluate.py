"""`lamella evaluate`."""

import json
import math
from typing import Annotated

from typer import Option

from lamella.cli import options, sources
from lamella.cli.models import load_model
from lamella.core.errors import ArgumentError
from lamella.data import load
from lamella.primitives.loss import BINARY_CROSS_ENTROPY, CROSS_ENTROPY, MSE
from lamella.train.trainer import Trainer

_LOSS_FOR_ACTIVATION = {"softmax": CROSS_ENTROPY, "sigmoid": BINARY_CROSS_ENTROPY, None: MSE}


def evaluate(
    model_file: options.ModelFile,
    data_file: options.DataFile,
    features: options.Features = None,
    label: options.Label = None,
    weight: options.Weight = None,
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help="By default, the one that suits the model's output."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    batch_size: options.BatchSize = None,
    threads: options.Threads = None,
) -> None:
    """Print a model's loss and accuracy on labelled data."""
    options.use_threads(threads)
    model = load_model(model_file)
    if len(model.graph.outputs) > 1:
        raise ArgumentError("a model with several outputs is evaluated in Python, by its Trainer")
    trainer = Trainer(model, loss or _LOSS_FOR_ACTIVATION[model._activations()[0]])
    if data_file == sources.DEMO:
        data = sources.demo_validation_data()
    else:
        names = options.feature_names(features)
        data = load(data_file, features=names, label=label, weight=weight, model=model)
    data = sources.shaped_for(model, sources.labelled(data, data_file).with_unit_weights())
    metrics = {"samples": len(data), **trainer.evaluate(data, batch_size=batch_size)}
    if as_json:
        print(
            json.dumps({k: value if math.isfinite(value) else None for k, value in metrics.items()})
        )
    else:
        for name, value in metrics.items():
            print(f"{name:<10}{value if isinstance(value, int) else format(value, '.6g')}")
