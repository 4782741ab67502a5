"""The metrics, fed batch by batch, against scikit-learn on all the data at once."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as theirs
from support import assert_close, normal

import lamella as lm
from lamella.train import metrics
from lamella.train.metrics import ranking
from lamella.train.metrics.collection import MetricCollection, higher_is_better
from lamella.train.objective import Objective

COUNT = 90
WEIGHTS = np.random.default_rng(1).uniform(0.1, 2, COUNT)


def tallied(loss, chosen, outputs, targets, weights=None, mask=None, size=16):
    """Goes through its saved state after every batch."""
    collection = MetricCollection(["y"], [Objective(loss)], chosen)
    for start in range(0, len(outputs), size):
        x, y, w, m = (
            None if values is None else values[start : start + size]
            for values in (outputs, targets, weights, mask)
        )
        collection.add([x], [y], w, [m])
        state, collection = collection.state(), MetricCollection(["y"], [Objective(loss)], chosen)
        collection.load_state(state)
    return collection.results()


def rows(values, mask):
    """Step by step and sample by sample, with the channels last."""
    if mask is None:
        return values
    return np.concatenate([sample[..., kept].T for sample, kept in zip(values, mask, strict=True)])


@pytest.mark.parametrize("steps", [(), (6,)], ids=["samples", "masked steps"])
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_classification(channels, steps):
    rng = np.random.default_rng(0)
    logits = np.round(2 * normal(COUNT, channels, *steps, dtype=np.float64))  # With many ties.
    if channels > 2:
        logits = logits[rng.integers(30, size=COUNT)] + normal(channels, *steps)
    noisy = logits + 2 * rng.normal(size=logits.shape)
    labels = noisy.argmax(1) if channels > 1 else (noisy > 0).astype(float)
    mask = rng.random((COUNT, *steps)) < 0.7 if steps else None
    loss = "cross_entropy" if channels > 1 else "binary_cross_entropy"
    chosen = ["accuracy", "roc_auc", "confusion", "dice"]
    found = tallied(loss, chosen, logits, labels, WEIGHTS, mask)

    x, y = rows(logits, mask), rows(labels, mask).ravel()
    weights = {"sample_weight": WEIGHTS if mask is None else WEIGHTS.repeat(mask.sum(1))}
    predicted = x.argmax(1) if channels > 1 else x[:, 0] > 0
    scores = softmax(x, 1) if channels > 2 else x[:, -1] - (channels - 1) * x[:, 0]
    foreground = range(1, max(channels, 2))
    assert_close(found["accuracy"], theirs.accuracy_score(y, predicted, **weights), 1e-12)
    assert_close(found["confusion"], theirs.confusion_matrix(y, predicted, **weights), 1e-12)
    assert_close(found["roc_auc"], theirs.roc_auc_score(y, scores, multi_class="ovr", **weights))
    dice = theirs.f1_score(y, predicted, labels=foreground, average="macro", **weights)
    assert_close(found["dice"], dice, 1e-12)


def test_voxels_count_as_rows():
    logits, targets = normal(COUNT, 2, 3, 4), normal(COUNT, 2, 3, 4, seed=1) > 0
    found = tallied("binary_dice", ["dice", "roc_auc"], logits, targets.astype(float), WEIGHTS)
    x, y = (np.moveaxis(values, 1, -1).reshape(-1, 2) for values in (logits, targets))
    weights = {"sample_weight": WEIGHTS.repeat(12)}
    assert_close(found["dice"], theirs.f1_score(y, x > 0, average="macro", **weights), 1e-12)
    assert_close(found["roc_auc"], theirs.roc_auc_score(y, x, **weights), 1e-12)


def test_regression_far_from_zero():
    targets = 1e8 + normal(COUNT, 3, dtype=np.float64)
    outputs = targets + normal(COUNT, 3, seed=1) / 2
    found = tallied("huber", ["mae", "rmse", "r2"], outputs, targets, WEIGHTS)
    scores = (theirs.mean_absolute_error, theirs.mean_squared_error, theirs.r2_score)
    expected = [score(targets, outputs, sample_weight=WEIGHTS) for score in scores]
    assert_close([found["mae"], found["rmse"] ** 2, found["r2"]], expected, 1e-10)


def test_a_negative_weight_cancels_its_twin():
    logits, labels = normal(COUNT, 2), np.arange(COUNT) % 2
    chosen = ["accuracy", "roc_auc", "rejection@0.7", "confusion", "dice", "mae", "r2"]
    doubled = [np.concatenate([values, values[:30]]) for values in (logits, labels)]
    found = tallied("cross_entropy", chosen, *doubled, np.concatenate([WEIGHTS, -WEIGHTS[:30]]))
    expected = tallied("cross_entropy", chosen, logits[30:], labels[30:], WEIGHTS[30:])
    for name in chosen:
        assert_close(found[name], expected[name], 1e-12, name)


def test_rejection():
    logits = np.float32([[6], [5], [4], [4], [3], [2], [1], [0]])
    targets = np.float32([[1], [0], [1], [0], [1], [0], [1], [0]])
    chosen = ["rejection@0.25", "rejection@0.375", "rejection@1", "rejection_factor@0.75"]
    chosen.append(metrics.Rejection(0.25, signal=0))
    assert tallied("binary_cross_entropy", chosen, logits, targets) == {
        "rejection@0.25": 1,
        "rejection@0.375": 0.625,  # Halfway through a tie.
        "rejection@1": 0.25,
        "rejection_factor@0.75": 2,
        "rejection_0@0.25": 1,
    }


def test_scores_that_a_sigmoid_would_round_to_one_keep_their_order():
    logits, targets = np.float32([[50], [60], [70]]), np.float32([[0], [1], [1]])
    assert tallied("binary_cross_entropy", "roc_auc", logits, targets) == {"roc_auc": 1}


def test_the_roc_area_of_a_long_stream_takes_bounded_memory(monkeypatch):
    monkeypatch.setattr(ranking, "CAPACITY", ranking.MINIMUM_CAPACITY)
    targets = (normal(100_000, 1) > 1).astype(float)
    logits = normal(100_000, 1, seed=1) + 2 * targets
    collection = MetricCollection(["y"], [Objective("binary_cross_entropy")], ["roc_auc"])
    for x, y in zip(np.split(logits, 100), np.split(targets, 100), strict=True):
        collection.add([x], [y], None)
        assert len(collection.state()["0.scores1"]) <= 2 * ranking.MINIMUM_CAPACITY
    assert_close(collection.results()["roc_auc"], theirs.roc_auc_score(targets, logits))


def test_a_function_gets_probabilities_and_is_weighted_and_masked():
    def brier(probabilities, targets):
        return (probabilities - targets) ** 2

    logits, mask = normal(COUNT, 1, 5, dtype=np.float64), normal(COUNT, 5, seed=1) > 0
    targets = np.where(mask[:, None], normal(COUNT, 1, 5, seed=2) > 0, np.nan)
    found = tallied("binary_cross_entropy", [brier], logits, targets, WEIGHTS, mask)
    y, x = (rows(values, mask).ravel() for values in (targets, expit(logits)))
    expected = theirs.brier_score_loss(y, x, sample_weight=WEIGHTS.repeat(mask.sum(1)))
    assert_close(found["brier"], expected, 1e-12)


def test_what_is_not_defined_is_nan():
    logits, chosen = np.float32([[1, 2], [2, 1]]), ["accuracy", "roc_auc", "rejection@0.5", "r2"]
    for options in ({"weights": np.array([1, -1])}, {"mask": np.zeros(2, bool)}):
        found = tallied("cross_entropy", chosen, logits, np.array([1, 1]), **options)
        assert np.isnan(list(found.values())).all()


def test_defaults_follow_the_losses():
    losses = ["cross_entropy", "mse", "dice", lambda x, y: x - y]
    collection = MetricCollection("abcd", [Objective(loss) for loss in losses], {"b": ["r2"]})
    assert list(collection.results()) == ["a_accuracy", "b_r2", "c_dice"]


def test_which_way_is_better():
    rising = ["accuracy", "val_kind_roc_auc", "roc_auc_2", "val_r2", "val_rejection_0@0.9"]
    assert all(map(higher_is_better, rising))
    assert not any(map(higher_is_better, ["loss", "val_dice_loss", "val_mae", "error2"]))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (["rmes"], "did you mean 'rmse'"),
        (["rejection"], "did you mean 'rejection@0.9'"),
        (["rejection@90"], "at most 1"),
        (["accuracy"], "needs a classification loss"),
        (["roc_auc"], "targets from 0 to 1"),
        (["mae", "mae"], "two results"),
        ({"z": ["mae"]}, "no output 'z'"),
        ([metrics.R2], "make one"),
        ([theirs.max_error], "unreduced"),
    ],
)
def test_metrics_that_cannot_be_used(chosen, message):
    with pytest.raises(lm.LamellaError, match=message):
        tallied("mse", chosen, normal(9, 1), normal(9, 1))
