"""Indexing, against NumPy."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm


def random_key(rng, shape):
    """Any mixture of NumPy's kinds of index, which need not be valid."""
    common = tuple(rng.integers(0, 4, rng.integers(0, 3)))

    def part(axis):
        extent = shape[min(axis, len(shape) - 1)] if shape else 1
        ends = [None if rng.random() < 0.4 else int(rng.integers(-6, 6)) for _ in range(2)]
        own = [n if rng.random() < 0.7 else 1 for n in common[rng.integers(0, 2) :]]
        positions = rng.integers(-extent, max(extent, 1), own)
        choices = [
            *(slice(None), slice(*ends, rng.choice([None, 2, -1, -3])), None, Ellipsis),
            *(int(rng.integers(-extent - 1, extent + 1)), bool(rng.random() < 0.8)),
            *(positions, positions.astype("int32"), positions.tolist()),
            rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6,
        ]
        return choices[rng.integers(len(choices))]

    return tuple(part(axis) for axis in range(rng.integers(0, len(shape) + 2)))


@pytest.mark.parametrize("seed", range(4))
def test_random_keys_pick_and_send_gradients_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(250):
        shape = tuple(rng.choice([1, 2, 3, 5, 9], rng.integers(0, 5)).tolist())
        values, key = rng.standard_normal(shape).astype("float32"), random_key(rng, shape)
        order = rng.permutation(len(shape))
        stored = np.array(values.transpose(order), order="C").transpose(np.argsort(order))
        x = lm.Variable(stored, requires_grad=True)
        try:
            expected = np.asarray(values[key])
        except IndexError:
            with pytest.raises(IndexError) as caught:
                x[key]
            assert isinstance(caught.value, lm.LamellaError)
            continue
        wrap = rng.random() < 0.5
        y = x[
            tuple(lm.Variable(p, dtype=p.dtype) if wrap and hasattr(p, "flat") else p for p in key)
        ]
        assert y.shape == expected.shape, (shape, key)
        assert_equal(y.numpy(), expected)
        delta, gradient = rng.standard_normal(y.shape).astype("float32"), np.zeros(shape)
        y.backward(delta)
        np.add.at(gradient.reshape(-1), np.arange(values.size).reshape(shape)[key], delta)
        assert_close(x.grad, gradient)


def test_the_result_is_a_copy_even_of_everything():
    x = lm.Variable(np.ones((1, 3), "float32"))
    results = [x[:], x[0], x[None], x[...], x[[0]]]
    x.assign(2)
    assert all((y.numpy() == 1).all() for y in results)


@pytest.mark.parametrize("wrap", [np.asarray, lambda index: lm.Variable(index, dtype=int)])
def test_changing_an_index_afterwards_does_not_redirect_the_gradient(wrap):
    x, index = lm.Variable(normal(3), requires_grad=True), np.array([0, 0])
    y = x[wrap(index)]
    index[:] = 2
    y.backward()
    assert_equal(np.asarray(x.grad), np.array([2, 0, 0], "float32"))
