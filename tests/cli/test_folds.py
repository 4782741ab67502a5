"""`train --folds`: no model sees its own fold, and that model alone scores it."""

import json
import os
import shutil
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from commands import results, run, table
from sklearn.metrics import roc_auc_score

import lamella as lm
from lamella.cli import cross_validation, running, sources
from lamella.cli.config import Config, DataSection

FOLDS, COUNT = 3, 240
NET = """
[data]
path = "events.parquet"
label = "y"
validation = 0.25
folds = 3
fold_by = "event"
[model]
layers = [
    { type = "Standardize" }, { type = "Dense", features = 4 }, { type = "BatchNorm" },
    { type = "Dropout", p = 0.2 }, { type = "Dense", features = 2 },
]
[optimizer]
lr = 0.02
[train]
epochs = 2
batch_size = 40
report = false
callbacks = [{ type = "KeepBest" }]
"""


def events(seed=0):
    generator = np.random.default_rng(seed)
    y = generator.permutation(COUNT) % 2
    # A float would round these to multiples of 2048.
    event = np.uint64(2**64 - 1) - generator.permutation(COUNT).astype("u8") * np.uint64(5)
    a, b = generator.normal(size=(2, COUNT))
    return pd.DataFrame({"a": a + 2 * y, "b": b, "event": event, "y": y})


def fold_of(frame):
    return np.array([event % FOLDS for event in frame["event"].tolist()])


@pytest.fixture(scope="module")
def unplanned():
    """To plan these few steps would take longer than to run them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "Trainer", partial(lm.Trainer, plan=False))
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory, unplanned):
    """A whole run, and in killed/ what a kill at some of its writes to the disk would leave."""
    folder, fsync, moments = tmp_path_factory.mktemp("folds"), os.fsync, iter(range(1000))
    events().to_parquet(folder / "events.parquet")
    (folder / "net.toml").write_text(NET)

    def copying(descriptor):
        if (moment := next(moments)) % 4 == 0:
            shutil.copytree(folder / "run", folder / f"killed/{moment:03}")
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", copying)
        run("train", folder / "net.toml", "--out", folder / "run")
    return folder


@pytest.fixture(autouse=True)
def folder(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "run", "run")
    for name in ("events.parquet", "net.toml"):
        shutil.copy(trained / name, ".")


def test_each_event_is_scored_by_the_model_that_never_saw_it():
    frame = events()
    each = [table(run(f"predict run/fold-{fold} events.parquet")) for fold in range(FOLDS)]
    expected = np.array(each)[fold_of(frame), np.arange(COUNT)]
    assert abs(each[0] - each[1]).min() > 1e-5
    shutil.copy("run/model.lamella", "alone.lamella")
    shutil.rmtree("run/fold-0")
    np.testing.assert_allclose(table(run("predict alone.lamella events.parquet")), expected, 1e-5)

    area = pytest.approx(roc_auc_score(frame["y"], expected[:, 1]), abs=1e-6)
    assert json.loads(run("evaluate alone.lamella events.parquet --json"))["roc_auc"] == area
    assert results("run")["out_of_fold"]["roc_auc"] == area
    assert [fold["samples"] for fold in results("run")["folds"]] == [COUNT // FOLDS] * FOLDS
    assert "3 folds" in run("inspect alone.lamella")


@pytest.mark.parametrize(
    "line", ["net.toml --test 0.2", "events.parquet --label y --folds 3 --fold-by event"]
)
def test_a_fold_has_no_say_in_its_own_model(line):
    """Neither through the transforms, the validation, the test's share nor the choice of net."""
    frame = events()
    own = fold_of(frame) == 1
    for out in ("before", "after"):
        frame.to_parquet("events.parquet")
        for fold in (1, 2):
            run(f"train {line} --epochs 1 --no-report --fold {fold} --out {out}")
        frame.loc[own, "a"] = np.exp(5 * frame["b"])
        frame.loc[own, "y"] = (frame["b"] > 1).astype(int)
    for fold in (1, 2):
        before, after = (Path(out, f"fold-{fold}/model.lamella") for out in ("before", "after"))
        assert (before.read_bytes() == after.read_bytes()) == (fold == 1)


def planned(frame, **settings):
    """The model of each fold, before it is trained."""
    frame.to_parquet("events.parquet")
    section = DataSection("events.parquet", label="y", folds=2, fold_by="event", **settings)
    return [plan.model for plan in cross_validation._plans(Config(section))]


@pytest.mark.parametrize("test", [None, 0.8])
def test_gaps_may_lie_where_a_model_never_looks(test):
    """In another input in each fold, or only in the share for the test."""
    frame = events().assign(event=np.arange(COUNT))
    frame.loc[0, "a"] = frame.loc[1, "b"] = np.nan
    for model in planned(frame, features={"one": ["a"], "other": ["b"]}, test=test):
        assert sum(isinstance(layer, lm.nn.Impute) for layer in model.layers) == 2


def test_the_folds_are_all_balanced_but_each_by_its_own_data():
    frame = events().assign(event=np.arange(COUNT))
    frame["w"] = np.where(frame["y"] & frame["event"] % 2, 0.001, 1)  # Rare in fold 1 alone.
    shares = [model.metadata["class_shares"][1] for model in planned(frame, weight="w")]
    assert shares[0] < 0.01 < 0.3 < shares[1]


