"""The report's permutation importance and calibration curves, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as theirs
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance

import lamella as lm
from lamella import nn
from lamella.core.errors import StateError
from lamella.train.metrics import Predictions
from lamella.train.report import calibration, importance, scores
from lamella.train.report.calibration import Calibration
from lamella.train.report.shuffling import Sample
from lamella.train.source import Source

SLOPES = np.array([[2.0, -1, 0.4, 0], [0, 0.2, 1, 0], [0, 0, -0.3, 0]])


def linear(weight, *before):
    model = nn.Sequential(*before or [nn.Input(weight.shape[1])], nn.Dense(len(weight), name="end"))
    model["end"].weight.assign(weight)
    return model


def measured(model, loss, x, y=None, weights=None, mask=None):
    source = Source.of(lm.Trainer(model, loss).stepper, x, y, weights, mask)
    return importance.measure(source, {0: loss != "mse"})[0]


def falls(found):
    return {name: fall for name, fall, _ in found.features}


def labelled(count, generator, offset=0):
    x = generator.normal(size=(count, 4)).astype("float32")
    return x, (generator.random(count) < expit(x @ SLOPES[0] + offset)).astype(int)


@pytest.mark.parametrize("task", ["binary", "two logits", "classes", "labels", "regression"])
def test_weighted_importances_are_scikit_learns(task):
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(1500, 4)).astype("float32"), generator.uniform(0, 2, 1500)
    noisy = x @ SLOPES.T + generator.logistic(size=(1500, 3))
    rows, loss, y = {
        "binary": (1, "binary_cross_entropy", noisy[:, 0] > 0),
        "two logits": (2, "cross_entropy", noisy[:, :2].argmax(1)),
        "classes": (3, "cross_entropy", noisy.argmax(1)),
        "labels": (3, "binary_cross_entropy", noisy > 0),
        "regression": (3, "mse", noisy),
    }[task]

    def score(_, x, y, sample_weight):
        values = x @ SLOPES[:rows].T
        if loss == "cross_entropy":
            values, y = softmax(values, 1), np.eye(rows)[y]
        measure = theirs.r2_score if loss == "mse" else theirs.roc_auc_score
        return measure(y, values.squeeze(), sample_weight=sample_weight)

    options = {"scoring": score, "sample_weight": weights, "random_state": 0}
    expected = permutation_importance(DummyRegressor(), x, y, **options).importances_mean
    found = measured(linear(SLOPES[:rows]), loss, x, y, weights)
    assert found.score == pytest.approx(score(None, x, y, weights), abs=1e-6)
    assert [name for name, *_ in found.features] == [f"column {n}" for n in np.argsort(-expected)]
    assert found.features[-1][1:] == pytest.approx((0, 0), abs=1e-12)
    for name, fall, error in found.features:
        assert fall == pytest.approx(expected[int(name[-1])], abs=3 * error + 1e-12)
        assert error < 0.04


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "mse"])
def test_the_error_is_the_scatter_between_samples_also_with_negative_weights(loss):
    generator, model, found = np.random.default_rng(1), linear(SLOPES[:1]), []
    for _ in range(40):
        x, y = labelled(400, generator)
        y = x @ SLOPES[0] + generator.normal(size=400) if loss == "mse" else y
        weights = np.where(generator.random(400) < 0.1, -1.0, 1.0)
        found.append(sorted(measured(model, loss, x, y, weights).features)[1][1:])
    values, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(values.std(), rel=0.3)


def test_weights_count_as_repeats_also_for_the_values_that_are_handed_out():
    x, y = labelled(3000, np.random.default_rng(2))
    repeats, model = np.where(abs(x[:, 0]) < 0.3, 12, 1), linear(SLOPES[:1])
    weighted = measured(model, "binary_cross_entropy", x, y, repeats)
    repeated = falls(
        measured(model, "binary_cross_entropy", x.repeat(repeats, 0), y.repeat(repeats))
    )
    assert falls(weighted) == pytest.approx(repeated, abs=0.02)


def test_a_part_of_large_data_keeps_all_of_a_rare_class(monkeypatch):
    x, y = labelled(20_000, np.random.default_rng(3), offset=-6.5)
    whole = measured(linear(SLOPES[:1]), "binary_cross_entropy", x, y)
    monkeypatch.setattr(importance, "BUDGET", 0)
    part = measured(linear(SLOPES[:1]), "binary_cross_entropy", x, y)
    assert whole.samples == 20_000 and y.sum() < part.samples / 2 < 500
    for (name, fall, error), (other, expected, least) in zip(
        part.features, whole.features, strict=True
    ):
        assert (
            name == other
            and abs(fall - expected) <= 3 * error + 1e-12
            and error <= 3 * least + 1e-12
        )


def test_among_thousands_of_features_the_few_that_matter_are_found_in_bounded_work(monkeypatch):
    x, weight = np.random.default_rng(4).normal(size=(200, 3000)).astype("f4"), np.zeros((1, 3000))
    weight[0, [17, 2444]] = 2, 1
    model, calls = linear(weight), []
    predict = nn.Model.predict
    monkeypatch.setattr(nn.Model, "predict", lambda *a, **k: calls.append(1) or predict(*a, **k))
    monkeypatch.setattr(importance, "BUDGET", 2**33)
    found = measured(model, "mse", x, x @ weight[0])
    assert [name for name, *_ in found.features[:2]] == ["column 17", "column 2444"]
    assert found.grouped and len(calls) < 300


def test_the_columns_of_a_collection_move_among_its_real_objects():
    generator = np.random.default_rng(5)
    mask = np.arange(5) < generator.integers(0, 6, (600, 1))
    jets = np.where(mask[:, None], generator.normal(size=(600, 3, 5)), np.nan).astype("float32")
    jets[:, 2][mask] = 1
    met = generator.normal(size=(600, 2)).astype("float32")
    first, second = nn.Input((3, None), kind="sequence", name="Jet"), nn.Input(2, name="rest")
    end = nn.Dense(1, name="end")(nn.Concat()(nn.GlobalSumPool()(first), second))
    model = nn.Model([first, second], end)
    model["end"].weight.assign([[2, 0, 1, 0, 1]])
    model.feature_names = {"Jet": ["Jet_pt", "Jet_phi", "Jet_one"], "rest": ["run", "MET"]}
    x, masks, kept = {"Jet": jets, "rest": met}, {"Jet": mask}, jets.copy()
    y = model.predict(x, mask=masks)
    found = falls(measured(model, "mse", x, y, mask=masks))
    # A term that is drawn anew adds twice its variance to the squared error.
    expected = {"Jet_pt": 4 * 2.5, "MET": 1, "all of Jet": 4 * 2.5 + mask.sum(1).var()}
    expected = {name: 2 * x / y.var() for name, x in expected.items()}
    assert found == pytest.approx(expected | dict.fromkeys(["Jet_phi", "Jet_one", "run"], 0), 0.15)
    np.testing.assert_array_equal(jets, kept)


def test_the_column_that_counts_a_collection_moves_with_it():
    generator = np.random.default_rng(5)
    rest = np.c_[generator.integers(0, 6, 300), generator.normal(size=300)].astype("float32")
    mask = np.arange(5) < rest[:, :1]
    first, second = nn.Input((1, None), kind="sequence", name="Jet"), nn.Input(2, name="rest")
    end = nn.Dense(1, name="end")(nn.Concat()(nn.GlobalSumPool()(first), second))
    model = nn.Model([first, second], end)
    model["end"].weight.assign([[1, -1, 1]])  # The two counts cancel.
    model.feature_names = {"Jet": ["Jet_one"], "rest": ["nJet", "MET"]}
    x = {"Jet": np.ones((300, 1, 5), "float32"), "rest": rest}
    found = falls(measured(model, "mse", x, rest[:, 1], mask={"Jet": mask}))
    assert found["all of Jet"] == pytest.approx(0, abs=1e-6) and found["nJet"] > 1
    stepper, x["Jet"] = lm.Trainer(model, "mse").stepper, x["Jet"][..., :3]
    leading = Source.of(stepper, x, rest[:, 1], None, {"Jet": mask[:, :3]})
    assert Sample(leading, 300, generator).collections()[0].counters == ((1, 0),)


def test_a_column_that_feeds_two_inputs_is_shuffled_in_both_alike():
    x = np.random.default_rng(6).normal(size=(300, 3)).astype("float32")
    a, b = nn.Input(2, name="a"), nn.Input(2, name="b")
    model = nn.Model([a, b], nn.Dense(1, name="end")(nn.Concat()(a, b)))
    model["end"].weight.assign([[1, 1, 0, -1]])
    model.feature_names = {"a": ["pt", "eta"], "b": ["phi", "pt"]}
    found = falls(measured(model, "mse", {"a": x[:, :2], "b": x[:, [2, 0]]}, x[:, 1]))
    assert found == pytest.approx({"eta": 2, "pt": 0, "phi": 0}, rel=0.15, abs=1e-6)


@pytest.mark.parametrize("form", ["first", "last", "flat"])
def test_the_channels_of_an_image_with_a_label_for_each_cell(form, monkeypatch):
    monkeypatch.setattr(scores, "MOST_ROWS", 1000)
    images = np.random.default_rng(7).normal(size=(60, 3, 6, 6)).astype("float32")
    start, x = {
        "first": (nn.Input((3, 6, 6)), images),
        "last": (nn.Input((6, 6, 3), channels_last=True), images.transpose(0, 2, 3, 1)),
        "flat": (nn.Input((3, 6, 6), flat=True), images.reshape(60, -1)),
    }[form]
    model = nn.Sequential(start, nn.Conv(2, 1, name="end"))
    model["end"].weight.assign(np.reshape([0, 0, 0, 0, 1, 0], (2, 3, 1, 1)))
    found = falls(measured(model, "cross_entropy", x, (images[:, 1] > 0).astype(int)))
    assert found == pytest.approx({"channel 0": 0, "channel 1": 0.5, "channel 2": 0}, abs=0.04)


def test_what_cannot_be_measured_says_why():
    x = np.ones((8, 4), "float32")
    with pytest.raises(StateError, match="do not vary"):
        measured(linear(SLOPES[:1]), "binary_cross_entropy", x, np.ones(8))
    with pytest.raises(StateError, match="only one feature"):
        measured(linear(np.ones((1, 1))), "mse", x[:, :1], np.arange(8.0))
    model = nn.Sequential(nn.Input((2, 2), kind="sequence"), nn.RNN(1, stateful=True))
    with pytest.raises(StateError, match="carries a state"):
        measured(model, "mse", x.reshape(8, 2, 2), x[:, None, :2])


def calibrated(logits, labels, weights=None):
    sums = Calibration()
    sums.reset()
    for rows in np.array_split(np.arange(len(labels)), 3):
        exclusive = logits.ndim > 1
        sums.add(
            Predictions(
                outputs=logits[rows] if exclusive else logits[rows, None],
                targets=labels[rows] if exclusive else labels[rows, None],
                weights=None if weights is None else weights[rows],
                mask=None,
                activation="softmax" if exclusive else "sigmoid",
            )
        )
    return sums


def test_a_calibration_curve_is_scikit_learns_with_weights_as_repeats():
    generator = np.random.default_rng(8)
    logits = generator.choice([-1.5, -0.6, 0.1, 1.2], 4000)
    labels = (generator.random(4000) < expit(2 * logits)).astype(int)
    repeats = generator.integers(1, 4, 4000)
    shares, means = calibration_curve(
        labels.repeat(repeats), expit(logits).repeat(repeats), n_bins=10
    )
    # One copy more, and one of negative weight, change nothing.
    weights = np.r_[repeats + 1, -np.ones(4000)]
    curve = calibrated(np.tile(logits, 2), np.tile(labels, 2), weights).curve(1)
    np.testing.assert_allclose([curve.predicted, curve.observed], [means, shares])


@pytest.mark.parametrize("case", ["rare", "balanced", "negative", "classes", "pooled"])
def test_true_probabilities_lie_on_the_diagonal_within_their_errors(case, monkeypatch):
    generator, count = np.random.default_rng(9), 60_000
    logits = generator.normal(0, 1.2, (count, 3 if case in ("classes", "pooled") else 2))
    logits[:, 1] -= 6
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    weights = np.where(generator.random(count) < 0.2, -1, 1.0) if case == "negative" else None
    totals, shares = np.bincount(labels), None
    if case in ("balanced", "classes"):
        logits, shares = logits - np.log(totals), np.ones(len(totals))
    if case == "pooled":
        monkeypatch.setattr(calibration, "MOST_CLASSES", 2)
    sums = calibrated(logits, labels, weights)
    predicted, observed, errors = sums.curve(0 if sums.pooled else 1, shares)
    assert len(predicted) >= 5 and predicted[-1] > 5 * predicted[0]
    assert 0.4 < np.sqrt(np.mean(((observed - predicted) / errors) ** 2)) < 1.6
    if shares is not None:
        assert (sums.curve(1).observed < 0.5 * observed).all()
