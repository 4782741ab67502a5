"""`Trainer.fit` and `Trainer.evaluate`."""

import numpy as np
import pytest
from commands import logged

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, FileError, StateError
from lamella.data import Dataset

X = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
Y = (X[:, 0] > X[:, 1]).astype(int)


class Shift(nn.Layer):
    def __init__(self, note=None):
        super().__init__()

    def build(self, shape):
        self.offset = lm.Variable(np.zeros(shape, "float32"), requires_grad=True)

    def forward(self, x):
        return x + self.offset


def classifier():
    model = nn.Sequential(nn.Input(4), nn.Dense(8), nn.BatchNorm(), nn.ReLU(), nn.Dense(2))
    return lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.02))


def identity(shape, loss):
    return lm.Trainer(nn.Sequential(nn.Input(shape), nn.Rescale(1)), loss)


def test_fit_learns_quietly_and_reports_each_epoch(capsys):
    trainer = classifier()
    history = trainer.fit(X, Y, epochs=8, batch_size=16, validation=(X[:20], Y[:20]))
    assert list(history[0]) == ["epoch", "loss", "accuracy", "val_loss", "val_accuracy"]
    assert history["epoch"] == list(range(1, 9))
    assert history["loss"][-1] < history["loss"][0] / 2
    assert history[-1]["val_loss"] == pytest.approx(trainer.evaluate(X[:20], Y[:20])["loss"])
    assert "val_loss" in history
    assert capsys.readouterr() == ("", "")
    with pytest.raises(lm.LamellaError, match="did you mean 'val_loss'"):
        history["valloss"]


def test_fit_without_shuffling_is_a_loop_of_steps():
    weights = np.linspace(-1, 2, 50)
    fitted = classifier()
    history = fitted.fit(X, Y, weights=weights, batch_size=20, shuffle=False)
    lm.seed(0)
    stepped = classifier()
    losses = [stepped.step(batch) for batch in Dataset(X, Y, weights).batches(20)]
    np.testing.assert_equal(fitted.model.state(), stepped.model.state())
    assert history[0]["loss"] == pytest.approx(np.average(losses, weights=[20, 20, 10]))


def test_the_seed_decides_the_shuffling():
    def losses(seed):
        lm.seed(0)
        trainer = classifier()
        lm.seed(seed)
        return trainer.fit(Dataset(X, Y), epochs=2, batch_size=8)

    assert losses(1) == losses(1) != losses(2)


@pytest.mark.parametrize("batch_size", [1, 2, 3, None])
def test_each_sample_counts_once(batch_size):
    x = np.sqrt([[1], [2], [3], [4], [10]])
    results = identity(1, "mse").evaluate(x, np.zeros(5), batch_size=batch_size)
    assert results == pytest.approx({"loss": 4, "mae": x.mean()})


def test_the_loss_divides_by_the_count_and_metrics_by_the_weights():
    logits, weights = np.array([[2.0], [-1.0], [3.0]]), np.array([3, -1, 2])
    trainer = identity(1, "binary_cross_entropy")
    results = trainer.evaluate(logits, [1, 0, 0], weights=weights, batch_size=2)
    loss = (weights * np.log1p(np.exp([-2, -1, 3]))).sum() / 3
    assert results == pytest.approx({"loss": loss, "accuracy": (3 - 1) / 4})


def test_weights_that_cancel_leave_the_loss_finite_and_the_log_valid(tmp_path):
    history = classifier().fit(X, Y, weights=np.resize([1, -1], 50), out=tmp_path)
    assert np.isnan(history[0]["accuracy"])
    assert logged(tmp_path) == [{"epoch": 1, "loss": history[0]["loss"], "accuracy": None}]


@pytest.mark.parametrize(("weights", "accuracy"), [(None, 5 / 6), ([3, 1], 3 / 4)])
def test_accuracy_per_voxel(weights, accuracy):
    logits = np.tile([[1.0, 0, 0], [0, 1, 1]], (2, 1, 1))
    trainer = identity((2, 3), "cross_entropy")
    results = trainer.evaluate(logits, [[0, 1, 0], [0, 1, 1]], weights=weights)
    assert results["accuracy"] == pytest.approx(accuracy)


def test_evaluating_changes_nothing():
    trainer = classifier()
    before = trainer.model.state()
    trainer.evaluate(X, Y)
    np.testing.assert_equal(trainer.model.state(), before)


