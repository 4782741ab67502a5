"""Dropout of whole channels."""

import numpy as np

from lamella.autograd.variable import Variable
from lamella.nn._calling import resolved_mode
from lamella.nn._plain import Dropout
from lamella.primitives.reduce import reduced_shape


class ChannelDropout(Dropout):
    """In training, zeroes each channel of each sample with probability `p`, and scales the rest."""

    wants = "image"

    def forward(self, x: Variable, training: bool | None = None) -> Variable:
        if not resolved_mode(training):
            return x
        ones = np.ones(reduced_shape(x.shape, tuple(range(2, x.ndim))), self.dtype)
        return x * super().forward(Variable(ones), True)
