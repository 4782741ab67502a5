"""What one pass over the data finds out about one output, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.primitives.expression import sigmoid
from lamella.train import metrics
from lamella.train.metrics import Metric, Predictions
from lamella.train.metrics.headline import EFFICIENCIES
from lamella.train.metrics.metric import ratio, signal_among
from lamella.train.metrics.ranking import Curve
from lamella.train.objective import are_absent
from lamella.train.report.calibration import Calibration

#: Residuals are drawn for this many channels, from a random choice of this many rows.
CHANNELS, ROWS = 4, 200_000


class Distribution(NamedTuple):
    values: Buffer
    weights: Buffer
    #: How many unweighted samples it is worth: sum(w)**2 / sum(w**2).
    effective_count: float

    @property
    def usable(self) -> bool:
        return (
            self.effective_count > 0
            and bool(self.weights.sum())
            and not np.isnan(self.values).any()
        )


def compare(first: Distribution, second: Distribution) -> tuple[float, float]:
    """The Kolmogorov-Smirnov test: the largest difference of the two cumulative distributions,
    and the chance of one as large if both were drawn from the same distribution.
    """
    _, places = np.unique(np.concatenate([first.values, second.values]), return_inverse=True)
    shares = [first.weights / first.weights.sum(), -second.weights / second.weights.sum()]
    distance = float(np.abs(np.bincount(places, np.concatenate(shares)).cumsum()).max())
    scaled = distance * math.sqrt(
        first.effective_count
        * second.effective_count
        / (first.effective_count + second.effective_count)
    )
    if scaled < 0.2:  # The series converges slowly here, and its sum is 1 to 12 digits.
        return distance, 1.0
    series = sum((-1) ** (k - 1) * math.exp(-2 * (k * scaled) ** 2) for k in range(1, 40))
    return distance, 2 * series


class Findings(Metric):
    """A metric whose result is what it has gathered: Classified, Regressed or None."""

    name = "findings"
    needs_targets = False

    def __init__(self, class_names: Sequence[str] | None) -> None:
        self.class_names = class_names

    def reset(self) -> None:
        self._found: Classified | Regressed | None = None
        self._understood = True

    def add(self, seen: Predictions) -> None:
        self._understood &= not are_absent(seen.targets.shape)
        if not self._understood:
            return
        if fitted := not isinstance(self._found, Regressed) and self._fits_labels(seen):
            seen = replace(seen, threshold=0.5)
        if self._found is None:
            whole = seen.targets.dtype.kind != "f" and (seen.exclusive or seen.targets.max() <= 1)
            classifies = seen.activation or whole or fitted
            self._found = Classified(seen, self.class_names) if classifies else Regressed(seen)
        # The targets of a loss function may mean anything.
        self._understood = isinstance(self._found, Classified) or not seen.exclusive
        try:
            self._found.add(seen)
        except ArgumentError:
            self._understood = False

    def _fits_labels(self, seen: Predictions) -> bool:
        """Old nets, such as TMVA's, fit the labels of two classes as if they were values."""
        lone = seen.channels == 1 and not seen.activation and len(self.class_names or ()) == 2
        return (
            lone and seen.targets.dtype.kind == "f" and np.isin(seen.targets, (0, 1)).all().item()
        )

    def gathered(self) -> Any:
        return self._found, self._understood

    def merge(self, gathered: Any) -> None:
        found, understood = gathered
        self._understood &= understood and (self._found is None or type(found) is type(self._found))
        if self._found is None:
            self._found = found
        elif self._understood:
            self._found.merge(found)

    def result(self) -> Any:
        return self._found if self._understood else None


class _Statistics:
    def __init__(self, scores: dict[str, Metric], others: list[Metric]) -> None:
        self.scores, self.metrics = scores, [*scores.values(), *others]
        for metric in self.metrics:
            metric.reset()
        self.weight_sums: Any = 0

    def add(self, seen: Predictions) -> None:
        for metric in self.metrics:
            metric.add(seen)

    def merge(self, other: Any) -> None:
        for mine, theirs in zip(self.metrics, other.metrics, strict=True):
            mine.merge(theirs.gathered())
        self.weight_sums = self.weight_sums + other.weight_sums

    def figures(self) -> dict[str, float]:
        return {name: metric.result() for name, metric in self.scores.items()}

    def _count(self, seen: Predictions, members: Buffer) -> None:
        """Notes which groups each row is in. The rows of one sample are not independent."""
        owners, weights = seen.row_samples, seen.row_weights
        totals = np.stack([np.bincount(owners, weights * group) for group in members.T])
        self.weight_sums = self.weight_sums + np.stack([totals.sum(1), (totals**2).sum(1)], 1)

    def _effective_count(self, group: int) -> float:
        total, squares = self.weight_sums[group]
        return float(total**2 / squares) if squares else 0


