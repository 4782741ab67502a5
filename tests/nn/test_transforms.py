"""The fitted transforms, against scikit-learn, SciPy and NumPy."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn import decomposition, preprocessing
from support import assert_close, assert_equal, is_one_native_call, normal

import lamella as lm
from lamella import nn
from lamella.nn.transforms.fitting import fit_transforms

KINDS = [
    nn.Standardize,
    nn.MinMax,
    nn.LogTransform,
    nn.Decorrelate,
    nn.PCA,
    nn.Gaussianize,
    nn.Uniformize,
]
every_kind = pytest.mark.parametrize("kind", KINDS)


def table(rows=400, seed=0):
    """Three positive, skewed and correlated columns."""
    mixed = normal(rows, 3, seed=seed, dtype=float) @ [[1, 0.5, 0], [0, 0.6, 0.2], [0, 0, 0.4]]
    return np.exp(mixed / 2) * [1, 10, 0.1]


def batches(x, y=None, weights=None, mask=None, size=64):
    def part(values, rows):
        if isinstance(values, dict):
            return {name: item[rows] for name, item in values.items()}
        return None if values is None else values[rows]

    count = len(next(iter(x.values())) if isinstance(x, dict) else x)
    fields = {"x": x, "y": y, "weights": weights, "mask": mask}
    return lambda: (
        SimpleNamespace(**{key: part(item, slice(at, at + size)) for key, item in fields.items()})
        for at in range(0, count, size)
    )


def fitted(layer, x, dtype="float64", **options):
    model = nn.Sequential(nn.Input(x.shape[1:]), layer).astype(dtype)
    fit_transforms(model, batches(x, **options))
    return model


@pytest.mark.parametrize(
    ("make", "peer"),
    [
        (nn.Standardize, preprocessing.StandardScaler()),
        (lambda: nn.Standardize(keep_zero=True), preprocessing.StandardScaler(with_mean=False)),
        (lambda: nn.MinMax(-2, 3), preprocessing.MinMaxScaler((-2, 3))),
        (lambda: nn.MinMax(keep_zero=True), preprocessing.MaxAbsScaler()),
        (lambda: nn.LogTransform(1), preprocessing.FunctionTransformer(np.log1p)),
        (nn.PCA, decomposition.PCA(svd_solver="full")),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-5)])
def test_as_scikit_learn(make, peer, dtype, tolerance):
    x, beyond = table() - 0.5, 3 * table(seed=1)
    expected = peer.fit(x).transform(beyond)
    assert_close(fitted(make(), x, dtype).predict(beyond), expected, tolerance)


def test_decorrelate_is_the_symmetric_inverse_root_of_the_weighted_covariance():
    x, weights = table(), np.linspace(-0.2, 2, 400)
    mean = np.average(x, 0, weights)
    values, vectors = np.linalg.eigh(((x - mean).T * weights) @ (x - mean) / weights.sum())
    root = vectors / np.sqrt(values) @ vectors.T
    assert_close(fitted(nn.Decorrelate(), x, weights=weights).predict(x), (x - mean) @ root, 1e-10)
    kept = fitted(nn.Decorrelate(keep_zero=True), x, weights=weights)
    assert_close(kept.predict(x), x @ root, 1e-10)


def test_decorrelate_takes_features_in_very_different_units():
    x = table() * [1e-9, 1, 1e9]
    assert_close(np.cov(fitted(nn.Decorrelate(), x).predict(x).T, bias=True), np.eye(3), 1e-9)


def test_a_singular_covariance_magnifies_nothing():
    x = table()
    x = np.c_[x, x[:, 0] + x[:, 1], np.full(400, 7.0)].astype("float32")
    model = fitted(nn.Decorrelate(), x, "float32")
    spectrum = np.linalg.eigvalsh(np.cov(model.predict(x).T, bias=True))
    np.testing.assert_allclose(spectrum, [0, 0, 1, 1, 1], atol=1e-6)
    assert abs(model.predict(x + 0.01) - model.predict(x)).max() < 1


def test_ranks_are_exact_while_the_points_suffice():
    x = np.c_[table(), np.random.default_rng(0).poisson(2, 400)]
    shares = (stats.rankdata(x, axis=0) - 0.5) / 400
    assert_close(fitted(nn.Uniformize(), x).predict(x), shares, 1e-12)
    assert_close(fitted(nn.Gaussianize(), x).predict(x), stats.norm.ppf(shares), 1e-8)


@pytest.mark.parametrize("order", [np.sort, lambda x, axis: x])
def test_ranks_of_a_long_stream_with_heavy_tails(order):
    x = order(np.random.default_rng(0).standard_cauchy((50_000, 1)), axis=0)
    expected = stats.norm.ppf((stats.rankdata(x, axis=0) - 0.5) / len(x))
    error = abs(fitted(nn.Gaussianize(), x, size=500).predict(x) - expected)
    assert error.max() < 0.1
    assert error.mean() < 1e-3


@pytest.mark.parametrize("even", [False, True])
def test_values_beyond_the_fitted_range_get_its_ends(even):
    model = fitted(nn.Gaussianize(even=even), table())
    end = stats.norm.ppf(0.5 / 400)
    far = np.array([[-1e30, 1e30, np.nan]])
    np.testing.assert_allclose(model.predict(far), [[end, -end, np.nan]], rtol=1e-5)


@pytest.mark.parametrize("kind", [nn.Standardize, nn.Decorrelate, nn.PCA, nn.Uniformize])
def test_weights_count_as_copies_and_negative_ones_take_copies_away(kind):
    x, copies = table(), np.arange(400) % 3 + 1
    weights = np.r_[copies + 2.0, np.full(400, -2.0), 0]
    weighted = fitted(kind(), np.r_[x, x, [[np.nan, 1e9, 0]]], weights=weights)
    middle = np.quantile(x, [0.2, 0.5, 0.9], axis=0)
    assert_close(
        weighted.predict(middle), fitted(kind(), x.repeat(copies, 0)).predict(middle), 1e-9
    )


@pytest.mark.parametrize("kind", [nn.Standardize, nn.Decorrelate, nn.Uniformize])
def test_weights_that_cancel_give_way_to_their_magnitudes(kind):
    x = table()
    signed = fitted(kind(), x, weights=np.tile([1.0, -1.0], 200))
    assert_close(signed.predict(x), fitted(kind(), x).predict(x), 1e-10)


@pytest.mark.parametrize("kind", [nn.Standardize, nn.Decorrelate])
def test_a_negative_variance_gives_way_too(kind):
    x = np.array([[0.0], [0], [0], [8]])
    assert_close(fitted(kind(), x, weights=np.array([1, 1, 1, -1])).predict(x), (x - 2) / 12**0.5)


@pytest.mark.parametrize("kind", [nn.Standardize, nn.Decorrelate])
def test_a_large_offset_costs_no_digits(kind):
    x = normal(1000, 1) + np.float32(1e4)
    wide = x.astype(float)
    assert_close(fitted(kind(), x, "float32").predict(x), (wide - wide.mean()) / wide.std(), 1e-6)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not nn.LogTransform])
def test_a_constant_feature(kind):
    x = np.full((100, 2), 0.1)
    model = fitted(kind(), x, weights=np.linspace(0.1, 3, 100))
    np.testing.assert_allclose(model.predict(x), 0.5 * (kind is nn.Uniformize), atol=1e-12)
    assert abs(model.predict(x + 1)).max() < 2


@every_kind
def test_images_have_statistics_per_channel(kind):
    rows, weights = table(480), np.linspace(1, 2, 24)
    images = rows.reshape(24, 4, 5, 3).transpose(0, 3, 1, 2)
    result = fitted(kind(), images, weights=weights, size=5).predict(images)
    expected = fitted(kind(), rows, weights=weights.repeat(20)).predict(rows)
    assert_close(result.transpose(0, 2, 3, 1).reshape(480, 3), expected, 1e-9)


@every_kind
def test_other_columns_pass_through(kind):
    x = table()
    x[:, 1] = np.arange(400) - 5
    result = fitted(kind(columns=[0, -1]), x).predict(x)
    assert_equal(result[:, 1], x[:, 1])
    assert_close(result[:, ::2], fitted(kind(), x[:, ::2]).predict(x[:, ::2]), 1e-12)


@every_kind
def test_gradients_and_inverses(kind):
    layer = kind(columns=[0, 2]).fit(table(40))
    x = np.quantile(table(40), [0.21, 0.52, 0.83], axis=0) * [1, 0, 1]
    y = layer(x).numpy()
    assert_close(layer.inverse(y), x, 1e-8)
    lm.gradcheck(layer, x)
    lm.gradcheck(layer.inverse, y)


def test_chains_and_branches_are_fitted_in_order():
    left, right = nn.Input(3, name="left"), nn.Input(3, name="right")
    nested = nn.Sequential(nn.LogTransform(), nn.Standardize())
    model = nn.Model([left, right], nn.Decorrelate()(nn.Concat()(nested(left), right)))
    x = {"left": table(), "right": table(seed=1)}
    fit_transforms(model, batches(x))
    assert_close(nested.predict(x["left"]), preprocessing.scale(np.log(x["left"])))
    assert_close(np.cov(model.predict(x).T, bias=True), np.eye(6))
    fit_transforms(model, lambda: pytest.fail("a fitted model reads no data"))


def test_memory_does_not_grow_with_the_data():
    model = nn.Sequential(nn.Input(2), nn.Gaussianize(100), nn.Decorrelate())
    batch = SimpleNamespace(x=normal(2000, 2), y=None, weights=None, mask=None)
    tracemalloc.start()
    fit_transforms(model, lambda: (batch for _ in range(150)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * batch.x.nbytes / 2


@pytest.mark.parametrize("value", [0.0, -1.0])
def test_a_log_of_a_value_that_is_not_positive_is_no_number(value):
    x = table()
    model = nn.Sequential(nn.Input(3), nn.LogTransform(), nn.ReLU(), nn.Dense(1))
    bad = x.copy()
    bad[300, 2] = value
    with pytest.raises(lm.LamellaError, match=f"log_transform_1.*column 2 holds {value:g}.*offset"):
        fit_transforms(model, batches(bad))
    fit_transforms(model, batches(x))
    assert np.flatnonzero(np.isnan(model.predict(bad))).tolist() == [300]


@every_kind
def test_an_unfitted_one_has_shapes_and_a_file_but_no_answer(kind, tmp_path):
    model = nn.Sequential(nn.Input(3), kind(name="first"), nn.Dense(2))
    assert "to train with Adam" in model.summary()
    lm.save(model, tmp_path / "m.lamella")
    model, x = lm.load(tmp_path / "m.lamella"), table()
    for run in (model.predict, model.predict, model):
        with pytest.raises(lm.LamellaError, match="'first'.* is not fitted"):
            run(x)
    fit_transforms(model, batches(x))
    lm.save(model, tmp_path / "m.lamella")
    assert_equal(lm.load(tmp_path / "m.lamella").predict(x), model.predict(x))
    model.reinitialize()
    with pytest.raises(lm.LamellaError, match="is not fitted"):
        model.predict(x)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.PCA().fit([[1, np.inf]]), "column 1 holds inf"),
        (lambda: nn.PCA().fit(np.ones((0, 2))), "no sample"),
        (lambda: nn.PCA().fit(np.ones(3)), "samples, features"),
        (lambda: nn.PCA().fit(table(), weights=[1, 2]), "400 finite numbers"),
        (lambda: nn.PCA().fit(table(), mask=np.ones((400, 3))), "the mask"),
        (lambda: nn.PCA(columns=3).fit(table()), "no column 3"),
        (lambda: nn.PCA().fit(table())(np.ones((1, 2))), "built for 3 features"),
        (lambda: nn.MinMax(1, 1), "high must be above"),
        (lambda: nn.Standardize().set([0, 1], [1]), "cover 2 columns"),
        (lambda: nn.TargetScale("standard"), "standardize"),
        (lambda: nn.TargetScale(nn.ReLU()), "a name or transforms"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises(lm.LamellaError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (lambda: "standardize", preprocessing.scale),
        (lambda: "min_max", preprocessing.minmax_scale),
        (lambda: "log", lambda y: preprocessing.scale(np.log(y))),
        (
            lambda: [nn.MinMax(1, 2), nn.LogTransform()],
            lambda y: np.log1p(preprocessing.minmax_scale(y)),
        ),
    ],
)
def test_target_scale(method, expected, tmp_path):
    y = table()[:, 1]
    model = nn.Sequential(nn.Input(1), nn.Sequential(nn.TargetScale(method())))
    fit_transforms(model, batches(y[:, None], y))
    lm.save(model, tmp_path / "m.lamella")
    model = lm.load(tmp_path / "m.lamella")
    assert_close(model[0][0].scaled(y), expected(y))
    assert_close(model.predict(expected(y)[:, None]), y[:, None])


def test_target_scale_must_come_last():
    model = nn.Sequential(nn.Input(3), nn.TargetScale(), nn.Dense(3))
    with pytest.raises(lm.LamellaError, match="must be the last layer"):
        fit_transforms(model, batches(table(), table()))


@every_kind
@pytest.mark.parametrize("merged", [False, True])
def test_masked_steps_count_for_nothing(kind, merged):
    x = table(120).reshape(20, 6, 3).transpose(0, 2, 1).copy()
    mask, weights = normal(20, 6) > -0.5, np.linspace(1, 2, 20)
    rows = x.transpose(0, 2, 1)[mask]
    expected = kind().fit(rows, weights=weights.repeat(6)[mask.ravel()])(rows)
    x.transpose(0, 2, 1)[~mask] = np.nan
    layers = [nn.RnnToFeedForward(), kind()] if merged else [kind()]
    model = nn.Sequential(nn.Input((3, 6), kind="sequence"), *layers, nn.Dense(3, init=np.eye(3)))
    fit_transforms(model.astype("float64"), batches(x, weights=weights, mask=mask, size=7))
    assert_close(model.predict(x, mask=mask).transpose(0, 2, 1)[mask], expected, 1e-9)
    trainable = lm.Variable(x, requires_grad=True)
    model(trainable, mask=mask).sum().backward()
    assert all(np.isfinite(item.grad).all() for item in (trainable, *model.parameters()))


def test_masked_targets_count_for_nothing():
    y, mask = normal(20, 1, 6), normal(20, 6) > 0
    model = nn.Sequential(nn.Input((1, 6), kind="sequence"), nn.TargetScale())
    fit_transforms(model, batches(y, np.where(mask, y[:, 0], np.nan), mask=mask))
    assert_close(model[0].scaled(y).numpy()[:, 0][mask], preprocessing.scale(y[:, 0][mask]))


def test_standardizing_images_leaves_a_prediction_one_native_call():
    x = normal(8, 3, 6, 6)
    model = nn.Sequential(nn.Input((3, 6, 6)), nn.Standardize().fit(x), nn.Conv(4, 3), nn.Dense(2))
    model.predict(x)
    (plan,) = model.predict_planner.plans.values()
    assert is_one_native_call(plan)
    assert plan.token.valid  # The statistics are prepared once.
