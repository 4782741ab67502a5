"""The shared op cases, and the other ops, on the GPU against their float64 meaning on the CPU."""

import os
from contextlib import contextmanager

import cases
import functions
import nets
import numpy as np
import pytest
import recurrent_cases
from backends import test_windows as windows
from cuda_double import shim
from support import (
    FLOAT64_TOLERANCE,
    LAYOUTS,
    TOLERANCE,
    assert_all_close,
    assert_close,
    assert_equal,
    laid_out,
    normal,
    trainable,
)

import lamella as lm
from lamella import ops
from lamella.autograd.variable import apply, apply_all
from lamella.core import execute
from lamella.core.recording import Origin, on_behalf_of
from lamella.primitives import activation, loss
from lamella.primitives import expression as ex
from lamella.primitives.conv import ConvGeometry
from lamella.primitives.dropout import Dropout
from lamella.primitives.expression import Expression
from lamella.primitives.map import Map, Reduction
from lamella.primitives.recurrent_activations import FORMULAS

#: The stand-in is slow, so it runs this many cases of each family unless it is asked for all.
CASES_ON_THE_DOUBLE = 10**6 if os.environ.get("LAMELLA_EVERY_CASE") else 4


@contextmanager
def on_gpu(*, only=True):
    """With `only`, an op that has elements may not fall back on the host."""
    select = execute.select_kernel

    def checking(request):
        kernel = select(request)
        empty = not all(spec is None or spec.size for spec in (*request.inputs, *request.outputs))
        assert kernel.device == request.device or empty or not only, f"{request.op} ran on the host"
        return kernel

    with pytest.MonkeyPatch.context() as patch, on_behalf_of(Origin(device="cuda")):
        patch.setattr(execute, "select_kernel", checking)
        yield


def check(run, **options):
    """`run(dtype)` gives results by name."""
    expected = run(np.float64)
    with on_gpu(**options):
        assert_all_close(run(np.float64), expected, FLOAT64_TOLERANCE)
        assert_all_close(run(np.float32), expected, TOLERANCE)


def check_function(function, *arrays, **options):
    def run(dtype):
        leaves = [trainable(values, dtype) for values in arrays]
        result = function(*leaves)
        result.backward(normal(*result.shape, seed=9) + 1)
        return {"value": result.numpy()} | {n: np.array(x.grad) for n, x in enumerate(leaves)}

    check(run, **options)


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_attention(dropout, gpu):
    def attended(q, k, v, bias):
        lm.seed(1)
        mask = [[1, 0, 1, 1], [0, 0, 0, 0]]
        return ops.attention(q, k, v, mask=mask, bias=bias, causal=True, dropout=dropout)

    shapes = (2, 2, 3, 5), (2, 1, 4, 5), (2, 1, 4, 2), (3, 4)
    check_function(attended, *(normal(*shape) for shape in shapes), only=not dropout)


