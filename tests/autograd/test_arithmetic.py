"""Expressions mean on Variables what they mean in NumPy, and each has the right gradient."""

import array

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import ops

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)

MASK = np.arange(24).reshape(2, 3, 4) % 3 == 0
#: Each is evaluated on an `a` of shape (2, 3, 4) and a `b` of shape (3, 1), both positive.
EXPRESSIONS = """
    a + b; a - b; a * b; a / b; a ** b; 2 + a; 2 - a; 2 * a; 2 / a; 2 ** a; -a; +a; abs(a - 1)
    a ** 2; a ** 1; a ** 0; a ** -0.5; (a - 1) ** 3; MASK * a; MASK - a; a * (a > 1)
    a.sum(); a.sum(1); a.sum((0, -1), keepdims=True); a.sum(()); a.mean(); a.mean(-1); a.var(0)
    a.std((1, 2), ddof=1); a.max(); a.max(1, keepdims=True); a.min((0, 2))
    a.T; a.transpose(1, 2, 0); a.transpose((0, -1, 1)); a.reshape(6, -1); a.T.reshape((24,))
    a[1]; a[..., ::-2]; a[:, None, 1:]; a[[1, 1, 0]]; a[MASK]; a[:, [0, 2], [3, 3]]; a[1, 2, 3]
    a[[]]; b.T @ a; a @ a[0].T; a @ a[0, 0]; b[:, 0] @ a; b[:, 0] @ b[:, 0]; MASK[0].T @ b
    np.exp(a); np.log(a); np.sqrt(a); np.sin(a); np.cos(a); np.tanh(a); np.maximum(a, b)
    np.minimum(a, b); np.sum(a, 1); np.mean(a); np.var(a); np.max(a, 0); np.transpose(a)
    np.reshape(a, (4, 6))
"""


@pytest.mark.parametrize(
    "text", [t.strip() for t in EXPRESSIONS.strip().replace("\n", ";").split(";")]
)
def test_expression(text):
    def expression(a, b):
        return eval(text, {"np": np, "MASK": MASK, "a": a, "b": b})

    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.5, 1.5, (2, 3, 4)), rng.uniform(0.5, 1.5, (3, 1))
    assert_close(expression(lm.Variable(a), lm.Variable(b)), expression(a, b), FLOAT64_TOLERANCE)
    assert lm.gradcheck(expression, a, b)


@seeded
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=4))
def test_broadcasting(shapes):
    a, b = (normal(*shape, seed=n, dtype=float) for n, shape in enumerate(shapes.input_shapes))
    assert_equal(lm.Variable(a) * b, a * b)
    assert lm.gradcheck(lambda a, b: a * b - a, a, b)


@seeded
@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3, max_dims=2))
def test_matmul(shapes):
    a, b = (normal(*shape, seed=n, dtype=float) for n, shape in enumerate(shapes.input_shapes))
    assert_close(lm.Variable(a) @ b, a @ b, FLOAT64_TOLERANCE)
    assert lm.gradcheck(ops.matmul, a, b)


@seeded
@given(
    st.one_of(
        arrays.basic_indices((2, 3, 4), allow_newaxis=True), arrays.integer_array_indices((2, 3, 4))
    )
)
def test_indexing(key):
    a = normal(2, 3, 4)
    assert_equal(lm.Variable(a)[key], a[key])
    assert lm.gradcheck(lambda a: a[key], a)


@pytest.mark.parametrize("kind", [list, np.array, lambda items: array.array("i", items)])
def test_an_element_picked_twice_gets_both_gradients(kind):
    w, key = trainable([1, 2, 3]), kind([2, 2, 0])
    picked = w[key]
    key[0] = 1
    picked.backward()
    assert_equal(w.grad, [1, 0, 2])


def test_types_are_promoted_as_in_numpy():
    single, double = trainable([1]), trainable([1], np.float64)
    assert [(single * 0.1).dtype, (single * double).dtype] == [np.float32, np.float64]
    assert float(double * 0.1) == 0.1
    (single * double).backward()
    assert [single.grad.dtype, double.grad.dtype] == [np.float32, np.float64]


def test_comparisons_and_positions():
    a = lm.Variable(np.array([[3, 1, 3], [0, 5, 2]]))
    assert_equal((a > 1) & ~(a == 3) | (a <= 0), [[0, 0, 0], [1, 1, 1]])
    assert_equal(a.argmax(1), [0, 1])
    assert_equal(a.argmin(keepdims=True), [[3]])


def test_large_integers_compare_exactly():
    events = lm.Variable([123456788, 123456789], dtype=int)
    assert_equal(events == 123456789, [False, True])


def test_ties_share_the_gradient():
    w = trainable([2, 1, 2])
    assert_equal(lm.grad(w.max(), w), [0.5, 0, 0.5])
    assert_equal(lm.grad(ops.maximum(w, 1), w), [1, 0.5, 1])


def test_powers_of_zero_have_finite_gradients():
    base, exponent = trainable([0, 0]), trainable([0, 2])
    assert_equal(lm.grad(base**exponent, [base, exponent]), np.zeros((2, 2)))


def test_numpy_may_not_drop_a_gradient():
    w = trainable([1, 2])
    with pytest.raises(lm.LamellaError, match="drop the gradient"):
        np.cbrt(w)
    assert_equal(np.cbrt(w.detach()), np.cbrt(np.float32([1, 2])))
    assert np.isfinite(w).all()


def test_a_long_float32_sum_does_not_drift(isa):
    x = np.full((1_000_000, 2), 0.1, np.float32)
    assert_close(lm.Variable(x).sum(0), x.sum(0, dtype=np.float64))


def test_relu_keeps_nan_and_is_flat_at_zero(isa):
    x = trainable([-np.inf, -1, 0, 2, np.inf, np.nan])
    y = ops.relu(x)
    assert_equal(y, [0, 0, 0, 2, np.inf, np.nan])
    assert_equal(lm.grad(y, x)[:5], [0, 0, 0, 1, 1])


def test_the_deviation_of_equal_values_has_slopes_of_zero():
    x = lm.Variable(np.float32([[2, 2], [1, 3]]), requires_grad=True)
    slope = lm.grad(x.std(1).sum(), x, create_graph=True)
    assert slope.tolist() == [[0, 0], [-0.5, 0.5]]
    assert not lm.grad(slope[:, 0].sum(), x).any()
    assert lm.gradcheck(lambda x: x.std(0), np.array([1.0, 2.0, 4.0]), order=3)
