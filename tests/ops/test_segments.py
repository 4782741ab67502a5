"""Reductions over segments, against a loop over the segments."""

import numpy as np
import pytest
from support import LAYOUTS, assert_close, assert_equal, laid_out, normal, trainable

import lamella as lm
from lamella import ops


def by_loop(kind, values, ids, count, delta):
    """The result and the gradient."""
    result, gradient = np.zeros(delta.shape), np.zeros(values.shape)
    for segment in np.unique(ids):
        rows = values[ids == segment].astype("float64")
        result[segment] = getattr(rows, kind)(0)
        shares = rows == result[segment] if kind == "max" else np.ones_like(rows)
        gradient[ids == segment] = delta[segment] * shares / (1 if kind == "sum" else shares.sum(0))
    return result, gradient


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("rows", "rest", "count"),
    [((300,), (), 200), ((900,), (37,), 7), ((4, 9), (3, 6), 50), ((0,), (2,), 3), ((5,), (0,), 2)],
)
def test_values_and_gradients(kind, rows, rest, count, isa):
    ids = np.random.default_rng(0).integers(count, size=rows)
    values = np.round(2 * normal(*rows, *rest)) - 3  # Many tie, and most are below zero.
    delta = normal(count, *rest, seed=1)
    result, gradient = by_loop(kind, values, ids, count, delta)
    for layout, dtype in zip((*LAYOUTS, "plain"), ["float32"] * 5 + ["float64"], strict=True):
        x = lm.Variable(laid_out(values.astype(dtype), layout), requires_grad=True)
        y = getattr(ops, f"segment_{kind}")(x, ids, count)
        y.backward(delta)
        assert y.dtype == dtype
        assert_close(y.numpy(), result)
        assert_close(x.grad, gradient)


@pytest.mark.parametrize("width", [1, 8])
def test_a_long_sum_does_not_drift(width):
    x = np.full((300_000, width), 0.1, "float32")
    total = ops.segment_sum(x, np.zeros(len(x), int), 1)
    assert_close(total.numpy(), x.sum(0, "float64", keepdims=True), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_maximum_keeps_nan_and_infinities(dtype):
    x = trainable([1, np.nan, 2, -np.inf, -np.inf, np.inf, 0], dtype)
    y = ops.segment_max(x, [0, 0, 0, 1, 1, 3, 3], 4)
    y.backward()
    assert_equal(y.numpy(), [np.nan, -np.inf, 0, np.inf])
    assert_equal(x.grad, [0, 1, 0, 0.5, 0.5, 1, 0])
