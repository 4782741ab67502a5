"""Weighted statistics of data that comes in pieces, in float64 and in bounded memory.

Weights may be negative. Where they then give no valid answer, because their sum is not positive
or a variance is negative, their magnitudes are used.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer

#: Each call goes through the data again, as (values (features, n), weights (n,)).
Pieces = Callable[[], Iterator[tuple[Buffer, Buffer]]]

# Weights that cancel to below this share of their magnitudes count as summing to zero.
_CANCELLED = 1e-9
#: An eigenvalue of a correlation matrix that is smaller than this is rounding noise.
NOISE = 1e-8
# A sample holds at most so many numbers, within these limits for each feature.
_SAMPLED_CELLS, _SAMPLED_ROWS = 2**22, (2**12, 2**16)


class Moments(NamedTuple):
    mean: Buffer
    #: The biased variances, or the whole covariance matrix. A constant feature has exactly zero.
    second: Buffer


def moments(pieces: Pieces, *, matrix: bool = False) -> Moments:
    # Sums about one fixed point, since merging the pieces' own means fails if weights cancel.
    origin: Buffer | None = None
    sums: list[Buffer] = []
    for values, weights in pieces():
        if origin is None:
            origin = values[:, 0] + (values - values[:, :1]).mean(1)
        centred = values - origin[:, None]
        signed = _sums(centred, weights, matrix)
        unsigned = _sums(centred, abs(weights), matrix) if weights.min() < 0 else signed
        terms = [*signed, *unsigned]
        sums = [old + new for old, new in zip(sums, terms, strict=True)] if sums else terms
    assert origin is not None
    fallback = _central(origin, *sums[3:])
    if sums[0] <= _CANCELLED * sums[3]:
        return fallback
    found = _central(origin, *sums[:3])
    if matrix:
        scale = nonzero(np.sqrt(np.diag(fallback.second)))
        lowest = np.linalg.eigvalsh(found.second / np.outer(scale, scale))[0]
        return found if lowest > -NOISE and (np.diag(found.second) >= 0).all() else fallback
    return Moments(*np.where(found.second >= 0, found, fallback))


def _sums(centred: Buffer, weights: Buffer, matrix: bool) -> list[Buffer]:
    weighted = centred * weights
    # BLAS would make the bits depend on its threads.
    second = np.einsum("in,jn->ij" if matrix else "in,in->i", weighted, centred)
    return [np.asarray(weights.sum()), weighted.sum(1), second]


def _central(origin: Buffer, total: Buffer, first: Buffer, second: Buffer) -> Moments:
    shift = first / total
    square = np.outer(shift, shift) if second.ndim == 2 else shift * shift
    mean, central = origin + shift, second / total - square
    varying = ~is_noise(np.sqrt(abs(np.diag(central) if central.ndim == 2 else central)), mean)
    return Moments(mean, central * (np.outer(varying, varying) if central.ndim == 2 else varying))


def is_noise(spread: Buffer, center: Buffer) -> Buffer:
    """Whether values differ by no more than float64's rounding, as sums of fractions do."""
    return np.asarray(spread <= 64 * np.finfo(np.float64).eps * abs(center))


def nonzero(spread: Buffer) -> Buffer:
    """A constant feature is left at its scale."""
    return np.where(spread > 0, spread, 1.0)


def extremes(pieces: Pieces) -> tuple[Buffer, Buffer]:
    least, most = np.array(np.inf), np.array(-np.inf)
    for values, _ in pieces():
        least, most = np.minimum(least, values.min(1)), np.maximum(most, values.max(1))
    return least, most


def quantiles(pieces: Pieces, count: int) -> Buffer:
    """(features, count) values of the data, from its least to its largest, densest in the tails."""
    kept: list[tuple[Buffer, Buffer]] = []
    for values, weights in _gathered(pieces(), 8 * count):
        older = kept or [(np.empty(0), np.empty(0))] * len(values)
        kept = [
            _thinned(np.append(marks, row), np.append(masses, abs(weights)), 4 * count)
            for (marks, masses), row in zip(older, values, strict=True)
        ]
    rows = [_thinned(marks, masses, count)[0] for marks, masses in kept]
    return np.array([np.pad(row, (0, count - len(row)), "edge") for row in rows])


