"""Ignored labels, NaN targets, and weights and masks for each cell, in the Trainer."""

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_close, normal

import lamella as lm
from lamella import nn, ops

RNG = np.random.default_rng(0)
X = normal(7, 2, 6, 5)
LAND = RNG.random((7, 6, 5)) < np.linspace(0, 1, 7)[:, None, None]
LABELS = np.where(LAND, 255, RNG.integers(3, size=LAND.shape)).astype(np.uint8)
FIELDS = np.where(RNG.random((7, 3, 6, 5)) < 0.3 + LAND[:, None], np.nan, normal(7, 3, 6, 5))
FLAGS = np.where(np.isnan(FIELDS), np.nan, FIELDS > 0)
AREAS = RNG.random(LAND.shape)
CASES = {
    "ignored": (lm.Objective("cross_entropy", ignore=255), LABELS),
    "weighted": (lm.Objective("cross_entropy", ignore=255, class_weights=[1e-3, 0, 4e-3]), LABELS),
    "both": (lm.Objective("dice_cross_entropy", ignore=255, class_weights=[1, 2, 9]), LABELS),
    "dice": (lm.Objective("dice", ignore=255, background=False), LABELS),
    "fields": (lm.Objective("huber"), FIELDS),
    "regions": (lm.Objective("binary_dice"), FLAGS),
    "flags": (lm.Objective("binary_cross_entropy", class_weights=[1, 2, 9]), FLAGS),
}


def trainer(loss, *last, **options):
    lm.seed(0)
    model = nn.Sequential(nn.Input((2, 6, 5)), nn.Conv(3, 3, padding=1), *last)
    return lm.Trainer(model, loss, lm.optim.SGD(0.5), precision="float64", **options)


@pytest.mark.parametrize("weights", [None, AREAS], ids=["plain", "areas"])
@pytest.mark.parametrize(("loss", "y"), CASES.values(), ids=CASES)
def test_the_batches_do_not_matter(loss, y, weights):
    whole, parts = trainer(loss), trainer(loss)
    mask = None if y is LABELS else ~np.isnan(y)
    expected = float(loss(whole.model.predict(X, raw=True), y, weights, mask))
    scores = parts.evaluate(X, y, weights=weights, batch_size=2)
    assert_close(scores["loss"], expected, FLOAT64_TOLERANCE)
    assert_close(whole.step(X, y, weights=weights), expected, FLOAT64_TOLERANCE)
    parts.fit(X, y, weights=weights, batch_size=2, accumulate=4, shuffle=False)
    for name, values in whole.model.state().items():
        assert_close(parts.model.state()[name], values, FLOAT64_TOLERANCE)


@pytest.mark.parametrize("weights", [None, AREAS], ids=["plain", "areas"])
def test_the_metrics_of_classes_skip_what_is_ignored(weights):
    judge = pytest.importorskip("sklearn.metrics")
    own = trainer(CASES["both"][0])
    names = ["accuracy", "dice", "iou", "dice_per_class", "iou_per_class"]
    found = own.evaluate(X, LABELS, weights=weights, metrics=names, batch_size=3)
    pair = LABELS[~LAND], own.model.predict(X).argmax(1)[~LAND]
    each = {"sample_weight": None if weights is None else weights[~LAND]}
    assert found["accuracy"] == pytest.approx(judge.accuracy_score(*pair, **each))
    for name, function in (("dice", judge.f1_score), ("iou", judge.jaccard_score)):
        expected = function(*pair, average=None, **each)
        assert found[f"{name}_per_class"] == pytest.approx(expected)
        assert found[name] == pytest.approx(expected[1:].mean())


def test_the_metrics_of_values_skip_nan():
    judge = pytest.importorskip("sklearn.metrics")
    own, known = trainer("mse"), ~np.isnan(FIELDS)
    found = own.evaluate(X, FIELDS, metrics=["mae", "rmse", "r2"], batch_size=3)
    outputs = own.model.predict(X)
    assert found["mae"] == pytest.approx(np.nanmean(abs(outputs - FIELDS)))
    assert found["rmse"] ** 2 == pytest.approx(found["loss"])
    pairs = [(FIELDS[:, c][known[:, c]], outputs[:, c][known[:, c]]) for c in range(3)]
    assert found["r2"] == pytest.approx(np.mean([judge.r2_score(*pair) for pair in pairs]))
    area = trainer("binary_cross_entropy").evaluate(X, FLAGS, metrics="roc_auc")["roc_auc"]
    assert area == pytest.approx(np.mean([judge.roc_auc_score(t > 0, y) for t, y in pairs]))


