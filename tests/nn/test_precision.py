"""Values with a large offset, such as time stamps, are scaled before float32 rounds them."""

import numpy as np
import pytest

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.data import Dataset

NOISE = np.random.default_rng(0).normal(size=(400, 2))
STAMPS = 1.7e9 + 20 * NOISE[:, 0]  # float32 has a number every 128 here.
X = np.stack([STAMPS, NOISE[:, 1]], 1)
LATE = (NOISE[:, 0] > 0).astype(int)


class Wrapped(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scale = nn.Standardize()

    def forward(self, x):
        return self.scale(x)


FRONTS = {
    "standardize": lambda: [nn.Standardize()],
    "min max": lambda: [nn.MinMax(-2, 2)],
    "decorrelate": lambda: [nn.Decorrelate()],
    "pca": lambda: [nn.PCA()],
    "gaussianize": lambda: [nn.Gaussianize()],
    "second": lambda: [nn.Standardize(columns=[1]), nn.Standardize(columns=[0])],
    "logarithm": lambda: [nn.LogTransform(columns=[0]), nn.Standardize()],
    "reshaped": lambda: [nn.Reshape((2, 1)), nn.Standardize(), nn.Flatten()],
    "nested": lambda: [nn.Sequential(nn.Standardize(), nn.Dense(4))],
    "hand-written": lambda: [Wrapped()],
}


@pytest.mark.parametrize("front", FRONTS.values(), ids=FRONTS)
def test_features_give_what_they_give_in_float64(front):
    found = []
    for precision in ("float32", "float64"):
        lm.seed(0)
        model = nn.Sequential(nn.Input(2), *front(), nn.Dense(2))
        trainer = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.1), precision=precision)
        assert trainer.fit(X, LATE, epochs=4)[-1]["accuracy"] > 0.9
        found.append(model.predict(X))
        assert found[-1].dtype == model(X).dtype == precision
    np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize("memory", [None, 2000])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize("method", ["standardize", "min_max", "log"])
def test_targets_are_learnt_and_their_error_is_true(tmp_path, method, dtype, memory):
    stamps = STAMPS.astype(dtype)
    lm.data.write(tmp_path / "t.h5", {"start": stamps - 1000, "end": stamps})
    data = lm.data.load(tmp_path / "t.h5", label="end", memory=memory)
    model = nn.Sequential(nn.Input(1), nn.Standardize(), nn.Dense(1), nn.TargetScale(method))
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1))
    trainer.fit(data, epochs=4)
    lm.save(model, tmp_path / "m.lamella")
    loaded = lm.load(tmp_path / "m.lamella")
    error = abs(loaded.predict(data)[:, 0] - stamps).mean()
    assert error < 0.01
    assert trainer.evaluate(data)["mae"] == pytest.approx(error, abs=1e-5)
    loaded.predict(stamps[:, None] - 1000, out=tmp_path / "p.npy")
    np.testing.assert_allclose(np.load(tmp_path / "p.npy")[:, 0], stamps, rtol=0, atol=0.05)


def test_figures_compare_with_the_targets_as_they_were_given():
    model = nn.Sequential(nn.Input(2), nn.Dense(1, init=0))
    model[0].bias.assign([1.7e9])
    found = lm.Trainer(model, "mse").evaluate(NOISE, STAMPS)
    assert found["mae"] == pytest.approx(abs(STAMPS - 1.7e9).mean())
    assert found["loss"] == pytest.approx(((STAMPS - 1.7e9) ** 2).mean())


def test_sequences_are_scaled_under_their_mask():
    lengths = np.resize([2, 5, 3], 400)
    data = lm.data.load([(np.full(n, t), y) for n, t, y in zip(lengths, STAMPS, LATE, strict=True)])
    layers = [nn.Standardize(), nn.GlobalAvgPool(), nn.Dense(2)]
    model = nn.Sequential(nn.Input((1, None), kind="sequence"), *layers)
    history = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.1)).fit(data, epochs=4)
    assert history[-1]["accuracy"] > 0.9
    with pytest.raises(ArgumentError, match="round away"):
        lm.Trainer(model.remove(0), "cross_entropy").fit(data)