class Classified(_Statistics):
    def __init__(self, seen: Predictions, names: Sequence[str] | None) -> None:
        self.binary = seen.binary
        #: Whether each channel is a yes or no of its own.
        self.overlapping = not (self.binary or seen.exclusive)
        self.classes = max(seen.channels, 2)
        if names is None or len(names) != self.classes:
            stem = "channel" if self.overlapping else "class"
            names = [f"{stem} {label}" for label in range(self.classes)]
        self.names = names
        self.signal = signal_among(names)
        signal = self.signal if self.binary else None
        self._roc, self.confusion = metrics.RocArea(signal=signal), metrics.Confusion()
        scores: dict[str, Metric] = {"dice": metrics.Dice()} if seen.outputs.ndim > 2 else {}
        scores["roc_auc"] = self._roc
        # Events and objects are cut on, not voxels.
        self._efficiencies = EFFICIENCIES if self.binary and seen.outputs.ndim <= 3 else ()
        self._are_logits, self._lone = not seen.threshold, seen.channels == 1
        scores |= {"accuracy": metrics.Accuracy(), "majority_baseline": metrics.MajorityBaseline()}
        #: None if nothing says that the outputs stand for probabilities.
        self.calibration = Calibration() if seen.activation else None
        super().__init__(scores, [self.confusion, *filter(None, [self.calibration])])

    def add(self, seen: Predictions) -> None:
        super().add(seen)
        members = seen.actual == (1 if self.overlapping else np.arange(self.classes))
        self._count(seen, np.hstack([members, ~members]))

    def figures(self) -> dict[str, float]:
        """The rejections follow the ROC area, whose curve they are read from."""
        found = list(super().figures().items())
        after = list(self.scores).index("roc_auc") + 1
        found[after:after] = [
            (f"rejection@{share}", 1 - self.curves[self.signal].background_at(share))
            for share in self._efficiencies
        ]
        return dict(found)

    @cached_property
    def curves(self) -> dict[int, Curve]:
        """By class, once all has been added."""
        return self._roc.curves_by_class()

    def distributions(self, label: int) -> tuple[Distribution, Distribution]:
        """The scores by which a class is ranked, for its members and for the rest."""
        scores, weights = self.curves[label]
        return (
            Distribution(scores, weights[:, 0], self._effective_count(label)),
            Distribution(scores, weights[:, 1], self._effective_count(self.classes + label)),
        )

    def as_predicted(self, label: int, ranked: Distribution) -> Distribution:
        """One of a class's `distributions`, on the scale of 0 to 1."""
        if self._are_logits:
            return ranked._replace(values=sigmoid(ranked.values))
        # Beside a lone output, class 0 is ranked by its negative.
        return ranked._replace(values=ranked.values + (self._lone and label == 0))


class Regressed(_Statistics):
    def __init__(self, seen: Predictions) -> None:
        super().__init__({"mae": metrics.MAE(), "rmse": metrics.RMSE(), "r2": metrics.R2()}, [])
        self.channels = seen.channels
        self.drawn = min(seen.channels, CHANNELS)
        # Each row: the random number by which it is kept, its weight, the outputs, the targets.
        self.rows = [np.zeros((0, 2 + 2 * self.drawn))]
        self._size, self.keep_rate = 0, 1.0
        self._generator = np.random.default_rng(0)

    def add(self, seen: Predictions) -> None:
        super().add(seen)
        weights = seen.row_weights
        self._count(seen, np.ones((len(weights), 1), bool))
        outputs, targets = seen.pairs
        if seen.value_weights.shape[1] > 1:  # Targets that are not known are not drawn.
            targets = np.where(seen.value_weights == 0, np.nan, targets)
        columns = [values[:, : self.drawn] for values in (outputs, targets)]
        rows = np.column_stack([self._generator.random(len(weights)), weights, *columns])
        self._keep(rows)

    def merge(self, other: Any) -> None:
        super().merge(other)
        rows = np.concatenate(self.rows + other.rows)
        self.rows, self._size, self.keep_rate = [], 0, min(self.keep_rate, other.keep_rate)
        self._keep(rows)

    def _keep(self, rows: Buffer) -> None:
        self.rows.append(rows[rows[:, 0] < self.keep_rate])
        self._size += len(self.rows[-1])
        while self._size > ROWS:
            self.keep_rate /= 2
            self.rows = [part[part[:, 0] < self.keep_rate] for part in self.rows]
            self._size = sum(map(len, self.rows))

    def points(self, channel: int) -> tuple[Buffer, Buffer, Buffer]:
        """The finite targets, outputs and weights."""
        rows = np.concatenate(self.rows)[:, [2 + self.drawn + channel, 2 + channel, 1]]
        targets, outputs, weights = rows[np.isfinite(rows).all(1)].T
        return targets, outputs, weights

    def residuals(self, channel: int) -> Distribution:
        targets, outputs, weights = self.points(channel)
        kept = ratio(weights.sum() ** 2, (weights**2).sum())
        return Distribution(outputs - targets, weights, min(self._effective_count(0), kept))