@pytest.mark.parametrize("family", cases.FAMILIES)
def test_the_shared_cases(family, gpu):
    count = cases.FAMILIES[family][1]
    if gpu == "double":
        count = min(count, CASES_ON_THE_DOUBLE // 4 if "large" in family else CASES_ON_THE_DOUBLE)
    for seed in range(count):
        case = cases.make(family, seed)
        expected = cases.run(case, np.float64)
        with on_gpu(only="4d" not in family):
            assert_all_close(cases.run(case, np.float64), expected, FLOAT64_TOLERANCE, case)
            cases.check(case, expected)


ACTIVATIONS = [
    *(activation.ReLU(), activation.Tanh(), activation.Sigmoid(), activation.LeakyReLU(0.1)),
    *(activation.ELU(1.5, 1.1), activation.Softplus(), activation.SoftSign(), activation.Gauss()),
    *(activation.HardSigmoid(0.3, 0.4), activation.Clip(-1, 2), activation.GELU()),
    *(activation.TanhGELU(), activation.SiLU(), activation.Mish(), activation.HardSwish()),
]


@pytest.mark.parametrize("op", ACTIVATIONS, ids=lambda op: op.name)
def test_activations_and_their_extremes(op, gpu):
    check_function(lambda x: apply(op, x), 3 * normal(5, 7, 9))
    results = []
    for place in (on_behalf_of(Origin()), on_gpu()):
        x = trainable([np.nan, np.inf, -np.inf, 0, 1e30, -1e30])
        with place:
            y = apply(op, x)
            y.backward()
        results.append([y.numpy(), np.array(x.grad)])
    np.testing.assert_allclose(*results, rtol=TOLERANCE)


@pytest.mark.parametrize("name", functions.FUNCTIONS)
def test_functions(name, gpu):
    check_function(lambda x: functions.inside(name)(x) + x, normal(5, 7))


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint8, np.float32])
def test_a_map_of_integers_or_floats_divides_as_numpy_does(dtype, gpu):
    a, b = ex.operands([np.dtype(dtype)] * 2)
    terms = [a // b, a % b, abs(-a) * b + 100, ex.maximum(a, b) - b, (a < b) | (a == 5)]
    op = Map(Expression.of(terms, [a.dtype] * 2))
    x = np.array([[-128], [-7], [0], [5], [127]]).astype(dtype)
    y = np.array([-3, -1, 0, 4]).astype(dtype)
    with on_gpu():
        found = apply_all(op, lm.Variable(x, dtype=dtype), lm.Variable(y, dtype=dtype))
    with np.errstate(all="ignore"):
        wanted = [x // y, x % y, abs(-x) * y + 100, np.maximum(x, y) - y, (x < y) | (x == 5)]
    for ours, theirs in zip(found, wanted, strict=True):
        assert_equal(ours, theirs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_map_with_reductions(layout, gpu):
    a, b = ex.operands([np.dtype(np.float32)] * 2)
    closings = (Reduction("sum", (0, 2)), None, Reduction("min", (1,)))
    op = Map(Expression.of([a * b, ex.exp(b), a - b], [a.dtype] * 2), closings)
    x, y = normal(3, 4, 5), normal(4, 1)
    with on_gpu():
        found = apply_all(op, lm.Variable(laid_out(x, layout)) * 1, lm.Variable(y))
    wanted = [(x * y).sum((0, 2), keepdims=True), np.exp(y) + 0 * x, (x - y).min(1, keepdims=True)]
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs)


FUNCTIONS = {
    "angles": lambda a, b: ops.atan2(a, b) + a % b + a**-2,
    "arithmetic": lambda a, b: (a + b) * a / (b * b + 1) - abs(-a) ** 1.5 + b**2,
    "ufuncs": lambda a, b: np.exp(a) + np.log(b * b + 1) + np.sin(a) * np.cos(b) + np.sqrt(a * a),
    "extremes": lambda a, b: np.maximum(a, b) * np.minimum(a, b).max(1, True) + a.min((0, 2), True),
    "where": lambda a, b: ops.where((a > b) & ~(a > 1), a, b),
    "moments": lambda a, b: a.var((0, 2), True) + (a * b).mean(),
    "views": lambda a, b: a.transpose(2, 0, 1)[::-2, 1:, None, 3] + b[2, 0],
    "roll": lambda a, b: ops.roll(a * b, (1, -2), (0, 2)),
    "stacked product": lambda a, b: a.transpose(0, 2, 1) @ b,
    "crossed stacks": lambda a, b: a.reshape(3, 1, 4, 5) @ a.reshape(1, 3, 5, 4) * b[0, 0],
    "matrix times stack": lambda a, b: (b * b.T) @ a,
    "stack times matrix": lambda a, b: a.transpose(0, 2, 1) @ (b * b.T),
    "vector product": lambda a, b: (b[:, 0] @ a) @ a[0, 0],
    "log softmax": lambda a, b: ops.log_softmax(a * b, axis=2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arithmetic(name, gpu):
    check_function(FUNCTIONS[name], normal(3, 4, 5), normal(4, 1))


def test_rows_are_picked_and_summed(gpu):
    def function(x):
        return ops.segment_sum(x[[2, -3, 2, 1]], [1, 4, 1, 0], 5)

    check_function(function, normal(3, 4, 5), only=False)  # The host checks the indices.


def test_an_op_without_a_kernel_runs_on_the_host_and_the_rest_goes_on(gpu):
    check_function(lambda x: (x * x)[:, [2, 0, 2]] * 3, normal(3, 4), only=False)


@pytest.mark.parametrize(
    "kind",
    [
        loss.Formula(loss.SOFT_CROSS_ENTROPY),
        loss.Formula(loss.MAE),
        loss.Formula(loss.HUBER, delta=0.7),
        loss.Formula(loss.CROSS_ENTROPY, label_smoothing=0.2),
    ],
    ids=lambda kind: kind.name,
)
def test_the_other_losses_with_weights_for_each_step(kind, gpu):
    labels = lm.Variable(np.arange(15).reshape(3, 5) % 4, dtype=int)

    def total(x, targets):
        weights = lm.Variable(np.abs(normal(3, 5)), dtype=x.dtype)
        wanted = labels if kind.name == loss.CROSS_ENTROPY else targets
        return apply(loss.LossSum(kind), x, wanted, weights)

    check_function(total, normal(3, 4, 5), np.maximum(normal(3, 4, 5, seed=1), 0))


@pytest.mark.parametrize("cell", recurrent_cases.CELLS)
@pytest.mark.parametrize("sizes", [(3, 5, 7, 6), (1, 1, 1, 1), (1, 4, 3, 5), (4, 1, 2, 1)], ids=str)
def test_recurrent_cells(cell, sizes, gpu):
    mask = np.random.default_rng(0).random((sizes[0], sizes[3])) < 0.7
    for present, options in (
        (True, {"mask": mask, "reverse": True}),
        (False, {"through": "y"}),
        (True, {"through": "h", "fixed": ("x", "weight", "h")}),
    ):
        arrays = recurrent_cases.problem(cell, *sizes, bias=present, state=present)
        if "mask" in options:
            arrays["x"].swapaxes(1, 2)[~mask] = np.nan
        check(lambda dtype, a=arrays, o=options: recurrent_cases.results(cell, a, dtype, **o))


@pytest.mark.parametrize("formula", FORMULAS)
def test_an_lstm_with_peepholes_and_each_activation(formula, gpu):
    arrays = recurrent_cases.problem("lstm", 3, 4, 5, 3) | {"peephole_weight": normal(3, 5)}
    check(lambda dtype: recurrent_cases.results("lstm", arrays, dtype, activation=formula))


OPTIMIZERS = {
    "sgd": lambda: lm.optim.SGD(0.1),
    "nesterov": lambda: lm.optim.SGD(0.1, momentum=0.9, nesterov=True, l1=0.01, l2=0.02),
    "adam": lambda: lm.optim.Adam(0.01, clip_norm=2),
    "adamw": lambda: lm.optim.AdamW(0.01, weight_decay=0.1, clip_value=0.5),
    "adagrad": lambda: lm.optim.Adagrad(0.1),
    "rmsprop": lambda: lm.optim.RMSprop(0.01),
    "rmsprop with momentum": lambda: lm.optim.RMSprop(0.01, momentum=0.5),
    "adadelta": lambda: lm.optim.Adadelta(1.0),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("shape", [(), (33, 7, 5)], ids=str)
def test_optimizers(name, shape, gpu):
    def run(dtype):
        start, gradients = nets.updates(shape)
        parameter, optimizer = trainable(start, dtype), OPTIMIZERS[name]()
        for gradient in gradients:
            parameter.grad.assign(gradient)
            optimizer.step([parameter])
        return {"parameter": parameter.numpy()} | optimizer.state({"w": parameter})

    check(run)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dropout_draws_the_cpus_mask(layout, gpu):
    x = laid_out(normal(3, 5, 7), layout)
    lm.seed(2**40 + 1)
    expected = ops.dropout(x, 0.3).numpy()
    lm.seed(2**40 + 1)
    with on_gpu():
        assert_equal(ops.dropout(ops.avg_pool(x, 1), 0.3), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [range(5), range(2, 4), (0, 1, 4)])
def test_dropout_on_a_ranks_cells_draws_their_part_of_the_mask(channels, layout, gpu):
    x, part = normal(3, 5, 7), (range(1, 3), channels, range(3, 7))
    draw, cells = lm.Variable(np.array([0.5, 11, 12])), np.ix_(*part)
    expected = apply(Dropout(), lm.Variable(x), draw).numpy()[cells]
    with on_gpu(only=isinstance(channels, range)):
        own = lm.Variable(laid_out(x[cells], layout))
        assert_equal(apply(Dropout(x.shape, part), own, draw), expected)


def test_a_large_mean_does_not_cancel_in_batch_norm(gpu):
    x = np.array([[9999, 1e4], [10001, 1e4]] * 2, np.float32)
    with on_gpu():
        y = ops.batch_norm(x, np.ones(2, np.float32), np.zeros(2, np.float32))
    assert_close(y, [[-1, 0], [1, 0]] * 2)


def test_max_pool_keeps_nan_and_gives_a_tie_to_the_first(gpu):
    x = trainable([[[1, np.nan, np.nan, 1, -np.inf, -np.inf, 5, 5]]])
    with on_gpu():
        y = ops.max_pool(x, 2)
        y.backward()
    assert_equal(y, [[[np.nan, np.nan, -np.inf, 5]]])
    assert_equal(x.grad, [[[0, 1, 1, 0, 1, 0, 1, 0]]])


def test_a_long_sum_is_folded_several_times(double):
    x = normal(40_000) + 1
    with on_gpu():
        assert_close(lm.Variable(x).sum(), x.sum(dtype=np.float64))
    assert double.counts["fold_parts"] == 2


def test_the_bits_do_not_depend_on_the_order_of_threads(double, monkeypatch):
    def trained():
        model, name = nets.build("unet", np.float32)
        trainer = lm.Trainer(model, name, device="cuda")
        return [trainer.step(x, y) for x, y, _ in nets.batches(model, name)], model.state()

    losses, state = trained()
    monkeypatch.setattr(shim, "backwards", True)
    again, other = trained()
    assert again == losses
    assert_all_close(other, state, 0)


@pytest.mark.parametrize("seed", range(12))
def test_windows_between_the_parts_of_a_split_sample(seed, gpu):
    window = windows.random_window(np.random.default_rng(seed), 1 + seed % 2, overlapping=True)
    check(lambda dtype: windows.results(ConvGeometry(window, 2, 3), 1, dtype))
