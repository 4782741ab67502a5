"""The transform that fills in missing values, and flags them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, converted
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.nn.symbol import SampleShape
from lamella.nn.transforms.base import Transform, per_feature, state
from lamella.nn.transforms.markers import MOST_MARKERS, markers_in
from lamella.nn.transforms.statistics import Pieces, Sample

# A marker is still known after it has been rounded to float32, or printed with seven digits.
_MARGIN = 5e-7


class Impute(Transform):
    """Replaces missing values by their column's median, and appends a 0 or 1 that tells of them.

    NaN is missing, and so are the `markers`. By default each column's own are found in the data:
    values such as -999 or 1e20 that stand apart from all others. `flags` lists the columns that
    get a flag, or is True for all `columns`. Those in `zeros` get 0 rather than their median.
    """

    takes_missing = True
    fixed_settings = ("columns", "markers", "flags", "zeros")

    def __init__(
        self,
        markers: float | Sequence[float] | None = None,
        *,
        flags: bool | Ints = True,
        zeros: Ints = (),
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.markers = None
        if markers is not None:
            listed = checks.listed(markers)
            self.markers = tuple(checks.number("each marker", x, -math.inf) for x in listed)
        self.flags = flags if isinstance(flags, bool) else checks.integers("flags", flags)
        self.zeros = checks.integers("zeros", zeros)

    def found(self) -> dict[int, list[float]]:
        """The values that were missing in each column when it was fitted, with NaN last."""
        self._checked(self.medians)
        known = self.margins.numpy() >= 0
        rows = zip(self.values.numpy(), known, self.had_nan.numpy(), strict=True)
        every = [[*values[used].tolist(), *[math.nan] * bool(nan)] for values, used, nan in rows]
        return {column: values for column, values in enumerate(every) if values}

    def output_shape(self, shape: SampleShape) -> SampleShape:
        super().output_shape(shape)
        return (len(self.chosen) + len(self.flagged), *shape[1:])

    def _make_state(self, features: int) -> None:
        #: The columns whose flags follow the features.
        self.flagged = np.flatnonzero(self.chosen & (self.flags is True))
        if not isinstance(self.flags, bool):
            self.flagged = self._own_columns("flags", self.flags)
        self._zeroed = self._own_columns("zeros", self.zeros)
        slots = MOST_MARKERS if self.markers is None else max(len(self.markers), 1)
        #: A cell is missing if it is within its margin of one of its column's values.
        self.values = state(np.zeros((features, slots)))
        self.margins = state(np.full((features, slots), -1))
        self.medians = state(np.zeros(features))
        self.had_nan = state(np.zeros(features))

    def _own_columns(self, option: str, columns: Sequence[int]) -> Buffer:
        features = len(self.chosen)
        for column in columns:
            if not (-features <= column < features and self.chosen[column]):
                raise ArgumentError(f"{option} names column {column}, which it does not act on")
        return np.arange(features)[list(columns)]

    def _fit(self, pieces: Pieces) -> None:
        sample = Sample(pieces)
        shape = (len(sample.values), self.values.shape[1])
        values, margins, medians = np.zeros(shape), np.full(shape, -1.0), np.zeros(shape[0])
        for index in range(shape[0]):
            column = sample.with_extremes(index)
            markers = np.array(markers_in(column) if self.markers is None else self.markers)
            values[index, : len(markers)] = markers
            margins[index, : len(markers)] = _MARGIN * abs(markers)
            real = column[~(abs(column[:, None] - values[index]) <= margins[index]).any(1)]
            medians[index] = _median(real)
        medians[self._zeroed] = 0
        self._store(values=values, margins=margins, medians=medians, had_nan=sample.has_nan)

    def _map(self, x: Variable) -> Variable:
        def spread(each: Variable) -> Variable:
            return per_feature(converted(each, x.dtype), x)

        known = x
        for slot in range(self.values.shape[1]):
            marked = abs(x - spread(self.values[:, slot])) <= spread(self.margins[:, slot])
            known = ops.where(marked, math.nan, known)
        missing = known != known  # True of NaN alone.
        filled = self._only_chosen(ops.where(missing, spread(self._checked(self.medians)), x), x)
        if not len(self.flagged):
            return filled
        return ops.concat([filled, converted(missing, x.dtype)[:, self.flagged]], axis=1)

    def inverse(self, y: Any) -> Variable:
        """There is none, since several values may stand for "missing"."""
        return self._unmap(y)

    def _unmap(self, y: Variable) -> Variable:
        raise ArgumentError(
            "Impute has no inverse: it does not keep what stood for a missing value"
        )


def _median(values: Buffer) -> float:
    """One of the values, so that a column of codes gets a code."""
    return float(np.quantile(values, 0.5, method="lower")) if len(values) else 0.0
