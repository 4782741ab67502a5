"""The native matrix product, against NumPy's in float64."""

import itertools

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import ops
from lamella.autograd.variable import apply
from lamella.compiler.explain import explain
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner
from lamella.core.array import Array
from lamella.core.execute import call
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Slice, Transpose

FLAGS = list(itertools.product([False, True], repeat=3))
# Rows, depth and columns that reach each way of cutting and of packing.
SIZES = [(1, 1, 1), (200, 2, 64), (300, 70, 1), (50, 4200, 2), (3, 600, 200), (40, 1700, 24)]
SIZES += [(130, 300, 290), (1000, 16, 16), (64, 16, 64)]


def meaning(op, a, b):
    stack = np.matmul(a.mT if op.transpose_a else a, b.mT if op.transpose_b else b, dtype=float)
    return stack.reshape(-1, *stack.shape[-2:]).sum(0) if op.summed else stack


def shapes(op, rows, depth, columns):
    return (rows, depth)[:: -1 if op.transpose_a else 1], (depth, columns)[
        :: -1 if op.transpose_b else 1
    ]


def planned(function, *inputs):
    planner = Planner(PlanOptions(poison=True))
    results = planner.run("key", lambda xs: function(*xs), inputs, [x.dtype for x in inputs])
    (plan,) = planner.plans.values()
    return results, explain(plan)


def broadcast(rng, stack):
    return [extent if rng.random() < 0.7 else 1 for extent in stack[rng.integers(2) :]]


