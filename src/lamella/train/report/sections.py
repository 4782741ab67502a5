"""The report's sections, and the passes over the data that they need."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from lamella.core import checks
from lamella.core.atomic import write_atomically
from lamella.core.errors import LamellaError, StateError
from lamella.core.notices import abridged
from lamella.core.overwriting import check_replaceable, starting_with
from lamella.core.paths import PathLike, as_path
from lamella.core.random import keys_kept
from lamella.data import Dataset
from lamella.nn import Folds, Model
from lamella.nn.interface import svg
from lamella.train.metrics.metric import ratio
from lamella.train.profiling import Profile
from lamella.train.report import forecasts, importance, learning, outputs, page, plots
from lamella.train.report.findings import Classified, Findings
from lamella.train.report.outputs import Record
from lamella.train.report.scores import MOST_CHANNELS
from lamella.train.source import Source, as_arguments
from lamella.train.step.stepper import Stepper

_PROFILE_SECONDS = 0.3
#: Of more layers than this, the slowest are drawn.
_LAYERS = 30
_FEATURES = 20
_NO_LOSS = (
    "A loss of 0 or less is no perfect fit here: the errors on samples of negative weight cancel "
    "those on the others. Go by data that was not trained on, and enough of it."
)
_BASELINE = "majority_baseline is the accuracy of guessing the commonest class."
_BALANCED = (
    " The model was trained on balanced classes, so where they are not, its accuracy may be below "
    "that. Go by the ROC area."
)
_IMPORTANCE = (
    "How far the {0.score_name} of {0.score:.4f} falls when a feature is shuffled between "
    "{0.samples:,} samples of the {1} data, with the standard error. It tells what this model "
    "relies on: features that carry the same information hide each other."
)
_GROUPED = " There are too many features to try each, so the less important ones are in groups."
_SOME = f" The score is the mean over {MOST_CHANNELS} of the classes or targets."
_NOT_HELD_OUT = " On training data, a feature also counts for the noise that was learnt from it."


class TrainerLike(Protocol):
    """What the report needs of a Trainer, whose `fit` in turn writes reports."""

    stepper: Stepper
    folds: Folds | None

    def evaluate(self, x: Any, *, metrics: Any) -> Record: ...

    def profile(self, x: Any, *, seconds: float) -> Profile: ...


def write_report(
    path: PathLike,
    trainer: TrainerLike,
    history: Sequence[Record] | None,
    train: Any,
    test: Any = None,
    *,
    title: str = "Training report",
    batch_size: int = 32,
) -> None:
    """Evaluates the model on both sets and writes what it finds. Nothing is trained.

    `train` and `test` are each a data set or (x, y), to which weights and a mask may be added.
    The layers are timed on `batch_size` samples.
    """
    plots.load_matplotlib()
    if trainer.folds is not None:
        raise StateError("this report is on one model; write one for each fold, as for folds[0]")
    target, batch_size = as_path(path), checks.integer("batch_size", batch_size, 1)
    is_report = starting_with(page.START.encode())
    stepper = trainer.stepper
    stepper.comm.on_leader(lambda: check_replaceable(target, "a report", is_report))
    given = {"training": train} | ({} if test is None else {"test": test})
    sources = {
        side: Source.of(stepper, *as_arguments(stepper, item, f"the {side} data must be"))
        for side, item in given.items()
    }
    data = {side: source.data for side, source in sources.items()}
    model, history = stepper.model, history or []
    findings = Findings(model.class_names or data["training"].classes)
    results = {}
    for side, item in data.items():
        with keys_kept():
            results[side] = trainer.evaluate(item, metrics=[findings])
    forecast = forecasts.section(model, data, results)
    if not stepper.comm.leads:
        return
    parts = [
        *_summary(stepper, history, data, results),
        *_learning(history, _baselines(model, data["training"], results)),
        *(forecast or outputs.predictions(model, data["training"], results)),
    ]
    if test is None:
        parts.append(page.text("p", "Without test data, overtraining cannot be seen."))
    side = "training" if test is None else "test"
    parts += _importance(sources[side], side, results)
    net = [page.text("h2", "The net"), page.block([svg(model)], "net")]
    timing = _timing(trainer, data["training"], batch_size)
    parts.append(page.block([page.block(net), page.block(timing)], "columns"))
    write_atomically(target, page.document(str(title), parts).encode(errors="replace"))


def _summary(
    stepper: Stepper,
    history: Sequence[Record],
    data: Mapping[str, Dataset],
    results: Mapping[str, Record],
) -> Iterator[str]:
    rows: dict[str, dict[str, Any]] = {"samples": {side: len(data[side]) for side in data}}
    prefixes = [outputs.prefix_of(stepper.model, x) for x in stepper.model.graph.output_names]
    for side, result in results.items():
        rows.setdefault("loss", {})[side] = result["loss"]
        for prefix in prefixes:
            rows.setdefault(f"{prefix}loss", {})[side] = result[f"{prefix}loss"]
            found = result[f"{prefix}findings"]
            for name, value in found.figures().items() if hasattr(found, "figures") else ():
                rows.setdefault(prefix + name, {})[side] = value
    scores = [[name, *(row.get(side, "") for side in data)] for name, row in rows.items()]
    settings: list[list[Any]] = [
        ["loss", ", ".join(map(repr, stepper.objectives))],
        ["optimizer", repr(stepper.optimizer)],
        ["epochs", len(history)],
        ["parameters", sum(parameter.size for parameter in stepper.model.parameters())],
    ]
    for name, features in (stepper.model.feature_names or {}).items():
        heading = f"features of {name}" if len(stepper.model.graph.inputs) > 1 else "features"
        settings.append([heading, abridged(features, _FEATURES)])
    cancels = any(
        result["loss"] <= 0 and data[side].weights is not None and data[side].weights.min() < 0
        for side, result in results.items()
    )
    notes = [page.text("p", _NO_LOSS)] if cancels else []
    if any(name.endswith("majority_baseline") for name in rows):
        balanced = outputs.is_balanced(stepper.model, data["training"])
        notes.append(page.text("p", _BASELINE + _BALANCED * balanced))
    halves = [
        [page.text("h2", "Results"), page.table(["", *data], scores), *notes],
        [page.text("h2", "The run"), page.block([page.table([], settings)], "settings")],
    ]
    yield page.block(map(page.block, halves), "columns")


def _baselines(model: Model, training: Dataset, results: Mapping[str, Record]) -> dict[str, float]:
    """For each accuracy that the history may have, with the classes as the loss has seen them."""
    baselines = {}
    for name in model.graph.output_names:
        if isinstance(found := outputs.findings_of(model, name, results)["training"], Classified):
            shares = outputs.balanced_shares(model, name, training, found)
            own = found.scores["majority_baseline"].result()
            key = f"{outputs.prefix_of(model, name)}accuracy"
            baselines[key] = own if shares is None else ratio(shares.max(), shares.sum())
    return baselines


def _learning(history: Sequence[Record], baselines: Mapping[str, float]) -> Iterator[str]:
    if curves := learning.curves(history, baselines):
        yield page.text("h2", "Learning curves")
        yield page.block(curves, "plots")


def _importance(source: Source, side: str, results: Mapping[str, Record]) -> Iterator[str]:
    model = source.stepper.model
    names = model.graph.output_names
    found = [outputs.findings_of(model, name, results)[side] for name in names]
    if not (tasks := {slot: isinstance(x, Classified) for slot, x in enumerate(found) if x}):
        return
    yield page.text("h2", "Feature importance")
    try:
        measured = importance.measure(source, tasks)
    except LamellaError as error:  # A layer may also refuse values that never come together.
        yield page.text("p", f"Not measured: {error}.")
        return
    for slot, each in measured.items():
        if len(names) > 1:
            yield page.text("h3", f"For the output {names[slot]}")
        note = _IMPORTANCE.format(each, side) + _GROUPED * each.grouped + _SOME * each.partial
        yield page.text("p", note + _NOT_HELD_OUT * (side == "training"))
        rows = [[name, _fixed(fall), _fixed(error)] for name, fall, error in each.features]
        table = page.table(("feature", f"fall in {each.score_name}", "error"), rows)
        plot = plots.importance(each.features[:_FEATURES], each.score_name)
        yield page.block([page.block([plot]), page.block([table], "long")], "columns")


def _fixed(value: float) -> str | float:
    return f"{value:z.4f}" if math.isfinite(value) else math.nan


def _timing(trainer: TrainerLike, data: Dataset, batch_size: int) -> Iterator[str]:
    yield page.text("h2", "Time per layer")
    if trainer.stepper.comm.size > 1:
        yield page.text("p", "Not measured, as the run is split over ranks.")
        return
    batch = next(data.batches(batch_size))
    try:
        profile = trainer.profile(batch, seconds=_PROFILE_SECONDS)
    except StateError as error:
        yield page.text("p", f"Not measured: {error}.")
        return
    seconds = {layer.name: sum(layer.seconds.values()) for layer in profile.layers}
    timed = sorted(filter(seconds.__getitem__, seconds), key=seconds.__getitem__)
    yield plots.times([layer for layer in profile.layers if layer.name in timed[-_LAYERS:]])
    yield page.text(
        "p",
        f"A training step on {profile.batch_size} samples takes {1e3 * sum(seconds.values()):.3g} "
        "ms. Layers that run as one kernel count towards the first of them."
        + (f" The slowest {_LAYERS} of {len(timed)} are shown." if len(timed) > _LAYERS else ""),
    )
