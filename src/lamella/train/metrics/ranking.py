"""The metrics that depend on the order of the scores."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import ArgumentError
from lamella.primitives.softmax import log_softmax
from lamella.train.metrics.metric import Metric, Predictions, mean_of_known, ratio, share

#: How many different scores are told apart, shared among the classes but for a minimum each.
CAPACITY, MINIMUM_CAPACITY = 2**18, 2**12


class Curve(NamedTuple):
    """One class against the rest."""

    #: The different log-odds, from the highest down.
    scores: Buffer
    #: The weight of signal and of background at each, (scores, 2).
    weights: Buffer

    @property
    def defined(self) -> bool:
        return bool(self.weights.sum(0).all())

    def efficiencies(self) -> tuple[Buffer, Buffer]:
        """The shares of signal and of background that pass each cut, from 0 to 1."""
        passed = np.vstack([[0, 0], self.weights.cumsum(0)])
        return passed[:, 0] / passed[-1, 0], passed[:, 1] / passed[-1, 1]

    def area(self) -> float:
        return share(np.trapezoid(*self.efficiencies())) if self.defined else math.nan

    def background_at(self, efficiency: float) -> float:
        """Interpolated at the tightest cut that keeps this share of the signal."""
        if not self.defined or np.isnan(self.scores).any():
            return math.nan
        signal, background = self.efficiencies()
        after = int(np.argmax(signal >= efficiency))
        around = slice(after - 1, after + 1)
        return share(np.interp(efficiency, signal[around], background[around]))


class _Table:
    """Weights by score. When there are too many scores, they lose their lowest bits."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.scores, self.weights = [np.zeros(0)], [np.zeros((0, 2))]
        self.size = self.dropped_bits = 0

    def add(self, scores: Buffer, weights: Buffer) -> None:
        self.scores.append(scores)
        self.weights.append(weights)
        self.size += len(scores)
        while self.size > 2 * self.capacity:
            curve = self.curve()
            while len(curve.scores) > self.capacity:
                self.dropped_bits = max(self.dropped_bits + 1, 29)  # What float32 lacks.
                curve = self._merged(*curve)
            self.scores, self.weights = [curve.scores], [curve.weights]
            self.size = len(curve.scores)

    def curve(self) -> Curve:
        return self._merged(np.concatenate(self.scores), np.concatenate(self.weights))

    def _merged(self, scores: Buffer, weights: Buffer) -> Curve:
        rounded = (scores.view(np.int64) >> self.dropped_bits << self.dropped_bits).view(FLOAT64)
        different, places = np.unique(rounded, return_inverse=True)
        sums = np.stack([np.bincount(places, column, len(different)) for column in weights.T], 1)
        return Curve(different[::-1], sums[::-1])


class _Ranking(Metric):
    """A table of scores for each class that it looks at."""

    def __init__(self, stem: str, signal: int | None) -> None:
        self.signal = None if signal is None else checks.integer("signal", signal, 0)
        self.name = stem if signal is None else f"{stem}_{signal}"

    def reset(self) -> None:
        self._tables: dict[int, _Table] = {}

    def add(self, seen: Predictions) -> None:
        odds, actual = odds_and_members(seen)
        classes = list(range(odds.shape[1]))
        if self.signal is not None:
            classes = [checks.integer("signal", self.signal, 0, classes[-1])]
        elif seen.binary:
            classes = [seen.signal]
        for label in classes:
            table = self._tables.setdefault(
                label, _Table(max(CAPACITY // len(classes), MINIMUM_CAPACITY))
            )
            sides = np.stack([actual[:, label], ~actual[:, label]], 1)
            weights = np.broadcast_to(seen.value_weights, odds.shape)[:, label, None]
            table.add(odds[:, label].copy(), sides * weights)

    def gathered(self) -> Any:
        return self._tables

    def merge(self, gathered: Any) -> None:
        for label, theirs in gathered.items():
            table = self._tables.setdefault(label, _Table(theirs.capacity))
            table.dropped_bits = max(table.dropped_bits, theirs.dropped_bits)
            table.add(*theirs.curve())

    def curves_by_class(self) -> dict[int, Curve]:
        return {label: table.curve() for label, table in sorted(self._tables.items())}

    def _mean_over_classes(self, measure: Callable[[Curve], float]) -> float:
        curves = self.curves_by_class().values()
        if any(np.isnan(curve.scores).any() for curve in curves):
            return math.nan
        return mean_of_known(map(measure, curves))

    def state(self) -> dict[str, Buffer]:
        state: dict[str, Buffer] = {}
        for label, table in self._tables.items():
            state[f"scores{label}"] = np.concatenate(table.scores)
            state[f"weights{label}"] = np.concatenate(table.weights)
            state[f"table{label}"] = np.array([label, table.capacity, table.dropped_bits])
        return state

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.reset()
        for name in state:
            if name.startswith("table"):
                label, capacity, dropped_bits = map(int, state[name])
                table = self._tables[label] = _Table(capacity)
                table.dropped_bits = dropped_bits
                table.add(np.array(state[f"scores{label}"]), np.array(state[f"weights{label}"]))


class RocArea(_Ranking):
    """The area under the ROC curve, in which a tie counts half.

    Of two classes, 1 is the signal, or 0 if it is named so. More are each taken against the rest,
    and those that occur are averaged, unless `signal` picks one.
    """

    def __init__(self, *, signal: int | None = None) -> None:
        super().__init__("roc_auc", signal)

    def result(self) -> float:
        return self._mean_over_classes(Curve.area)


class Rejection(_Ranking):
    """The share of background that fails the cut which keeps the share `efficiency` of signal.

    With `inverse` it is 1 / (the share that passes). Classes are taken as in `RocArea`.
    """

    def __init__(
        self, efficiency: float, *, signal: int | None = None, inverse: bool = False
    ) -> None:
        self.efficiency = checks.number("the signal efficiency", efficiency, 0, 1)
        if not self.efficiency:
            raise ArgumentError("the signal efficiency must be above 0")
        self.inverse = checks.flag("inverse", inverse)
        super().__init__("rejection_factor" if inverse else "rejection", signal)
        self.name += f"@{self.efficiency:g}"

    def result(self) -> float:
        passed = self._mean_over_classes(lambda curve: curve.background_at(self.efficiency))
        if not self.inverse:
            return 1 - passed
        return ratio(1, passed) if passed else math.inf


def odds_and_members(seen: Predictions) -> tuple[Buffer, Buffer]:
    """Both (rows, classes): the log-odds of each class, and whether the row is in it."""
    logits = seen.rows(seen.outputs).astype(FLOAT64)
    if not seen.exclusive and seen.channels == 1:
        return logits * [-1, 1], seen.actual == [0, 1]
    if not seen.exclusive:
        return logits, seen.actual == 1
    odds = logits if seen.threshold else _log_odds(logits)  # Probabilities are in order.
    return odds, seen.actual == np.arange(seen.channels)


def _log_odds(logits: Buffer) -> Buffer:
    """In the order of the probabilities, but without the ties that rounding to 1 makes."""
    if logits.shape[1] == 2:
        return np.asarray(logits - logits[:, ::-1])
    logarithms = log_softmax(logits, 1)
    # For the likeliest class 1 - p can round to nothing, so the other classes are added up.
    likeliest = logits.argmax(1, keepdims=True) == np.arange(logits.shape[1])
    others = np.logaddexp.reduce(np.where(likeliest, -np.inf, logarithms), 1, keepdims=True)
    rest = np.log(-np.expm1(np.where(likeliest, -1, logarithms)))
    return np.asarray(logarithms - np.where(likeliest, others, rest))
