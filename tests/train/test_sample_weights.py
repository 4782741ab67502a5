"""Sample weights that are tiny, or negative."""

import numpy as np
import pytest
from scipy.special import log_softmax

import lamella as lm
from lamella import nn, ops

RNG = np.random.default_rng(0)
X = RNG.normal(size=(64, 4)).astype("float32")
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
WEIGHTS = RNG.uniform(0.2, 2, 64)
WEIGHTS /= WEIGHTS.mean()


@pytest.mark.parametrize("factor", [1e-3, 1e-12, 1e-50])
@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("way", ["fit", "accumulate", "step"])
def test_tiny_weights_learn_as_their_multiples_do(way, optimizer, factor):
    def trained(weights):
        lm.seed(0)
        model = nn.Sequential(nn.Input(4), nn.Dense(2))
        trainer = lm.Trainer(model, "cross_entropy", getattr(lm.optim, optimizer)(0.1, l2=0.01))
        if way == "step":
            loss = [trainer.step(X, Y, weights=weights) for _ in range(3)][-1]
        else:
            options = {"batch_size": 8, "accumulate": 2 if way == "accumulate" else 1}
            loss = trainer.fit(X, Y, weights=weights, **options)[-1]["loss"]
        return model[0].weight.numpy(), loss, trainer.evaluate(X, Y, weights=weights)["loss"]

    (expected, *losses), (found, *tiny) = trained(WEIGHTS), trained(factor * WEIGHTS)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    np.testing.assert_allclose(np.divide(tiny, factor), losses, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("space", [(), (5,)])
@pytest.mark.parametrize("name", ["cross_entropy", "soft_cross_entropy", "binary_cross_entropy"])
def test_a_negative_weight_counts_a_cross_entropy_up_to_seven(name, space, dtype):
    rng = np.random.default_rng(1)
    logits, labels = 8 * rng.normal(size=(40, 3, *space)), rng.integers(3, size=(40, *space))
    hot = np.moveaxis(np.eye(3)[labels], -1, 1)
    weights = rng.choice([-0.5, 2], 40)
    if name == "binary_cross_entropy":
        losses, slopes = np.logaddexp(0, logits) - hot * logits, 1 / (1 + np.exp(-logits)) - hot
    else:
        logarithms = log_softmax(logits, 1)
        losses, slopes = -(hot * logarithms).sum(1, keepdims=True), np.exp(logarithms) - hot
    spread = weights.reshape(-1, 1, *(1,) * len(space))
    capped = (spread < 0) & (losses > 7)
    assert capped.any() and ((spread > 0) & (losses > 7)).any()

    x = lm.Variable(logits.astype(dtype), requires_grad=True)
    loss = getattr(ops, name)(x, labels if name == "cross_entropy" else hot, weights=weights)
    loss.backward()
    assert float(loss) == pytest.approx((spread * np.where(capped, 7, losses)).mean(), rel=1e-5)
    expected = np.where(capped, 0, spread * slopes) / losses.size
    np.testing.assert_allclose(np.asarray(x.grad), expected, atol=1e-7)


def test_negative_weights_still_cancel_positive_ones():
    labels, weights = np.array([0, 1, 1]), np.array([3.0, 2, -1])
    model = nn.Sequential(nn.Input(1), nn.Dense(2))
    trainer = lm.Trainer(model, "cross_entropy", lm.optim.SGD(0.3))
    trainer.fit(np.ones((3, 1)), labels, weights=weights, epochs=60)
    np.testing.assert_allclose(model.predict([[1]]), [[0.75, 0.25]], atol=1e-4)


def test_a_net_that_can_single_out_the_negative_samples_stays_in_bounds():
    weights = np.resize([1.0, 1, 1, -1], 64)
    model = nn.Sequential(nn.Input(4), nn.Dense(64), nn.ReLU(), nn.Dense(2))
    metrics = ["accuracy", "roc_auc", "rejection@0.9", "dice"]
    trainer = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.01), metrics=metrics)
    history = trainer.fit(X, Y, weights=weights, epochs=300, batch_size=64)
    assert abs(model.predict(X, raw=True)).max() < 100
    assert min(history["loss"]) >= 0
    assert all(0 <= min(history[name]) <= max(history[name]) <= 1 for name in metrics)


NEGATIVE = np.resize([1.0, 1, 1, -1], 64)


def overfitting(loss):
    lm.seed(0)
    model = nn.Sequential(nn.Input(4), nn.Dense(64), nn.ReLU(), nn.Dense(1))
    return lm.Trainer(model, loss, lm.optim.Adam(0.02))


@pytest.mark.parametrize("loss", ["mse", "mae", lambda y, targets: (y - targets) ** 2])
def test_a_loss_without_a_cap_does_not_run_away_in_silence(loss):
    with pytest.raises(lm.LamellaError, match="negative weights have driven the loss down"):
        overfitting(loss).fit(X, X[:, 0], weights=NEGATIVE, epochs=300, batch_size=64)


def test_with_a_best_epoch_to_keep_such_a_run_ends_there():
    trainer, other = overfitting("mse"), X[::-1] + 0.1
    options = {"validation": (other, other[:, 0]), "callbacks": lm.callbacks.KeepBest()}
    history = trainer.fit(X, X[:, 0], weights=NEGATIVE, epochs=300, batch_size=64, **options)
    assert len(history) < 300
    assert trainer.evaluate(other, other[:, 0])["loss"] == pytest.approx(min(history["val_loss"]))


def test_an_error_that_negative_weights_take_below_zero_is_not_defined():
    model = nn.Sequential(nn.Input(1), nn.Dense(1, init=0))
    found = lm.Trainer(model, "mse", metrics=["mae", "r2"]).evaluate(
        [[0], [0]], [1, 5], weights=[2, -1]
    )
    assert np.isnan(found["mae"]) and np.isnan(found["r2"])


def test_a_loss_function_may_be_negative():
    trainer = overfitting(lambda y, targets: (y - targets) ** 2 - 30)
    assert trainer.fit(X, X[:, 0], weights=NEGATIVE, epochs=3)[-1]["loss"] < -10


def test_progress_shows_the_loss_of_tiny_weights(capsys):
    (record,) = overfitting("mse").fit(
        X, X[:, 0], weights=1e-12 * WEIGHTS, callbacks=lm.callbacks.Progress()
    )
    assert float(capsys.readouterr().out.split()[3]) / record["loss"] == pytest.approx(1, 0.01)
