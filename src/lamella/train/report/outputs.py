"""The report's section on each output, from what the passes over the data have found."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data import Dataset
from lamella.nn import Model
from lamella.train.predictions import TARGET_NAMES
from lamella.train.report import page, plots
from lamella.train.report.findings import Classified, Distribution, Regressed, compare

#: Of more classes than this, those with the smallest ROC area are drawn.
_CLASSES = 6
#: The chance of a false alarm, which the rows of a table share.
_SIGNIFICANCE = 0.01
_CALIBRATION = (
    "Samples are grouped by their score. If the scores are probabilities, each group's true share "
    "of the class lies on the dotted line, within its error. A triangle is a share beyond the axis."
)
_BALANCED = (
    " The model was trained on balanced classes, so they are balanced in this curve too. A score "
    "is then no probability for data in which a class is rarer."
)

Groups = Mapping[str, Sequence[Distribution]]
Record = Mapping[str, Any]


def prefix_of(model: Model, output: str) -> str:
    """What the names of its results begin with."""
    return f"{output}_" if len(model.graph.outputs) > 1 else ""


def findings_of(model: Model, output: str, results: Mapping[str, Record]) -> dict[str, Any]:
    return {side: result[f"{prefix_of(model, output)}findings"] for side, result in results.items()}


def predictions(model: Model, training: Dataset, results: Mapping[str, Record]) -> Iterator[str]:
    """A section for each output, from its `Findings` on the "training" and the "test" data."""
    for name in model.graph.output_names:
        found = findings_of(model, name, results)
        yield page.text("h2", f"Output {name}" if prefix_of(model, name) else "Predictions")
        if all(isinstance(item, Classified) for item in found.values()):
            shares = balanced_shares(model, name, training, found["training"])
            yield from _classification(found, shares)
        elif all(isinstance(item, Regressed) for item in found.values()):
            yield from _regression(found, _target_names(model, name, found["training"].channels))
        else:
            yield page.text("p", "It has no targets that are labels or values like its own.")


def is_balanced(model: Model, training: Dataset) -> bool:
    """The command line reports on unbalanced data, and notes in the model what it has done."""
    return bool(training.balance_method or model.metadata.get("balanced"))


def balanced_shares(
    model: Model, output: str, training: Dataset, found: Classified
) -> Buffer | None:
    """The proportion of the classes' weights in the loss, if they were balanced for it."""
    key = training.class_label_key() if is_balanced(model, training) else None
    if key is None or key[1] not in (None, output) or found.calibration is None:
        return None
    weights, counts = found.calibration.class_weights, found.calibration.class_counts
    if training.balance_method:
        return weights
    # The command line notes the shares if it has evened out the weights, and not the numbers.
    even = "class_shares" in model.metadata
    return np.asarray((counts > 0) * 1.0 if even else weights / counts.clip(1))


def _classification(found: Mapping[str, Classified], shares: Buffer | None) -> Iterator[str]:
    """Of one output, whose findings come by "training" and "test"."""
    side, last = list(found.items())[-1]
    names = last.names
    curves = {label: curve for label, curve in last.curves.items() if curve.defined}
    labels = sorted(sorted(curves, key=lambda label: curves[label].area())[:_CLASSES])
    drawn = []
    if labels and last.binary:
        yield page.text("p", f"The class \u201c{names[last.signal]}\u201d counts as the signal.")
        each = {key: one.curves[last.signal] for key, one in found.items()}
        each = {key: curve for key, curve in each.items() if curve.defined}
        drawn += [plots.roc(each, "ROC"), plots.roc(each, "Rejection factor", logarithmic=True)]
    elif labels:
        each = {names[label]: curves[label] for label in labels}
        drawn.append(plots.roc(each, f"ROC against the rest, {side} data"))
    decisions = ("no", "yes") if last.overlapping else names
    matrix = np.array(last.confusion.result())
    drawn.append(plots.confusion(matrix, decisions, f"Confusion, {side} data"))
    tested: dict[str, Sequence[Distribution]] = {}
    for label in labels:
        members, rest = zip(*(one.distributions(label) for one in found.values()), strict=True)
        name, other = names[label], names[1 - label] if last.binary else "the rest"
        groups: Groups = {name: members, other: rest}
        shown = {key: [last.as_predicted(label, x) for x in parts] for key, parts in groups.items()}
        title = f"Score of {plots.short(name)}"
        limits = _limits(shown)
        drawn.append(
            plots.distributions(shown, title, "probability" if limits else "score", limits)
        )
        tested |= {name: members, other if last.binary else f"not {name}": rest}
    yield page.block([*drawn, *_overtraining(tested, "scores")], "plots")
    if len(labels) < len(curves):
        yield page.text("p", f"The {len(labels)} classes with the smallest ROC area are shown.")
    if not labels:
        yield page.text("p", f"No ROC curve: the {side} data has only one class with any weight.")
    yield from _calibration(last, labels, shares, side)


def _calibration(
    found: Classified, labels: Sequence[int], shares: Buffer | None, side: str
) -> Iterator[str]:
    if (sums := found.calibration) is None:
        return
    chosen = {"all classes": 0} if sums.pooled else {found.names[label]: label for label in labels}
    curves = {name: sums.curve(label, shares) for name, label in chosen.items()}
    if curves := {name: curve for name, curve in curves.items() if len(curve.predicted)}:
        note = page.text("p", _CALIBRATION + _BALANCED * (shares is not None))
        plot = plots.calibration(curves, f"Calibration, {side} data")
        yield page.block(
            [plot, page.block([page.text("h3", "Calibration"), note], "wide")], "plots"
        )


def _regression(found: Mapping[str, Regressed], names: Sequence[str]) -> Iterator[str]:
    side, last = list(found.items())[-1]
    drawn = []
    tested: dict[str, Sequence[Distribution]] = {}
    for channel, whole in enumerate(names[: last.drawn]):
        name, residuals = plots.short(whole), [one.residuals(channel) for one in found.values()]
        tested[whole] = residuals
        drawn += [
            plots.response(*last.points(channel), f"{name}, {side} data"),
            plots.distributions({"": residuals}, f"Residuals of {name}", "prediction - target"),
        ]
    yield page.block([*drawn, *_overtraining(tested, "residuals")], "plots")
    if last.drawn < last.channels:
        yield page.text("p", f"The first {last.drawn} of {last.channels} targets are shown.")


def _limits(groups: Groups) -> tuple[float, float] | None:
    """Of the scores' axis, or None if they are no probabilities."""
    values = np.nan_to_num(np.concatenate([x.values for parts in groups.values() for x in parts]))
    top = values.max(initial=0)
    if top > 1 or values.min(initial=0) < 0:
        return None
    return 0, top if 0 < top < 0.5 else 1  # The scores of a rare class stay small.


def _target_names(model: Model, output: str, count: int) -> Sequence[str]:
    stored = model.metadata.get(TARGET_NAMES) if len(model.graph.outputs) == 1 else None
    names: Sequence[str] = (model.target_names or {}).get(output) or stored or ()
    if len(names) == count:
        return names
    return ["target"] if count == 1 else [f"target {channel}" for channel in range(count)]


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
