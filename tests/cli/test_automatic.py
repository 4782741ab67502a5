"""`lamella train` with no config, and what `predict` and `evaluate` make of its models."""

import json
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
import uproot
from commands import logged, results, run, table

import lamella as lm

QUICK = "--epochs 1 --no-report --out run"


@pytest.fixture(autouse=True)
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


@pytest.fixture
def columns(rng):
    a, b = rng.normal(size=(2, 200))
    found = {"a": 1e4 + 100 * a, "E (GeV)": b, "kind": np.where(a > b, "signal", "other")}
    lm.data.write("t.csv", found)
    return found


def config():
    return tomllib.loads(Path("run/config.toml").read_text())


def test_the_config_that_is_written_gives_the_same_run(columns, monkeypatch):
    run("train t.csv --label kind --test 20% --epochs 3 --no-report --seed 5 --out run")
    assert results("run")["test"]["accuracy"] > 0.85
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    run("train ../run/config.toml --out run")
    for name in ("model.lamella", "metrics.jsonl", "config.toml", "results.json"):
        assert Path("run", name).read_bytes() == Path("../run", name).read_bytes()


def test_the_same_command_resumes_and_another_one_changes_nothing(columns):
    line = "train t.csv --label kind --no-report"
    run(f"{line} --epochs 1")
    assert "epoch 1/" not in run(f"{line} --epochs 2")
    run(f"{line} --epochs 2 --out whole")
    assert logged("runs/t") == logged("whole")
    written = Path("runs/t/config.toml").read_text()
    assert "start over with --restart" in run(f"{line} --features a", status=1)
    assert Path("runs/t/config.toml").read_text() == written
    assert "epochs = 1\n" in Path("runs/t/earlier-config-1.toml").read_text()
    assert "epoch 3/3" in (out := run("train runs/t/config.toml --epochs 3"))
    assert "epoch 2/" not in out


def test_predict_goes_by_name_and_keeps_the_rows_in_every_format(columns, monkeypatch):
    run(f"train t.csv --label kind {QUICK}")
    expected = lm.load("run/model.lamella").predict(np.c_[columns["a"], columns["E (GeV)"]])
    lm.data.write(
        "new.parquet", {"id": range(200), "E (GeV)": columns["E (GeV)"], "a": columns["a"]}
    )
    monkeypatch.setattr("lamella.nn.prediction.batches._BATCH_ROWS", 8)
    printed = run("predict run new.parquet --memory 2KB")
    assert printed.startswith("other,signal\n")
    np.testing.assert_allclose(table(printed), expected, atol=1e-6)
    for name in ("p.csv", "p.parquet", "p.h5", "p.root:scores", "p.npy"):
        run(f"predict run new.parquet -o {name}")
        features = None if name == "p.npy" else ["other", "signal"]
        np.testing.assert_allclose(lm.data.load(name, features=features).x, expected, atol=1e-6)
    assert json.loads(run("evaluate run t.csv --json"))["roc_auc"] > 0.9


def test_a_regression_answers_in_the_targets_units_and_names(rng):
    a, b = rng.normal(size=(2, 400))
    lm.data.write("t.csv", {"a": a, "b": b, "E": 5000 + 300 * a, "t": 1e-3 * np.maximum(a, b)})
    run("train t.csv --label E,t --features a b 'max(a, b)' --epochs 8 --no-report --out run")
    printed = run("predict run t.csv")
    assert printed.startswith("E,t\n")
    assert np.abs(table(printed)[:, 0] - (5000 + 300 * a)).mean() < 30
    assert results("run")["validation"]["r2"] > 0.95


@pytest.mark.parametrize(
    ("rows", "scaling"),
    [(120, {"type": "Gaussianize", "columns": [1]}), (300, {"type": "RobustScale"})],
)
def test_heavy_tails_are_transformed(rng, rows, scaling):
    x = rng.normal(size=(rows, 2))
    lm.data.write("t.csv", {"a": x[:, 0], "b": np.exp(3 * x[:, 1]), "y": np.exp(3 * x[:, 0])})
    run(f"train t.csv {QUICK}")
    first, *_, last = config()["model"]["layers"]
    assert first == scaling
    assert last == {"type": "TargetScale", "method": "log"}


