"""Dropout and random tensors. They have PyTorch's distributions, and Lamella's random numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.converters.creation import chosen_type
from lamella.aten.table import converts
from lamella.aten.values import Operand, detached, filled, promoted, require_floats, typed
from lamella.autograd.variable import Variable
from lamella.core.dtypes import FLOAT32


@converts("dropout")
def dropout(x: Variable, p: float, train: bool) -> Variable:
    if not (train and p):
        return x
    require_floats(x)
    return ops.dropout(x, p)


@converts("native_dropout")
def _dropout_and_mask(x: Variable, p: float, train: bool | None) -> tuple[Variable, Any]:
    require_floats(x)
    gains = dropout(filled(x.shape, 1, x.dtype), p, train is not False)
    return x * gains, lambda: gains != 0


@converts("feature_dropout")
def _channel_dropout(x: Variable, p: float, train: bool) -> Variable:
    if not (train and p):
        return x
    return x * dropout(filled(x.shape[:2] + (1,) * (x.ndim - 2), 1, x.dtype), p, train)


def _drawn(draw: Callable[..., Variable], size: Sequence[int], *options: Any) -> Variable:
    return draw(size, dtype=chosen_type(FLOAT32, *options))


def _drawn_like(draw: Callable[..., Variable], x: Variable, *options: Any) -> Variable:
    return draw(x.shape, dtype=chosen_type(x.dtype, *options))


for _name, _draw in {"rand": ops.uniform, "randn": ops.normal}.items():
    converts(_name)(partial(_drawn, _draw))
    converts(f"{_name}_like")(partial(_drawn_like, _draw))


@converts("uniform")
def _uniform(x: Variable, low: float, high: float, generator: None) -> Variable:
    return ops.uniform(x.shape, dtype=x.dtype) * (high - low) + low


@converts("normal_functional")
def _normal(x: Variable, mean: float, deviation: float, generator: None) -> Variable:
    return ops.normal(x.shape, dtype=x.dtype) * deviation + mean


@converts("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor")
def _normal_around(mean: Operand, deviation: Operand, generator: None) -> Variable:
    """As in PyTorch, no gradient passes."""
    mean, deviation = map(detached, promoted(mean, deviation, real=True))
    shape = np.broadcast_shapes(mean.shape, deviation.shape)
    return ops.normal(shape, dtype=mean.dtype) * deviation + mean


@converts("exponential")
def _exponential(x: Variable, rate: float, generator: None) -> Variable:
    """It is never 0, since the Gumbel softmax takes its logarithm."""
    return ops.log1p(-ops.uniform(x.shape, dtype=x.dtype).clip(2.0**-54)) / -rate


@converts("rrelu")
def _random_leaky_relu(x: Variable, low: float, high: float, train: bool, generator: None) -> Any:
    require_floats(x)
    if train:
        return ops.prelu(x, _uniform(x, low, high, generator))
    return ops.leaky_relu(x, (low + high) / 2)


@converts("bernoulli.p", "bernoulli.Tensor")
def _bernoulli(x: Variable, p: Operand, generator: None) -> Variable:
    return typed(ops.uniform(x.shape) < p, x.dtype)


converts("bernoulli")(lambda p, generator: _bernoulli(p, p, generator))
