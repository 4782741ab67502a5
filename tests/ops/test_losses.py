"""The named losses, a user's own, and the rules for targets and sample weights."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.train.objective import Objective


def test_known_values(isa):
    assert_close(ops.cross_entropy(np.log(np.float32([[1, 3], [1, 1]])), [1, 0]), np.log(8 / 3) / 2)
    assert_close(ops.binary_cross_entropy(np.log(np.float32([3])), [0]), np.log(4))
    assert_close(ops.mse(np.float32([[1, 2], [3, 4]]), np.zeros((2, 2))), 7.5)


def test_extreme_logits_stay_finite(isa):
    x = trainable([[1e4, -1e4], [0, -np.inf]])
    loss = ops.cross_entropy(x, [1, 0])
    assert_close(loss, 1e4)
    assert_close(lm.grad(loss, x), [[0.5, -0.5], [0, 0]])
    x = trainable([1e4, -1e4])
    loss = ops.binary_cross_entropy(x, [0, 0])
    assert_close(loss, 5e3)
    assert_close(lm.grad(loss, x), [0.5, 0])


def test_weights_that_sum_to_zero_give_a_finite_loss(isa):
    assert_close(ops.mse(np.float32([[3, 3], [1, 1]]), np.zeros((2, 2)), weights=[1, -1]), 4)


def test_an_empty_batch_has_no_loss(isa):
    assert_equal(ops.cross_entropy(np.zeros((0, 3), np.float32), []), 0)


class Squeeze(nn.Layer):
    def forward(self, x):
        return x[:, 0]


@pytest.mark.parametrize("loss", ["mse", lambda outputs, targets: (outputs - targets) ** 2])
@pytest.mark.parametrize("layers", [(), (Squeeze,)])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_a_column_and_a_vector_match_and_never_broadcast(loss, layers, shape):
    trainer = lm.Trainer(nn.Sequential(nn.Input(1), *(kind() for kind in layers)), loss)
    value = trainer.step([[1], [2], [3]], np.reshape([1, 2, 6], shape), weights=[1, 1, -2])
    assert value == pytest.approx(-6)


@pytest.mark.parametrize(
    ("loss", "targets", "options", "message"),
    [
        (ops.cross_entropy, [0, 3], {}, "from 0 to 2.*3 in sample 1"),
        (ops.cross_entropy, [-1, 0], {}, "-1 in sample 0"),
        (ops.cross_entropy, [0.5, 0], {}, "whole-number"),
        (ops.cross_entropy, [np.nan, 0], {}, "nan in sample 0"),
        (ops.cross_entropy, np.eye(3)[:2], {}, "one-hot"),
        (ops.binary_cross_entropy, -np.ones((2, 3)), {}, "from 0 to 1"),
        (ops.mse, np.ones(3), {}, r"shape \(2, 3\)"),
        (ops.mse, np.ones((2, 1)), {}, r"got \(2, 1\)"),
        (ops.mse, np.ones((2, 3)), {"weights": [1, 1, 1]}, "one weight per sample"),
        (ops.mse, np.ones((2, 3)), {"weights": [1, np.inf]}, "finite"),
    ],
)
def test_targets_and_weights_that_do_not_fit(loss, targets, options, message):
    with pytest.raises(lm.LamellaError, match=message):
        loss(normal(2, 3), targets, **options)


def test_labels_changed_after_the_forward_pass_do_not_reach_backward(isa):
    x, labels = trainable([[0, 0]]), np.array([1])
    loss = ops.cross_entropy(x, labels)
    labels[0] = 10**9
    assert_close(lm.grad(loss, x), [[0.5, -0.5]])


def test_a_loss_function_must_keep_the_batch_or_give_a_scalar():
    trainer = lm.Trainer(nn.Sequential(nn.Input(3), nn.Dense(3)), lambda y, t: (y - t).sum(0))
    with pytest.raises(lm.LamellaError, match="unreduced"):
        trainer.step(normal(2, 3), normal(2, 3))


@pytest.mark.parametrize(
    "loss",
    [ops.mae, ops.huber, ops.soft_cross_entropy, ops.binary_dice],
    ids=lambda loss: loss.__name__,
)
def test_gradients_reach_the_targets_too(loss):
    x, y = (trainable(normal(3, 2, 4, seed=seed), np.float64) for seed in (0, 1))
    lm.gradcheck(lambda x, y: loss(x, y, weights=[1, -2, 3]), x, y)


@pytest.mark.parametrize("loss", ["mae", Objective("huber", delta=0.5), "binary_dice"], ids=str)
def test_planned_steps_equal_eager_ones(loss, isa):
    def run(plan):
        lm.seed(0)
        model = nn.Sequential(nn.Input((2, 6)), nn.Conv(2, 1))
        trainer = lm.Trainer(model, loss, lm.optim.SGD(0.5), plan=plan)
        return [trainer.step(normal(4, 2, 6), normal(4, 2, 6) > 0) for _ in range(3)]

    assert_close(run(True), run(False))


def test_a_batch_that_is_all_masked_has_no_loss():
    x, mask = trainable(normal(2, 1, 3)), lm.Variable(np.zeros((2, 3), bool), dtype=bool)
    loss = Objective("mse")(x, lm.Variable(normal(2, 1, 3, seed=1)), None, mask)
    assert_equal(loss, 0)
    assert_equal(lm.grad(loss, x), np.zeros((2, 1, 3)))


def test_a_loss_function_under_a_mask_must_keep_the_time_axis():
    x, mask = trainable(normal(2, 1, 3)), lm.Variable(np.ones((2, 3), bool), dtype=bool)
    with pytest.raises(lm.LamellaError, match="keep the outputs' time axis"):
        Objective(lambda x, y: (x - y).sum((1, 2)))(x, x, None, mask)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [("mse", {"delta": 1}, "no option 'delta'"), ("huber", {"delta": 0}, "above 0")],
)
def test_options_that_a_loss_cannot_use(loss, options, message):
    with pytest.raises(lm.LamellaError, match=message):
        Objective(loss, **options)
