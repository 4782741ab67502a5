"""Norms."""

from typing import Any

from lamella.aten.table import converts
from lamella.autograd.variable import Variable, apply
from lamella.core.array import Array
from lamella.core.dtypes import INT64
from lamella.core.execute import call, call_all
from lamella.ops.normalization import batch_statistics, with_unit_weights
from lamella.primitives import norm


@converts("batch_norm")
def _batch_norm(
    x: Variable, weight: Any, bias: Any, mean: Any, variance: Any,
    training: bool, momentum: float, eps: float, cudnn: bool,
) -> Variable:  # fmt: skip
    x, weight, bias = with_unit_weights("batch_norm", x, x.shape[1:2], weight, bias)
    if training:
        statistics = batch_statistics(x, (1,), eps, None)
        if mean is not None:
            track = norm.TrackStatistics(1 - momentum)
            new = call_all(track, statistics, mean.data, variance.data, Array.scalar(0, INT64))
            mean.assign(new[0])
            variance.assign(new[1])
    else:
        statistics = call(norm.StoredStatistics(eps), mean.data, variance.data)
    return apply(norm.Normalize((1,), training, eps), x, Variable(statistics), weight, bias, None)
