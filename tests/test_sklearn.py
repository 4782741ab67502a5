"""The estimators, in scikit-learn's own checks and in the places where people use them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.core import random
from lamella.sklearn import LamellaClassifier, LamellaRegressor

SMALL = {"hidden": (16,), "epochs": 10, "lr": 0.03, "precision": "float64"}


@parametrize_with_checks([LamellaClassifier(**SMALL), LamellaRegressor(**SMALL)])
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_by_default_a_threshold_is_found_among_noise_and_gaps(caplog):
    x = normal(1500, 20)
    y = 2.0 * (abs(x[:, 0]) < 0.5) + (x[:, 1] > 1)
    x[x[:, 1] > 1, 1], x[::3, 2], x[-1, 3] = np.nan, -999, np.nan
    estimator = LamellaRegressor(random_state=0).fit(x[:700], y[:700])
    assert estimator.score(x[700:], y[700:]) > 0.95
    assert "[3]', but none were in training" in caplog.text
    with pytest.raises(ValueError, match="NaN"):
        LamellaRegressor((8,)).fit(x, y)


def test_text_labels_in_a_pipeline_and_a_search():
    iris = load_iris()
    x, y = iris.data, iris.target_names[iris.target]
    pipeline = make_pipeline(MinMaxScaler(), LamellaClassifier(epochs=20, random_state=0))
    search = GridSearchCV(pipeline, {"lamellaclassifier__lr": [0, 0.01]}, cv=3).fit(x, y)
    assert search.best_params_ == {"lamellaclassifier__lr": 0.01} and search.best_score_ > 0.9
    assert_equal(pickle.loads(pickle.dumps(search)).predict(x[[0, -1]]), ["setosa", "virginica"])


def test_images_as_arrays_and_as_flat_rows():
    x, y = (values[:600] for values in load_digits(return_X_y=True))
    images, estimator = x.reshape(-1, 1, 8, 8), LamellaClassifier(epochs=8, random_state=0)
    assert estimator.fit(images[:500], y[:500]).score(images[500:], y[500:]) > 0.85
    flat = clone(estimator).set_params(input_shape=(1, 8, 8)).fit(x[:500], y[:500])
    assert_equal(flat.predict_proba(x), estimator.predict_proba(images))
    assert any(isinstance(layer, nn.Conv) for layer in flat.model_.layers)


def test_targets_of_any_scale_and_layers_of_ones_own():
    x = normal(300, 3)
    y = np.stack([1e4 * x[:, 0] + 1e5, 1e-3 * x[:, 1]], 1)
    layers = [nn.Dense(16), nn.Tanh()]
    estimator = LamellaRegressor((), layers=layers, lr=0.02, epochs=20, random_state=0)
    assert cross_val_score(estimator, x, y, cv=2).min() > 0.95
    assert not layers[0].built


def test_sample_weights_of_any_scale_decide():
    x, y = np.zeros((40, 1)), np.arange(40) % 2
    estimator = LamellaClassifier((), lr=0.1, epochs=100, random_state=0)
    estimator.fit(x, y, sample_weight=1e-12 * (1 + 2 * y))
    assert estimator.predict_proba(x)[0, 1] == pytest.approx(0.75, abs=0.01)


def test_patience_stops_on_noise():
    estimator = LamellaRegressor(patience=2, validation=0.3, lr=0.01, random_state=0)
    assert len(estimator.fit(normal(100, 8), normal(100)).history_) < 15


def test_fitting_leaves_the_programs_random_numbers_alone():
    def weights():
        return nn.Sequential(nn.Input(2), nn.Dense(2))[0].weight.numpy()

    expected = weights()
    lm.seed(0)
    LamellaRegressor(epochs=1).fit(normal(9, 2), normal(9))
    assert_equal(weights(), expected)


def test_columns_of_a_data_frame_go_by_name():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(normal(20, 2), columns=["pt", "eta"])
    estimator = LamellaClassifier(epochs=1).fit(frame, pandas.Series(["b", "s"] * 10))
    assert [*estimator.model_.feature_names.values()] == [["pt", "eta"]]
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[["eta", "pt"]])


def test_it_leaves_the_seed_by_which_a_later_run_resumes():
    lm.seed(5)
    LamellaRegressor(epochs=1).fit(np.eye(3), [1, 2, 3])
    assert random.chosen_seed() == 5


def test_score_matches_several_targets_by_name():
    x = np.random.default_rng(0).normal(size=(50, 2))
    targets = pd.DataFrame(x * [1, 50], columns=["mass", "width"])
    regressor = LamellaRegressor(epochs=1).fit(x, targets)
    expected = regressor.score(x, targets.to_numpy())
    assert regressor.score(x, targets[["width", "mass"]]) == pytest.approx(expected)