def test_numbers_as_labels_are_classes_unless_the_loss_says_otherwise(rng):
    lm.data.write("t.csv", {"a": rng.normal(size=60), "pid": [-11, 13, 22] * 20})
    assert "--loss mse" in run(f"train t.csv --label pid {QUICK}")
    assert run("predict run t.csv").startswith("-11,13,22\n")
    assert "accuracy" in run("evaluate run t.csv")
    run(f"train t.csv --label pid --loss huber --restart {QUICK}")
    assert run("predict run t.csv").startswith("pid\n")
    assert "same label" in run("train t.csv --label pid --cut 'pid == 13'", status=1)


@pytest.mark.parametrize(
    ("x", "y", "shape", "last", "output", "loss"),
    [
        ((), "class", [1], False, (2,), "cross_entropy"),
        ((40,), "one-hot", [40], False, (2,), "soft_cross_entropy"),
        ((5,), "flags", [5], False, (3,), "binary_cross_entropy"),
        ((3, 50), "number", [3, 50], False, (1,), "mse"),
        ((50, 3), "class", [50, 3], True, (2,), "cross_entropy"),
        ((9, 11), "class", [1, 9, 11], False, (2,), "cross_entropy"),
        ((8, 8, 3), "class", [8, 8, 3], True, (2,), "cross_entropy"),
        ((8, 8, 8), "class", [1, 8, 8, 8], False, (2,), "cross_entropy"),
        ((9, 11), (9, 11), [1, 9, 11], False, (3, 9, 11), "cross_entropy"),
        ((9, 8, 8), (8, 8), [9, 8, 8], False, (3, 8, 8), "cross_entropy"),
        ((8, 8, 8), (8, 8, 8), [1, 8, 8, 8], False, (3, 8, 8, 8), "cross_entropy"),
        ((2, 8, 8), "itself", [2, 8, 8], False, (2, 8, 8), "mse"),
    ],
)
def test_the_shapes_decide_the_net_and_the_loss(rng, x, y, shape, last, output, loss):
    values, classes = rng.normal(size=(20, *x)), np.arange(20) % 2
    labels = {
        "class": classes,
        "one-hot": np.eye(2)[classes],
        "flags": rng.integers(0, 2, (20, 3)),
        "number": rng.normal(size=20),
        "itself": values,
    }
    np.savez("d.npz", x=values, y=labels[y] if y in labels else rng.integers(0, 3, (20, *y)))
    run(f"train d.npz {QUICK}")
    model = config()["model"]
    assert (model["input"], model.get("channels_last", False)) == (shape, last)
    assert config()["train"]["loss"] == loss
    run("predict run d.npz -o p.npy")
    assert np.load("p.npy").shape == (20, *output)
    assert "loss" in run("evaluate run d.npz")


@pytest.mark.parametrize("shape", [(64,), (8, 8), (4, 4, 4), (6, 6, 6)])
def test_flat_rows_are_folded_as_their_correlations_say(rng, shape):
    x = rng.normal(size=(100, *shape))
    for axis in range(1, x.ndim):
        x = x + np.roll(x, 1, axis)
    np.savez("d.npz", x=x.reshape(100, -1), y=np.arange(100) % 2)
    run(f"train d.npz {QUICK}")
    assert config()["model"]["input"] == [1, *shape]


def test_a_given_shape_and_a_streamed_file(rng):
    with h5py.File("d.h5", "w") as file:
        file.update(cells=rng.normal(size=(300, 80)), pt=rng.normal(size=300), y=[0, 1] * 150)
    assert "stream" in run(f"train d.h5 --shape 8x10 --memory 100KB {QUICK}")
    assert config()["model"]["input"] == {"scalars": [1], "cells": [1, 8, 10]}