def test_several_inputs_and_outputs():
    a, b = nn.Input(1, name="a"), nn.Input(3, name="b")
    both = nn.Concat()(a, b)
    model = nn.Model([a, b], [nn.Dense(2, name="kind")(both), nn.Dense(1, name="size")(both)])
    trainer = lm.Trainer(model, {"kind": "cross_entropy", "size": "mse"}, lm.optim.Adam(0.05))
    x, y = {"b": X[:, 1:], "a": X[:, :1]}, {"size": X[:, 2], "kind": Y}
    last = trainer.fit(x, y, epochs=10, batch_size=10, validation=Dataset(x, y))[-1]
    assert last["val_kind_accuracy"] > 0.9
    np.testing.assert_allclose(model.predict(x)["size"][:, 0], X[:, 2], atol=0.3)


@pytest.mark.parametrize("make", [Shift, lambda: nn.Sequential(Shift())])
def test_models_that_are_not_built_yet(tmp_path, make):
    lm.Trainer(make(), "mse", lm.optim.SGD(1.0)).fit(X, X + 3, epochs=10, out=tmp_path)
    loaded = lm.load(tmp_path / "model.lamella", layers=[Shift])
    np.testing.assert_allclose(loaded.predict(X), X + 3, atol=1e-3)


def test_a_data_set_of_images_needs_no_channel_axis():
    trainer, images = identity((1, 2, 2), "mse"), X.reshape(50, 2, 2)
    assert trainer.evaluate(Dataset(images, images[:, None] + 2))["loss"] == pytest.approx(4)


def spoilt(values, value, dtype=float):
    values = values.astype(dtype)
    values[47] = value
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": spoilt(X, np.nan)}, "nan in sample 47"),
        ({"x": spoilt(X, -np.inf, "float16")}, "-inf in sample 47"),
        ({"x": spoilt(X, 1e300)}, "sample 47.*float32"),
        ({"y": spoilt(Y, 2)}, "sample 47"),
        ({"y": spoilt(Y, np.nan)}, "sample 47"),
        ({"weights": spoilt(Y, np.inf)}, "sample 47"),
        ({"validation": (spoilt(X, np.nan), Y)}, "validation data.*sample 47"),
        ({"validation": X}, "validation must be"),
        ({"x": X[:0], "y": Y[:0]}, "no samples"),
        ({"y": Y[1:]}, "49 rows of y"),
        ({"y": None}, "targets are missing"),
        ({"x": Dataset(X, Y)}, "leave y out"),
        ({"x": Dataset(X), "y": None}, "no labels"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 1.5}, "epochs"),
        ({"accumulate": 0}, "accumulate"),
        ({"checkpoint_steps": 0}, "checkpoint_steps"),
        ({"validation": 1.0}, "leaves a part empty"),
        ({"validation": 0.2, "x": spoilt(X, np.nan)}, "nan in sample 47"),
        ({"metrics": ["acuracy"]}, "did you mean 'accuracy'"),
        ({"callbacks": [print]}, "on_step or on_epoch"),
        ({"report": True, "out": None}, "give out="),
    ],
)
def test_bad_data_is_refused_before_the_first_update(tmp_path, change, message):
    trainer = classifier()
    before = trainer.model.state()
    options = {"x": X, "y": Y, "batch_size": 8, "shuffle": False, "out": tmp_path / "run"}
    with pytest.raises(ArgumentError, match=message):
        trainer.fit(**options | change)
    np.testing.assert_equal(trainer.model.state(), before)
    assert not list(tmp_path.iterdir())


def test_a_step_names_the_cause_of_a_loss_that_is_not_finite():
    trainer = lm.Trainer(Shift(), "mse")
    with pytest.raises(ArgumentError, match="target.*sample 47"):
        trainer.step(X, spoilt(X, np.nan))
    with pytest.raises(StateError, match="not finite.*in the loss itself"):
        trainer.step(X, np.full_like(X, 1e30))


@pytest.mark.parametrize(
    ("batch_size", "message"), [(10, "at step 2"), (50, "update of dense_1.weight")]
)
def test_divergence_keeps_the_last_good_model(tmp_path, batch_size, message):
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(1)), "mse", lm.optim.SGD(0.01))
    good = {}

    def spoil(record):
        good.update(trainer.model.state())
        trainer.optimizer.lr = 1e38

    with pytest.raises(StateError, match=f"epoch 2.*{message}"):
        trainer.fit(X, 100 * Y, epochs=3, batch_size=batch_size, out=tmp_path, on_epoch=spoil)
    np.testing.assert_equal(lm.load(tmp_path / "model.lamella").state(), good)
    np.testing.assert_equal(trainer.model.state(), good)
    assert len(logged(tmp_path)) == 1


def test_results_are_written_after_each_epoch(tmp_path):
    trainer, out, steps, lines = classifier(), tmp_path / "runs" / "a", [], []

    def check(record):
        lines.append(len(logged(out)))
        np.testing.assert_equal(lm.load(out / "model.lamella").state(), trainer.model.state())

    history = trainer.fit(
        X, Y, epochs=2, out=out, on_epoch=check, on_step=lambda *told: steps.append(told[:2])
    )
    assert (logged(out), lines, steps) == (history, [1, 2], [(1, 2), (2, 2)] * 2)


