"""The k largest values, and the positions of extrema."""

import numpy as np
import pytest
from support import LAYOUTS, assert_equal, laid_out, normal, trainable

import lamella as lm
from lamella import ops


def awkward(*shape):
    """Distinct values, values that tie, mostly padding, and values that are no ordinary numbers."""
    rng, plain = np.random.default_rng(shape), normal(*shape)
    odd = rng.choice(np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1]), shape)
    yield from (plain, np.round(plain), np.sort(plain), odd)
    yield np.where(rng.random(shape) < 0.99, -np.inf, plain)
    yield np.where(rng.random(shape) < 0.02, odd, plain)


def falling(line):
    return sorted(range(len(line)), key=lambda i: (0, 0) if np.isnan(line[i]) else (1, -line[i]))


@pytest.mark.parametrize("length", [1, 5, 16, 67, 1003])
def test_top_k_is_the_start_of_a_stable_sort(length, isa):
    for values in awkward(3, length):
        order = np.array([falling(line) for line in values])
        for k in {min(k, length) for k in (0, 1, 2, 7, 17, 190, 500, length)}:
            for dtype in ("float32", "float64"):
                found, positions = ops.top_k(values.astype(dtype), k)
                assert (found.dtype, positions.dtype) == (dtype, "int64")
                assert_equal(positions.numpy(), order[:, :k])
                assert_equal(found.numpy(), np.take_along_axis(values, order[:, :k], 1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 21, 10), (2, 1, 9001), (700, 2, 1)], ids=str)
def test_any_axis_in_any_layout(shape, layout, isa):
    for values in awkward(*shape):
        x = lm.Variable(laid_out(values, layout))
        for axis in (0, 1, 2, None):
            assert_equal(x.argmax(axis).numpy(), values.argmax(axis))
            assert_equal(x.argmin(axis).numpy(), values.argmin(axis))
    values = normal(*shape)
    for axis in range(3):
        k = min(shape[axis], 3)
        positions = ops.top_k(laid_out(values, layout), k, axis)[1]
        assert_equal(positions.numpy(), np.argsort(-values, axis, stable=True).take(range(k), axis))


def test_the_gradient_goes_to_the_values_that_were_taken():
    x = trainable([[1, 3, 3, 3], [4, 0, 5, 2]])
    ops.top_k(x, 2)[0].backward([[1, 2], [3, 4]])
    assert_equal(x.grad, [[0, 1, 2, 0], [4, 0, 3, 0]])


def test_integers_are_compared_exactly():
    values, positions = ops.top_k(lm.Variable(np.uint64([2**63, 0, 2**63 + 1]), dtype="uint64"), 2)
    assert (values.numpy().tolist(), positions.numpy().tolist()) == ([2**63 + 1, 2**63], [2, 0])
