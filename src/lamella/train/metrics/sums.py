"""The metrics that are sums over rows."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.train.metrics.metric import Metric, Predictions, mean_of_known, ratio, share


class Accuracy(Metric):
    """The share of right decisions: the largest logit, or each logit's sign."""

    name = "accuracy"
    decides = True

    def add(self, seen: Predictions) -> None:
        hits, weights, each = seen.chosen == seen.actual, seen.row_weights, seen.value_weights
        self.accumulate(total=(hits * each).sum() / hits.shape[1], weight=each.mean(1).sum())
        # The weight of each class, with a column for each choice that a row makes.
        if seen.exclusive:
            self.accumulate(classes=np.bincount(seen.actual[:, 0], weights, seen.channels)[:, None])
        else:
            yes = (seen.actual * each).sum(0)
            self.accumulate(classes=np.array([each.sum(0) - yes, yes]))

    def result(self) -> float:
        return share(ratio(self.sums["total"], self.sums["weight"]))

    def baseline(self) -> float:
        """The accuracy of always guessing the commonest class."""
        classes = self.sums.get("classes", np.zeros((1, 1)))  # Older checkpoints lack them.
        return share(ratio(classes.max(0).sum(), classes.sum()))


class MajorityBaseline(Accuracy):
    """The accuracy of always guessing the class with the largest summed weight."""

    name = "majority_baseline"

    def result(self) -> float:
        return self.baseline()


class Confusion(Metric):
    """Summed weights, with a row for each true class and a column for each predicted one.

    Several yes-or-no channels are counted together.
    """

    name = "confusion"
    decides = True

    def add(self, seen: Predictions) -> None:
        classes = seen.channels if seen.exclusive else 2
        cells = seen.actual * classes + seen.chosen
        weights = np.broadcast_to(seen.value_weights, cells.shape)
        counts = np.bincount(cells.ravel(), weights.ravel(), classes**2)
        self.accumulate(matrix=counts.reshape(classes, classes))

    def result(self) -> list[list[float]]:
        matrix: list[list[float]] = self.sums["matrix"].tolist()
        return matrix


class _Overlap(Metric):
    decides = True

    def __init__(self, *, per_class: bool = False) -> None:
        self.per_class = checks.flag("per_class", per_class)
        self.name += "_per_class" * self.per_class

    def add(self, seen: Predictions) -> None:
        first = int(seen.exclusive and not self.per_class)
        both, actual, predicted = seen.class_counts[:, first:]
        self.accumulate(overlap=both, sizes=actual + predicted)

    def result(self) -> float | list[float]:
        each = self.scores(self.sums["overlap"], self.sums["sizes"])
        return list(map(share, each)) if self.per_class else share(mean_of_known(each))

    @staticmethod
    @abstractmethod
    def scores(overlap: Buffer, sizes: Buffer) -> list[float]:
        """By class, from |predicted and true| and |predicted| + |true|."""


class Dice(_Overlap):
    """2 |predicted and true| / (|predicted| + |true|) over all data, averaged over the classes.

    Of exclusive classes, 0 is the background and is left out. So is a class that never occurs.
    With `per_class` the result is a list, which has class 0 too, and NaN for such a class.
    """

    name = "dice"

    @staticmethod
    def scores(overlap: Buffer, sizes: Buffer) -> list[float]:
        return list(map(ratio, 2 * overlap, sizes))


class IoU(_Overlap):
    """|predicted and true| / |predicted or true|, with the classes taken as in `Dice`."""

    name = "iou"

    @staticmethod
    def scores(overlap: Buffer, sizes: Buffer) -> list[float]:
        return list(map(ratio, overlap, sizes - overlap))


class _MeanDistance(Metric):
    _power: int

    def add(self, seen: Predictions) -> None:
        errors = np.abs(np.subtract(*seen.pairs)) ** self._power
        weights = seen.value_weights
        self.accumulate(total=(errors * weights).mean(1).sum(), weight=weights.mean(1).sum())

    def result(self) -> float:
        """Negative weights can take the mean below 0, which says nothing of the error."""
        mean = ratio(self.sums["total"], self.sums["weight"])
        return float(mean ** (1 / self._power)) if mean >= 0 else math.nan


class MAE(_MeanDistance):
    """The mean absolute error."""

    name = "mae"
    _power = 1


class RMSE(_MeanDistance):
    """The root of the mean squared error."""

    name = "rmse"
    _power = 2


class R2(Metric):
    """1 - squared error / variance of the targets, averaged over the channels that vary."""

    name = "r2"

    def add(self, seen: Predictions) -> None:
        (values, targets), weights = seen.pairs, seen.value_weights
        # Measured from one of the targets, a variance survives a large mean.
        known = (weights != 0).argmax(0) if weights.shape[1] > 1 else 0
        first = targets[known, np.arange(targets.shape[1])]
        shifted = targets - self.sums.setdefault("origin", first)
        self.accumulate(
            error=(weights * (values - targets) ** 2).sum(0),
            first=(weights * shifted).sum(0),
            second=(weights * shifted**2).sum(0),
            weight=weights.sum(0),
        )

    def merge(self, gathered: Any) -> None:
        sums = gathered
        shift = sums["origin"] - self.sums.setdefault("origin", sums["origin"])
        self.accumulate(
            error=sums["error"],
            first=sums["first"] + shift * sums["weight"],
            second=sums["second"] + 2 * shift * sums["first"] + shift**2 * sums["weight"],
            weight=sums["weight"],
        )

    def result(self) -> float:
        sums = self.sums
        errors = sums["error"] / sums["weight"]  # A channel may have no known target.
        if not np.any(sums["weight"]) or not (errors >= 0).all(where=sums["weight"] != 0):
            return math.nan
        variations = sums["second"] - sums["first"] ** 2 / sums["weight"]
        return 1 - mean_of_known(map(ratio, sums["error"], variations))
