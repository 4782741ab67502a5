"""The counter-based generator, dropout and initial weights."""

import numpy as np
import pytest
from support import LAYOUTS, assert_close, assert_equal, laid_out, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.core.random import threefry


@pytest.mark.parametrize(("rounds", "word"), [(13, 0x9D1C5EC6), (20, 0x6B200159)])
def test_threefry_known_answers(rounds, word):
    assert threefry((0, 0), np.zeros(1, np.uint64), rounds).tolist() == [word]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_mask_depends_on_neither_layout_nor_dtype(layout, isa):
    def mask(x):
        lm.seed(5)
        return ops.dropout(x, 0.3).numpy() != 0

    x = np.ones((3, 19, 41, 37))
    assert_equal(mask(laid_out(x.astype(np.float32), layout)), mask(x))


def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask(isa):
    x = trainable(np.ones((400, 500)))
    y = ops.dropout(x, 0.2)
    assert_close(np.unique(y.numpy()), [0, 1.25])
    assert float(y.mean()) == pytest.approx(1, abs=0.005)
    assert_equal(lm.grad(y, x), y)
    assert (ops.dropout(x, 0.2).numpy() != y.numpy()).mean() == pytest.approx(0.32, abs=0.005)


def test_the_dropout_layer_acts_only_in_training():
    layer, x = nn.Dropout(1), normal(4, 5)
    assert_equal(layer(x), x)
    assert_equal(layer(x, training=True), np.zeros((4, 5)))


def test_planned_steps_draw_the_masks_that_eager_steps_draw():
    def losses(plan):
        lm.seed(2)
        model = nn.Sequential(nn.Input(64), nn.Dropout(0.5), nn.Dropout(0.5))
        trainer, x = lm.Trainer(model, "mse", plan=plan), normal(4, 64)
        found = [trainer.step(x, x) for _ in range(3)]
        model[0].p = model[1].p = 0
        return [*found, trainer.step(x, x)]

    planned = losses(True)
    assert_close(planned, losses(False))
    assert (len(set(planned)), planned[-1]) == (4, 0)


def test_initial_weights_follow_the_seed_in_either_precision():
    def weights(seed, dtype):
        lm.seed(seed)
        layer = nn.Conv(4, 3).astype(dtype)
        layer(nn.Input((2, 5)))
        return layer.weight.numpy().astype(np.float32)

    assert_equal(weights(1, "float32"), weights(1, "float64"))
    assert (weights(1, "float32") != weights(2, "float32")).all()


@pytest.mark.parametrize("law", ["uniform", "normal"])
@pytest.mark.parametrize(
    ("family", "variance"),
    [("fan_in", 1 / 1350), ("he", 2 / 450), ("lecun", 1 / 450), ("glorot", 2 / (450 + 900))],
)
def test_the_variance_of_each_scheme(family, variance, law):
    layer = nn.Conv(200, 3, groups=2, init=f"{family}_{law}")
    layer(nn.Input((100, 3, 3)))
    assert layer.weight.numpy().var() == pytest.approx(variance, rel=0.02)
    assert not layer.bias.numpy().any()


@pytest.mark.parametrize("init", [1, "ones", np.ones((2, 3)), np.ones])
def test_given_initial_weights(init):
    layer = nn.Dense(2, init=init)
    assert_equal(layer(np.ones((1, 3))), [[3, 3]])
