"""Dropout, of elements and of whole channels."""

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.nn.layers.base import SameShape
from lamella.nn.mode import is_training
from lamella.ops.arrays import as_float
from lamella.ops.dropouts import dropout_with
from lamella.primitives.reduce import reduced_shape


class Dropout(SameShape):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""

    def __init__(self, p: float = 0.5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self._p = checks.number("the dropout probability", p, 0, 1)

    @property
    def p(self) -> float:
        """It can be changed between steps: a replay asks for it every time."""
        return self._p

    @p.setter
    def p(self, value: float) -> None:
        self.__dict__["_p"] = checks.number("the dropout probability", value, 0, 1)

    def forward(self, x: Variable, training: bool | None = None) -> Variable:
        return dropout_with(as_float(x), lambda: self.p) if is_training(training) else x

    def _cost_per_row(self, training: bool) -> int | None:
        return None if training else 0  # Its lots go by slot, whichever rows are computed.


class ChannelDropout(Dropout):
    """In training, zeroes each channel of each sample with probability `p`, and scales the rest."""

    wants = "image"

    def forward(self, x: Variable, training: bool | None = None) -> Variable:
        if not is_training(training):
            return x
        ones = np.ones(reduced_shape(x.shape, tuple(range(2, x.ndim))), self.dtype)
        return x * super().forward(Variable(ones), True)
