"""The part of the report about one output. Its findings come by "training" and "test"."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lamella.primitives.activation import sigmoid
from lamella.train.report import page, plots
from lamella.train.report.findings import Classified, Regressed
from lamella.train.report.overtraining import Distribution, compare

#: Of more classes than this, those with the smallest ROC area are drawn.
_CLASSES = 6
#: The chance of a false alarm, which the rows of a table share.
_SIGNIFICANCE = 0.01

Groups = dict[str, Sequence[Distribution]]


def classification(found: Mapping[str, Classified]) -> Iterator[str]:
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
        drawn.append(plots.scores({key: _probabilities(groups[key]) for key in groups}, name))
        tested |= {name: members, other if last.binary else f"not {name}": rest}
    yield page.block([*drawn, *_overtraining(tested, "scores")], "plots")
    if len(labels) < len(curves):
        yield page.text("p", f"The {len(labels)} classes with the smallest ROC area are shown.")
    if not labels:
        yield page.text("p", f"No ROC curve: the {side} data has only one class with any weight.")


def regression(found: Mapping[str, Regressed]) -> Iterator[str]:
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
