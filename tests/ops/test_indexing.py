"""Indexing, against NumPy."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import ops
from lamella.backends.cpu import backend
from lamella.core.errors import IndexingError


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


def stored_in_any_order(rng, values):
    order = rng.permutation(values.ndim)
    return np.array(values.transpose(order), order="C").transpose(np.argsort(order))


#: Shapes and keys that reach each path of the kernels: rows of any width, groups and many tasks.
LARGE = {
    **{
        f"rows of {width}": ((70, width), lambda pick: pick(70, 900))
        for width in (1, 2, 3, 4, 7, 17, 64, 125)
    },
    "long rows": ((3, 20011), lambda pick: pick(3, 7)),
    "long sums": ((2, 33), lambda pick: pick(2, 1000)),
    "many elements": ((70001,), lambda pick: pick(70001, 9000)),
    "few picks": ((9000, 12), lambda pick: pick(9000, 5)),
    "columns": ((40, 9, 30), lambda pick: np.s_[:, pick(9, 4, 11)]),
    "cells": ((30, 20, 25), lambda pick: np.s_[:, pick(20, 3, 1), pick(25, 500)]),
    "neighbours": ((6, 50, 19), lambda pick: (pick(6, 6, 1, 1), pick(50, 6, 50, 7))),
    "apart": ((6, 20, 9), lambda pick: np.s_[pick(6, 300), 1::2, pick(9, 300)]),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_gathers_and_their_gradients_on_any_threads(name, isa, restored_threads):
    rng, (shape, make_key) = np.random.default_rng(0), LARGE[name]
    key = make_key(lambda extent, *size: rng.integers(-extent, extent, size))
    values = normal(*shape)
    places = np.arange(values.size).reshape(shape)[key]
    delta = normal(*places.shape, seed=1)
    expected = np.bincount(places.ravel(), delta.ravel(), values.size).reshape(shape)
    for _ in range(3):
        stored, given = stored_in_any_order(rng, values), stored_in_any_order(rng, delta)
        gradients = []
        for threads in (1, 3):
            lm.set_threads(threads)
            x = lm.Variable(stored, requires_grad=True)
            y = x[key]
            assert_equal(y.numpy(), values[key])
            gradients.append(lm.grad((y * given).sum(), [x])[0])
        assert_close(gradients[0], expected)
        assert_equal(*gradients)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64", "float64"])
def test_elements_of_any_type_are_moved_as_they_are(dtype):
    values = np.random.default_rng(0).integers(2 if dtype == "bool" else 2**62, size=(5, 6, 37))
    values = values.astype(dtype)
    x, picks = lm.Variable(values, dtype=dtype), np.array([[[3, -1, 0]]], "int8")
    for found, expected in (
        (x[[4, 0, 4]], values[[4, 0, 4]]),
        (x[::-2, [1, 5], 3:8], values[::-2, [1, 5], 3:8]),
        (ops.take_along_axis(x, picks, 2), np.take_along_axis(values, picks, 2)),
        (ops.roll(x, 2, 1), np.roll(values, 2, 1)),
        (ops.concat([x, x], 0), np.concatenate([values, values])),
        (ops.stack([x, x], -1), np.stack([values, values], -1)),
        (ops.broadcast_to(x, (2, 5, 6, 37)), np.broadcast_to(values, (2, 5, 6, 37))),
    ):
        assert found.dtype == dtype
        assert_equal(found.numpy(), expected)


@pytest.mark.parametrize("seed", range(3))
def test_take_along_axis_broadcasts_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        whole = rng.choice([1, 3, 20], rng.integers(1, 4))
        shape, picks = (np.where(rng.random(len(whole)) < 0.25, 1, whole) for _ in range(2))
        axis = int(rng.integers(len(whole)))
        picks[axis] = rng.integers(0, 50)
        values, indices = normal(*shape), rng.integers(-shape[axis], shape[axis], picks)
        x = lm.Variable(stored_in_any_order(rng, values), requires_grad=True)
        y = ops.take_along_axis(x, stored_in_any_order(rng, indices), axis)
        assert_equal(y.numpy(), np.take_along_axis(values, indices, axis))
        delta = stored_in_any_order(rng, normal(*y.shape))
        y.backward(delta)
        places = np.take_along_axis(np.arange(values.size).reshape(shape), indices, axis)
        assert_close(x.grad, np.bincount(places.ravel(), delta.ravel(), x.size).reshape(shape))


@pytest.mark.parametrize(
    ("shift", "axis"), [(1, 0), (-9, -1), (0, 1), (5, None), ((1, 2), (0, 2)), (2, (1, 1, 0))]
)
@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 0, 1)])
def test_roll(shape, shift, axis):
    x, delta = trainable(normal(*shape)), normal(*shape, seed=1)
    y = ops.roll(x, shift, axis)
    y.backward(delta)
    assert_equal(y.numpy(), np.roll(x.numpy(), shift, axis))
    assert_equal(x.grad, np.roll(delta, np.negative(shift), axis))


def test_indexing_is_differentiable_again():
    def function(x):
        return (
            ops.roll(x[::-2, 1:], 1, 0) * x[[0, 0, 4], :2] * ops.segment_max(x, [1] * 5, 3)[:, 1:]
        )

    assert lm.gradcheck(function, normal(5, 3), order=3)


@pytest.mark.parametrize(
    ("function", "indices", "message"),
    [
        (lambda x, i: x[i], [0, 5, 9], "index 5 is out of range for an axis of extent 5"),
        (lambda x, i: x[:, i], [-21], "index -21 is out of range for an axis of extent 20"),
        (lambda x, i: x[[0], i], [-(2**63)], "index -9223372036854775808 is"),
        (lambda x, i: x[i], np.array([2**64 - 1], "uint64"), "index 18446744073709551615 is"),
        (lambda x, i: x[i], np.arange(99999) // 9999, "index 5 is"),
        (lambda x, i: ops.take_along_axis(x, i, 1), [[20]], "index 20 is .* extent 20"),
        (lambda x, i: ops.embedding(i, x), [[0, 1], [2, -1]], "0 to 4 as ids, got -1 in sample 1"),
        (lambda x, i: ops.embedding(i, x), np.float32([0, 0, 0.1]), "got 0.1 in sample 2"),
        (lambda x, i: ops.embedding(i, x), [np.nan], "got nan in sample 0"),
        (lambda x, i: ops.embedding(i, x), [1e300], r"got 1e\+300 in sample 0"),
        (lambda x, i: ops.segment_sum(x, i, 3), [0, 1, 3, 0, 4], "3 segments .* 0 to 2 .* got 3"),
        (lambda x, i: ops.segment_sum(x[:, 0], i, 3), [0, 1, -1, 0, 0], "got -1"),
        (lambda x, i: ops.segment_max(x, i, 3), [0, 1, 1.5, 0, 0], "got 1.5"),
        (lambda x, i: ops.segment_mean(x, i, 0), [0] * 5, "0 segments"),
    ],
)
def test_a_bad_index_is_the_same_error_natively_and_in_numpy(
    function, indices, message, monkeypatch
):
    def error():
        with pytest.raises(IndexingError, match=message) as caught:
            function(lm.Variable(normal(5, 20)), np.array(indices))
        return str(caught.value)

    native = error()
    monkeypatch.setattr(backend, "select", lambda request: None)
    assert error() == native


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[3], "index 3 is out of range"),
        (lambda x: x[0, 0, 0], "for 3 axes"),
        (lambda x: x[(None,) * 63], "over 64 axes"),
        (lambda x: x[[0.5]], "integer or boolean"),
        (lambda x: x[x], "integer or boolean"),
        (lambda x: x[:1.5], "slice indices"),
        (lambda x: x[::0], "step cannot be zero"),
        (lambda x: x["a"], "real numbers"),
        (lambda x: x[[0, 1], [0, 1, 2]], "do not broadcast"),
        (lambda x: x[[True, False]], "booleans of shape"),
        (lambda x: ops.take_along_axis(x, [0], 0), "as many axes"),
        (lambda x: ops.take_along_axis(x, x, 0), "takes integers"),
        (lambda x: ops.take_along_axis(x, [[0], [0]], 1), "do not broadcast"),
        (lambda x: ops.roll(x, (1, 2, 3), (0, 1)), "a shift for each axis"),
        (lambda x: ops.roll(x, 0.5, 0), "must be an integer"),
        (lambda x: ops.top_k(x, 5), "cannot take 5"),
        (lambda x: ops.segment_sum(x, [0, 0], 1), "an id for each row"),
        (lambda x: ops.normal(x.shape, dtype=int), "float32 or float64"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(lm.LamellaError, match=message):
        function(lm.Variable(normal(3, 4)))
