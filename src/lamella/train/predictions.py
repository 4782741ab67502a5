"""A model's outputs as named columns in a file, joined back to the entries that they score."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lamella.compiler.planner import Planner
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.notices import abridged, log_notice
from lamella.core.overwriting import PREDICTIONS, check_not_read
from lamella.data import Dataset, entries, files, joining
from lamella.data.labels import label_values
from lamella.data.loading import load
from lamella.data.provenance import Location, is_location
from lamella.data.writing import output_location, write_marked
from lamella.nn import Folds, Model
from lamella.nn.interface import input_blocks
from lamella.parallel import world
from lamella.parallel.layout import Parallel
from lamella.train.step.checking import check_inputs_finite, locating_errors
from lamella.train.step.target_masks import target_masks

#: The key in a model's metadata for the columns that a regression was fitted to.
TARGET_NAMES = "target_names"

_FILES_SHOWN = 12


def write_predictions(
    target: Any,
    model: Model | Folds,
    data: Any,
    *,
    cut: str | None = None,
    keep: str | Sequence[str] = (),
    friend: bool = False,
    prefix: str | None = None,
    raw: bool = False,
    overwrite: bool = False,
    batch_size: int | None = None,
    device: str | None = None,
    parallel: Parallel | None = None,
) -> None:
    """Scores `data` batch by batch, and writes to any `target` that `lm.data.write` takes.

    `data` is a data set, or a source that is read with `cut`. `keep` lists columns, patterns and
    formulas, which are copied exactly from the source. With `friend`, there is a row for every
    entry, with NaN where that is no sample. `prefix` goes before the names of the scores.
    """
    if not isinstance(model, Model | Folds):
        raise ArgumentTypeError(f"give the target and then a model, got {type(model).__name__}")
    wanted: list[Any] = list(keep) if checks.is_sequence(keep) else [keep]
    if not all(isinstance(text, str) for text in (*wanted, prefix or "")):
        raise ArgumentTypeError(f"keep takes names and prefix text, got {keep!r} and {prefix!r}")
    friend, overwrite = checks.flag("friend", friend), checks.flag("overwrite", overwrite)
    if not isinstance(data, Dataset):
        source, data = data, load(data, model=model, label=False, cut=cut)
        if friend and files.are_paths(source):
            check_order_of_files(source, data)
    elif cut is not None:
        raise ArgumentError("a data set has been read already; give the cut to lm.data.load")
    if not len(data) and not friend:
        raise ArgumentError("there are no samples" + f" that pass the cut {cut!r}" * bool(cut))
    if friend and data.oversampled:
        raise ArgumentError("a friend has one row for each entry, but this data is oversampled")
    to_stream = hasattr(target, "write") or target == "-"
    path, tree = (None, None) if to_stream else output_location(target)
    if path is not None:
        read = (rows.source for rows in data.provenance if is_location(rows.source))
        check_data_is_kept(path, tree, list(read))
    settings = {"raw": raw, "batch_size": batch_size, "device": device, "parallel": parallel}
    results = _results(model, data, settings)
    if world.rank() == 0:
        # A .npy file is most useful as one plain array.
        named = path is None or path.suffix.lower() != ".npy" or bool(wanted)
        every = results if len(data) else [_no_results(model)]
        scores = (_columns(_models(model)[0], result, raw, named) for result in every)
        with closing(_blocks(data, scores, wanted, friend, prefix, tree is not None)) as blocks:
            write_marked(target, blocks, PREDICTIONS, overwrite, joined=bool(wanted))
    deque(results, maxlen=0)  # The other ranks only do their share.


def _blocks(
    data: Dataset,
    scores: Iterator[joining.Scores],
    wanted: list[str],
    friend: bool,
    prefix: str | None,
    to_root: bool,
) -> Generator[Mapping[str, Any]]:
    """What is written, from at least one batch of `scores`."""
    if not (wanted or friend):
        for batch in scores:
            yield {f"{prefix or ''}{name}": values for name, values in batch.items()}
        return
    first = data.provenance[0]
    if friend:
        scores = (joining.for_a_friend(x, of_objects=data.per is not None) for x in scores)
        if prefix is None and data.per is not None:
            prefix = f"{first.collection}_"
    with entries.opened(data.provenance, data.memory, None if friend else data.per) as found:
        kept, leading = found.columns(wanted), next(scores)
        # Beside its friend, a tree's own branch would hide a score of the same name.
        taken = {*kept, *(found.names() if friend else [joining.index_name(first)])}
        names = joining.score_names(leading, taken, prefix, for_cpp=friend and to_root)
        every = itertools.chain([leading], scores)
        batches = (dict(zip(names, batch.values(), strict=True)) for batch in every)
        yield from joining.joined(found, kept, batches, friend=friend)


def check_data_is_kept(path: Path, tree: str | None, read: Sequence[Location]) -> None:
    """A further tree changes nothing in a tree that is read by its name."""
    for file, part in read:
        if not (tree and part) or part.partition(";")[0].strip("/") == tree:
            advice = ", unless two different trees are named" if tree else ""
            check_not_read(path, f"the data{advice}", [file])


def check_order_of_files(source: Any, data: Dataset) -> None:
    """A friend lines up only with a chain of the same files in the same order."""
    if len(files.located(source)) != len(data.provenance):
        raise ArgumentError("a file is named twice, so a friend would not line up; name each once")
    for pattern in [source] if files.is_path(source) else source:
        paths = [path for path, _ in files.located(pattern)]
        if paths != sorted(paths, key=str):
            names = abridged([path.name for path in paths], _FILES_SHOWN)
            log_notice(
                "The friend follows the files in this order, which is not the alphabetical one "
                f"that a TChain gives to a pattern: {names}."
            )


def array_name(model: Model, raw: bool) -> str:
    return "probability" if model.output_activation and not raw else "output"


def _results(
    model: Model | Folds, data: Dataset, settings: dict[str, Any]
) -> Iterator[dict[str, Buffer]]:
    """By output. One of free length is as long as the longest sample, and NaN after its end."""
    if not len(data):
        return
    models = _models(model)
    # A fold's number is its own remainder, and so stands for the value that it comes from.
    by = model.numbers(data) if isinstance(model, Folds) else None
    first, graph, planner = models[0], models[0].graph, Planner()
    longest = _longest(data) if any(None in y.shape for y in graph.outputs) else 0
    dtypes = [values.dtype for values in _no_results(model).values()]
    start, size = 0, settings["batch_size"]
    for block, masks in input_blocks(first, data, size, data.feature_names, len(models)):
        inputs = first.checked_inputs(block)
        x = dict(zip(graph.input_names, inputs, strict=True))
        rows = start + np.arange(len(inputs[0]))
        start += len(rows)
        with locating_errors("", rows):
            check_inputs_finite(first, inputs)
        options = settings if by is None else settings | {"by": by[rows]}
        found = model.predict(x, mask=masks, **options)
        outputs = list(found.values()) if isinstance(found, dict) else [found]
        if longest:
            real = target_masks(first, planner, inputs, first.checked_masks(masks, inputs))
            pairs = zip(outputs, real, strict=True)
            outputs = [y if mask is None else _padded(y, mask, longest) for y, mask in pairs]
        # Of folds, only some may need float64.
        widened = (y.astype(np.result_type(y, t)) for y, t in zip(outputs, dtypes, strict=True))
        yield dict(zip(graph.output_names, widened, strict=True))


def _models(model: Model | Folds) -> list[Model]:
    return list(model) if isinstance(model, Folds) else [model]


def _no_results(model: Model | Folds) -> dict[str, Buffer]:
    """Those of no samples, in the types that all results get."""
    models = _models(model)
    graph = models[0].graph
    dtypes = map(np.result_type, *(each.output_dtypes() for each in models))
    return {
        name: np.empty((0, *(extent or 1 for extent in output.shape)), dtype)
        for name, output, dtype in zip(graph.output_names, graph.outputs, dtypes, strict=True)
    }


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


def _columns(model: Model, results: dict[str, Buffer], raw: bool, named: bool) -> dict[str, Buffer]:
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
    return {array_name(model, raw): values} | labels


def _target_names(model: Model) -> list[str] | None:
    """Those of the columns of a regression with one output."""
    names = (model.target_names or {}).get(model.graph.output_names[0], [])
    several = len(names) > 1 and not model.output_activation
    return names if several else model.metadata.get(TARGET_NAMES)


def _label_map(model: Model, probabilities: Buffer) -> dict[str, Buffer]:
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
