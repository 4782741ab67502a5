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


@pytest.mark.parametrize("offset", [1.7e9, -3e7])
def test_a_feature_that_float32_rounds_away_is_pointed_out(caplog, offset):
    late = Dataset(np.add(X, [0, offset]), Y, feature_names=["pt", "time"])
    new_trainer().fit(Dataset(np.add(X * [1, 0], [0, offset]), Y))
    lm.Trainer(new_trainer().model, "cross_entropy", precision="float64").fit(late)
    assert not caplog.text
    new_trainer().fit(late)
    assert "The feature 'time' varies by only" in caplog.text


def test_weights_may_be_a_column_everywhere():
    model = nn.Sequential(nn.Input(2), nn.Standardize(), nn.Dense(2))
    lm.Trainer(model, "cross_entropy").fit(X, Y, weights=X[:, :1])
    np.testing.assert_allclose(model[0].center, np.average(X, 0, X[:, 0]), rtol=1e-6)
    for data in (Dataset(X, Y, X[:, :1]), DATA.with_weights(X[:, :1])):
        assert data.balanced().weights.shape == (200,)
    with pytest.raises(lm.LamellaError, match="one for each sample"):
        Dataset(X, Y, X)


def test_a_misspelt_monitor_costs_no_epoch():
    trainer = new_trainer()
    watchers = [lm.callbacks.Progress(), lm.callbacks.KeepBest("val_acuracy")]
    with pytest.raises(ArgumentError, match="val_accuracy"):
        trainer.fit(DATA, validation=0.2, callbacks=watchers, on_step=print)
    assert trainer.optimizer.steps == 0
    with pytest.raises(ArgumentError, match="single number"):
        trainer.fit(DATA, metrics=["confusion"], callbacks=lm.callbacks.KeepBest("confusion"))


@pytest.mark.parametrize("memory", [None, 1000])
def test_predict_matches_the_columns_of_a_data_set_by_name(tmp_path, memory):
    trainer = new_trainer()
    trainer.fit(DATA)
    lm.data.write(tmp_path / "a.h5", {"run": np.ones(200), "Eta": X[:, 1], "pt": X[:, 0]})
    data = lm.data.load(tmp_path / "a.h5", memory=memory)
    found = trainer.model.predict(data, batch_size=64)
    np.testing.assert_allclose(found, trainer.model.predict(X), atol=1e-6)
    with pytest.raises(ArgumentError, match="out= is for arrays"):
        trainer.model.predict(data, out=tmp_path / "b.npy")
    with pytest.raises(ArgumentError, match="lacks the model's feature 'eta'"):
        trainer.model.predict(lm.data.load(tmp_path / "a.h5", features=["run", "pt"]))


def test_predict_pads_the_sequences_of_a_data_set_to_the_longest():
    data = lm.data.load([X[:length, 0] for length in (1, 2, 7, 3, 1)])
    model = nn.Sequential(nn.Input((1, None), kind="sequence"), nn.GRU(3))
    found = model.predict(data, batch_size=2)
    np.testing.assert_allclose(found, model.predict(data.x, mask=data.mask), atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "layer"), [("cross_entropy", nn.Softmax), ("binary_cross_entropy", nn.Sigmoid)]
)
def test_an_activation_that_is_doubled_or_dropped_is_pointed_out(caplog, loss, layer):
    model = nn.Sequential(nn.Input(2), nn.Dense(2, name="logits"), layer(), nn.Reshape((2,)))
    lm.Trainer(model, "mse")
    cut = lm.Trainer(model.cut("logits"), loss).model
    assert not caplog.text
    lm.Trainer(model, loss)
    assert "done twice" in caplog.text
    assert "model.cut('logits')" in caplog.text
    lm.Trainer(cut, "mse")
    assert f"no longer applies the model's {layer.__name__.lower()}" in caplog.text


def test_names_that_are_numbers_become_text():
    trainer, data = new_trainer(), Dataset(X, Y, classes=np.unique(Y), feature_names=range(2))
    trainer.fit(data)
    assert trainer.evaluate(data) == trainer.evaluate(X, Y)
    assert (trainer.model.class_names, data.feature_names) == (("0", "1"), ["0", "1"])


@pytest.mark.parametrize("argument", ["classes", "feature_names"])
@pytest.mark.parametrize("names", ["pt", 2, {"a", "b"}])
def test_names_come_in_a_list(argument, names):
    with pytest.raises(lm.LamellaError, match=f"{argument} must be a list of names"):
        Dataset(X, Y, **{argument: names})
