"""Weights with a factor for each class or file."""

from pathlib import Path

import datafiles
import numpy as np
import pytest
from commands import results, run

import lamella as lm
from lamella.data import load

ROWS = np.arange(40)
W = np.where(ROWS % 5, 2.0, -1.0)
FILES = {"sig": ["higgs.root"], "bkg": ["tt_1.root", "tt_2.root", "w.root"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for at, name in enumerate(["higgs", "tt_1", "tt_2", "w"]):
        columns = {"x": np.sin(ROWS) + at, "gen": W * (at + 1), "kind": ROWS % 2}
        datafiles.tree(tmp_path / f"{name}.root", columns)
        datafiles.tree(
            tmp_path / f"{name}.root", {"genEventSumw": np.array([30.0, 70])}, name="Runs"
        )


def weights(weight, source=None, **options):
    source = source or {key: [f"{name}:events" for name in each] for key, each in FILES.items()}
    return load(source, weight=weight, **options).weights.reshape(4, -1)


def test_the_factors_that_apply_are_multiplied():
    found = weights({"*": "gen", "sig": 0.5, "tt_*.root": "2 * 3", "./w.root:events": "x > -9"})
    np.testing.assert_equal(found, np.outer([0.5, 12, 18, 4], W))
    np.testing.assert_equal(weights({"sig": 3})[:, 0], [3, 1, 1, 1])
    np.testing.assert_equal(weights({"sig": 3, "bkg": 2, "w": 5})[:, 0], [3, 2, 2, 10])
    table = {"higgs": 3, "tt_?": 2, "w": 5, "zz.root": 7}
    np.testing.assert_equal(weights(table)[:, 0], [3, 2, 2, 5])
    assert load("w.root:events", weight={"w": "gen"}, label="kind").feature_names == ["x"]


def test_a_total_is_that_of_a_process_before_the_cut():
    given = {"*": "gen / total(gen)", "sig": 48.6, "tt_*": 831.8, "w.root": 6e4}
    sums = weights(given).sum(1)
    np.testing.assert_allclose([sums[0], sums[1] + sums[2], sums[3]], [48.6, 831.8, 6e4])
    np.testing.assert_equal(weights(given, cut="kind"), weights(given)[:, 1::2])
    skimmed = weights("gen / total(genEventSumw)")
    np.testing.assert_allclose(skimmed, np.outer([1 / 100, 2 / 300, 3 / 300, 4 / 300], W))


def test_classes_of_a_label_and_objects():
    found = weights({"*": "gen", 1: 10}, "*.root:events", label="kind")
    np.testing.assert_equal(found[0], W * np.where(ROWS % 2, 10, 1))
    jets = {"Jet_pt": [[1.0, 2], [], [3.0]], "Jet_kind": [["b", "c"], [], ["b"]], "w": [2, 4, 2]}
    weight = {"*": "w / total(w)", "b": "Jet_pt"}
    data = load(jets, per="Jet", features="Jet_pt", label="Jet_kind", weight=weight)
    assert data.weights.tolist() == [0.25, 0.25, 0.75]


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ({"signal": 2}, "name 'signal', but nothing that matches higgs.root:events"),
        ({"sig": 2, "bkg": 1, "tt_*.rot": 3}, "name 'tt_..rot', but nothing"),
        ({"sig": 2, "tt_*": 3}, "nothing that matches w.root"),
        ({"*": "gen", "sig": "2 * gen"}, "both 'gen' and '2 . gen' have 'gen'"),
        ({"sig": None}, "a number or a formula"),
        ({"sig": float("nan")}, "a number or a formula"),
        ({"sig": "genw"}, "no branch 'genw'"),
        ({"sig": "1 / kind"}, "higgs.root:events, entry 0.*inf"),
        ("1 / total(kind * 0)", "is 0 for higgs.root"),
        ("1 / total(nothing)", "events has no branch 'nothing'"),
    ],
)
def test_mistakes(weight, message):
    with pytest.raises(lm.LamellaError, match=message):
        weights(weight)


def test_from_the_command_line_and_its_config():
    classes = "--class sig=higgs.root:events --class 'bkg=tt_*.root:events' --features x"
    weight = "--weight gen --weight 'kind >= 0' --weight sig=1e-3 --weight 'tt_*=1/total(gen)'"
    run(f"train {classes} {weight} --no-balance --epochs 1 --no-report --out a")
    run("train a/config.toml --out b")
    assert results("a") == results("b") and results("a")["validation"]["majority_baseline"] > 0.8
    held = "--test sig=higgs_2.root:events --test bkg=w.root:events --epochs 1 --no-report --out c"
    datafiles.tree(Path("higgs_2.root"), {"x": ROWS / 9, "gen": W, "kind": ROWS % 2})
    assert "nothing that matches" in run(f"train {classes} {weight} {held}", status=1)
    run(f"train {classes} {weight} --weight w.root=1e-9 {held}")
    assert results("c")["test"]["majority_baseline"] > 0.999
    assert "balance must be one of" in run(f"train {classes} --balance weight", status=1)


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ("total (kg)", [1, 3]),
        ("2 * `total (kg)`", [2, 6]),
        ("`total (kg)` / Total(`total (kg)`)", [0.25, 0.75]),
    ],
)
def test_a_column_may_be_called_total(weight, expected):
    data = load({"kg": [5.0, 7], "total (kg)": [1.0, 3]}, weight=weight, label=False)
    assert data.weights.tolist() == expected and data.feature_names == ["kg"]
