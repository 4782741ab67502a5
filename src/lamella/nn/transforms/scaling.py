"""The transforms that treat each value by itself, with a formula."""

import math
from typing import Any, Self

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply, converted
from lamella.core import checks
from lamella.core.dtypes import FLOAT64
from lamella.core.errors import ArgumentError
from lamella.nn.masks import Mask
from lamella.nn.transforms.base import Transform, from_zero, state
from lamella.nn.transforms.statistics import (
    Pieces,
    extremes,
    is_noise,
    moments,
    nonzero,
    quantiles,
    ranks,
)
from lamella.ops.arrays import as_float
from lamella.primitives.norm import Normalize

_ROBUST_POINTS = 256
_NORMAL_QUARTILES = 1.349


class Scaling(Transform):
    """(x - center) / spread + shift."""

    def _make_state(self, features: int) -> None:
        self.center = state(np.zeros(features))
        self.spread = state(np.ones(features))
        self.shift = state(np.zeros(features))

    def offset_in_spreads(self) -> float:
        return float(np.max(from_zero(self.center.numpy()) / nonzero(abs(self.spread.numpy()))))

    def _map(self, x: Variable) -> Variable:
        return _affine(x, self.center, 1 / self._checked(self.spread), self.shift)

    def _unmap(self, y: Variable) -> Variable:
        return _affine(y, self.shift, self._checked(self.spread), self.center)


def _affine(x: Variable, before: Variable, gain: Variable, after: Variable) -> Variable:
    """(x - before) * gain + after, by batch norm's op, which has a kernel and fusions."""
    unused = Variable(shape=gain.shape, dtype=FLOAT64)
    statistics = ops.stack([unused, converted(before, FLOAT64), unused, gain])
    one = state(np.ones(gain.shape), x.dtype)
    return apply(Normalize((1,), False), x, statistics, one, converted(after, x.dtype), None)


class Standardize(Scaling):
    """To mean 0 and variance 1. A constant feature becomes 0.

    With `keep_zero` the mean is not subtracted, so that a sparse image stays sparse.
    """

    def __init__(self, *, keep_zero: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.keep_zero = checks.flag("keep_zero", keep_zero)

    def set(self, mean: Any, deviation: Any) -> Self:
        """Takes known statistics, one per column, in place of a fit."""
        mean, deviation = self._given("mean", mean), self._given("deviation", deviation)
        if deviation.min() < 0:
            raise ArgumentError(f"a deviation cannot be negative, got {deviation.min():g}")
        return self._store(center=0 if self.keep_zero else mean, spread=nonzero(deviation))

    def _fit(self, pieces: Pieces) -> None:
        mean, variance = moments(pieces)
        self.set(mean, np.sqrt(np.maximum(variance, 0)))


class RobustScale(Transform):
    """To median 0 and the quartiles of a standard normal distribution, which outliers do not move.

    Beyond `limit` the result grows only as a logarithm, so values keep their order.
    """

    def __init__(self, limit: float = 3.0, **options: Any) -> None:
        super().__init__(**options)
        self.limit = checks.number("limit", limit, 0)
        if not self.limit:
            raise ArgumentError("limit must be above 0")

    def _make_state(self, features: int) -> None:
        self.center, self.spread = state(np.zeros(features)), state(np.ones(features))

    def offset_in_spreads(self) -> float:
        return float(np.max(from_zero(self.center.numpy()) / self.spread.numpy()))

    def _fit(self, pieces: Pieces) -> None:
        knots = quantiles(pieces, _ROBUST_POINTS)
        curves = zip(ranks(pieces, knots), knots, strict=True)
        shares = [0.01, 0.25, 0.5, 0.75, 0.99]
        least, low, median, high, most = np.transpose([np.interp(shares, *c) for c in curves])
        # Where most values are the same, the quartiles say nothing of the others.
        spread = np.maximum((high - low) / _NORMAL_QUARTILES, (most - least) / 50)
        self._store(center=median, spread=np.where(is_noise(spread, median), 1, spread))

    def _map(self, x: Variable) -> Variable:
        z = _affine(x, self.center, 1 / self._checked(self.spread), self._zeros())
        beyond = ops.maximum(abs(z) / self.limit, 1)
        return self._only_chosen(ops.clip(z, -self.limit, self.limit) * (1 + ops.log(beyond)), z)

    def _unmap(self, y: Variable) -> Variable:
        beyond = ops.exp(ops.maximum(abs(self._only_chosen(y, 0)) / self.limit, 1) - 1)
        z = self._only_chosen(ops.clip(y, -self.limit, self.limit) * beyond, y)
        return _affine(z, self._zeros(), self._checked(self.spread), self.center)

    def _zeros(self) -> Variable:
        return Variable(shape=self.center.shape, dtype=FLOAT64)


class MinMax(Scaling):
    """The range of the training data to that from `low` to `high`. Nothing is clipped.

    With `keep_zero` it only divides, so that the largest magnitude becomes `high`.
    """

    def __init__(
        self, low: float = 0.0, high: float = 1.0, *, keep_zero: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        self.low = checks.number("low", low, -math.inf)
        self.high = checks.number("high", high, -math.inf)
        self.keep_zero = checks.flag("keep_zero", keep_zero)
        if self.high <= (0 if keep_zero else self.low):
            raise ArgumentError(f"high must be above {0 if keep_zero else low}, got {high}")

    def set(self, minimum: Any, maximum: Any) -> Self:
        """Takes a known range, one per column, in place of a fit."""
        minimum, maximum = self._given("minimum", minimum), self._given("maximum", maximum)
        if (minimum > maximum).any():
            raise ArgumentError(f"a minimum is above its maximum in {minimum} and {maximum}")
        if self.keep_zero:
            return self._store(spread=nonzero(np.maximum(-minimum, maximum)) / self.high)
        spread = nonzero(maximum - minimum) / (self.high - self.low)
        return self._store(center=minimum, spread=spread, shift=self.low)

    def _fit(self, pieces: Pieces) -> None:
        least, most = extremes(pieces)
        self.set(least, np.where(is_noise(most - least, least), least, most))


class LogTransform(Transform):
    """log(x + offset). Where x + offset is not positive, fitting fails and the result is NaN."""

    def __init__(self, offset: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.offset = checks.number("offset", offset, -math.inf)

    def _fit(self, pieces: Pieces) -> None:
        remedy = f"a log needs values above {0 - self.offset:g}, so raise offset= or set columns="
        for values, _ in pieces():
            self._refuse(values + self.offset <= 0, values, remedy)
        self._store()

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        harmless = 1 + 2 * abs(self.offset)  # The padding could lie outside the log's domain.
        return super().forward(mask.apply(as_float(x), harmless) if mask else x, mask)

    def _map(self, x: Variable) -> Variable:
        # The other columns get a harmless value, or their gradient could be 0 / 0.
        moved = self._only_chosen(x + self._offset(x), 1)
        # Not log's own -inf at zero, of which a ReLU or a tanh would make a number.
        return self._only_chosen(ops.log(ops.where(moved > 0, moved, math.nan)), x)

    def _unmap(self, y: Variable) -> Variable:
        return self._only_chosen(ops.exp(self._only_chosen(y, 0)) - self._offset(y), y)

    def _offset(self, x: Variable) -> Variable:
        return self._checked(state(np.array(self.offset), x.dtype))
