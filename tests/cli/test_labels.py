"""Classes, targets and features go by their names, and labels keep the user's values."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from commands import logged, results, run, table
from sklearn.metrics import f1_score, log_loss
from sklearn.utils.class_weight import compute_sample_weight

import lamella as lm
from lamella.cli.job import configured, prepare

QUICK = "--epochs 1 --no-report --out run"
A, B = np.random.default_rng(0).normal(size=(2, 200))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lm.data.write("s.csv", {"a": 1 + A[:50] ** 2})
    lm.data.write("b.csv", {"a": -1 - B[:50] ** 2})
    lm.data.write("numbers.csv", {"a": A, "label": (A > 0).astype(int)})
    lm.data.write("words.csv", {"a": B, "label": np.where(B > 0, "signal", "background")})


def scores(line):
    return json.loads(run(f"evaluate run {line} --json"))


def config():
    return tomllib.loads(Path("run/config.toml").read_text())


def test_a_model_trained_on_numbers_takes_no_names():
    run("train numbers.csv --epochs 5 --no-report --out run")
    for line in ("--class signal=s.csv --class background=b.csv", "words.csv"):
        assert "numbers with no names" in run(f"evaluate run {line}", status=1)
    assert scores("--class 1=s.csv --class 0=b.csv")["accuracy"] == 1
    assert scores("--class 1=s.csv")["accuracy"] == 1
    assert scores("words.csv --label label --class 1=signal --class 0=background")["roc_auc"] > 0.99
    assert "once for each" in run("evaluate run words.csv --label label --class 1=signal", status=1)


def test_a_model_trained_on_names_takes_no_numbers():
    run("train --class signal=s.csv --class background=b.csv --epochs 5 --no-report --out run")
    assert "which number is which" in run("evaluate run numbers.csv", status=1)
    assert (
        scores("numbers.csv --label label --class signal=1 --class background=0")["roc_auc"] > 0.99
    )
    assert scores("words.csv")["roc_auc"] > 0.99
    assert scores("--class background=b.csv")["accuracy"] == 1
    assert "no class 'other'" in run("evaluate run --class other=b.csv", status=1)


def test_held_back_files_have_the_classes_of_the_training_data():
    for line, message in {
        "numbers.csv --test signal=s.csv --test background=b.csv": "numbers with no names",
        "numbers.csv --validation words.csv": "numbers with no names",
        "words.csv --test numbers.csv": "which number is which",
        "words.csv --test other=s.csv": "no class 'other'",
    }.items():
        assert message in run(f"train {line} {QUICK}", status=1)
    for training, test in {"numbers.csv": "1", "words.csv": "signal"}.items():
        run(f"train {training} --test {test}=s.csv --epochs 5 --no-report --out {test}")
        assert results(test)["test"]["accuracy"] == 1


def test_tmvas_order_never_renames_labels_that_are_numbers():
    Path("c.toml").write_text('[data]\npath = "numbers.csv"\nclasses = ["signal", "other"]')
    assert "1 - label" in run("train c.toml --target tmva", status=1)
    run(f"train c.toml {QUICK}")
    expected = (table(run("predict run numbers.csv")).argmax(axis=1) == (A > 0)).mean()
    assert scores("numbers.csv")["accuracy"] == expected


def test_targets_and_features_go_by_name():
    columns = {"f1": A, "f2": B, "t1": 100 + A, "t2": B - 100}
    lm.data.write("d.csv", columns)
    lm.data.write("turned.csv", dict(reversed(columns.items())))
    lm.data.write("other.csv", dict(zip("pqrs", columns.values(), strict=True)))
    lm.data.write("test.csv", {name: values[:50] for name, values in reversed(columns.items())})
    run(f"train d.csv --label 't*' --test test.csv {QUICK}")
    assert results("run")["test"]["mae"] < 1
    expected = scores("d.csv")
    assert expected["mae"] < 1
    for line in (
        "d.csv --label t2,t1",
        "turned.csv",
        "turned.csv --features 'f*'",
        "other.csv --features 'q as f2' 'p as f1' --label 's as t2,r as t1'",
    ):
        assert scores(line) == expected
    printed = run("predict run d.csv")
    assert printed.startswith("t1,t2\n")
    assert run("predict run turned.csv --features 'f*'") == printed
    assert run("predict run d.csv --features 'f2 * 1 as f2'") == printed
    assert "'q as f1'" in run("predict run other.csv --features q p", status=1)
    assert "same place" in run("evaluate run d.csv --label f2,f1", status=1)


@pytest.mark.parametrize(
    ("values", "axes"),
    [
        (np.array([0, 255], "uint8"), ()),
        (np.array([0.0, 255.0]), (1,)),
        (np.array([-1, 1]), ()),
        (np.array([0, 1, 2, 4]), ()),
    ],
)
def test_a_mask_keeps_its_values(values, axes):
    rng = np.random.default_rng(0)
    classes = rng.integers(len(values), size=(20, 4, 6))
    y = values[classes]
    np.savez(
        "m.npz", x=(classes + rng.normal(0, 0.05, y.shape))[:, None], y=y.reshape(20, *axes, 4, 6)
    )
    run("train m.npz --epochs 15 --no-report --out run")
    assert lm.load("run/model.lamella").class_names == tuple(str(int(n)) for n in values)
    run("predict run m.npz -o p.npz")
    found = np.load("p.npz")["label"]
    assert (found == y).mean() > 0.9
    dice = f1_score(y.ravel(), found.ravel(), labels=values[1:], average="macro")
    assert scores("m.npz --memory 2KB")["dice"] == pytest.approx(dice)
    np.savez(
        "odd.npz", x=classes[:, None], y=np.where(y == values[0], 7, y).reshape(20, *axes, 4, 6)
    )
    assert "is not among the classes" in run("evaluate run odd.npz", status=1)


def test_the_padding_of_sequences_is_no_class():
    import awkward
    import uproot

    steps = awkward.unflatten(A, [5, 15] * 10)
    with uproot.recreate("d.root") as file:
        file["t"] = {"v": steps, "hit": 2 * (steps > 0) - 1}
    job = prepare(configured("d.root", {"features": "v", "label": "hit"}, {}))
    assert job.splits.training.classes == ("-1", "1")


@pytest.mark.parametrize(
    ("high", "channels", "loss", "classes"),
    [
        (np.uint8(255), 2, "cross_entropy", ("0", "255")),
        (np.uint8(255), 1, "binary_cross_entropy", ("0", "255")),
        (np.uint8(2), 3, "cross_entropy", None),
        (True, 2, "cross_entropy", None),
    ],
)
def test_a_net_from_a_config_takes_masks(high, channels, loss, classes):
    x = A.reshape(8, 1, 5, 5)
    np.savez("m.npz", x=x, y=(x[:, 0] > 0) * high)
    layers = f'layers = [{{ type = "Conv", channels = {channels}, kernel = 1 }}]'
    Path("c.toml").write_text(f'[data]\npath = "m.npz"\ncrop = [4, 4]\n[model]\n{layers}')
    run(f"train c.toml {QUICK}")
    assert (config()["train"]["loss"], lm.load("run/model.lamella").class_names) == (loss, classes)


@pytest.mark.parametrize("method", ["weights", "oversample", "undersample"])
def test_with_balance_the_watched_loss_is_balanced_and_the_result_is_not(method):
    y, w = (B > 0.8).astype(int), np.where(B > 0.8, 3, 1) * (1 + np.tanh(A) / 2)
    lm.data.write("d.csv", {"a": B + A, "w": w, "label": y})
    lm.data.write("v.csv", {"a": B - A, "w": w, "label": y})
    data = f'path = "d.csv"\nvalidation = "v.csv"\nweight = "w"\nbalance = "{method}"'
    Path("c.toml").write_text(f"[data]\n{data}")
    run(f"train c.toml {QUICK}")
    found = table(run("predict run v.csv"))[:, 1]
    even = (
        w / np.bincount(y, w)[y]
        if method == "weights"
        else w * compute_sample_weight("balanced", y)
    )
    watched, reported = logged("run")[0]["val_loss"], results("run")["validation"]["loss"]
    assert watched == pytest.approx(log_loss(y, found, sample_weight=even), rel=1e-4)
    assert reported == pytest.approx(log_loss(y, found, sample_weight=w), rel=1e-4)


@pytest.mark.parametrize("method", ["weights", "undersample"])
def test_fit_on_balanced_data_watches_a_balanced_loss_though_a_class_is_absent(method):
    y, held = np.arange(200) % 40, np.maximum(np.arange(200) - 165, 0)
    model = lm.nn.Sequential(lm.nn.Input(1), lm.nn.Dense(40))
    trainer, data = lm.Trainer(model, "cross_entropy"), lm.data.Dataset(A[:, None], y)
    watched = trainer.fit(data.balanced(method), validation=(B[:, None], held))[-1]["val_loss"]
    even = compute_sample_weight("balanced", held)
    expected = log_loss(held, model.predict(B[:, None]), sample_weight=even, labels=range(40))
    assert watched == pytest.approx(expected, rel=1e-4)
    plain = trainer.fit(data.balanced().with_weights(None), validation=(B[:, None], held))
    assert plain[-1]["val_loss"] == pytest.approx(trainer.evaluate(B[:, None], held)["loss"])


def test_masks_beside_other_labels_get_a_channel_for_each_value():
    x = A[:192].reshape(12, 4, 4).repeat(2, axis=1).repeat(2, axis=2)
    masks = {"cell mask": (x > 0) * 255, "b": np.digitize(x, [0, 1]) * 127, "c": (x > 1) * 255}
    np.savez("m.npz", x=x, **masks)
    label = '{ one = "cell mask", three = "b", flags = ["cell mask", "c"] }'
    Path("c.toml").write_text(f'[data]\npath = "m.npz"\nlabel = {label}\nvalidation = 0.0')
    job = prepare(configured("c.toml", {}, {}))
    assert [output.shape[0] for output in job.model.graph.outputs] == [2, 3, 2]
    assert job.config.train.loss["flags"] == "binary_cross_entropy"
    np.testing.assert_equal(job.splits.training.y["one"], x > 0)
    np.testing.assert_equal(job.splits.training.y["three"], np.digitize(x, [0, 1]))
    head = '{ type = "Conv", kernel = 1, from = "x", name = "%s", channels = %d }'
    layers = f"[model]\nlayers = [{head % ('c', 1)}, {head % ('b', 3)}]"
    data = 'path = "m.npz"\nfeatures = "x"\nlabel = { c = "c", b = "b" }'
    Path("c.toml").write_text(f"[data]\n{data}\n{layers}")
    losses = prepare(configured("c.toml", {}, {})).config.train.loss
    assert losses == {"c": "binary_cross_entropy", "b": "cross_entropy"}


def test_time_stamps_are_numbers_and_are_scaled_before_they_are_rounded():
    seconds = np.round(3 * A).astype(int)
    columns = {"start": 1_700_000_000 + seconds, "E": np.exp(3 * B), "end": 1_800_000_000 + seconds}
    lm.data.write("d.csv", columns)
    run("train d.csv --label end --features start,E --epochs 10 --no-report --out run")
    assert config()["model"]["layers"][0] == {"type": "RobustScale"}
    found = np.array(run("predict run d.csv").split()[1:], float)
    error = np.abs(found - columns["end"]).mean()
    assert error < 0.5
    assert scores("d.csv")["mae"] == pytest.approx(error, rel=1e-3)


def test_a_stateful_net_gets_its_pieces_and_its_shares_in_order():
    x = np.arange(40.0).reshape(10, 1, 4) / 40
    np.savez("d.npz", x=x, y=x + 0.01)
    layers = '[{ type = "GRU", hidden = 2, stateful = true }, { type = "Dense", features = 1 }]'
    text = f"validation = 0.25\ntest = 0.2\n[model]\nsequence = true\nlayers = {layers}"
    Path("c.toml").write_text(f'[data]\npath = "d.npz"\n{text}\n[train]\nbatch_size = 1')
    job = prepare(configured("c.toml", {}, {}))
    splits = job.splits
    np.testing.assert_equal(
        [splits.prepared.x, splits.validation.x, splits.test.x], np.split(x, [6, 8])
    )
    run(f"train c.toml {QUICK}")
    history = lm.Trainer(job.model, "mse").fit(splits.prepared, batch_size=1, shuffle=False)
    assert logged("run")[0]["loss"] == history[0]["loss"]
