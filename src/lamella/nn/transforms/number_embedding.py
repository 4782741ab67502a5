"""The layer that turns each number of a table into a vector."""

from typing import Any

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply, converted
from lamella.core import checks
from lamella.core.errors import ShapeError
from lamella.nn.initializers import new_weight
from lamella.nn.layers.base import SingleInput
from lamella.nn.symbol import SampleShape
from lamella.nn.transforms.base import Transform, state
from lamella.nn.transforms.statistics import Pieces, quantiles, ranks
from lamella.primitives.transform import Interpolate

# The slopes start with the deviation 0.3.
_FAN_IN = 11


class NumberEmbedding(SingleInput):
    """Gives each column `features` learnt functions of its value, side by side.

    A function is `slope * x` plus a curve of straight pieces, which rises by `rises[k]` across the
    column's bin k and is flat beyond the bins. These are fitted to the data, as a transform is.
    An L1 penalty on the weights leaves few steps and few columns, as a decision tree does.
    """

    wants = "flat"
    fixed_settings = ("features", "bins")

    def __init__(self, features: int = 4, *, bins: int = 128, name: str | None = None) -> None:
        super().__init__(name=name)
        self.features = checks.integer("features", features, 1)
        self.bins = checks.integer("bins", bins, 2, 10_000)
        self.binning = _Binning(self.bins + 1)

    def build(self, shape: SampleShape) -> None:
        if len(shape) != 1 or not shape[0]:
            raise ShapeError(f"it wants (batch, columns), got samples of shape {shape}")
        self.binning.build_once([shape])
        size = (shape[0], self.features)
        self.slope = new_weight("lecun_normal", size, self.dtype, (_FAN_IN, 1))
        self.rises = new_weight(0, (self.bins, *size), self.dtype)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        self.binning.output_shape(shape)
        return (self.slope.size,)

    def forward(self, x: Variable) -> Variable:
        columns, each = len(self.slope), (*x.shape, self.features)
        position: Variable = self.binning(x)
        # NaN gets any bin, and reaches the result through the slope.
        index = ops.where(position > 0, ops.minimum(ops.floor(position), self.bins - 1), 0)
        rows = (index * columns + state(np.arange(columns), x.dtype)).reshape(x.size)
        # With a mean of about zero, a change of one rise does not shift all samples.
        mean = (self.rises * converted(self.binning.above, x.dtype).T[:, :, None]).sum(0)
        tops = ops.cumsum(self.rises, 0) - mean
        top, rise = (
            ops.embedding(rows, table.reshape(-1, self.features)).reshape(each)
            for table in (tops, self.rises)
        )
        curves = top - rise * (index + 1 - position)[:, :, None]
        return (curves + self.slope * x[:, :, None]).reshape(len(x), self.slope.size)


class _Binning(Transform):
    """The number of bins below a value, with a fraction of its own.

    The edges are quantiles, or all of a column's values if it has no more than that.
    """

    def __init__(self, points: int, **options: Any) -> None:
        super().__init__(**options)
        self.points = points

    def _make_state(self, features: int) -> None:
        self.knots = state(np.zeros((features, self.points)))
        self.positions = state(np.zeros((features, self.points)))
        #: The share of the data that lies above each bin's middle, and 0 for a bin that is unused.
        self.above = state(np.zeros((features, self.points - 1)))

    def _fit(self, pieces: Pieces) -> None:
        knots = quantiles(pieces, self.points)
        used, levels = np.diff(knots) > 0, ranks(pieces, knots)
        above = used * (1 - (levels[:, :-1] + levels[:, 1:]) / 2)
        self._store(knots=knots, positions=np.pad(used.cumsum(1), ((0, 0), (1, 0))), above=above)

    def _map(self, x: Variable) -> Variable:
        return converted(
            apply(Interpolate(), x, self._checked(self.knots), self.positions), x.dtype
        )

    def _unmap(self, y: Variable) -> Variable:
        return converted(apply(Interpolate(), y, self.positions, self.knots), y.dtype)