def _thinned(values: Buffer, masses: Buffer, count: int) -> tuple[Buffer, Buffer]:
    """At most `count` distinct values, each with the mass of those nearest to it in rank."""
    distinct, positions = np.unique(values, return_inverse=True)
    masses = np.bincount(positions, masses)
    if len(distinct) <= count:
        return distinct, masses
    running = np.cumsum(masses)
    shares = (1 - np.cos(np.linspace(0, np.pi, count)[1:-1])) / 2
    picked = np.union1d(np.searchsorted(running, shares * running[-1]), [0, len(distinct) - 1])
    starts = np.append(0, (picked[:-1] + picked[1:]) // 2 + 1)
    return distinct[picked], np.add.reduceat(masses, starts)


def ranks(pieces: Pieces, knots: Buffer) -> Buffer:
    """The share of the weight below each knot, with half of what lies on it. It never falls."""
    twice_below, totals, count = np.zeros((2, *knots.shape)), np.zeros(2), 0
    for values, weights in _gathered(pieces(), knots.shape[1]):
        both = np.stack([weights, abs(weights)])
        totals, count = totals + both.sum(1), count + len(weights)
        for feature, row in enumerate(values):
            order = np.argsort(row, kind="stable")
            running = np.pad(np.cumsum(both[:, order], 1), ((0, 0), (1, 0)))
            for side in ("left", "right"):
                twice_below[:, feature] += running[:, row[order].searchsorted(knots[feature], side)]
    kind = int(totals[0] <= _CANCELLED * totals[1])
    shares = np.maximum.accumulate(twice_below[kind] / (2 * totals[kind]), 1)
    return np.asarray(np.clip(shares, 0.5 / count, 1 - 0.5 / count))


def _gathered(pieces: Iterable[tuple[Buffer, Buffer]], size: int) -> Iterator[tuple[Buffer, ...]]:
    """Small pieces joined up to `size` values, for work that has a fixed cost per piece."""
    waiting: list[tuple[Buffer, Buffer]] = []
    held = 0
    for piece in pieces:
        if held >= size:
            yield tuple(np.concatenate(part, -1) for part in zip(*waiting, strict=True))
            waiting, held = [], 0
        waiting.append(piece)
        held += len(piece[1])
    yield tuple(np.concatenate(part, -1) for part in zip(*waiting, strict=True))


class Sample:
    """Evenly spaced cells from all over the data, which may hold NaN. Weights do not count."""

    def __init__(self, pieces: Pieces) -> None:
        kept: list[Buffer] = []
        stride, seen = 1, 0
        least = most = np.array(np.nan)
        has_nan = np.array(False)
        for values, _ in pieces():
            least = np.fmin(least, np.fmin.reduce(values, 1))
            most = np.fmax(most, np.fmax.reduce(values, 1))
            has_nan = has_nan | np.isnan(values).any(1)
            kept.append(values[:, -seen % stride :: stride].copy())
            seen += values.shape[1]
            while seen > stride * np.clip(_SAMPLED_CELLS // len(values), *_SAMPLED_ROWS):
                kept, stride = [np.hstack(kept)[:, ::2].copy()], 2 * stride
        #: (features, n), and for each feature whether any of all its cells is NaN.
        self.values, self.has_nan = np.hstack(kept), has_nan
        self._extremes = np.column_stack([least, most])

    def with_extremes(self, feature: int) -> Buffer:
        """A feature's finite values, among them the least and the largest of the whole data."""
        row = self.values[feature]
        row = np.append(row, np.setdiff1d(self._extremes[feature], row))
        return np.asarray(row[~np.isnan(row)])
