"""`lamella predict`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Context, Option

from lamella import nn
from lamella.cli import construct, options, segmenting, sources
from lamella.cli.forecasting import scoring as forecasting
from lamella.cli.models import load_scorer, one_model
from lamella.core.array_files import HDF5_SUFFIXES
from lamella.core.atomic import check_writable
from lamella.core.errors import ArgumentError
from lamella.core.overwriting import PREDICTIONS, Destination, check_not_read
from lamella.data import Dataset, files
from lamella.data.columns import read_rows
from lamella.data.formulas import patterns
from lamella.data.scans.datasets import are_samples
from lamella.data.writing import output_location
from lamella.segmentation.plan import has_plan
from lamella.train.predictions import (
    array_name,
    check_data_is_kept,
    check_order_of_files,
    write_predictions,
)

_OVERWRITE = "--overwrite"


def predict(
    context: Context,
    model_file: options.ModelFile,
    data_files: Annotated[list[str], Argument(metavar="DATA...", help=options.DATA_HELP)],
    output: Annotated[
        str | None,
        Option(
            "--output",
            "--out",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .parquet, .h5, .npy, .npz or .root file; for scans, a folder.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Columns to copy beside the scores: run,event,'Jet_*'."),
    ] = None,
    friend: Annotated[
        bool,
        Option(
            "--friend",
            help="Write a row for every entry, with NaN where the cut fails, as a friend tree has.",
        ),
    ] = False,
    prefix: Annotated[
        str | None, Option(metavar="TEXT", help="Goes before the names of the scores.")
    ] = None,
    fold_by: options.OtherFoldBy = None,
    time: options.Time = None,
    overwrite: Annotated[
        bool, Option(_OVERWRITE, help="Replace a table or an array that is no earlier prediction.")
    ] = False,
    raw: Annotated[bool, Option("--raw", help="Give logits, not probabilities.")] = False,
    features: options.Features = None,
    shapes: options.Shapes = None,
    cut: options.Cut = None,
    per: options.Per = None,
    constituents: options.Constituents = None,
    input_shape: options.InputShape = None,
    batch_size: options.BatchSize = None,
    memory: options.Memory = None,
    device: options.Device = None,
    spatial: options.Spatial = None,
    threads: options.Threads = None,
) -> None:
    """Write a model's outputs row by row, as CSV unless -o says otherwise, or label maps."""
    options.use_machine(threads)
    model = load_scorer(model_file, input_shape, fold_by)
    if isinstance(model, nn.Model) and has_plan(model):
        segmenting.predict(model, data_files, output, context.params)
        return
    path, tree = (None, None) if output in (None, "-") else output_location(output)
    if path is not None:
        check_writable(path)
        check_not_read(path, "the model", [] if model_file.is_dir() else [model_file])
    if isinstance(model, nn.Model) and forecasting.is_for(model, time):
        forecasting.predict(model, data_files, output, context.params)
        return
    if data_files == [sources.DEMO]:
        data = sources.demo_validation_data()
    else:
        section = options.data_section(
            data_files if data_files[1:] else data_files[0], context.params
        )
        if path is not None:
            check_data_is_kept(path, tree, files.located(section.path))
        data = sources.read(section, one_model(model), labels=False)
        if friend:
            check_order_of_files(section.path, data)
    if not len(data) and not friend:
        empty = f"{', '.join(data_files)} holds no samples"
        raise ArgumentError(f"no sample passes the cut {cut!r}" if cut else empty)
    kept = [name for item in keep or () for name in patterns.split(item)]
    if not kept and not friend and are_samples(data_files, False, True) and _is_table(path):
        kept = ["file"]  # The order of a folder's files is not plain to see.
    settings: dict[str, Any] = {"raw": raw, "batch_size": batch_size, "device": device or "cpu"}
    if layout := construct.make_layout(options.layout(spatial)):
        settings["parallel"] = layout
        plain = path and path.suffix.lower() in HDF5_SUFFIXES and not (kept or friend or prefix)
        if path and plain and isinstance(model, nn.Model) and _has_cells(model, data):
            destination = Destination(path, PREDICTIONS, overwrite, _OVERWRITE)
            _write_in_parts(model, data, settings, destination)
            return
    settings |= {"keep": kept, "friend": friend, "prefix": prefix, "overwrite": overwrite}
    write_predictions(output or "-", model, data, **settings)


def _is_table(path: Path | None) -> bool:
    return path is None or path.suffix.lower() != ".npy"


def _has_cells(model: nn.Model, data: Dataset) -> bool:
    return data.mask is None and all(len(output.shape) > 1 for output in model.graph.outputs)


def _write_in_parts(
    model: nn.Model, data: Dataset, settings: dict[str, Any], out: Destination
) -> None:
    """No rank holds a whole sample, of the inputs or of the results."""
    graph = model.graph
    if len(graph.outputs) == 1:  # The file's array takes the name of the output.
        (last,), name = graph.output_names, array_name(model, settings["raw"])
        activation = model.activation_names()[0]
        model = model if last == name else model.insert(nn.Identity(name=name), after=last)
        model.output_activation = activation
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    given = data.x if isinstance(data.x, dict) else {graph.input_names[0]: data.x}
    x = {name: _BoxReader(values, inputs.get(name)) for name, values in given.items()}
    model.predict(x, out=out, **settings)


class _BoxReader:
    """An input that is sliced as an HDF5 data set is, with the channel axis that files omit."""

    #: With `shape` and `dtype`, this is how `on_disk` knows it.
    chunks = None

    def __init__(self, values: Any, wanted: nn.Input | None) -> None:
        self._values, self._added = values, None
        self.shape, self.dtype, self.size = values.shape, values.dtype, math.prod(values.shape)
        if wanted is not None and wanted.shape[0] == 1 and len(values.shape) == len(wanted.shape):
            self._added = len(values.shape) if wanted.channels_last else 1
            self.shape = (*values.shape[: self._added], 1, *values.shape[self._added :])

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: tuple[slice, ...]) -> Any:
        rows, *box = (item for axis, item in enumerate(key) if axis != self._added)
        part = read_rows(self._values, rows.start, rows.stop, tuple(box))
        if self._added is None:
            return part
        return np.expand_dims(part, self._added)[(slice(None),) * self._added + (key[self._added],)]
