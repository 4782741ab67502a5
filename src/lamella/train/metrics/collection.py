"""The metrics of all outputs, over the batches of one pass."""

import copy
import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.spelling import suggest
from lamella.train.metrics.metric import Mean, Metric, Predictions, signal_among
from lamella.train.metrics.ranking import Rejection, RocArea
from lamella.train.metrics.sums import (
    MAE,
    R2,
    RMSE,
    Accuracy,
    Confusion,
    Dice,
    IoU,
    MajorityBaseline,
)
from lamella.train.objective import OVERLAPS, REGRESSIONS, Objective, are_absent

_NAMED: dict[str, Callable[[], Metric]] = {
    "accuracy": Accuracy,
    "majority_baseline": MajorityBaseline,
    "roc_auc": RocArea,
    "confusion": Confusion,
    "dice": Dice,
    "dice_per_class": partial(Dice, per_class=True),
    "iou": IoU,
    "iou_per_class": partial(IoU, per_class=True),
    "mae": MAE,
    "rmse": RMSE,
    "r2": R2,
}


class MetricCollection:
    """`metrics` is a list of names, Metrics and functions, or a dict of such lists by output.

    An output that is given none has the default of its loss. Those in the slots `activated`
    are probabilities, and no logits.
    """

    def __init__(
        self,
        output_names: Sequence[str],
        objectives: Sequence[Objective],
        metrics: Any = None,
        classes: Sequence[str] | None = None,
        activated: Container[int] = (),
    ) -> None:
        self._objectives, self._signal = objectives, signal_among(classes)
        self._activated = activated
        self._metrics: dict[str, tuple[int, Metric]] = {}
        self._seen = np.zeros(len(objectives), np.int64)
        chosen = chosen_by_output(output_names, objectives, metrics)
        for slot, name in enumerate(output_names):
            for metric in chosen[name]:
                key = metric.name if len(output_names) == 1 else f"{name}_{metric.name}"
                if key in self._metrics or metric.name in ("loss", "epoch"):
                    raise ArgumentError(
                        f"two results would be named {key!r}; "
                        "give a function another name with metrics.Mean(function, name)"
                    )
                self._metrics[key] = slot, metric
        self.needs_outputs = bool(self._metrics)

    def check_targets(self, targets: Sequence[Buffer]) -> None:
        for key, (slot, metric) in self._metrics.items():
            if metric.needs_targets and are_absent(targets[slot].shape):
                raise ArgumentError(
                    f"the metric {key!r} needs targets, and the data has none for it; give them, "
                    "or with several outputs give metrics as a dict by output"
                )

    def add(
        self,
        outputs: Sequence[Buffer],
        targets: Sequence[Buffer],
        weights: Buffer | None,
        masks: Sequence[Buffer | None] | None = None,
    ) -> None:
        """One batch: raw outputs, checked targets and a mask or None, each by output."""
        seen: dict[int, Predictions] = {}
        for slot, metric in self._metrics.values():
            values, mask = outputs[slot], masks[slot] if masks else None
            if not values.size or (mask is not None and not mask.any()):
                continue
            if slot not in seen:
                activation = self._objectives[slot].activation_for(values.shape)
                seen[slot] = Predictions(
                    outputs=values,
                    targets=targets[slot],
                    weights=weights,
                    mask=mask,
                    activation=activation,
                    signal=self._signal,
                    threshold=0.5 if slot in self._activated and not activation else 0,
                )
                self._seen[slot] += 1
            with np.errstate(all="ignore"):
                metric.add(seen[slot])

    def results(self) -> dict[str, Any]:
        """A metric is NaN where it is not defined, as when the weights sum to zero."""
        with np.errstate(all="ignore"):
            return {
                key: metric.result() if self._seen[slot] else math.nan
                for key, (slot, metric) in self._metrics.items()
            }

    def baselines(self) -> dict[str, float]:
        """That of each accuracy, under the accuracy's name."""
        return {
            key: metric.baseline()
            for key, (_, metric) in self._metrics.items()
            if type(metric) is Accuracy
        }

    def gathered(self) -> tuple[Buffer, list[Any]]:
        return self._seen, [metric.gathered() for _, metric in self._metrics.values()]

    def merge(self, seen: Buffer, gathered: Sequence[Any]) -> None:
        """Adds what another rank's tally has `gathered`."""
        self._seen += seen
        for (slot, metric), theirs in zip(self._metrics.values(), gathered, strict=True):
            if seen[slot]:
                metric.merge(theirs)

    def state(self) -> dict[str, Buffer]:
        return {"batches": self._seen.copy()} | {
            f"{number}.{name}": values
            for number, (_, metric) in enumerate(self._metrics.values())
            for name, values in metric.state().items()
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._seen = np.array(state["batches"], np.int64)
        for number, (_, metric) in enumerate(self._metrics.values()):
            prefix = f"{number}."
            own = [key for key in state if key.startswith(prefix)]
            metric.load_state({key.removeprefix(prefix): state[key] for key in own})


def higher_is_better(name: str) -> bool:
    """For a key of the history. A name that is not built in counts as an error, to be lowered."""
    padded = f"_{name.partition('@')[0].rstrip('0123456789').rstrip('_')}"
    rising = ("accuracy", "roc_auc", "dice", "iou", "rejection", "rejection_factor")
    return f"_{name}".endswith("_r2") or padded.endswith(tuple(f"_{stem}" for stem in rising))


def by_output(metrics: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(metrics, Mapping):
        return dict.fromkeys(names, metrics)
    for name in metrics:
        if name not in names:
            raise ArgumentError(f"metrics names no output {name!r}; {suggest(str(name), names)}")
    return {name: metrics.get(name) for name in names}


def chosen_by_output(
    names: Sequence[str], objectives: Sequence[Objective], metrics: Any
) -> dict[str, list[Metric]]:
    """Fresh copies of what `metrics` stands for."""
    given = by_output(metrics, names)
    pairs = zip(names, objectives, strict=True)
    return {name: _chosen(given[name], name, objective) for name, objective in pairs}


def listed_metrics(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, str) else checks.listed(given)


def _chosen(given: Any, output: str, objective: Objective) -> list[Metric]:
    regression = objective.kind in REGRESSIONS
    if given is None:
        overlap = objective.kind in OVERLAPS
        default = "mae" if regression else "dice" if overlap else "accuracy"
        given = [] if objective.kind is None else [default]
    metrics = [_metric(item) for item in listed_metrics(given)]
    for metric in metrics:
        metric.reset()
        if regression and metric.decides:
            raise ArgumentError(
                f"the metric {metric.name!r} needs a classification loss, but output {output!r} "
                f"has {objective.kind!r}; with several outputs, give metrics as a dict by output"
            )
    return metrics


def _metric(item: Any) -> Metric:
    if isinstance(item, type) and issubclass(item, Metric):
        raise ArgumentTypeError(f"a metric is the class {item.__name__}; make one of it")
    if isinstance(item, Metric):
        return copy.copy(item)
    if callable(item):
        return Mean(item)
    if not isinstance(item, str):
        raise ArgumentTypeError(f"a metric is a name, a Metric or a function, got {item!r}")
    stem, _, efficiency = item.partition("@")
    if stem in ("rejection", "rejection_factor") and efficiency.replace(".", "", 1).isdecimal():
        return Rejection(float(efficiency), inverse=stem != "rejection")
    if item not in _NAMED:
        known = [*_NAMED, "rejection@0.9", "rejection_factor@0.9"]
        raise ArgumentError(f"there is no metric {item!r}; {suggest(item, known)}")
    return _NAMED[item]()