def hidden(rng, values):
    """A larger array of NaN that holds the values, and what makes a view of them."""
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    inner = values.transpose(order)
    steps = rng.choice([1, 1, 1, 1, 2], values.ndim)
    starts = rng.choice([0, 0, 0, 3], values.ndim)
    piece = Slice(tuple(starts.tolist()), tuple(steps.tolist()), inner.shape)
    whole = np.full(starts + steps * inner.shape, np.nan, values.dtype)
    whole[piece.key] = inner
    return whole, lambda x: call(Transpose(tuple(np.argsort(order).tolist())), call(piece, x))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_views_of_any_strides_are_multiplied_where_they_lie(isa, dtype, tolerance):
    rng = np.random.default_rng(0)
    for seed in range(100):
        op = MatMul(*FLAGS[rng.integers(8)])
        large = seed < 3 * len(SIZES)
        sizes = (
            SIZES[seed % len(SIZES)] if large else rng.choice([1, 2, 3, 7, 16, 33, 80], 3).tolist()
        )
        stack = rng.integers(1, 4, rng.integers(2 if large else 4)).tolist()
        a, b = (
            normal(
                *(stack if op.summed else broadcast(rng, stack)),
                *own,
                seed=seed + slot,
                dtype=dtype,
            )
            for slot, own in enumerate(shapes(op, *sizes))
        )
        (x, view_x), (y, view_y) = hidden(rng, a), hidden(rng, b)
        (found,), steps = planned(
            lambda x, y, op=op, f=view_x, g=view_y: [call(op, f(x), g(y))], x, y
        )
        assert_close(found, meaning(op, a, b), tolerance, f"{op} of {a.shape}, {b.shape}")
        assert [step.algorithm for step in steps] == ["native"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_do_not_depend_on_the_threads(restored_threads, dtype):
    for sizes, flags in itertools.product([*SIZES, (9, 40, 900)], FLAGS[::2]):
        op = MatMul(*flags)
        a, b = (Array.owning(normal(*shape, dtype=dtype)) for shape in shapes(op, *sizes))
        results = []
        for threads in (1, 3):
            lm.set_threads(threads)
            results.append(call(op, a, b).read())
        assert_equal(*results)


@pytest.mark.parametrize("sizes", [(385, 65, 517), (1543, 33, 131), (1345, 3, 1031)])
def test_uneven_bands_of_rows_give_the_bits_of_one_thread(restored_threads, sizes):
    for flags in FLAGS[::2]:
        op, results = MatMul(*flags), []
        a, b = (normal(*shape) for shape in shapes(op, *sizes))
        for threads in (1, 2, 3, 7):
            lm.set_threads(threads)
            (found,), _ = planned(lambda *given, op=op: [call(op, *given)], a, b)
            results.append(np.array(found))
            assert_equal(results[-1], results[0])
        assert_close(results[0], meaning(op, a, b))


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("stacks", [((), ()), ((2,), ()), ((1,), (3, 2)), ((2, 1), (3,))])
def test_the_gradient_follows_the_flags(flags, stacks):
    op = MatMul(*flags)
    if op.summed:
        stacks = (stacks[1], (1, *stacks[1]))
    a, b = (normal(*stack, *own) for stack, own in zip(stacks, shapes(op, 2, 3, 4), strict=True))
    assert lm.gradcheck(lambda a, b: apply(op, a, b), a, b)


def test_the_gradient_of_a_matrix_that_serves_a_stack_is_one_product():
    w = lm.Variable(normal(5, 6), requires_grad=True)

    def gradient(x, delta):
        (lm.Variable(x) @ w).backward(delta)
        return [w.grad]

    x, delta = normal(3, 2, 4, 5), normal(3, 2, 4, 6)
    (found,), steps = planned(gradient, x, delta)
    assert_close(found, np.einsum("abij,abik->jk", x, delta))
    assert [step.parts[0][0] for step in steps].count("MatMul") == 1
    assert "Sum" not in [step.parts[0][0] for step in steps]


def test_an_infinity_stays_in_its_own_row_and_column():
    a, b = np.ones((9, 19), np.float32), np.ones((19, 2), np.float32)
    a[4, 0] = b[18, 1] = np.inf
    assert_equal(ops.matmul(a, b).numpy(), np.einsum("ij,jk", a, b))


def with_gaps(rng, x):
    """Zero in runs of rows of any length, and in part of one more row."""
    x, row = x.copy(), 0
    while row < len(x):
        gap = rng.choice([1, 7, 8, 9, 30, 300])
        x[row : row + gap] = 0
        x[row + gap : row + gap + 1, :-1] = 0
        row += gap + rng.choice([1, 2, 11, 60])
    return x


@pytest.mark.parametrize("sizes", [(700, 40, 72), (1100, 300, 17), (2100, 100, 130)], ids=str)
@pytest.mark.parametrize("odd", [1.0, np.inf, np.nan])
def test_rows_of_zeros_are_left_out_only_beside_finite_numbers(isa, restored_threads, sizes, odd):
    rng, (rows, outputs, inputs) = np.random.default_rng(0), sizes
    grad, x, w = (
        with_gaps(rng, normal(rows, outputs)),
        normal(rows, inputs),
        normal(outputs, inputs),
    )
    idle = np.flatnonzero(~grad.any(1))
    x[idle[len(idle) // 2], -1] = w[-1, 3] = odd
    turned = MatMul(transpose_a=True)
    for op, a, b in [(MatMul(), grad, w), (turned, grad, x), (turned, x, grad)]:
        with np.errstate(invalid="ignore"):
            expected = np.einsum("ij,jk", a.T if op.transpose_a else a, b, dtype=float)
        results, finite = [], np.isfinite(expected)
        for threads in (1, 5):
            lm.set_threads(threads)
            results.append(call(op, Array.owning(a.copy()), Array.owning(b.copy())).read())
        assert_equal(*results)
        assert_equal(results[0][~finite], expected[~finite].astype(np.float32))
        assert_close(results[0][finite], expected[finite])


def test_matrices_that_share_a_factor_have_their_own_rows_of_zeros(isa):
    a, b = normal(3, 2, 64, 120), normal(3, 1, 64, 96, seed=1)
    a[:, 0, :20] = a[:, 1, 30:] = 0
    op = MatMul(transpose_a=True)
    (found,), _ = planned(lambda a, b: [call(op, a, b)], a, b)
    assert_close(found, meaning(op, a, b))


@pytest.mark.parametrize("depth", [5, 64, 300])
def test_rows_that_repeat_have_the_bits_of_any_other(isa, depth):
    rng, w = np.random.default_rng(0), normal(depth, 56)
    rows = normal(40, depth, seed=1)
    rows[1:3], rows[3] = rows[0], 0
    rows[1, -1], rows[2, 0] = 7, np.nan
    order = np.repeat(rng.integers(5, size=90), rng.choice([1, 3, 8, 9, 20, 100], 90))
    assert_equal(ops.matmul(rows[order], w).numpy(), ops.matmul(rows, w).numpy()[order])


@pytest.mark.parametrize("depth", [24, 600])
def test_a_stack_in_another_order_than_its_result_shares_one_matrix(isa, restored_threads, depth):
    x, w, grad = normal(5, 70, depth), normal(300, depth, seed=1), normal(70, 5, 300, seed=2)

    def both(x, w, grad):
        steps_first = call(Transpose((1, 0, 2)), x)
        y = call(MatMul(transpose_b=True), steps_first, w)
        return [y, call(MatMul(transpose_a=True, summed=True), grad, steps_first)]

    lm.set_threads(3)
    (y, dw), _ = planned(both, x, w, grad)
    assert_close(y, x.swapaxes(0, 1).astype(float) @ w.T)
    assert_close(dw, np.tensordot(grad.astype(float), x, [(0, 1), (1, 0)]))


@pytest.mark.parametrize("stage", [False, True])
def test_interleaved_matrices_are_copied_first(stage, isa):
    def product(a, b):
        a, b = (apply(Transpose((2, 0, 1)), lm.Variable(x)) for x in (a, b))
        y = a[:, 1:] @ b
        return [(ops.relu(y) if stage else y).data]

    a, b = normal(10, 11, 37), normal(11, 13, 37, seed=1)
    expected = np.einsum("ikn,kjn->nij", a[1:], b, dtype=float)
    (found,), steps = planned(product, a, b)
    assert_close(found, np.maximum(expected, 0) if stage else expected)
    assert len(steps) == 3
