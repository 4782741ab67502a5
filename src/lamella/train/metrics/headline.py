"""The figures that a classifier is judged by.

With a signal of 0.7%, a net that has learnt nothing has an accuracy of 0.993. So wherever figures
are shown, those that do not depend on the classes' shares come first, and the accuracy comes last,
beside its baseline.
"""

from collections.abc import Sequence
from typing import Any

from lamella.nn import Model
from lamella.train.metrics.collection import chosen_by_output
from lamella.train.metrics.metric import Metric
from lamella.train.metrics.ranking import Rejection, RocArea
from lamella.train.metrics.sums import Accuracy, MajorityBaseline
from lamella.train.objective import REGRESSIONS, Objective

#: The shares of the signal at which the rejection of background is given.
EFFICIENCIES = (0.5, 0.7, 0.9)
#: A ROC area sorts the scores of each class, so for more classes it must be asked for.
_MOST_CLASSES = 32


def with_headline(
    model: Model,
    objectives: Sequence[Objective],
    metrics: Any,
    efficiencies: Sequence[float] = EFFICIENCIES,
    *,
    two_classes: bool = False,
) -> dict[str, list[Metric]]:
    """`metrics` by output. A classifier that has any leads with its ROC area and rejections.

    With `two_classes` the targets are known to be 0 and 1, so a lone output of a regression loss
    is a score too.
    """
    chosen = chosen_by_output(model.graph.output_names, objectives, metrics)
    for name, output, objective in zip(chosen, model.graph.outputs, objectives, strict=True):
        scores = two_classes and len(chosen) == 1 and objective.kind in REGRESSIONS
        leading = _leading(output.shape, objective, efficiencies, scores) if chosen[name] else []
        own = {metric.name for metric in chosen[name]}
        chosen[name] += [metric for metric in leading if metric.name not in own]
        places = {metric.name: place - len(leading) for place, metric in enumerate(leading)}
        chosen[name].sort(key=lambda x: places.get(x.name, isinstance(x, Accuracy)))
    return chosen


def with_baselines(metrics: dict[str, list[Metric]]) -> dict[str, list[Metric]]:
    """With the baseline after each accuracy."""
    completed = {name: [*own] for name, own in metrics.items()}
    for own in completed.values():
        kinds = list(map(type, own))
        if Accuracy in kinds and MajorityBaseline not in kinds:
            own.insert(kinds.index(Accuracy) + 1, MajorityBaseline())
    return completed


def _leading(
    shape: Any, objective: Objective, efficiencies: Sequence[float], scores: bool
) -> list[Metric]:
    if len(shape) > 1:  # A label for each cell.
        return []
    activation, channels = objective.activation_for((1, *shape)), shape[0] if shape else 1
    if (
        channels is None
        or channels > _MOST_CLASSES
        or not (activation or (scores and channels == 1))
    ):
        return []
    binary = channels == (2 if activation == "softmax" else 1)
    return [RocArea(), *map(Rejection, efficiencies if binary else ())]
