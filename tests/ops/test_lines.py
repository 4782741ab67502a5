"""Softmax and running sums, along each axis and in each layout."""

import numpy as np
import pytest
from scipy import special
from support import LAYOUTS, assert_close, assert_equal, laid_out, normal

import lamella as lm
from lamella import ops
from lamella.core.layout import layout_of, same_order

SHAPES = [(7,), (3, 1, 5), (5, 67, 3), (2, 19, 70, 11), (2, 1100, 3), (9000, 2)]


def backward(function, x, grad, axis):
    leaf = lm.Variable(x, requires_grad=True)
    y = function(leaf, axis)
    y.backward(grad)
    return y.numpy(), np.array(leaf.grad)


def softmax(x, grad, axis):
    y = special.softmax(x, axis)
    return y, y * (grad - (grad * y).sum(axis, keepdims=True))


def log_softmax(x, grad, axis):
    sums = grad.sum(axis, keepdims=True)
    return special.log_softmax(x, axis), grad - special.softmax(x, axis) * sums


def cumsum(x, grad, axis):
    return x.cumsum(axis), np.flip(np.flip(grad, axis).cumsum(axis), axis)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("meaning", [softmax, log_softmax, cumsum])
def test_values_and_gradients(meaning, shape, isa):
    x, grad = 3 * normal(*shape), normal(*shape, seed=1)
    for axis in range(len(shape)):
        expected = meaning(x.astype(float), grad.astype(float), axis)
        for layout in LAYOUTS:
            found = backward(getattr(ops, meaning.__name__), laid_out(x, layout), grad, axis)
            for ours, wanted in zip(found, expected, strict=True):
                assert_close(ours, wanted, 1e-6, f"axis {axis}, {layout}")


@pytest.mark.parametrize("function", [ops.softmax, ops.log_softmax, ops.cumsum])
def test_the_layout_stays(function):
    for layout in LAYOUTS[:3]:
        x = laid_out(normal(2, 3, 4, 5), layout)
        for axis in range(4):
            found = layout_of(function(x, axis).data.storage.home())
            assert same_order(x.shape, found, layout_of(x))
    assert function(np.zeros((0, 3), np.float32), 1).shape == (0, 3)
    assert function(np.zeros((3, 0), np.float32), 1).shape == (3, 0)


@pytest.mark.parametrize("length", [3, 70])
@pytest.mark.parametrize("layout", ["plain", "transposed"])
@pytest.mark.parametrize("function", [ops.softmax, ops.log_softmax])
def test_infinities_stay_in_their_own_line(function, layout, length, isa):
    x = normal(20, length)
    x[1], x[2, 1:], x[3, 1], x[4, 2], x[5], x[6, 0] = -np.inf, -np.inf, np.inf, np.nan, -1e30, 200
    found = function(laid_out(x, layout)).numpy()
    np.testing.assert_allclose(found, function(x.astype(float)).numpy(), rtol=2e-6, atol=1e-7)
    assert_equal(np.flatnonzero(np.isnan(found).any(1)), [1, 3, 4])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.int64, np.float64])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_running_sums_have_the_types_of_numpy(dtype, axis):
    scale = 2**55 + 1 if dtype == np.int64 else 1
    x = (np.random.default_rng(0).integers(0, 200, (9, 33)) * scale).astype(dtype)
    for given in (x, lm.Variable(x, dtype=dtype)):
        found = ops.cumsum(given, axis)
        assert found.dtype == np.cumsum(x, axis).dtype
        assert_equal(found.numpy(), np.cumsum(x, axis))
