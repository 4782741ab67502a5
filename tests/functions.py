"""Each function of one real number, with a meaning that we did not write.

A line here has it checked for accuracy and to the third derivative, on the GPU, on ranks and in
ONNX.
"""

import numpy as np
from scipy import special

from lamella import nn, ops

#: By its name in `ops`, or else that of NumPy's ufunc.
FUNCTIONS = {
    "arctan": np.arctan,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": special.erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "gauss": lambda x: np.exp(-x * x),
    "gelu": lambda x: x * special.ndtr(x),
    "hard_swish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "log1p": np.log1p,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "sigmoid": special.expit,
    "sign": np.sign,
    "silu": lambda x: x * special.expit(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "square": np.square,
    "tan": np.tan,
    "tanh": np.tanh,
}


def ours(name):
    return getattr(ops, name, None) or getattr(np, name)


def inside(name):
    """Ours, with its argument moved to where all of them are defined and of a moderate size."""
    return lambda x: ours(name)(1.3 * ops.sin(x) * ops.cos(x) + 0.1)


class Applying(nn.Layer):
    plannable = True

    def __init__(self, function):
        super().__init__()
        self.function = function

    def output_shape(self, shape):
        return shape

    def forward(self, x):
        return self.function(x)