def test_earlier_runs_are_kept(tmp_path):
    runs = []
    for epochs in (1, 2, 3):
        history = classifier().fit(X, Y, epochs=epochs, out=tmp_path, resume=False)
        runs.append((history, (tmp_path / "model.lamella").read_bytes()))
    folders = [tmp_path / "earlier-1", tmp_path / "earlier-2", tmp_path]
    assert [(logged(each), (each / "model.lamella").read_bytes()) for each in folders] == runs


def test_two_runs_cannot_share_a_folder(tmp_path):
    with pytest.raises(FileError, match="another run"):
        classifier().fit(
            X, Y, out=tmp_path, on_epoch=lambda _: classifier().fit(X, Y, out=tmp_path)
        )


def test_what_would_stop_a_save_is_found_before_training(tmp_path):
    (tmp_path / "file").touch()
    for layer, out, message in ((Shift(print), "run", "'note'"), (Shift(), "file", "folder")):
        with pytest.raises(lm.LamellaError, match=message):
            lm.Trainer(layer, "mse").fit(X, X + 1, out=tmp_path / out)
        assert not layer.offset.numpy().any()


def test_a_sample_is_named_by_its_place_in_the_whole_data():
    x = np.zeros((3000, 4))
    x[2500, 1] = np.nan
    with pytest.raises(ArgumentError, match=r"nan in sample 2500 at \[1\]"):
        classifier().fit(x, np.zeros(3000))


def mapped(folder, values):
    np.save(folder / "x.npy", values)
    return np.load(folder / "x.npy", mmap_mode="r")


def test_a_stream_is_checked_as_it_is_read(tmp_path):
    x = np.zeros((3000, 4))
    x[2500] = np.inf
    trainer = classifier()
    with pytest.raises(ArgumentError, match="input.*inf in sample 2500"):
        trainer.fit(mapped(tmp_path, x), np.zeros(3000), batch_size=500)
    assert all(np.isfinite(values).all() for values in trainer.model.state().values())


def test_a_stream_trains_as_arrays_do(tmp_path):
    histories = []
    for x in (X, mapped(tmp_path, X)):
        lm.seed(0)
        histories.append(classifier().fit(x, Y, epochs=2, validation=0.2, shuffle=False))
    assert histories[0] == histories[1]


def test_a_fraction_holds_out_the_same_samples_whatever_the_seed():
    trainer = classifier()
    _, held_out = Dataset(X, Y).split(0.8, seed=0)
    for seed in (1, 2):
        lm.seed(seed)
        history = trainer.fit(X, Y, validation=0.2)
        assert history[0]["val_loss"] == trainer.evaluate(held_out)["loss"]


def test_transforms_see_the_training_part_alone_and_the_loss_sees_scaled_targets():
    x, y = 100 + 10 * X.astype(float), 5000 + 300 * X[:, 0].astype(float)
    model = nn.Sequential(nn.Input(4), nn.Standardize(), nn.Dense(1), nn.TargetScale())
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.2))
    trainer.fit(x, y, epochs=30, batch_size=50, validation=0.4)
    training, _ = Dataset(x, y).split(0.6, seed=0)
    np.testing.assert_allclose(model[0](training.x).numpy().mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(model.predict(x)[:, 0], y, atol=1)
    off = trainer.evaluate(x, model.predict(x) + training.y.std())["loss"]
    assert off == pytest.approx(1, rel=0.05)


def test_the_model_takes_the_names_and_refuses_classes_in_another_order():
    trainer, columns = classifier(), list("abcd")
    trainer.fit(Dataset(X, Y, classes=["no", "yes"], feature_names=columns))
    assert trainer.model.class_names == ("no", "yes")
    assert list(trainer.model.feature_names.values()) == [columns]
    backwards = Dataset(X[:, ::-1], Y, feature_names=columns[::-1])
    assert trainer.evaluate(backwards) == trainer.evaluate(X, Y)
    training, validation = (Dataset(X, Y, classes=list(order)) for order in ("ab", "ba"))
    with pytest.raises(ArgumentError, match="validation data: the classes"):
        classifier().fit(training, validation=validation)


def test_metrics_are_the_trainers_unless_a_call_names_others():
    trainer = lm.Trainer(classifier().model, "cross_entropy", metrics=["roc_auc", "confusion"])
    history = trainer.fit(X, Y, validation=(X, Y))
    assert history[0]["val_confusion"] == trainer.evaluate(X, Y)["confusion"]
    assert list(trainer.evaluate(X, Y, metrics=["accuracy"])) == ["loss", "accuracy"]
    assert list(trainer.fit(X, Y, metrics=[])[0]) == ["epoch", "loss"]