def test_a_mask_for_each_cell_is_as_an_ignored_label():
    expected = trainer(CASES["ignored"][0]).step(X, LABELS)
    assert trainer("cross_entropy").step(X, LABELS, mask=~LAND) == pytest.approx(expected)
    (record,) = trainer("cross_entropy").fit(X, LABELS, mask=~LAND)
    assert record["loss"] == pytest.approx(expected)


def test_a_scale_is_fitted_to_the_sea_and_a_report_is_written(tmp_path):
    y = np.where(LAND[:, None], np.nan, 280 + normal(7, 3, 6, 5))
    own = trainer("mse", nn.TargetScale())
    (record,) = own.fit(X, y, weights=AREAS, out=tmp_path, report=True)
    assert record["mae"] < 3


def test_weights_of_cells_are_flipped_with_them():
    data = lm.data.Dataset(X, X[:, 0], X[:, 0]).augmented(flip=(-1, -2), crop=(4, 4))
    for batch in data.batches(3, seed=1):
        np.testing.assert_array_equal(batch.weights, batch.x[:, 0])


def test_a_function_can_ignore_too():
    own = trainer(lm.Objective(lambda y, t: (y - t) ** 2, ignore=np.nan))
    assert own.step(X, FIELDS) == pytest.approx(trainer("mse").step(X, FIELDS))


def test_a_run_with_options_resumes(tmp_path):
    for loss in (lm.Objective("dice_cross_entropy", ignore=np.uint8(255)), CASES["both"][0]):
        expected = trainer(loss).fit(X, LABELS, epochs=2, batch_size=4)
        for epochs in (1, 2):
            found = trainer(loss).fit(
                X, LABELS, epochs=epochs, batch_size=4, out=tmp_path, resume=epochs > 1
            )
        assert found == expected
    for epochs in (1, 2):
        own = trainer(lm.Objective("mse", ignore=np.nan))
        own.fit(X, FIELDS, epochs=epochs, out=tmp_path / "nan")


def test_second_derivatives():
    def loss(x):
        return ops.dice_cross_entropy(x, LABELS[1:3, :2, :3], ignore=255)

    assert lm.gradcheck(loss, normal(2, 3, 2, 3).astype(float), order=2)


def test_nothing_known_is_no_loss(caplog):
    assert trainer(CASES["both"][0]).evaluate(X[-1:], LABELS[-1:])["loss"] == 0
    assert "means nothing" in caplog.text
    assert trainer(CASES["both"][0]).step(X[-1:], LABELS[-1:]) == 0
    assert float(ops.dice_cross_entropy(np.zeros((0, 3, 4)), np.zeros((0, 4), int))) == 0


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: lm.Objective("mse", ignore=-999), "only NaN"),
        (lambda: lm.Objective("mse", class_weights=[1]), "no option 'class_weights'"),
        (lambda: lm.Objective("dice", class_weights=[1, -1]), "at least 0"),
        (lambda: trainer("cross_entropy").step(X, LABELS), "got 255"),
        (lambda: trainer(lm.Objective("dice", class_weights=[1, 2])).step(X, LABELS), "wants 3"),
        (lambda: trainer("mse").step(X, FIELDS, weights=AREAS[:, :5]), r"per cell, shape \(7, 6"),
        (lambda: trainer("mse").step(X, FIELDS, mask=LAND[:, :5]), "each cell of the targets"),
        (lambda: trainer("mse").fit(X, FIELDS + np.inf), "is inf"),
        (lambda: trainer("mse").fit(X, FIELDS * np.nan), "in the training data, as all are NaN"),
        (lambda: trainer("mse").fit(X, FIELDS, validation=(X, FIELDS * np.nan)), "in the valid"),
        (lambda: trainer("dice_cross_entropy").evaluate(X, LABELS * np.nan), "all are NaN"),
        (lambda: trainer("mse", nn.GlobalAvgPool()).fit(X, FIELDS[..., 0, 0]), "is nan in sample"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(lm.LamellaError, match=words):
        mistake()
