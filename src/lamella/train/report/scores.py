"""The ROC area and R2 of an output, with what each sample adds to their statistical error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.train.metrics import Predictions
from lamella.train.metrics.ranking import odds_and_members

#: At most so many cells or objects are scored, and so many classes or channels.
MOST_ROWS, MOST_CHANNELS = 2**16, 64


class Score(NamedTuple):
    value: float
    #: By sample. To first order, the variance of the value is the sum of their squares. So is that
    #: of the difference of two scores on the same samples, with the differences of these.
    influences: Buffer


class Scorer:
    """Scores other outputs for the samples and the targets of `seen`."""

    def __init__(self, seen: Predictions, classifies: bool, generator: np.random.Generator) -> None:
        self.name = "ROC area" if classifies else "R\u00b2"
        self._samples, self._classifies = len(seen.outputs), classifies
        count = len(seen.row_weights)
        self._kept = np.sort(generator.choice(count, min(count, MOST_ROWS), replace=False))
        self._owners, self._seen = seen.row_samples[self._kept], seen
        targets = self._rows(seen.targets)
        self._flat = replace(
            seen,
            outputs=self._rows(seen.outputs),
            targets=targets[:, 0] if seen.targets.ndim < seen.outputs.ndim else targets,
            weights=seen.row_weights[self._kept],
            mask=None,
        )
        channels = self._classes() if classifies else self._varying_channels()
        self._channels, self.partial = channels[:MOST_CHANNELS], len(channels) > MOST_CHANNELS

    @property
    def defined(self) -> bool:
        return bool(len(self._channels))

    def __call__(self, outputs: Buffer) -> Score:
        """The mean over the classes or the channels."""
        seen = replace(self._flat, outputs=self._rows(outputs))
        measure = _roc_area if self._classifies else _r2
        values, targets = odds_and_members(seen) if self._classifies else seen.pairs
        each = [measure(values[:, at], targets[:, at], seen.row_weights) for at in self._channels]
        if np.isnan(values).any():
            return Score(np.nan, np.zeros(self._samples))
        by_row = np.mean([score.influences for score in each], axis=0)
        value = float(np.mean([score.value for score in each]))
        return Score(value, np.bincount(self._owners, by_row, self._samples))

    def _rows(self, values: Buffer) -> Buffer:
        return self._seen.rows(values)[self._kept]

    def _classes(self) -> Buffer:
        """Those that have a ROC area, from the commonest down."""
        members, weights = odds_and_members(self._flat)[1], self._flat.row_weights
        own, rest = weights @ members, weights @ ~members
        found = np.flatnonzero((own > 0) & (rest > 0))
        # Of two classes, both have the same ROC area.
        return found[np.argsort(-own[found])][: 1 if self._flat.binary else None]

    def _varying_channels(self) -> Buffer:
        targets, weights = self._flat.pairs[1], self._flat.row_weights
        if not weights.sum() > 0:
            return np.arange(0)
        spreads = weights @ (targets - np.average(targets, 0, weights)) ** 2
        return np.flatnonzero((spreads > 0) & (np.ptp(targets, axis=0) > 0))


def _roc_area(scores: Buffer, members: Buffer, weights: Buffer) -> Score:
    """As DeLong has it: each sample's place among the other side, of which the area is the mean."""
    places = np.unique(scores, return_inverse=True)[1]
    signal, background = (side * weights / (side * weights).sum() for side in (members, ~members))
    signal_at, background_at = np.bincount(places, signal), np.bincount(places, background)
    beaten = (background_at.cumsum() - background_at / 2)[places]
    beating = 1 - (signal_at.cumsum() - signal_at / 2)[places]
    area = float((signal * beaten).sum())
    return Score(area, signal * (beaten - area) + background * (beating - area))


def _r2(values: Buffer, targets: Buffer, weights: Buffer) -> Score:
    errors = weights * (values - targets) ** 2
    spreads = weights * (targets - np.average(targets, weights=weights)) ** 2
    unexplained = errors.sum() / spreads.sum()
    return Score(float(1 - unexplained), (unexplained * spreads - errors) / spreads.sum())
