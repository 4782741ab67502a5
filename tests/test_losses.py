"""The named losses, a user's own, and the rules for targets and sample weights."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops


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


def test_a_loss_function_must_not_reduce():
    trainer = lm.Trainer(nn.Sequential(nn.Input(3), nn.Dense(3)), ops.mse)
    with pytest.raises(lm.LamellaError, match="unreduced"):
        trainer.step(normal(2, 3), normal(2, 3))
