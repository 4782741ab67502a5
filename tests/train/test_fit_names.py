"""The names of classes and features, and weights, mean the same wherever they are used."""

import numpy as np
import pandas as pd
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


def test_named_classes_are_not_taken_for_the_numbers_that_a_model_was_fitted_to(tmp_path):
    trainer = new_trainer()
    with pytest.raises(ArgumentError, match="validation data: .* have numbers and no names"):
        trainer.fit(X, Y, validation=DATA)
    trainer.fit(X, Y)
    lm.save(trainer.model, tmp_path / "m.lamella")
    for model in (trainer.model, lm.load(tmp_path / "m.lamella")):
        with pytest.raises(ArgumentError, match="have numbers and no names"):
            lm.Trainer(model, "cross_entropy").evaluate(DATA)
    assert trainer.evaluate(Dataset(X, Y, classes=["0", "1"])) == trainer.evaluate(X, Y)


def test_steps_name_the_model_as_fit_does():
    on_arrays, on_batches = new_trainer(), new_trainer()
    on_arrays.step(X, Y)
    with pytest.raises(ArgumentError, match="have numbers and no names"):
        on_arrays.evaluate(DATA)
    on_batches.step(next(DATA.batches(8)))
    assert on_batches.model.class_names == ("signal", "background")
    expected, swapped = on_batches.evaluate(DATA)["loss"], Dataset(FRAME[["eta", "pt"]], Y)
    assert on_batches.step(next(swapped.batches(200))) == pytest.approx(expected)


def test_training_on_some_of_the_classes_keeps_the_names_of_all():
    trainer = new_trainer(outputs=3)
    trainer.fit(Dataset(X, Y, classes=["signal", "background", "top"]))
    trainer.fit(DATA)
    assert trainer.model.class_names == ("signal", "background", "top")


FRAME = pd.DataFrame(X, columns=["pt", "eta"])
WAYS = {
    "fit": lambda trainer, x: trainer.fit(x, Y, shuffle=False)[0]["loss"],
    "validation": lambda trainer, x: trainer.fit(FRAME, Y, validation=(x, Y))[0]["val_loss"],
    "step": lambda trainer, x: trainer.step(x, Y),
    "evaluate": lambda trainer, x: trainer.evaluate(x, Y)["loss"],
    "data set": lambda trainer, x: trainer.evaluate(Dataset(x, Y))["loss"],
    "batch": lambda trainer, x: trainer.step(next(Dataset(x, Y).batches(200))),
    "predict": lambda trainer, x: trainer.model.predict(x),
    "by input": lambda trainer, x: trainer.model.predict({"input_1": x}),
    "call": lambda trainer, x: trainer.model(x).numpy(),
}


@pytest.mark.parametrize("first", ["fit", "step"])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_columns_of_a_frame_go_by_name(way, first):
    def result(frame):
        lm.seed(0)
        trainer = new_trainer()
        getattr(trainer, first)(FRAME, Y)
        return way(trainer, frame)

    expected = result(X)
    for frame in (FRAME[["eta", "pt"]], FRAME.assign(run=1)[["run", "eta", "pt"]]):
        np.testing.assert_allclose(result(frame), expected, rtol=1e-6)
    with pytest.raises(ArgumentError, match="lacks the model's feature 'eta'"):
        result(FRAME.rename(columns={"eta": "phi"}))


def beside_another_output(model):
    source = nn.Input(2)
    return nn.Model(source, [nn.Dense(3)(source), model(source)]).cut(-1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: nn.Sequential(model),
        lambda model: nn.Sequential(nn.Input(2), nn.Dropout(0.1), nn.Sequential(model)),
        lambda model: model.insert(nn.Identity(), after=-1),
        lambda model: model.insert(nn.Dropout(0.1), after=-1).remove(-1),
        beside_another_output,
    ],
)
def test_a_model_means_the_same_within_another(wrap):
    trainer = new_trainer()
    trainer.fit(DATA)
    wrapped = wrap(trainer.model)
    np.testing.assert_allclose(wrapped.predict(FRAME[["eta", "pt"]]), trainer.model.predict(X))
    assert wrapped.class_names == ("signal", "background")


def test_a_model_with_a_new_head_keeps_only_the_names_of_its_features(tmp_path):
    trainer = new_trainer()
    trainer.fit(DATA)
    model = nn.Sequential(nn.Input(2), trainer.model, nn.Dense(2))
    assert model.feature_names == {"input_1": ["pt", "eta"]}
    assert (model.output_activation, model.class_names, model.target_names) == (None, None, None)
    model.feature_names = None
    lm.save(model, tmp_path / "m.lamella")
    assert lm.load(tmp_path / "m.lamella").feature_names is None


@pytest.mark.parametrize("way", ["predict", "evaluate"])
def test_numbered_columns_in_another_order_are_refused(way):
    trainer, frame = new_trainer(), pd.DataFrame(X)
    trainer.fit(frame, Y)
    np.testing.assert_array_equal(WAYS[way](trainer, frame), WAYS[way](trainer, X))
    with pytest.raises(ArgumentError, match="the order of training"):
        WAYS[way](trainer, frame[[1, 0]])


def test_a_symbol_in_another_case_is_another_column():
    trainer = new_trainer()
    trainer.fit(FRAME.set_axis(["T", "p"], axis=1), Y)
    with pytest.raises(ArgumentError, match="lacks the model's feature 'T'"):
        trainer.model.predict(FRAME.set_axis(["t", "p"], axis=1))


def test_predict_leaves_other_columns_of_a_frame_unread():
    trainer = new_trainer()
    trainer.fit(FRAME, Y)
    model = trainer.model
    np.testing.assert_array_equal(model.predict(FRAME.assign(note="text")), model.predict(X))
    records = FRAME[["eta", "pt"]].to_records()
    np.testing.assert_array_equal(model.predict(records), model.predict(X))


def test_wholly_other_features_are_a_new_task_for_fit_alone():
    trainer, other = new_trainer(), FRAME.set_axis(["mass", "width"], axis=1)
    trainer.fit(FRAME, Y)
    with pytest.raises(ArgumentError, match="lacks the model's feature 'pt'"):
        trainer.evaluate(other, Y)
    trainer.fit(other, Y)
    assert trainer.model.feature_names == {"input_1": ["mass", "width"]}


def test_several_targets_go_by_name():
    trainer, targets = new_trainer("mse"), pd.DataFrame(X * [1, 50], columns=["mass", "width"])
    trainer.fit(X, targets)
    assert trainer.model.target_names == {"dense_1": ["mass", "width"]}
    assert trainer.evaluate(X, targets[["width", "mass"]]) == trainer.evaluate(X, targets.values)
    with pytest.raises(ArgumentError, match="lacks the model's target 'width'"):
        trainer.evaluate(X, targets.rename(columns={"width": "spin"}))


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
