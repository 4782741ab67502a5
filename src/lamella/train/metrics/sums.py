"""The metrics that are sums over rows."""

import math
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.train.metrics.metric import Metric, Predictions, mean_of_known, ratio, share


class Accuracy(Metric):
    """The share of right decisions: the largest logit, or each logit's sign."""

    name = "accuracy"
    decides = True

    def add(self, seen: Predictions) -> None:
        hits, weights = seen.chosen == seen.actual, seen.row_weights
        self.accumulate(total=(hits * weights[:, None]).sum() / hits.shape[1], weight=weights.sum())
        # The weight of each class, with a column for each choice that a row makes.
        if seen.exclusive:
            self.accumulate(classes=np.bincount(seen.actual[:, 0], weights, seen.channels)[:, None])
        else:
            yes = (seen.actual * weights[:, None]).sum(0)
            self.accumulate(classes=np.array([weights.sum() - yes, yes]))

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
        counts = np.bincount(cells.ravel(), seen.row_weights.repeat(cells.shape[1]), classes**2)
        self.accumulate(matrix=counts.reshape(classes, classes))

    def result(self) -> list[list[float]]:
        matrix: list[list[float]] = self.sums["matrix"].tolist()
        return matrix


class Dice(Metric):
    """2 |predicted and true| / (|predicted| + |true|) over all data, averaged over the classes.

    Of exclusive classes, 0 is the background and is left out. So is a class that never occurs.
    """

    name = "dice"
    decides = True

    def add(self, seen: Predictions) -> None:
        def weight_of(classes: Buffer, weights: Buffer) -> Buffer:
            if seen.exclusive:
                return np.bincount(classes[:, 0], weights, seen.channels)[1:]
            return np.asarray((classes * weights[:, None]).sum(0))

        weights = seen.row_weights
        self.accumulate(
            overlap=weight_of(seen.actual * (seen.actual == seen.chosen), weights),
            sizes=weight_of(seen.actual, weights) + weight_of(seen.chosen, weights),
        )

    def result(self) -> float:
        return share(mean_of_known(map(ratio, 2 * self.sums["overlap"], self.sums["sizes"])))


class _MeanDistance(Metric):
    _power: int

    def add(self, seen: Predictions) -> None:
        errors = np.abs(np.subtract(*seen.pairs)) ** self._power
        weights = seen.row_weights
        self.accumulate(total=(errors.mean(1) * weights).sum(), weight=weights.sum())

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
        (values, targets), weights = seen.pairs, seen.row_weights[:, None]
        # Measured from one of the targets, a variance survives a large mean.
        shifted = targets - self.sums.setdefault("origin", targets[0].copy())
        self.accumulate(
            error=(weights * (values - targets) ** 2).sum(0),
            first=(weights * shifted).sum(0),
            second=(weights * shifted**2).sum(0),
            weight=weights.sum(),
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
        if not (sums["weight"] and (sums["error"] / sums["weight"] >= 0).all()):
            return math.nan
        variations = sums["second"] - sums["first"] ** 2 / sums["weight"]
        return 1 - mean_of_known(map(ratio, sums["error"], variations))
