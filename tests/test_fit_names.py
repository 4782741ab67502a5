"""The names of classes and features, and weights, mean the same wherever they are used."""

import numpy as np
import pytest

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.data import Dataset

X = np.random.default_rng(0).lognormal(size=(200, 2))
Y = (X.sum(1) * np.random.default_rng(1).uniform(size=200) > 1).astype(int)
DATA = Dataset(X, Y, classes=["signal", "background"], feature_names=["pt", "eta"])


def new_trainer(loss="cross_entropy", outputs=2):
    return lm.Trainer(nn.Sequential(nn.Input(2), nn.Dense(outputs)), loss)


@pytest.mark.parametrize(("loss", "outputs"), [("cross_entropy", 2), ("binary_cross_entropy", 1)])
def test_a_first_class_that_is_called_signal_is_the_signal(loss, outputs):
    trainer = new_trainer(loss, outputs)
    metrics = ["rejection@0.9", *(lm.metrics.Rejection(0.9, signal=label) for label in (0, 1))]
    unnamed = trainer.evaluate(X, Y, metrics=metrics)
    assert unnamed["rejection@0.9"] == unnamed["rejection_1@0.9"]
    before = trainer.evaluate(DATA, metrics=metrics)
    (first,) = trainer.fit(DATA, validation=0.5, metrics=metrics)
    for found in (before, first, trainer.evaluate(X, Y, metrics=metrics)):
        assert found["rejection@0.9"] == found["rejection_0@0.9"] != found["rejection_1@0.9"]
    assert first["val_rejection@0.9"] == first["val_rejection_0@0.9"]


def test_a_class_is_not_scored_as_another():
    trainer, other = new_trainer(), Dataset(X, Y, classes=["signal", "top"])
    with pytest.raises(ArgumentError, match="validation data: the class 'top' is not among"):
        trainer.fit(DATA, validation=other)
    trainer.fit(DATA)
    with pytest.raises(ArgumentError, match="'top' is not among .* of the model"):
        trainer.evaluate(other)
    trainer.fit(other)
    assert trainer.model.class_names == ("signal", "top")


def test_other_features_do_not_go_unnoticed(caplog):
    trainer = new_trainer()
    trainer.fit(DATA)
    trainer.evaluate(Dataset(X, Y, feature_names=["PT", "eta"]))
    assert not caplog.text
    trainer.evaluate(Dataset(X, Y, feature_names=["pt", "phi"]))
    assert "'phi' where the model was trained on 'eta'" in caplog.text
    with pytest.raises(ArgumentError, match=r"features=\['pt', 'eta'\]"):
        trainer.step(Dataset(X, Y, feature_names=["eta", "pt"]))


def test_weights_too_small_to_learn_from_are_pointed_out(caplog):
    tiny = DATA.with_weights(np.resize([2e-12, -1e-12], 200))
    new_trainer().fit(tiny.with_unit_weights())
    assert not caplog.text
    new_trainer().fit(tiny)
    assert "mean magnitude of 1.5e-12" in caplog.text
