"""`lamella predict`."""

import csv
import io
import math
import sys
from pathlib import Path
from typing import Annotated, TextIO

import numpy as np
from typer import Option

from lamella.cli import options, sources
from lamella.cli.models import load_model
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.core.errors import ArgumentError
from lamella.data.loading import features_named, load_inputs
from lamella.formats.atomic import replacing
from lamella.train.samples import check_finite, with_channel_axes

_SUFFIXES = (".csv", ".npy", ".npz")
_ROWS_AT_ONCE = 4096


def predict(
    model_file: options.ModelFile,
    data_file: options.DataFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv, .npy or .npz file to write."),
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
        _check_output(output, Path(data_file), len(graph.outputs))
    if data_file == sources.DEMO:
        data = sources.demo_validation_data()
    else:
        names = options.feature_names(features) or features_named(data_file, graph.input_names)
        data = load_inputs(data_file, names)
    inputs = model.checked_inputs(with_channel_axes(model, sources.shaped_for(model, data).x))
    x = dict(zip(graph.input_names, inputs, strict=True))
    for name, values in x.items():
        check_finite(f"input {name!r}", values, model.dtype)

    results = model.predict(x, raw=raw, batch_size=batch_size)
    if not isinstance(results, dict):
        results = {"probability" if model.output_activation and not raw else "output": results}
    if output is None:
        _write_csv(sys.stdout, results)
    else:
        _write_file(output, results)


def _check_output(output: Path, data: Path, outputs: int) -> None:
    if output.suffix.lower() not in _SUFFIXES:
        raise ArgumentError(f"cannot write {output}: the name must end in {', '.join(_SUFFIXES)}")
    if output.suffix.lower() == ".npy" and outputs > 1:
        raise ArgumentError(f"a .npy file cannot hold the model's {outputs} outputs; use .npz")
    if output.exists() and data.exists() and output.samefile(data):
        raise ArgumentError(f"writing to {output} would destroy the data; choose another name")


def _write_file(path: Path, results: dict[str, Buffer]) -> None:
    with replacing(path) as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, next(iter(results.values())))
        elif path.suffix.lower() == ".npz":
            np.savez(stream, allow_pickle=False, **results)
        else:
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            _write_csv(text, results)
            text.detach()  # Flushes, and leaves the stream open.


def _write_csv(stream: TextIO, results: dict[str, Buffer]) -> None:
    csv.writer(stream, lineterminator="\n").writerow(
        "_".join([name, *map(str, index)]) if math.prod(values.shape[1:]) > 1 else name
        for name, values in results.items()
        for index in np.ndindex(values.shape[1:])
    )
    tables = [item.reshape(len(item), math.prod(item.shape[1:])) for item in results.values()]
    # Enough digits to read back the same bits.
    digits = "%.9g" if all(table.dtype == FLOAT32 for table in tables) else "%.17g"
    for start in range(0, len(tables[0]), _ROWS_AT_ONCE):
        rows = np.hstack([table[start : start + _ROWS_AT_ONCE] for table in tables])
        np.savetxt(stream, rows, digits, ",")
