"""`nn.Folds` from Python. tests/cli/test_folds.py trains them."""

import zlib

import numpy as np
import pandas as pd
import pytest
from support import TESTS, assert_close, normal

import lamella as lm
from lamella import nn


def times(factor):
    model = nn.Sequential(nn.Input(1, name="x"), nn.Dense(1, bias=False, init=factor))
    model.feature_names = {"x": ["a"]}
    return model


def three():
    return nn.Folds([times(1), times(2), times(3)], by="event")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([2**64 - 1, 2**64 - 2, 2**53 + 1], "u8"), [0, 2, 0]),
        (np.array([-1, -2, 2**62 + 1]), [2, 1, 2]),
        (np.array([-1, 127, 4], "i1"), [2, 1, 1]),
        ([True, False, True], [1, 0, 1]),
        ([4.0, 5.0, 6.0], [1, 2, 0]),
        (["007", str(10**30), "é"], [1, 1, zlib.crc32("é".encode()) % 3]),
        (["4.0", " 5 ", None], [1, 2, 0]),
        (["4", "5", pd.NA], [1, 2, 0]),
        (np.array([b"4", b"5", b"6"]), [1, 2, 0]),
    ],
)
def test_the_fold_is_an_exact_remainder(values, expected):
    frame = pd.DataFrame({"event": values, "a": 1.0})
    folds = three()
    for found in (
        folds.predict(np.ones((3, 1)), by=values),
        folds.predict(frame),
        folds.predict(lm.data.load(frame, model=folds)),
    ):
        assert (found[:, 0] - 1).tolist() == expected


def test_a_sample_runs_through_one_model_and_keeps_its_place():
    seen = []

    class Counting(nn.Layer):
        def forward(self, x):
            seen.append(len(x.numpy()))
            return x

    models = [nn.Sequential(nn.Input(1), Counting(), times(fold + 1)) for fold in range(3)]
    event, x = np.random.default_rng(0).integers(10**6, size=1000), normal(1000, 1)
    seen.clear()
    found = nn.Folds(models, "event").predict(x, by=event, batch_size=16)
    assert_close(found, x * (event[:, None] % 3 + 1))
    assert 1000 <= sum(seen) < 1000 + 3 * 16


def test_sequences_and_several_outputs():
    def net():
        x = nn.Input((1, None), kind="sequence", name="x")
        steps = nn.Dense(2, name="steps")(x)
        return nn.Model(x, [steps, nn.GlobalAvgPool(name="mean")(steps)])

    folds = nn.Folds([net(), net()], by="event >> 1")
    columns = {"x": [normal(1 + n % 5, seed=n) for n in range(20)], "event": 2 * np.arange(20)}
    data = lm.data.load(columns, model=folds)
    found = folds.predict(data)
    for fold, model in enumerate(folds):
        for name, expected in model.predict(data).items():
            assert_close(found[name][fold::2], expected[fold::2])


def test_training_and_evaluating_by_hand():
    frame = pd.DataFrame({"a": np.ones(6), "event": np.arange(6), "y": [1.5, 2, 3] * 2})
    data, folds = lm.data.load(frame), three()
    for fold, (training, held_out) in enumerate(data.folds(3, by="event")):
        assert held_out.values_of("event").tolist() == [fold, fold + 3]
        assert len(training) == 4
    trainer = lm.Trainer(folds, "mse")
    assert trainer.evaluate(data)["loss"] == pytest.approx(0.25 / 3)
    with pytest.raises(lm.LamellaError, match="one by one"):
        trainer.fit(data)


def test_a_file_of_the_first_release_with_folds():
    """Never write it again: it stands for the files that users hold."""
    folds = lm.load(TESTS / "data/version_1_folds.lamella")
    frame = pd.DataFrame({"event": [3, 4, 5], "a": 2.0})
    assert folds.predict(frame).tolist() == [[2], [4], [6]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: three().predict(np.ones((2, 1))), "give its values as by="),
        (lambda: three().predict(np.ones((2, 1)), by=[1]), "2 samples came with 1"),
        (lambda: three().predict(np.ones((1, 1)), by=[np.nan]), "whole numbers"),
        (lambda: three().numbers(None, np.array([2**24 + 1], "f4")), "its last digits"),
        (lambda: three()(np.ones((2, 1))), "use predict"),
        (lambda: nn.Folds([times(1)] * 2, "event"), "a model of its own"),
        (lambda: nn.Folds([times(1), nn.Sequential(nn.Input(2), nn.ReLU())], "event"), "inputs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lm.LamellaError, match=message):
        call()
