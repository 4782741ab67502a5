"""Batch normalisation: its statistics, its modes, and the rules for awkward batches."""

import numpy as np
import pytest
from support import TESTS, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops

# Made with TMVA's TBatchNormLayer in ROOT 6.40, on synthetic data.
TMVA_STEPS = TESTS / "data" / "batchnorm_steps.npz"


def column(*values):
    return np.array(values, np.float32)[:, None]


@pytest.mark.parametrize("mode", ["cumulative", "exponential"])
def test_tmva_is_reproduced_with_its_options(mode, isa):
    with np.load(TMVA_STEPS) as file:
        steps, prefix = file["ops"], f"dense_{mode}_"
        want = {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
    layer = nn.BatchNorm(
        momentum=None if mode == "cumulative" else float(want["momentum"]),
        eps=float(want["epsilon"]),
        overwrite_first=True,
        restart_on_inference=True,
        eps_in_count=True,
        init=want["gamma"],
    )
    layer(nn.Input(5))
    layer.bias.assign(want["beta"])
    for index, step in enumerate(steps):
        x, found = trainable(want["x"][index]), {}
        if step == "reset":
            layer.reset_training()
        else:
            found["y"] = layer(x, training=step == "train")
        if step == "train":
            leaves = {"dx": x, "dgamma": layer.weight, "dbeta": layer.bias}
            found |= lm.grad(found["y"], leaves, want["dy"][index])
            found |= {"batch_mean": layer.batch_mean, "batch_var": layer.batch_variance}
        found |= {"running_mean": layer.running_mean, "running_var": layer.running_variance}
        for name, values in found.items():
            assert_close(values, want[name][index], what=f"{name} at step {index}")
        assert layer.trained_batches == want["n_trained"][index]


def test_momentum_weighs_the_old_value_and_inference_changes_nothing(isa):
    layer = nn.BatchNorm(momentum=0.9)
    layer(column(8, 12), training=True)
    assert_close(layer(column(1, 2)), column(0, 1) / np.sqrt(1.7 + 1e-5))
    assert_close([layer.running_mean, layer.running_variance], [[1], [0.9 + 0.1 * 8]])
    assert layer.trained_batches == 1


def test_the_cumulative_average_and_its_reset(isa):
    layer = nn.BatchNorm(momentum=None)
    for mean in (1, 2, 6):
        layer(column(mean - 1, mean + 1), training=True)
    layer.reset_training()
    assert_close([layer.running_mean, layer.running_variance], [[3], [2]])
    assert layer.trained_batches == 0
    layer(column(10, 10), training=True)
    assert_close([layer.running_mean, layer.running_variance], [[10], [0]])


@pytest.mark.parametrize(
    ("axis", "others"), [(1, (0, 2, 3)), (-1, (0, 1, 2)), ((3, 1), (0, 2)), ((1, 2, 3), 0)]
)
def test_the_batchs_statistics_can_be_read(axis, others, isa):
    layer, x = nn.BatchNorm(axis=axis, eps=0.1), normal(6, 2, 3, 4) + 1
    layer(x)
    with pytest.raises(lm.LamellaError, match="not seen a training batch"):
        _ = layer.batch_mean
    layer(x, training=True)
    assert_close(layer.batch_mean, x.mean(others))
    assert_close(layer.batch_variance, x.var(others))
    assert_close(layer.batch_inverse_deviation, 1 / np.sqrt(x.var(others) + 0.1))


@pytest.mark.parametrize("plan", [True, False])
def test_the_trainer_keeps_the_same_books(plan):
    layer, x = nn.BatchNorm(restart_on_inference=True), normal(6, 3) + 1
    model = nn.Sequential(nn.Input(3), layer)
    trainer = lm.Trainer(model, "mse", plan=plan)
    for _ in range(2):
        for scale in (1, 2):
            trainer.step(scale * x, x)
        assert layer.trained_batches == 2
        assert_close(layer.batch_mean, 2 * x.mean(0))
        model.predict(x)
        assert layer.trained_batches == 0


def test_frozen_it_uses_and_keeps_its_stored_statistics(isa):
    layer, x = nn.BatchNorm(restart_on_inference=True), trainable(normal(6, 3))
    layer(normal(5, 3) + 4, training=True)
    before = layer.freeze().state()
    y = layer(x, training=True)
    assert_equal(y, layer(x))
    gain = 1 / np.sqrt(before["running_variance"] + 1e-5)
    assert_close(lm.grad(y, x), np.broadcast_to(gain, x.shape))
    np.testing.assert_equal(layer.state(), before)


@pytest.mark.parametrize("repeats", [1, 20_000])
def test_a_large_mean_does_not_swamp_the_variance(repeats, isa):
    rows = np.tile([[9999, 10000], [10001, 10000]], (2 * repeats, 1))
    layer, x = nn.BatchNorm(), trainable(rows)
    y = layer(x, training=True)
    np.testing.assert_allclose(y.numpy()[:, 0], rows[:, 0] - 10000, atol=1e-3)
    assert not y.numpy()[:, 1].any()
    assert (layer.batch_variance >= 0).all()
    gradients = lm.grad(y, [x, *layer.parameters()], normal(*y.shape))
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_a_lone_vector_uses_the_running_statistics_and_leaves_them(isa):
    model, x = nn.Sequential(nn.Input(3), nn.Dense(2), nn.BatchNorm()), normal(9, 3)
    trainer, layer = lm.Trainer(model, "mse"), model[1]
    for start in (0, 4):
        trainer.step(x[start : start + 4], np.ones((4, 2)))
    before = [layer.running_mean.numpy(), layer.running_variance.numpy()]
    assert_close(model(x[8:], training=True), model.predict(x[8:]))
    assert np.isfinite(trainer.step(x[8:], np.ones((1, 2))))
    assert_equal([layer.running_mean, layer.running_variance], before)
    assert layer.trained_batches == 2


def test_a_single_image_has_statistics_of_its_own(isa):
    layer, x = nn.BatchNorm(eps=0), normal(1, 1, 4, 4)
    assert_close(layer(x, training=True), (x - x.mean()) / x.std())
    assert layer.trained_batches == 1


@pytest.mark.parametrize("pad", [0, 1000, np.nan])
def test_masked_cells_count_for_nothing(pad, isa):
    mask = np.array([[True, True, False], [True, False, False]])
    layer, x = nn.BatchNorm(), trainable([[[2, 4, pad]], [[6, pad, pad]]])
    y = layer(x, training=True, mask=mask)
    assert_close([layer.batch_mean, layer.batch_variance], [[4], [8 / 3]])
    assert_close(layer.running_variance, [0.9 + 0.1 * 4])

    packed, delta = trainable(column(2, 4, 6)), np.float32([[[1, 5, 7]], [[2, 7, 7]]])
    scale = trainable([1])
    alone = ops.batch_norm(packed, scale)
    expected = lm.grad(alone, [packed, scale], column(1, 5, 2))
    dx, dscale, dshift = lm.grad(y, [x, layer.weight, layer.bias], delta)
    for spread, compact in ((y.numpy(), alone), (dx, expected[0])):
        assert_close(spread[:, 0][mask], np.ravel(compact))
        assert not spread[:, 0][~mask].any()
    assert_close([dscale, dshift], [expected[1], [8]])


def test_a_batch_that_is_all_masked_changes_nothing(isa):
    layer, x = nn.BatchNorm(), trainable(normal(2, 3, 4))
    y = layer(x, training=True, mask=np.zeros((2, 4), bool))
    assert_equal([y, lm.grad(y, x)], np.zeros((2, 2, 3, 4)))
    assert_equal([layer.running_mean, layer.running_variance], [[0, 0, 0], [1, 1, 1]])
    assert layer.trained_batches == 0


def test_one_layer_can_be_used_twice_before_backward():
    layer = nn.BatchNorm().astype("float64")
    layer(nn.Input(2))

    def twice(a, b):
        return layer(a, training=True) * layer(b, training=True)

    assert lm.gradcheck(twice, normal(4, 2), normal(4, 2, seed=1), parameters=layer.parameters())
