"""The Kolmogorov-Smirnov test of whether training and test data are scored alike."""

import math
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer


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


class Comparison(NamedTuple):
    #: The largest difference of the two cumulative distributions.
    distance: float
    #: The chance of one as large if both were drawn from the same distribution.
    probability: float


def compare(first: Distribution, second: Distribution) -> Comparison:
    _, places = np.unique(np.concatenate([first.values, second.values]), return_inverse=True)
    shares = [first.weights / first.weights.sum(), -second.weights / second.weights.sum()]
    distance = float(np.abs(np.bincount(places, np.concatenate(shares)).cumsum()).max())
    scaled = distance * math.sqrt(
        first.effective_count
        * second.effective_count
        / (first.effective_count + second.effective_count)
    )
    if scaled < 0.2:  # The series converges slowly here, and its sum is 1 to 12 digits.
        return Comparison(distance, 1.0)
    series = sum((-1) ** (k - 1) * math.exp(-2 * (k * scaled) ** 2) for k in range(1, 40))
    return Comparison(distance, 2 * series)
