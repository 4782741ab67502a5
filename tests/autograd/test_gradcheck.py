"""Every op against finite differences, users' own ops, and the checker itself."""

from functools import partial

import numpy as np
import pytest
from derivatives import check_orders
from functions import FUNCTIONS, inside
from support import assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops

IMAGE, SEQUENCE, TABLE = (2, 4, 4, 3), (2, 4, 3), (5, 3)
WEIGHTS = np.array([1, -0.5, 2, 0, 1])
MASK = np.array([[1, 1, 0], [1, 0, 1]], bool)


def _seeded_dropout(x):
    lm.seed(0)
    return ops.dropout(x, 0.4)


#: For each op, calls of it: a function and the shapes of its arguments.
CALLS = {
    **{
        name: [(getattr(ops, name), IMAGE)]
        for name in (
            *("abs", "flatten", "global_avg_pool", "global_max_pool", "log_softmax", "softmax"),
            *("relu", "elu", "hard_sigmoid", "leaky_relu", "selu"),
        )
    },
    **{name: [(inside(name), IMAGE)] for name in FUNCTIONS},
    "atan2": [(ops.atan2, TABLE, (3,))],
    "attention": [
        (
            lambda q, k, v, bias: ops.attention(q, k, v, mask=[[1, 0, 1]], bias=bias, causal=True),
            *((1, 2, 3, 2), (1, 1, 3, 2), (1, 1, 3, 1), (3, 3)),
        )
    ],
    "clip": [(lambda x: ops.clip(x, -0.5, 1), TABLE)],
    "cumsum": [(lambda x: ops.cumsum(x, 2), IMAGE), (ops.cumsum, TABLE)],
    "roll": [(lambda x: ops.roll(x, (1, -2), (1, 3)), IMAGE)],
    "take_along_axis": [(lambda x: ops.take_along_axis(x, [[0, 4, 4], [-1, 2, 4]], 0), TABLE)],
    "top_k": [(lambda x: ops.top_k(x, 2, 1)[0], IMAGE)],
    **{
        name: [(partial(getattr(ops, name), ids=[3, 0, 3, 3, 1], count=5), TABLE)]
        for name in ("segment_sum", "segment_mean", "segment_max")
    },
    "normal": [],
    "uniform": [],
    "prelu": [(ops.prelu, TABLE, (3,))],
    "pad": [(lambda x: ops.pad(x, (5, (0, 1)), "reflect"), IMAGE)],
    "crop": [(lambda x: ops.crop(x, 1), IMAGE)],
    "upsample": [(lambda x: ops.upsample(x, 1.5, "linear"), IMAGE)],
    "embedding": [(lambda table: ops.embedding([[0, 4], [4, 2]], table), TABLE)],
    "group_norm": [(lambda x, *a: ops.group_norm(x, 2, *a), IMAGE, (4,), (4,))],
    "layer_norm": [(lambda *a: ops.layer_norm(*a, axis=(1, 3)), IMAGE, (4, 3), (4, 3))],
    "local_response_norm": [(lambda x: ops.local_response_norm(x, 2, alpha=1), IMAGE)],
    "log": [(lambda x: ops.log(x * x + 1), TABLE)],
    "sqrt": [(lambda x: ops.sqrt(x * x + 1), TABLE)],
    "maximum": [(ops.maximum, TABLE, (3,))],
    "minimum": [(ops.minimum, TABLE, (5, 1))],
    "matmul": [(ops.matmul, IMAGE, (3, 2))],
    "einsum": [(lambda a, b, c: ops.einsum("bii,jbi,j->bj", a, b, c), (2, 3, 3), (4, 2, 3), (4,))],
    "where": [(lambda a, b: ops.where(MASK, a, b), (2, 3), (3,))],
    "broadcast_to": [(lambda x: ops.broadcast_to(x, (2, 5, 3)), (5, 1))],
    "concat": [(lambda a, b: ops.concat([a, b, a]), TABLE, (5, 2))],
    "stack": [(lambda a, b: ops.stack([a, b], -1), TABLE, TABLE)],
    "dense": [(ops.dense, TABLE, (2, 3), (2,)), (ops.dense, (2, 3, 4), (2, 3))],
    "conv": [
        (
            lambda *a: ops.conv(*a, stride=(2, 1), padding=2, dilation=2, groups=2),
            IMAGE,
            (2, 2, 3, 2),
            (2,),
        ),
        (lambda *a: ops.conv(*a, padding=3, padding_mode="reflect"), (1, 2, 4), (2, 2, 3)),
        (lambda *a: ops.conv(*a, padding="same"), (1, 1, 2, 3, 2, 2), (2, 1, 2, 2, 1, 2)),
    ],
    "conv_transpose": [
        (
            lambda *a: ops.conv_transpose(*a, stride=2, padding=1, output_padding=1, groups=2),
            IMAGE,
            (4, 1, 3, 2),
            (2,),
        ),
        (lambda *a: ops.conv_transpose(*a, stride=3, padding="same"), (1, 2, 4), (2, 2, 2)),
    ],
    "max_pool": [(lambda x: ops.max_pool(x, 3, stride=2, padding=1, ceil_mode=True), IMAGE)],
    "avg_pool": [(lambda x: ops.avg_pool(x, 3, stride=2, padding=1, ceil_mode=True), IMAGE)],
    "batch_norm": [
        (ops.batch_norm, IMAGE, (4,), (4,)),
        (lambda *a: ops.batch_norm(*a, axis=(1, 3)), IMAGE, (4, 3), (4, 3)),
        (lambda *a: ops.batch_norm(*a, mask=MASK), (2, 2, 3), (2,), (2,)),
        (lambda *a: ops.batch_norm(*a, mean=[0, 1, 2], variance=[1, 2, 3]), TABLE, (3,), (3,)),
    ],
    "dropout": [(_seeded_dropout, IMAGE)],
    "cross_entropy": [(lambda x: ops.cross_entropy(x, [0, 2, 1, 1, 0], weights=WEIGHTS), TABLE)],
    "binary_cross_entropy": [
        (lambda x, y: ops.binary_cross_entropy(x, ops.sigmoid(y), weights=WEIGHTS), TABLE, TABLE)
    ],
    "mse": [(lambda x, y: ops.mse(x, y, weights=WEIGHTS), (5, 1), (5,))],
    "mae": [(lambda x, y: ops.mae(x, y, weights=WEIGHTS), TABLE, TABLE)],
    "huber": [(lambda x, y: ops.huber(x, y, weights=WEIGHTS), TABLE, TABLE)],
    "soft_cross_entropy": [
        (lambda x, y: ops.soft_cross_entropy(x, ops.softmax(y), weights=WEIGHTS), TABLE, TABLE)
    ],
    "dice": [(lambda x: ops.dice(x, MASK.astype(int)), SEQUENCE)],
    "dice_cross_entropy": [
        (partial(ops.dice_cross_entropy, targets=MASK.astype(int), **options), SEQUENCE)
        for options in ({}, {"batch": True, "background": False, "logarithmic": True})
    ],
    "binary_dice": [(lambda x: ops.binary_dice(x, normal(*SEQUENCE) > 0), SEQUENCE)],
    "last_step": [(lambda x: ops.last_step(x, mask=MASK, backward=1), SEQUENCE)],
    **{
        name: [(partial(getattr(ops, name), mask=MASK), SEQUENCE, (rows, 4), (rows, 2), (rows,))]
        for name, rows in (("rnn", 2), ("gru", 6), ("lstm", 8))
    },
}


