"""Whether samples that get a probability of 10% are in the class one time in ten."""

from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.primitives.expression import sigmoid
from lamella.train.metrics import Metric, Predictions
from lamella.train.metrics.ranking import odds_and_members

#: More classes than this share one curve.
MOST_CLASSES = 32
#: Sums are kept in bins of log-odds, which tell a probability of 0.001 from one of 0.002.
_BINS, _BIN_WIDTH = 256, 0.125
_FEWEST_POINTS, _MOST_POINTS, _SAMPLES_FOR_A_POINT = 3, 12, 20


class Reliability(NamedTuple):
    """For each range of scores: the mean probability, the class's true share, and its error."""

    predicted: Buffer
    observed: Buffer
    errors: Buffer


class Calibration(Metric):
    """Sums by the class that is scored, the true class, whether they are the same, and the bin.

    The true classes are kept apart so that they can be given other shares afterwards.
    """

    name = "calibration"

    def add(self, seen: Predictions) -> None:
        odds, members = odds_and_members(seen)
        classes = odds.shape[1]
        truths = classes if seen.exclusive or seen.binary else 1
        shape = (classes if classes <= MOST_CLASSES else 1, truths, 2, _BINS)
        bins = (np.nan_to_num(odds) / _BIN_WIDTH + _BINS // 2).clip(0, _BINS - 1).astype(np.intp)
        scored, true = np.arange(classes) % shape[0], seen.actual[:, :1] % truths
        cells = (((scored * truths + true) * 2 + members) * _BINS + bins).ravel()
        weights = np.broadcast_to(seen.value_weights, odds.shape).ravel()
        terms = {
            "weight": weights,
            "square": weights**2,
            "expected": weights * sigmoid(odds).ravel(),
        }
        size = int(np.prod(shape))
        self.accumulate(count=np.bincount(true[:, 0], minlength=truths))
        self.accumulate(
            **{name: np.bincount(cells, x, size).reshape(shape) for name, x in terms.items()}
        )

    def result(self) -> Any:
        return self

    @property
    def pooled(self) -> bool:
        """Whether there is a single curve, that of label 0, for all classes together."""
        return len(self.sums["weight"]) == 1

    @property
    def class_weights(self) -> Buffer:
        """In proportion to the summed weight of each true class."""
        return np.asarray(self.sums["weight"][0].sum((1, 2)))

    @property
    def class_counts(self) -> Buffer:
        return np.asarray(self.sums["count"])

    def curve(self, label: int, shares: Buffer | None = None) -> Reliability:
        """With `shares`, the true classes are weighted so as to be in that proportion."""
        totals = self.class_weights
        factors = np.ones(len(totals))
        if shares is not None:
            factors = np.divide(shares, totals, out=np.zeros(len(totals)), where=totals > 0)
        # Each is (the rest and the class, bins).
        weights, squares, expected = (
            np.tensordot(factors**power, self.sums[name][label], 1)
            for name, power in (("weight", 1), ("square", 2), ("expected", 1))
        )
        if not (weights.sum(1) > 0).all() or np.isnan(expected).any():
            return Reliability(*np.zeros((3, 0)))
        typical = (squares.sum(1) / weights.sum(1))[:, None]
        starts = _starts(weights.sum(0), (weights.sum(1) / typical[:, 0]).min())
        weights, squares, expected = (
            np.add.reduceat(x, starts, 1) for x in (weights, squares, expected)
        )
        kept = weights.sum(0) > 0  # Negative weights may leave nothing to take a share of.
        (rest, own), squares, expected = weights[:, kept], squares[:, kept], expected[:, kept]
        # One more sample of either side, or a bin that has none of one would have no error.
        of_rest, of_own = squares + typical**2
        errors = np.sqrt(rest**2 * of_own + own**2 * of_rest) / (rest + own) ** 2
        return Reliability(expected.sum(0) / (rest + own), own / (rest + own), errors)


def _starts(weights: Buffer, rarer_count: float) -> Buffer:
    """The first bin of each point.

    Points of equal weight would all lie near 0 for a rare signal, and those of equal width would
    be empty. So a bin counts with its weight times the scatter of its outcomes.
    """
    points = np.clip(rarer_count // _SAMPLES_FOR_A_POINT, _FEWEST_POINTS, _MOST_POINTS)
    centres = sigmoid((np.arange(_BINS) + 0.5 - _BINS // 2) * _BIN_WIDTH)
    sizes = weights.clip(0) * np.sqrt(centres * (1 - centres))
    numbers = np.minimum((sizes.cumsum() - sizes / 2) / sizes.sum() * points // 1, points - 1)
    return np.flatnonzero(np.diff(numbers, prepend=-1))