def test_a_class_in_one_fold_alone_is_named_as_the_cause():
    frame = events().assign(event=np.arange(COUNT))
    frame.loc[0, "y"] = 2
    with pytest.raises(lm.LamellaError, match="a class lies in one fold alone"):
        planned(frame)


def test_a_fold_is_left_out_of_validation_files_too():
    other = events(1)
    other.to_parquet("other.parquet")
    run("train net.toml --validation other.parquet --test 0.25 --epochs 1 --out mine")
    assert results("mine/fold-1")["validation"]["samples"] == (fold_of(other) != 1).sum()
    assert [results("mine")[part]["samples"] for part in ("out_of_fold", "test")] == [180, 60]


def test_a_killed_run_goes_on_to_the_same_bits(trained):
    killed = sorted((trained / "killed").iterdir())
    assert len(killed) > 12
    for state in (killed[len(killed) // 6], killed[len(killed) // 2], killed[-2]):
        shutil.copytree(state, state.name)
        run("train", trained / "net.toml", "--out", state.name)
        for name in ("model.lamella", "results.json", "config.toml"):
            assert Path(state.name, name).read_bytes() == Path("run", name).read_bytes()
        assert not list(Path(state.name).glob("earlier*"))


@pytest.mark.parametrize(("memory", "once"), [("1MB", True), ("5kB", False)])
def test_the_files_are_read_once_if_there_is_room(memory, once, monkeypatch):
    monkeypatch.setattr(sources, "load", load := Mock(wraps=sources.load))
    run("train net.toml --epochs 1 --fold 0 --out mine --memory", memory)
    assert (load.call_count == 1) == once


def test_folds_may_be_jobs_of_their_own():
    run("train net.toml --fold 2 --out mine")
    assert "without --fold" in run("predict mine events.parquet", status=1)
    run("train mine/fold-2/config.toml")
    run("train net.toml --out mine")
    assert Path("mine/model.lamella").read_bytes() == Path("run/model.lamella").read_bytes()


def test_another_run_in_the_folder_is_refused_or_moved_whole():
    before = {path: path.read_bytes() for path in Path("run").rglob("[!.]*") if path.is_file()}
    assert "differs" in run("train net.toml --folds 2 --out run", status=1)
    assert "with folds" in run("train events.parquet --out run", status=1)
    assert all(path.read_bytes() == content for path, content in before.items())
    run("train net.toml --folds 2 --epochs 1 --out run --restart")
    assert len(lm.load("run/model.lamella")) == 2
    for path, content in before.items():
        assert Path("run/earlier-1", *path.parts[1:]).read_bytes() == content
    assert "without folds" in run("train net.toml --out run/fold-0", status=1)


def test_the_fold_column_is_no_feature_and_may_be_text():
    frame = events().drop(columns="event").assign(site=[f"site {n % 20}" for n in range(COUNT)])
    frame.to_csv("sites.csv", index=False)
    run("train net.toml --data sites.csv --folds 2 --fold-by site --features '*' --epochs 1")
    folds = lm.load("runs/net/model.lamella")
    assert list(folds.feature_names.values()) == [["a", "b"]]
    assert frame.assign(fold=folds.numbers(frame)).groupby("site")["fold"].nunique().max() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--folds 2 --fold-by '(event % 1000) * 4'", "go by '((event % 1000) * 4) >> 2'"),
        ("--fold-by y", "leaves fold 2 empty, as it has only 2 different values"),
        ("--fold-by a", "must give whole numbers"),
        ("--fold-by 'event / 2'", "without its last digits"),
        ("--fold-by evnt", "did you mean 'event'"),
        ("--fold 3", "the folds are 0 to 2"),
    ],
)
def test_folds_that_make_no_sense_are_refused_before_training(options, message):
    assert message in run(f"train net.toml {options} --out mine", status=1)
    assert not Path("mine").exists()


def test_one_of_the_two_options_is_not_enough():
    assert "--fold-by" in run("train events.parquet --folds 3", status=1)
    assert "--folds" in run("train events.parquet --fold-by event", status=1)
    assert "--folds" in run("predict run/fold-0 events.parquet --fold-by event", status=1)


def test_data_without_the_fold_column():
    events().rename(columns={"event": "number"}).to_parquet("new.parquet")
    for command in ("predict", "evaluate"):
        assert "--fold-by" in run(command, "run", "new.parquet", status=1)
        renamed = run(command, "run", "new.parquet", "--fold-by", "number")
        assert renamed == run(command, "run", "events.parquet")


def test_the_models_are_exported_one_by_one():
    assert "--fold 0" in run("convert run all.onnx", status=1)
    run("convert run one.onnx --fold 1")
    frame, session = events(), onnxruntime.InferenceSession("one.onnx")
    own = fold_of(frame) == 1
    (found,) = session.run(None, {"input": frame[["a", "b"]].to_numpy("f4")[own]})
    np.testing.assert_allclose(found, table(run("predict run events.parquet"))[own], atol=1e-5)


def test_the_report_has_the_figures_out_of_fold(monkeypatch):
    monkeypatch.setattr(running, "write_report", lambda *_, **__: None)  # Those of the folds.
    Path("net.toml").write_text(NET.replace("report = false", ""))
    run("train net.toml --folds 2 --epochs 1 --out mine")
    area = results("mine")["out_of_fold"]["roc_auc"]
    assert f"<td>{area:#.4g}</td></tr>" in Path("mine/report.html").read_text()
