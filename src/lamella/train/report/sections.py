"""The report's sections, and the passes over the data that they need."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from lamella.core import checks
from lamella.core.atomic import write_atomically
from lamella.core.errors import StateError
from lamella.core.notices import abridged
from lamella.core.overwriting import check_replaceable, starting_with
from lamella.core.paths import PathLike, as_path
from lamella.core.random import keys_kept
from lamella.data import Dataset
from lamella.nn import Folds
from lamella.nn.interface import svg
from lamella.primitives.expression import sigmoid
from lamella.train.profiling import Profile
from lamella.train.report import learning, page, plots
from lamella.train.report.findings import Classified, Distribution, Findings, Regressed, compare
from lamella.train.source import Source, as_arguments
from lamella.train.step.stepper import Stepper

_PROFILE_SECONDS = 0.3
#: Of more layers than this, the slowest are drawn.
_LAYERS = 30
_FEATURES = 20
#: Of more classes than this, those with the smallest ROC area are drawn.
_CLASSES = 6
#: The chance of a false alarm, which the rows of a table share.
_SIGNIFICANCE = 0.01
_NO_LOSS = (
    "A loss of 0 or less is no perfect fit here: the errors on samples of negative weight cancel "
    "those on the others. Go by data that was not trained on, and enough of it."
)

Groups = dict[str, Sequence[Distribution]]
Record = Mapping[str, Any]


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
    data = {
        side: Source.of(stepper, *as_arguments(stepper, item, f"the {side} data must be")).data
        for side, item in given.items()
    }
    model, history = stepper.model, history or []
    findings = Findings(model.class_names or data["training"].classes)
    results = {}
    for side, item in data.items():
        with keys_kept():
            results[side] = trainer.evaluate(item, metrics=[findings])
    if not stepper.comm.leads:
        return
    names = model.graph.output_names
    prefixes = {name: f"{name}_" if len(names) > 1 else "" for name in names}
    parts = [*_summary(stepper, history, data, results, [*prefixes.values()]), *_learning(history)]
    parts += predictions(names, results)
    if test is None:
        parts.append(page.text("p", "Without test data, overtraining cannot be seen."))
    net = [page.text("h2", "The net"), page.block([svg(model)], "net")]
    timing = _timing(trainer, data["training"], batch_size)
    parts.append(page.block([page.block(net), page.block(timing)], "columns"))
    write_atomically(target, page.document(str(title), parts).encode(errors="replace"))


def predictions(outputs: Sequence[str], results: Mapping[str, Record]) -> Iterator[str]:
    """A section for each output, from its `Findings` on the "training" and the "test" data."""
    for name in outputs:
        prefix = f"{name}_" if len(outputs) > 1 else ""
        found: Any = {side: result[f"{prefix}findings"] for side, result in results.items()}
        yield page.text("h2", f"Output {name}" if prefix else "Predictions")
        if all(isinstance(item, Classified) for item in found.values()):
            yield from _classification(found)
        elif all(isinstance(item, Regressed) for item in found.values()):
            yield from _regression(found)
        else:
            yield page.text("p", "It has no targets that are labels or values like its own.")


def _summary(
    stepper: Stepper,
    history: Sequence[Record],
    data: Mapping[str, Dataset],
    results: Mapping[str, Record],
    prefixes: Sequence[str],
) -> Iterator[str]:
    rows: dict[str, dict[str, Any]] = {"samples": {side: len(data[side]) for side in data}}
    for side, result in results.items():
        rows.setdefault("loss", {})[side] = result["loss"]
        for prefix in prefixes:
            rows.setdefault(f"{prefix}loss", {})[side] = result[f"{prefix}loss"]
            for name, metric in getattr(result[f"{prefix}findings"], "scores", {}).items():
                rows.setdefault(prefix + name, {})[side] = metric.result()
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
    halves = [
        [page.text("h2", "Results"), page.table(["", *data], scores), *notes],
        [page.text("h2", "The run"), page.table([], settings)],
    ]
    yield page.block(map(page.block, halves), "columns")


def _learning(history: Sequence[Record]) -> Iterator[str]:
    if curves := learning.curves(history):
        yield page.text("h2", "Learning curves")
        yield page.block(curves, "plots")


def _classification(found: Mapping[str, Classified]) -> Iterator[str]:
    """Of one output, whose findings come by "training" and "test"."""
    side, last = list(found.items())[-1]
    names = last.names
    curves = {label: curve for label, curve in last.curves.items() if curve.defined}
    labels = sorted(sorted(curves, key=lambda label: curves[label].area())[:_CLASSES])
    drawn = []
    if labels and last.binary:
        yield page.text("p", f"The signal is {names[last.signal]}.")
        each = {key: one.curves[last.signal] for key, one in found.items()}
        each = {key: curve for key, curve in each.items() if curve.defined}
        drawn += [plots.roc(each, "ROC"), plots.roc(each, "Rejection factor", logarithmic=True)]
    elif labels:
        each = {names[label]: curves[label] for label in labels}
        drawn.append(plots.roc(each, f"ROC against the rest, {side} data"))
    decisions = ("no", "yes") if last.overlapping else names
    matrix = np.array(last.confusion.result())
    drawn.append(plots.confusion(matrix, decisions, f"Confusion, {side} data"))
    tested: Groups = {}
    for label in labels:
        members, rest = zip(*(one.distributions(label) for one in found.values()), strict=True)
        name, other = names[label], names[1 - label] if last.binary else "the rest"
        groups: Groups = {name: members, other: rest}
        shown = {key: _probabilities(parts) for key, parts in groups.items()}
        title = f"Score of {plots.short(name)}"
        drawn.append(plots.distributions(shown, title, "probability", (0, 1)))
        tested |= {name: members, other if last.binary else f"not {name}": rest}
    yield page.block([*drawn, *_overtraining(tested, "scores")], "plots")
    if len(labels) < len(curves):
        yield page.text("p", f"The {len(labels)} classes with the smallest ROC area are shown.")
    if not labels:
        yield page.text("p", f"No ROC curve: the {side} data has only one class with any weight.")


def _regression(found: Mapping[str, Regressed]) -> Iterator[str]:
    side, last = list(found.items())[-1]
    drawn = []
    tested: Groups = {}
    for channel in range(last.drawn):
        name = "target" if last.channels == 1 else f"target {channel}"
        tested[name] = [one.residuals(channel) for one in found.values()]
        drawn += [
            plots.response(*last.points(channel), f"{name.capitalize()}, {side} data"),
            plots.distributions({"": tested[name]}, f"Residuals of {name}", "prediction - target"),
        ]
    yield page.block([*drawn, *_overtraining(tested, "residuals")], "plots")
    if last.drawn < last.channels:
        yield page.text("p", f"The first {last.drawn} of {last.channels} targets are shown.")


def _probabilities(parts: Sequence[Distribution]) -> list[Distribution]:
    return [part._replace(values=sigmoid(part.values)) for part in parts]


def _overtraining(groups: Groups, what: str) -> Iterator[str]:
    results = {
        name: (parts, compare(*parts))
        for name, parts in groups.items()
        if len(parts) == 2 and all(part.usable for part in parts)
    }
    if not results:
        return
    rows: list[list[str | float]] = []
    for name, (parts, (distance, probability)) in results.items():
        differs = probability < _SIGNIFICANCE / len(results)
        verdict = page.Alarm("they differ") if differs else "compatible"
        counts = [round(part.effective_count) for part in parts]
        rows.append([name, *counts, f"{distance:.3f}", f"{probability:.2g}", verdict])
    table = page.table(("", "training", "test", "distance", "p-value", ""), rows)
    note = page.text(
        "p",
        f"A weighted Kolmogorov-Smirnov test of the {what} on training and test data. If they "
        "differ, the model has learnt its training samples, or the two sets are not alike. The "
        "counts are effective numbers of samples: (\u03a3w)\u00b2 / \u03a3w\u00b2.",
    )
    yield page.block([page.text("h3", "Overtraining test"), table, note], "wide")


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
