"""`lamella predict`."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Context, Option

from lamella import nn
from lamella.cli import construct, options, sources
from lamella.cli.metadata import TARGET_NAMES
from lamella.cli.models import load_model
from lamella.compiler.planner import Planner
from lamella.core.array_files import HDF5_SUFFIXES
from lamella.core.atomic import check_writable
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.overwriting import PREDICTIONS, Destination, check_not_read
from lamella.data import Dataset, files
from lamella.data.columns import read_rows
from lamella.data.labels import label_values
from lamella.data.writing import output_location, write_marked
from lamella.nn.interface import input_blocks
from lamella.parallel import world
from lamella.train.step.checking import check_inputs_finite, locating_errors
from lamella.train.step.target_masks import target_masks

_OVERWRITE = "--overwrite"


def predict(
    context: Context,
    model_file: options.ModelFile,
    data_file: Annotated[str, Argument(metavar="DATA", help=options.DATA_HELP)],
    output: Annotated[
        str | None,
        Option(
            "--output",
            "--out",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .parquet, .h5, .npy, .npz or .root file to write.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option(_OVERWRITE, help="Replace a table or an array that is no earlier prediction.")
    ] = False,
    raw: Annotated[bool, Option("--raw", help="Give logits, not probabilities.")] = False,
    features: options.Features = None,
    shapes: options.Shapes = None,
    cut: options.Cut = None,
    input_shape: options.InputShape = None,
    batch_size: options.BatchSize = None,
    memory: options.Memory = None,
    device: options.Device = None,
    spatial: options.Spatial = None,
    threads: options.Threads = None,
) -> None:
    """Write a model's outputs row by row, as CSV unless -o says otherwise."""
    options.use_machine(threads)
    model = load_model(model_file, input_shape)
    path, tree = (None, None) if output in (None, "-") else output_location(output)
    if path is not None:
        check_writable(path)
        check_not_read(path, "the model", [] if model_file.is_dir() else [model_file])
    if data_file == sources.DEMO:
        data = sources.demo_validation_data()
    else:
        section = options.data_section(data_file, context.params)
        if path is not None:
            _check_data_is_kept(path, tree, section.path)
        data = sources.read(section, model, labels=False)
    if not len(data):
        raise ArgumentError(f"{data_file} holds no samples")
    settings: dict[str, Any] = {"raw": raw, "batch_size": batch_size, "device": device or "cpu"}
    if layout := construct.make_layout(options.layout(spatial)):
        settings["parallel"] = layout
        if path is not None and path.suffix.lower() in HDF5_SUFFIXES and _has_cells(model, data):
            destination = Destination(path, PREDICTIONS, overwrite, _OVERWRITE)
            _write_in_parts(model, data, settings, destination)
            return
    # A .npy file is most useful as one plain array.
    named = path is None or path.suffix.lower() != ".npy"
    results = _results(model, data, settings)
    if world.rank() == 0:
        batches = (_columns(model, result, raw, named) for result in results)
        write_marked(output or "-", batches, PREDICTIONS, overwrite, _OVERWRITE)
    deque(results, maxlen=0)  # The other ranks only do their share.


def _check_data_is_kept(path: Path, tree: str | None, source: Any) -> None:
    """A further tree changes nothing in a tree that is read by its name."""
    for file, part in files.located(source):
        if not (tree and part) or part.partition(";")[0].strip("/") == tree:
            advice = ", unless two different trees are named" if tree else ""
            check_not_read(path, f"the data{advice}", [file])


def _has_cells(model: nn.Model, data: Dataset) -> bool:
    return data.mask is None and all(len(output.shape) > 1 for output in model.graph.outputs)


def _write_in_parts(
    model: nn.Model, data: Dataset, settings: dict[str, Any], out: Destination
) -> None:
    """No rank holds a whole sample, of the inputs or of the results."""
    graph = model.graph
    if len(graph.outputs) == 1:  # The file's array takes the name of the output.
        (last,), name = graph.output_names, _array_name(model, settings["raw"])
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


