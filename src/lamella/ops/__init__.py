"""Differentiable functions of Variables and arrays."""

from lamella.autograd.variable import matmul
from lamella.ops._arrays import (
    abs,
    broadcast_to,
    concat,
    cos,
    exp,
    flatten,
    log,
    log_softmax,
    maximum,
    minimum,
    relu,
    sigmoid,
    sin,
    softmax,
    sqrt,
    stack,
    tanh,
    where,
)
from lamella.ops._conv import conv, conv_transpose, dense
from lamella.ops._loss import binary_cross_entropy, cross_entropy, mse
from lamella.ops._pool import avg_pool, global_avg_pool, global_max_pool, max_pool
from lamella.ops._regularise import batch_norm, dropout

__all__ = [
    "abs",
    "avg_pool",
    "batch_norm",
    "binary_cross_entropy",
    "broadcast_to",
    "concat",
    "conv",
    "conv_transpose",
    "cos",
    "cross_entropy",
    "dense",
    "dropout",
    "exp",
    "flatten",
    "global_avg_pool",
    "global_max_pool",
    "log",
    "log_softmax",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "mse",
    "relu",
    "sigmoid",
    "sin",
    "softmax",
    "sqrt",
    "stack",
    "tanh",
    "where",
]

from lamella.ops import _exports_recurrent
from lamella.ops._exports_recurrent import *  # noqa: F403

__all__ += _exports_recurrent.__all__

from lamella.ops import _exports_layers  # noqa: E402
from lamella.ops._exports_layers import *  # noqa: E402, F403

__all__ += _exports_layers.__all__

from lamella.ops import _exports_losses  # noqa: E402
from lamella.ops._exports_losses import *  # noqa: E402, F403

__all__ += _exports_losses.__all__
