"""NumPy's functions and the methods of arrays, on Variables, against NumPy on arrays."""

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella.autograd.numpy_protocol import FUNCTIONS
from lamella.core.array import Array

PLACES = np.array([[2, 0, -1, 1], [1, 1, 0, 2]])
#: Expressions of a, which is (2, 3, 4), of the matrix m, (4, 3), and of the vector v, (3,).
CASES = """
np.append(m, v); np.append(m, v[None], axis=0); np.append(v, 2)
np.array_split(a, 3, axis=2); np.array_split(v, 5); np.split(a, 2, -1); np.split(m, [1, -1, 9])
np.hsplit(a, 3); np.unstack(a, axis=1)
np.atleast_1d(v[0]); np.atleast_2d(v, a); np.atleast_3d(v[0], v, m, a)
np.average(a); np.average(m, 1, v * v + 1); np.average(a, (2, 1), weights=m * m + 1, keepdims=True)
np.broadcast_to(v, (2, 4, 3)); a.copy()
np.clip(m, -1, 0.5); np.clip(m, v, None); np.clip(m, max=v); np.clip(m, 1, -1); a.clip(0); a.clip()
np.concatenate([m, v[None], np.ones((1, 3), m.dtype)]); np.concatenate((a, m), axis=None)
np.concat([a, a], -1); np.concatenate(a); np.stack([v, v * v], axis=-1); np.stack([v[0], v[1]])
np.hstack([v, 1, v]); np.hstack([a, a]); np.vstack([v, m]); np.dstack([m, m]); np.dstack([v, v])
np.column_stack([v, m.T]); np.cross(m, v); np.cross(a, a[::-1], axis=1)
np.cumsum(a, dtype=None, out=None); np.cumsum(a, axis=1); a.cumsum(-1)
np.diag(v); np.diag(v, -2); np.diag(v, k=1); np.diag(m, -1); np.diagonal(a, 1, 2, 1); a.diagonal(9)
np.trace(m); a.trace(1, 1, 2); np.tril(a); np.triu(m, -1); np.tril(v, 1)
np.diff(a); np.diff(a, 2, 1); np.diff(m, axis=0, prepend=0, append=v[None]); np.diff(v, 0)
np.dot(a, m); np.dot(v, a); np.dot(m, a); np.dot(v, v); np.dot(2, m); m.dot(v); np.dot(m, v[0])
np.inner(m, m); np.inner(v[0], v); np.outer(m, v); np.tensordot(a, m.T); np.tensordot(v, m, 0)
np.tensordot(a, m, ([2, 1], [0, 1])); np.tensordot(a, v, axes=(1, 0)); np.einsum("ijk,kj->ij", a, m)
np.einsum("ij,j", m, v, optimize=True); np.einsum(m, [0, 1], [1])
np.expand_dims(m, (0, -1)); np.squeeze(a[:1, :, :1]); a[:1, :1].squeeze(1); a[:1].squeeze((0,))
np.ravel(a); a.ravel(); a.flatten(); v[0].flatten(); np.swapaxes(a, 0, -1); a.swapaxes(1, 2); a.mT
np.matrix_transpose(a); np.moveaxis(a, 0, -1); np.moveaxis(a, [0, 1], [2, 0]); np.transpose(a)
np.flip(a); np.flip(a, (0, 2)); np.reshape(a, (4, -1)); np.sum(a, axis=1); np.mean(a, (0, 2))
np.full_like(m, v[0]); np.linalg.norm(a); np.linalg.norm(a, axis=1, keepdims=True)
np.linalg.norm(v, 1); np.linalg.norm(m, np.inf, 0); np.linalg.norm(m, -np.inf, 1)
np.linalg.norm(m, "fro"); np.linalg.norm(a, 3, -1); np.linalg.norm(a, axis=(0, 2))
np.pad(m, 1); np.pad(m, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4))); np.pad(v, 0)
np.pad(m, (2, 5), "reflect"); np.pad(v, 4, mode="wrap"); np.pad(m, 1, "edge")
np.pad(v, (0, 4), "symmetric"); np.pad(a[:0], 1)
np.prod(m); a.prod(1); np.prod(a, (0, 2), keepdims=True); a[:, :0].prod(1); v[:1].prod()
np.repeat(m, 2); a.repeat(3, axis=1); np.repeat(m, [2, 0, 1], 1); a.repeat(0, 0)
np.tile(v, 2); np.tile(m, (2, 1, 3)); np.tile(a, [2, 1]); np.roll(a, 5); np.roll(a, (1, -2), (0, 2))
np.take(a, PLACES); a.take([2, 0], axis=1); np.take(m, 1, -1); np.take(v, a.argmax(1)); v.take([])
np.take_along_axis(a, PLACES[:, None], 1); np.take_along_axis(m, m.argmax(1, keepdims=True), axis=1)
np.where(np.any(m > 1, axis=0), v, 0); np.where((a > -1).all(), v, 1); np.where(np.all(m, 0), v, 0)
np.where(m > 0, m, v); np.where(PLACES > 0, 0, a[:, 0]); np.where(v, m, 2)
"""
EXPRESSIONS = [case.strip() for line in CASES.strip().splitlines() for case in line.split(";")]
SHAPES = ((2, 3, 4), (4, 3), (3,))
#: What these give for integers is no integer.
_FRACTIONS = ("average", "norm", "mean")


