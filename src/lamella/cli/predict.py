"""`lamella predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lamella.cli import options, sources
from lamella.cli.models import load_model
from lamella.core.errors import ArgumentError
from lamella.data import load, write
from lamella.data.writing import output_path
from lamella.train.samples import check_finite, with_channel_axes


def predict(
    model_file: options.ModelFile,
    data_file: options.DataFile,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="A file to write; its suffix sets the format."
        ),
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Give logits, not probabilities.")] = False,
    features: options.Features = None,
    batch_size: options.BatchSize = None,
    threads: options.Threads = None,
) -> None:
    """Write a model's outputs, as CSV unless -o says otherwise."""
    options.use_threads(threads)
    model = load_model(model_file)
    graph = model.graph
    if output is not None:
        _check_output(output_path(output), Path(data_file))
    if data_file == sources.DEMO:
        data = sources.demo_validation_data()
    else:
        data = load(data_file, features=options.feature_names(features), label=False, model=model)
    inputs = model.checked_inputs(with_channel_axes(model, sources.shaped_for(model, data).x))
    x = dict(zip(graph.input_names, inputs, strict=True))
    for name, values in x.items():
        check_finite(f"input {name!r}", values, model.dtype)

    results = model.predict(x, raw=raw, batch_size=batch_size)
    if not isinstance(results, dict):
        results = {"probability" if model.output_activation and not raw else "output": results}
    write(output or "-", results)


def _check_output(output: Path, data: Path) -> None:
    if output.exists() and data.exists() and output.samefile(data):
        raise ArgumentError(f"writing to {output} would destroy the data; choose another name")