def _array_name(model: nn.Model, raw: bool) -> str:
    return "probability" if model.output_activation and not raw else "output"


def _results(
    model: nn.Model, data: Dataset, settings: dict[str, Any]
) -> Iterator[dict[str, Buffer]]:
    """By output. One of free length is as long as the longest sample, and NaN after its end."""
    graph, planner = model.graph, Planner()
    longest = _longest(data) if any(None in y.shape for y in graph.outputs) else 0
    start = 0
    # Loading has put the columns in the model's order, or --features has named others for them.
    for block, masks in input_blocks(model, data, settings["batch_size"]):
        inputs = model.checked_inputs(block)
        x = dict(zip(graph.input_names, inputs, strict=True))
        rows = start + np.arange(len(inputs[0]))
        start += len(rows)
        with locating_errors("", rows):
            check_inputs_finite(model, inputs)
        found = model.predict(x, mask=masks, **settings)
        results = found if isinstance(found, dict) else {graph.output_names[0]: found}
        if longest:
            real = target_masks(model, planner, inputs, model.checked_masks(masks, inputs))
            for (name, values), mask in zip(list(results.items()), real, strict=True):
                results[name] = values if mask is None else _padded(values, mask, longest)
        yield results


def _longest(data: Dataset) -> int:
    masks = data.mask.values() if isinstance(data.mask, dict) else [data.mask]
    return max((int(mask.shape[1]) for mask in masks if mask is not None), default=0)


def _padded(values: Buffer, mask: Buffer, length: int) -> Buffer:
    if values.shape[2] > length:
        raise ArgumentError("the model makes sequences longer; predict with it in Python")
    padded = np.full((*values.shape[:2], length, *values.shape[3:]), np.nan, values.dtype)
    rows, steps = np.nonzero(mask)
    padded[rows, :, steps] = values[rows, :, steps]
    return padded


def _columns(
    model: nn.Model, results: dict[str, Buffer], raw: bool, named: bool
) -> dict[str, Buffer]:
    """A column for each class or target, where the model knows their names."""
    if len(results) > 1:
        return results
    (values,) = results.values()
    names = model.class_names or _target_names(model) or ()
    probabilities = bool(model.output_activation) and not raw
    if named and values.ndim == 2:
        if len(names) == 2 and values.shape[1] == 1 and probabilities:
            values = np.concatenate([1 - values, values], axis=1)
        if len(set(names)) == values.shape[1]:
            return dict(zip(names, values.T, strict=True))
    labels = _label_map(model, values) if named and not raw else {}
    return {_array_name(model, raw): values} | labels


def _target_names(model: nn.Model) -> list[str] | None:
    """Those of the columns of a regression with one output."""
    names = (model.target_names or {}).get(model.graph.output_names[0], [])
    several = len(names) > 1 and not model.output_activation
    return names if several else model.metadata.get(TARGET_NAMES)


def _label_map(model: nn.Model, probabilities: Buffer) -> dict[str, Buffer]:
    """The likeliest label of each cell, if the classes are named by their values in a mask."""
    values, activation = label_values(model.class_names), model.output_activation
    if values is None or probabilities.ndim < 3:
        return {}
    if activation == "softmax" and probabilities.shape[1] == len(values):
        chosen, unknown = probabilities.argmax(axis=1), np.isnan(probabilities[:, 0])
    elif activation == "sigmoid" and len(values) == 2:
        each = probabilities[:, 0] if probabilities.shape[1] == 1 else probabilities
        chosen, unknown = (each > 0.5).astype(np.uint8), np.isnan(each)
    else:
        return {}
    labels = np.array(values, np.result_type(*map(np.min_scalar_type, values)))[chosen]
    # After its end, a sequence has no label.
    free = None in model.graph.outputs[0].shape
    return {"label": np.where(unknown, np.nan, labels) if free else labels}