def test_sequences_of_one_length_are_one_input_and_padding_changes_nothing(rng):
    import awkward

    counts = {"trk": rng.integers(0, 9, 60), "jet": rng.integers(1, 4, 60)}
    branches = {
        name: awkward.unflatten(rng.normal(size=counts[name[:3]].sum()), counts[name[:3]])
        for name in ("trk_pt", "jet_pt", "trk_eta")
    }
    with uproot.recreate("d.root") as file:
        file["t"] = branches | {"n": np.arange(60), "y": [0, 1] * 30, "hit": branches["trk_pt"] > 0}
    run(f"train d.root --features trk_pt,jet_pt,trk_eta {QUICK}")
    assert config()["data"]["features"] == {"trk": ["trk_pt", "trk_eta"], "jet_pt": ["jet_pt"]}
    together = table(run("predict run d.root"))
    for row in (counts["trk"].argmin(), 7):
        alone = table(run(f"predict run d.root --cut 'n == {row}'"))
        np.testing.assert_allclose(alone, together[row], atol=1e-6)

    run(f"train d.root --features trk_pt,trk_eta --label hit --restart {QUICK}")
    run("predict run d.root -o p.npy")
    assert np.isfinite(np.load("p.npy")[:, 0]).sum(axis=1).tolist() == counts["trk"].tolist()


def test_a_file_for_each_class_and_tmva_gets_its_signal_second(rng):
    for name, mean in {"s": 1, "b": -1, "s2": 1, "b2": -1}.items():
        lm.data.write(f"{name}.csv", {"a": rng.normal(mean, 1, 100), "b": rng.normal(size=100)})
    classes = "--class signal=s.csv --class background=b.csv"
    run(f"train {classes} --test signal=s2.csv --test background=b2.csv --target tmva {QUICK}")
    assert results("run")["test"]["samples"] == 200
    ours = table(run("predict run s.csv"))
    assert run("predict run/model.weights.xml s.csv").startswith("background,signal\n")
    np.testing.assert_allclose(table(run("predict run/model.weights.xml s.csv")), ours, atol=1e-5)
    assert ours[:, 1].mean() > 0.6
    assert json.loads(run(f"evaluate run/model.weights.xml {classes} --json"))["roc_auc"] > 0.85


def test_rejection_is_of_the_background_whichever_class_comes_first():
    lm.data.write("s.csv", {"a": [1, 2, 3, 4, 5, 6]})
    lm.data.write("b.csv", {"a": [-9, -8, -7, 9]})
    for classes, sign in ((("signal", "background"), -1), (("background", "signal"), 1)):
        model = lm.nn.Sequential(lm.nn.Input(1), lm.nn.Dense(1, bias=False, init=sign))
        model.class_names, model.output_activation = classes, "sigmoid"
        lm.save(model, "m.lamella")
        line = "m.lamella --class signal=s.csv --class background=b.csv --metrics rejection@0.9"
        assert json.loads(run(f"evaluate {line} --json"))["rejection@0.9"] == 0.75


def test_a_net_that_cannot_be_exported_is_refused_before_training(rng):
    np.savez("d.npz", pt=rng.normal(size=20), image=rng.normal(size=(20, 8, 8)), y=[0, 1] * 10)
    assert "TMVA" in run("train d.npz --target tmva", status=1)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "line", ["train", "train t.csv --class s", "train t.csv --test 2", "train t.csv --shape 8y8"]
)
def test_a_wrong_option(line):
    assert "Invalid value" in run(line, status=2)


def test_features_that_are_the_models_own_never_change_places(columns):
    assert "as the label" in run("train t.csv", status=1)
    run(f"train t.csv --label kind {QUICK}")
    expected = run("predict run t.csv")
    for features in ("'E (GeV)' a", "'input=E (GeV),a'"):
        run(f"predict run t.csv --features {features} --out p.csv")
        assert Path("p.csv").read_text() == expected
    assert run("predict run t.csv --features 'a * 1' 'E (GeV)'") == expected
    assert "same place" in run("predict run t.csv --features 'a * 0' a", status=1)
    assert "[model]" in run("train run/model.lamella --data t.csv", status=1)


def test_a_model_with_state_starts_each_row_afresh(rng, monkeypatch):
    x = rng.normal(size=(40, 2, 3)).astype("float32")
    layers = lm.nn.Input((2, 3), kind="sequence"), lm.nn.GRU(2, stateful=True), lm.nn.LastStep()
    model = lm.nn.Sequential(*layers)
    lm.save(model, "net.lamella")
    np.save("x.npy", x)
    monkeypatch.setattr("lamella.nn.prediction.batches._BATCH_ROWS", 2)
    np.testing.assert_allclose(table(run("predict net.lamella x.npy")), model.predict(x), atol=1e-6)
