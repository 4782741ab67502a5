"""The transforms that combine features."""

from typing import Any, Self

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply, converted
from lamella.core import checks
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import ShapeError
from lamella.nn.transforms.base import Transform, from_zero, per_feature, state
from lamella.nn.transforms.statistics import NOISE, Pieces, moments, nonzero
from lamella.primitives.transform import Inverse, Mix


class Mixing(Transform):
    """matrix @ (x - center). It runs in float64, as correlated features nearly cancel."""

    def set(self, mean: Any, matrix: Any) -> Self:
        """Takes a known mean and a square matrix, over the chosen columns, in place of a fit."""
        mean, matrix = self._given("mean", mean), self._given("matrix", matrix, 2)
        if matrix.shape[0] != matrix.shape[1]:
            raise ShapeError(f"the matrix must be square, got shape {matrix.shape}")
        rows = np.zeros((len(matrix), len(self.chosen)))
        rows[:, self.chosen] = matrix
        return self._store(center=mean, matrix=rows)

    def _make_state(self, features: int) -> None:
        self.center = state(np.zeros(features))
        self.matrix = state(np.eye(features))

    def offset_in_spreads(self) -> float:
        return float(np.max(abs(self.matrix.numpy()) @ from_zero(self.center.numpy())))

    def _map(self, x: Variable) -> Variable:
        return apply(Mix(), x, self._checked(self.center), self.matrix)

    def _unmap(self, y: Variable) -> Variable:
        centred = ops.dense(converted(y, FLOAT64), apply(Inverse(), self.matrix))
        return converted(centred + per_feature(self._checked(self.center), y), y.dtype)


class Decorrelate(Mixing):
    """To mean 0 and unit covariance, by the symmetric inverse square root of the covariance.

    A direction in which the data does not vary is not magnified. With `keep_zero` the mean is
    not subtracted.
    """

    def __init__(self, *, keep_zero: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.keep_zero = checks.flag("keep_zero", keep_zero)

    def _fit(self, pieces: Pieces) -> None:
        mean, covariance = moments(pieces, matrix=True)
        whitening = _whitening(covariance)
        # Any rotation of it whitens too, and this one makes it symmetric.
        left, _, right = np.linalg.svd(whitening)
        self.set(0 * mean if self.keep_zero else mean, (left @ right).T @ whitening)


class PCA(Mixing):
    """To the principal components, by falling variance. Their scale is left as it is."""

    def _fit(self, pieces: Pieces) -> None:
        mean, covariance = moments(pieces, matrix=True)
        components = np.linalg.eigh(covariance).eigenvectors.T[::-1]
        largest = np.take_along_axis(components, abs(components).argmax(1)[:, None], 1)
        self.set(mean, components * np.sign(largest))


def _whitening(covariance: Buffer) -> Buffer:
    """By way of the correlations, so that features in very different units are no trouble."""
    scale = nonzero(np.sqrt(np.maximum(np.diag(covariance), 0)))
    variances, directions = np.linalg.eigh(covariance / np.outer(scale, scale))
    return np.asarray((directions / np.sqrt(np.where(variances > NOISE, variances, 1))).T / scale)
