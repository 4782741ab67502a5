"""Pointwise ops become the last stage of a product or a convolution, and mean the same."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import ops
from lamella.autograd.variable import apply
from lamella.primitives.matmul import MatMul


def compiled(function):
    step = lm.compile(function)
    step.planner.options = lm.PlanOptions(poison=True)
    return step


def steps_of(step):
    (plan,) = step.planner.plans.values()
    assert all(launch.kernel != "numpy" for launch in plan.executable.launches)
    return [type(each.op).__name__ for each in plan.lowered.steps]


def check(function, shapes, stages):
    """Its result and gradients, against eager code in float64. Returns the steps of its plan."""

    def run(*variables):
        y = function(*variables)
        return [y, *lm.grad(y, variables, ops.softmax(y, 0).detach())]

    arrays = [0.3 * normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    step = compiled(lambda *given: run(*(lm.Variable(x, requires_grad=True) for x in given)))
    expected = run(*(trainable(x, float) for x in arrays))
    for found, wanted in zip(step(*arrays), expected, strict=True):
        assert_close(np.asarray(found), np.asarray(wanted))
    assert steps_of(step).count("Staged") >= stages
    return steps_of(step)


@pytest.mark.parametrize(
    "shapes",
    [
        [(200, 24), (24, 64), (64,), (200, 64)],
        [(3, 70, 20), (20, 300), (3, 1, 300), (70, 1)],
        [(2, 3, 9, 5), (3, 5, 7), (3, 1, 1), (2, 1, 9, 7)],
        [(130, 40), (40, 1), (), (130, 1)],
        [(130, 3), (3, 5), (5,), (130, 5)],
        [(20, 1500), (1500, 24), (24,), (20, 24)],
        [(2, 700, 3, 3), (700, 3, 4), (700, 1, 4), (2, 1, 3, 4)],
        [(5, 8, 2), (5, 2, 8), (8,), (5, 8, 8)],
        [(6, 10), (4, 10, 33), (6, 1), (4, 6, 33)],
    ],
    ids=str,
)
def test_a_product_with_a_bias_an_activation_and_a_residual(isa, shapes):
    check(lambda x, w, bias, rest: ops.gelu(x @ w + bias) + rest, shapes, 1)


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 16, 12, 12), (24, 16, 3, 3), {"padding": 1, "algorithm": "winograd"}),
        ((2, 5, 9, 30), (7, 5, 3, 2), {"dilation": 2}),
        ((3, 8, 11), (8, 1, 3), {"groups": 8}),
        ((2, 16, 7, 7), (16, 2, 3, 3), {"groups": 8, "stride": 2}),
        ((2, 3, 5, 6, 7), (4, 3, 1, 2, 3), {"stride": 3}),
        ((40, 6, 5, 7), (16, 6, 1, 1), {}),
        ((30, 12), (20, 12), {}),
    ],
    ids=str,
)
def test_a_convolution_between_two_activations(isa, x, w, options):
    def function(x, w, bias, gain):
        own = options if x.dtype == np.float32 else options | {"algorithm": "auto"}
        y = ops.conv(ops.tanh(x), w, bias, **own)
        by_sample = normal(len(y), *[1] * (y.ndim - 2), y.shape[-1])
        return ops.silu(y) * gain.reshape(-1, *[1] * (y.ndim - 2)) * by_sample

    check(function, [x, w, w[:1], w[:1]], 2)


def test_large_dense_layers_are_products_to_the_second_derivative():
    def function(x, first, bias, second):
        y = ops.dense(ops.tanh(ops.dense(x, first, bias)), second)
        return lm.grad(y.sum(), x, create_graph=True) * y

    steps = check(function, [(600, 2), (16, 2), (16,), (1, 16)], 3)
    assert not any("Conv" in name for name in steps)


@pytest.mark.parametrize("rows", [511, 512, 1201])
def test_large_dense_layers_are_products_with_their_relus_and_gradients(isa, rows):
    def function(x, first, bias, second, third):
        y = ops.relu(ops.dense(x, first, bias))
        y = ops.relu(ops.dense(y, second) + y)
        return ops.dense(y, third)

    steps = check(function, [(rows, 9), (21, 9), (21,), (21, 21), (5, 21)], 4 * (rows >= 512))
    assert any("Conv" in name for name in steps) == (rows < 512)
    assert not {"ReLU", "ReLUGradient", "Map"} & set(steps)


def test_attention_copies_no_head():
    def attention(x, w):
        qkv = (x @ w.T).reshape(2, 12, 3, 4, 8).transpose(2, 0, 3, 1, 4)
        scores = qkv[0] @ qkv[1].transpose(0, 1, 3, 2) * 0.25
        return (ops.softmax(scores, -1) @ qkv[2]).transpose(0, 2, 1, 3).reshape(2, 12, 32)

    step, arrays = (
        compiled(attention),
        [lm.Variable(normal(2, 12, 32) / 4), lm.Variable(normal(96, 32))],
    )
    assert_close(step(*arrays).numpy(), attention(*arrays).numpy())
    assert steps_of(step) == ["MatMul", "Staged", "Softmax", "MatMul"]
    check(attention, [(2, 12, 32), (96, 32)], 1)


def test_a_stage_may_read_masks_and_give_them():
    def function(x, w, mask):
        y = x @ w
        return y > 0, ops.where(mask, y, -1.0)

    step, mask = compiled(function), normal(9, 1) > 0
    x, w = lm.Variable(normal(9, 4)), lm.Variable(normal(4, 11))
    for found, wanted in zip(step(x, w, mask), function(x, w, mask), strict=True):
        assert_equal(found.numpy(), wanted.numpy())
    assert steps_of(step) == ["Staged"]


def test_no_stage_waits_for_what_waits_for_its_product():
    def function(x, w):
        y = x @ w
        return y * ops.softmax(y, 0)

    check(function, [(9, 4), (4, 5)], 0)


def test_a_product_reads_its_weights_before_they_are_overwritten():
    before, x = normal(5, 5), normal(5, 5, seed=1)
    w = lm.Variable(before.copy())

    def function(x):
        y = x @ w
        w.assign(w * 2)
        return y + w

    assert_close(compiled(function)(lm.Variable(x)).numpy(), x @ before + 2 * before)
    assert np.array_equal(w.numpy(), 2 * before)


def test_the_bits_do_not_depend_on_the_threads(restored_threads):
    x, w, rest = (lm.Variable(normal(*shape)) for shape in ((1100, 40), (40, 70), (1100, 70)))
    results = []
    for threads in (1, 3):
        lm.set_threads(threads)
        results.append(compiled(lambda x: ops.tanh(x @ w) * rest)(x).numpy())
    assert_equal(*results)
    assert_close(results[0], np.tanh(x.numpy() @ w.numpy()) * rest.numpy())


ENDINGS = {
    "bias": lambda y, bias, other: y + bias,
    "residual": lambda y, bias, other: ops.relu(other + (y + bias)),
    "factor": lambda y, bias, other: ops.tanh((bias + y) * other),
    "gate": lambda y, bias, other: ops.relu(other) * y,
    "used twice": lambda y, bias, other: (y + bias) * y + other,
    "other order": lambda y, bias, other: ops.relu(y + other) + bias,
    "two layers": lambda y, bias, other: ops.relu(y + bias) @ other[0, :48] + bias,
}


@pytest.mark.parametrize("name", ENDINGS)
@pytest.mark.parametrize("depth", [19, 300])
def test_tiles_do_the_first_steps_of_a_stage(isa, name, depth):
    real = (np.arange(70) < np.array([[70], [20], [1]]))[..., None].astype(np.float32)
    shapes = [(3, 70, depth), (depth, 48), (48,), (3, 70, 48)]
    check(lambda x, w, *rest: ENDINGS[name]((x * real) @ w, *rest) * real, shapes, 1)


def test_backward_does_not_evaluate_a_costly_activation_again():
    def run(x, w):
        x, w = (lm.Variable(each, requires_grad=True) for each in (x, w))
        return lm.grad((ops.gelu(x @ w) @ w).sum(), [x, w])

    step = compiled(run)
    step(normal(40, 16), normal(16, 16))
    (plan,) = step.planner.plans.values()
    found = [getattr(x.op, "stage", getattr(x.op, "expression", "")) for x in plan.lowered.steps]
    assert sum("exp(" in str(expression) for expression in found) == 1


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 70, 20), (20, 300), (300,)],
        [(2100, 130), (130, 5), (5,)],
        [(1, 1300, 3), (3, 77), (1, 77)],
        [(9, 600), (600, 1), (1,)],
    ],
    ids=str,
)
@pytest.mark.parametrize("layer", [False, True])
def test_a_weights_gradient_takes_the_biass(isa, restored_threads, shapes, layer):
    def function(x, w, bias, outer):
        y = apply(MatMul(transpose_b=True), x, w.T) if layer else x @ w
        return ops.tanh(y + bias) @ outer

    lm.set_threads(3)
    assert "MatMulAndSums" in check(function, [*shapes, (shapes[1][1], 4)], 1)


@pytest.mark.parametrize("columns", [48, 300])
@pytest.mark.parametrize("extra", [(1,), (150, 1)], ids=str)
def test_rows_that_repeat_share_a_stage_only_if_its_other_operands_do(isa, columns, extra):
    real = ((np.arange(150) % 70 < 13) | (np.arange(150) == 30))[:, None].astype(np.float32)
    shapes = [(150, 20), (20, columns), (columns,), extra]
    check(lambda x, w, bias, more: ops.gelu((x * real) @ w + bias + more), shapes, 1)
