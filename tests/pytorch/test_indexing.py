"""Gathers, segments and top-k against PyTorch, with their second derivatives."""

import numpy as np
import pytest
import torch
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import ops

RNG = np.random.default_rng(0)
IDS, PICKS = RNG.integers(9, size=12), RNG.integers(7, size=(12, 4, 20))


def scattered(x, kind):
    ids = torch.tensor(IDS)[:, None, None].expand_as(x)
    # Ties with what the result starts from would count in the gradient.
    start = torch.full((11, *x.shape[1:]), torch.nan, dtype=x.dtype)
    return start.scatter_reduce(0, ids, x, kind, include_self=False).nan_to_num()


PAIRS = {
    "slices": (lambda x: x[1::3, None, -2], lambda x: x[1::3, None, -2]),
    "arrays": (lambda x: x[IDS, :, IDS + 3], lambda x: x[IDS, :, IDS + 3]),
    "along": (
        lambda x: ops.take_along_axis(x, PICKS, 1),
        lambda x: x.gather(1, torch.tensor(PICKS)),
    ),
    "roll": (lambda x: ops.roll(x, (2, -3), (0, 2)), lambda x: x.roll((2, -3), (0, 2))),
    "top": (lambda x: ops.top_k(x, 3, 1)[0], lambda x: x.topk(3, 1).values),
    "sum": (lambda x: ops.segment_sum(x, IDS, 11), lambda x: scattered(x, "sum")),
    "mean": (lambda x: ops.segment_mean(x, IDS, 11), lambda x: scattered(x, "mean")),
    "max": (lambda x: ops.segment_max(x, IDS, 11), lambda x: scattered(x, "amax")),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PAIRS)
def test_values_and_two_derivatives(name, dtype):
    values = np.round(normal(12, 7, 20)) if name == "max" else normal(12, 7, 20)
    leaves = trainable(values, dtype), torch.tensor(values, dtype=torch.float64, requires_grad=True)
    results = []
    for function, x, grad in zip(PAIRS[name], leaves, (lm.grad, torch.autograd.grad), strict=True):
        y = function(x)
        (first,) = grad((y * y * y + y).sum(), [x], create_graph=True)
        (second,) = grad((first * first).sum(), [x], create_graph=True)
        results.append([each.detach().numpy() for each in (y, first, second)])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, TOLERANCE if dtype == "float32" else FLOAT64_TOLERANCE)


def test_top_k_puts_nan_first():
    x = normal(6, 100)
    x[:, 40], x[2, 7], x[3, 9] = np.nan, np.inf, -np.inf
    for ours, theirs in zip(ops.top_k(x, 5), torch.tensor(x).topk(5), strict=True):
        assert_equal(ours.numpy(), theirs.numpy())