@pytest.mark.parametrize("name", ops.__all__)
def test_every_op(name):
    for function, *shapes in CALLS[name]:
        assert lm.gradcheck(function, *(normal(*shape, seed=n) for n, shape in enumerate(shapes)))


@pytest.mark.parametrize("name", ops.__all__)
def test_second_and_third_derivatives_of_every_op(name):
    for function, *shapes in CALLS[name]:
        leaves = [trainable(normal(*shape, seed=n), np.float64) for n, shape in enumerate(shapes)]
        check_orders(partial(function, *leaves), leaves, 3)


def cube(error):
    return lm.custom_op(lambda x: x**3, lambda delta, y, x: 3 * x**2 * delta * error)


@pytest.mark.parametrize("error", [1.001, np.array([1, 1, 0.999]), np.nan])
def test_a_slightly_wrong_gradient_is_caught(error):
    x = np.array([1.0, -2, 0.5])
    assert lm.gradcheck(cube(1), x)
    with pytest.raises(lm.LamellaError, match=r"input 0 is wrong.*finite differences"):
        lm.gradcheck(cube(error), x)


def test_a_gradient_sent_to_the_wrong_element_is_caught():
    flip = lm.custom_op(lambda x: x[::-1], lambda delta, y, x: delta)
    with pytest.raises(AssertionError, match="is wrong"):
        lm.gradcheck(flip, np.ones(4))


def test_nested_inputs_and_results():
    def function(pair, table):
        return {"picked": pair[0][table["rows"]], "both": [pair[0] * pair[1] * table["scale"]]}

    assert lm.gradcheck(function, (normal(3), normal(1)), {"rows": np.array([2, 2]), "scale": 0.5})


def test_a_layers_parameters_are_checked_and_left_as_they_were():
    model = nn.Sequential(nn.Input(3), nn.Dense(2))
    with pytest.raises(lm.LamellaError, match="needs float64"):
        lm.gradcheck(model, normal(*TABLE), parameters=model.parameters())
    before = model.astype("float64").state()
    assert lm.gradcheck(model, normal(*TABLE), parameters=model.parameters())
    np.testing.assert_equal(model.state(), before)
    with pytest.raises(lm.LamellaError, match="parameter 0 is not a trainable"):
        lm.gradcheck(model, normal(*TABLE), parameters=model.freeze().parameters())


def test_gradcheck_refuses_to_run_without_gradients():
    with lm.no_grad(), pytest.raises(lm.LamellaError, match="no_grad"):
        lm.gradcheck(ops.exp, 1.0)


def test_a_custom_op_with_several_inputs_outputs_and_options():
    def forward(a, b, *, gain):
        return gain * a * b, a + b

    def backward(deltas, outputs, a, b, *, gain):
        return gain * b * deltas[0] + deltas[1], gain * a * deltas[0] + deltas[1]

    op = lm.custom_op(forward, backward)
    assert lm.gradcheck(lambda a, b: op(a, b, gain=3), normal(2, 3), normal(3))
    assert lm.gradcheck(lambda a, b: op(a, b, gain=3)[1], normal(2, 3), normal(3))


def test_a_custom_op_does_not_share_memory_with_its_input():
    w = trainable([1, 2])
    same = lm.custom_op(lambda x: x, lambda delta, y, x: delta)(w)
    w.assign(0)
    assert_equal(same, [1, 2])


@pytest.mark.parametrize(
    ("gradient", "message"), [(np.ones(3), r"shape \(3,\) for input 0"), ((1, 1), "2 gradients")]
)
def test_a_custom_gradient_that_does_not_fit(gradient, message):
    result = lm.custom_op(np.copy, lambda delta, y, x: gradient)(trainable([1, 2]))
    with pytest.raises(lm.LamellaError, match=message):
        result.backward()