def function_of(expression):
    def function(a, m, v):
        result = eval(expression, globals(), {"a": a, "m": m, "v": v})
        return list(result) if isinstance(result, list | tuple) else [result]

    return function


def arrays(dtype):
    return [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(SHAPES)]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients_without_reading(expression, monkeypatch):
    function = function_of(expression)
    for dtype, tolerance in ((np.float32, 1e-5), (np.float64, FLOAT64_TOLERANCE)):
        given = [lm.Variable(values) for values in arrays(dtype)]
        with monkeypatch.context() as patch:
            for reading in ("read", "__array__"):
                patch.setattr(Array, reading, None)
            found = function(*given)
        for ours, theirs in zip(found, function(*arrays(dtype)), strict=True):
            assert isinstance(ours, lm.Variable)
            assert (ours.shape, ours.dtype) == (theirs.shape, dtype)
            assert_close(ours, theirs, tolerance)
    assert lm.gradcheck(function, *arrays(np.float64))


@pytest.mark.parametrize(
    "expression", [x for x in EXPRESSIONS if not any(f in x for f in _FRACTIONS)]
)
def test_integers_keep_their_digits(expression):
    function, rng = function_of(expression.replace("0.5", "1")), np.random.default_rng(0)
    values = [rng.integers(-9, 9, shape) + (2**26 + 1) * (len(shape) == 2) for shape in SHAPES]
    found = function(*(lm.Variable(each, dtype=int) for each in values))
    for ours, theirs in zip(found, function(*values), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


def test_a_bound_beyond_a_narrow_type_widens_it():
    assert_equal(lm.Variable([1, 200], dtype="uint8").clip(-1, 300), [1, 200])


def test_all_compile_into_one_plan_with_the_same_results():
    def everything(*given):
        results = [x for case in EXPRESSIONS for x in function_of(case)(*given)]
        return results, lm.grad([x * x for x in results], given, create_graph=True)

    compiled = lm.compile(everything)
    compiled.planner.options = lm.PlanOptions(poison=True)
    given = [trainable(values, float) for values in arrays(float)]
    for found, expected in zip(compiled(*given), everything(*given), strict=True):
        for ours, eager in zip(found, expected, strict=True):
            assert_close(ours, eager.numpy(), FLOAT64_TOLERANCE)
    assert len(compiled.planner.plans) == 1


def test_every_function_of_the_table_is_tested():
    untested = {f.__name__ for f in FUNCTIONS if f".{f.__name__}(" not in CASES}
    assert untested == {"empty_like", "ones_like", "zeros_like"}


def test_arrays_like_a_variable_can_be_written():
    w = lm.Variable(shape=(2, 3), requires_grad=True)
    made = [np.zeros_like(w), np.ones_like(w, int), np.full_like(w, 7, shape=2), np.empty_like(w)]
    made[3][...] = 2
    assert [(x.sum(), x.dtype) for x in made] == [(0, "f4"), (6, int), (14, "f4"), (12, "f4")]
    assert not w.data.storage.allocated


def test_methods_that_pytorch_has():
    a = lm.Variable(normal(2, 3, 4, 5))
    assert [a.flatten(1).shape, a.flatten(1, -2).shape] == [(2, 60), (2, 12, 5)]
    assert [a.unsqueeze(1).shape, a.unsqueeze(-1).shape] == [(2, 1, 3, 4, 5), (2, 3, 4, 5, 1)]
    assert a.tolist() == a.numpy().tolist()


def test_copies_do_not_follow_their_source():
    w = trainable([1, 2])
    copies = [w.flatten(), w.copy(), w.clip(), np.pad(w, 0), w[:, None].prod(1), np.tile(w, 1)]
    w.assign(0)
    assert_equal(np.stack(copies), [[1, 2]] * len(copies))


def test_slopes_at_zeros_and_bounds():
    w = trainable([0, 2, 3])
    assert_equal(lm.grad(w.prod(), w), [6, 0, 0])
    assert_equal(lm.grad(np.linalg.norm(0 * w), w), [0, 0, 0])
    assert_equal(lm.grad(w.clip(0, 2), w), [1, 1, 0])
    assert_equal(lm.Variable([np.nan, 1, 1]).clip([0, np.nan, 0], 2), [np.nan, np.nan, 1])


def test_detached_variables_give_numpys_own_results():
    w = trainable([[3, 1]])
    for result in (np.concatenate([w.detach(), w.detach()]), np.squeeze(w.detach())):
        assert type(result) is np.ndarray
    assert_equal(lm.grad(np.concatenate([w.detach(), w]), w), [[1, 1]])


@pytest.mark.parametrize(
    "function",
    [
        lambda w: np.pad(w, 1, "mean"),
        lambda w: np.concatenate([w, w], dtype=float),
        lambda w: np.cumsum(w, out=np.zeros(4, "f4")),
        lambda w: np.ravel(w, order="F"),
        lambda w: np.linalg.norm(w, 2),
        lambda w: np.take(w, [5], mode="wrap"),
        lambda w: np.sort(w),
    ],
)
def test_what_has_no_op_gives_values_or_refuses(function):
    values = normal(2, 2)
    assert_equal(function(lm.Variable(values)), function(values))
    with pytest.raises(lm.LamellaError, match="would drop the gradient"):
        function(trainable(values))


def test_positions_of_true_values_are_numpys():
    assert_equal(np.where(trainable([1, 0, 2]) > 0), [[0, 2]])


@pytest.mark.parametrize(
    "expression",
    [
        *("a.squeeze(0)", "v.mT", "a.swapaxes(0, 3)", "np.split(v, 2)", "np.stack([m, v])"),
        *("np.concatenate([m, v])", "np.concatenate([v[0], v[1]])", "np.dot(m, m)", "v.take([3])"),
        *(
            "v.repeat([1, 2])",
            "v.repeat(-1)",
            "np.pad(m, -1)",
            "np.pad(m, [1, 2, 3])",
            "np.diag(a)",
        ),
        *("np.tensordot(a, m)", "np.average(m, 0, v)", "np.expand_dims(v, (0, 0))"),
        *("np.pad(v[:0], 1, 'edge')", "np.broadcast_to(m, (3,))", "a.flatten(2, 1)"),
    ],
)
def test_what_numpy_refuses_is_a_clear_error(expression):
    with pytest.raises((ValueError, IndexError, TypeError)):
        function_of(expression)(*arrays(np.float32))
    with pytest.raises(lm.LamellaError):
        function_of(expression)(*map(trainable, arrays(np.float32)))
