"""The transforms that map each feature through its own cumulative distribution."""

from typing import Any, ClassVar, Self

import numpy as np

from lamella.autograd.variable import Variable, apply, converted
from lamella.core import checks
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer
from lamella.core.errors import ArgumentError, ShapeError
from lamella.nn.transforms.base import Transform, from_zero
from lamella.nn.transforms.statistics import Pieces, extremes, is_noise, nonzero, quantiles, ranks
from lamella.primitives.transform import Interpolate, NormalProbability, NormalQuantile


class Ranking(Transform):
    """The share p of the training data that lies below x, with ties counted half.

    p follows straight lines through `points` points (`knots`, `levels`) per feature, is flat
    beyond them, and is held `MARGIN` away from 0 and 1. The knots are quantiles of the data, or
    with `even` are evenly spaced over its range, which is coarser but is what TMVA can hold.
    """

    MARGIN: ClassVar[float]

    def __init__(self, points: int = 1000, *, even: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.even = checks.flag("even", even)
        self.points = checks.integer("points", points, 4, 100_000)

    def set(self, knots: Any, levels: Any) -> Self:
        """Takes known curves, each of shape (columns, points), in place of a fit."""
        knots, levels = self._given("knots", knots, 2), self._given("levels", levels, 2)
        if not knots.shape[1] == levels.shape[1] == self.points:
            raise ShapeError(f"it has {self.points} points, got {knots.shape} and {levels.shape}")
        if (np.diff(knots) < 0).any():
            raise ArgumentError("the knots of each column must be in rising order")
        return self._store(knots=knots, levels=levels)

    def _make_state(self, features: int) -> None:
        self.knots = Variable(shape=(features, self.points), dtype=FLOAT64)
        self.levels = Variable(shape=(features, self.points), dtype=FLOAT64)

    def _fit(self, pieces: Pieces) -> None:
        knots = self._even_knots(pieces) if self.even else quantiles(pieces, self.points)
        levels = ranks(pieces, knots)
        if self.even:
            levels[:, [0, -1]] = levels[:, [1, -2]]
            levels = levels.astype(FLOAT32)
        self.set(knots, levels)

    def _even_knots(self, pieces: Pieces) -> Buffer:
        """With a spare one at each end: TMVA extends the last line, so that must be flat."""
        least, most = extremes(pieces)
        knots = np.linspace(least, np.where(most > least, most, least + 1), self.points - 2, axis=1)
        step = nonzero(most - least)[:, None] / (self.points - 3)
        return np.hstack([knots[:, :1] - step, knots, knots[:, -1:] + step])

    def offset_in_spreads(self) -> float:
        curves = zip(self.levels.numpy(), self.knots.numpy(), strict=True)
        low, high = np.transpose([np.interp([0.25, 0.75], *curve) for curve in curves])
        spread = np.where(is_noise(high - low, low), np.inf, high - low)
        return float(np.max(from_zero(low) / spread))

    def _map(self, x: Variable) -> Variable:
        curves = Interpolate(self.MARGIN, 1 - self.MARGIN)
        held = apply(curves, x, self._checked(self.knots), self.levels)
        return self._only_chosen(converted(self._from_share(held), x.dtype), x)

    def _unmap(self, y: Variable) -> Variable:
        share = self._to_share(converted(y, FLOAT64))
        x = apply(Interpolate(), share, self.levels, self._checked(self.knots))
        return self._only_chosen(converted(x, y.dtype), y)

    def _from_share(self, share: Variable) -> Variable:
        return share

    def _to_share(self, y: Variable) -> Variable:
        return y


class Uniformize(Ranking):
    """To a uniform distribution between 0 and 1. A value beyond the fitted range gets its end's."""

    MARGIN = 1e-9


class Gaussianize(Ranking):
    """To a standard normal distribution. A value beyond the fitted range gets its end's."""

    MARGIN = 5e-9

    def _from_share(self, share: Variable) -> Variable:
        return apply(NormalQuantile(), share)

    def _to_share(self, y: Variable) -> Variable:
        return apply(NormalProbability(), y)