def test_the_precision_follows_the_state_however_that_comes():
    def scaler(mean):
        return nn.Sequential(nn.Input(1), nn.Standardize().set([mean], [20]), nn.Dense(1, init=1))

    model, stamps = scaler(0), STAMPS[:, None]
    model.predict(stamps)
    model.load_state(scaler(1.7e9 + 3).state())
    for each in (model, model.clone().astype("float64").astype("float32")):
        np.testing.assert_allclose(each.predict(stamps)[:, 0], NOISE[:, 0] - 0.15, atol=1e-6)


@pytest.mark.parametrize("kind", [nn.Standardize, nn.MinMax, nn.Decorrelate, nn.Gaussianize])
def test_float64s_own_rounding_is_not_magnified(kind):
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 400)
    x = np.stack([shares.sum(1), NOISE[:, 1]], 1)
    assert np.ptp(x[:, 0]) > 0
    model = nn.Sequential(nn.Input(2), kind())
    lm.Trainer(model, "mse").fit(x, x, epochs=0)
    assert np.ptp(model.predict(x)[:, 0]) < 1e-6


@pytest.mark.parametrize("memory", [None, 2000])
def test_what_nothing_scales_is_refused(tmp_path, memory):
    def fit(x, y, **options):
        lm.data.write(tmp_path / "t.h5", {"when": x, "end": y}) if not options else None
        data = lm.data.load(tmp_path / "t.h5", features=["when"], label="end", memory=memory)
        model = nn.Sequential(nn.Input(1), nn.Dense(1))
        return lm.Trainer(model, "mae", **options).fit(data)

    with pytest.raises(ArgumentError, match="feature 'when' varies by only .* nn.Standardize"):
        fit(STAMPS, NOISE[:, 0])
    with pytest.raises(ArgumentError, match="target 'end' varies by only .* nn.TargetScale"):
        fit(NOISE[:, 0], STAMPS)
    assert len(fit(None, None, precision="float64")) == 1


def test_so_it_is_in_a_first_step():
    trainer = lm.Trainer(nn.Sequential(nn.Input(1), nn.Dense(1)), "mae")
    with pytest.raises(ArgumentError, match="feature 0 .* varies by only"):
        trainer.step(STAMPS[:, None], NOISE[:, 0])


def test_so_is_a_column_that_the_transform_leaves_out():
    model = nn.Sequential(nn.Input(2), nn.Standardize(columns=[1]), nn.Dense(1))
    with pytest.raises(ArgumentError, match="feature 0 .* varies by only"):
        lm.Trainer(model, "mae").fit(np.stack([STAMPS, STAMPS], 1), NOISE[:, 0])


@pytest.mark.parametrize("kind", [nn.Standardize, nn.MinMax, nn.Decorrelate, nn.Gaussianize])
def test_values_too_tiny_for_float32_are_scaled_first(kind):
    def predicted(unit):
        lm.seed(0)
        model = nn.Sequential(nn.Input(1), kind(), nn.Dense(1), nn.TargetScale())
        lm.Trainer(model, "mse").fit(unit * NOISE[:, :1], unit * NOISE[:, 1])
        return model.predict(unit * NOISE[:, :1]) / unit

    np.testing.assert_allclose(predicted(1e-50), predicted(1), atol=1e-4)


def test_whole_number_targets_are_scaled_for_a_loss_function_too():
    def predicted(dtype):
        lm.seed(0)
        model = nn.Sequential(nn.Input(1), nn.Dense(1), nn.TargetScale())
        trainer = lm.Trainer(model, lambda y, targets: (y - targets) ** 2, lm.optim.SGD(0.1))
        trainer.fit(NOISE[:, :1], STAMPS.round().astype(dtype))
        return model.predict(NOISE[:, :1])

    np.testing.assert_array_equal(predicted(int), predicted(float))


def test_a_constant_or_a_long_span_loses_nothing():
    x = np.stack([np.full(4000, 1.7e9 + 0.1), 1.7e9 + 5 * np.arange(4000)], 1)
    trainer = lm.Trainer(nn.Sequential(nn.Input(2), nn.Dense(1)), "mae")
    assert len(trainer.fit(Dataset(x, np.zeros(4000)), batch_size=1000)) == 1
