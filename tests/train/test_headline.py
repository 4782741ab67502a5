"""The figures that a run leads with, and the baseline beside each accuracy."""

import json
import re

import numpy as np
import pytest
from commands import results, run
from sklearn.dummy import DummyClassifier
from sklearn.metrics import roc_auc_score, roc_curve
from support import normal

import lamella as lm
from lamella import nn
from lamella.train.callbacks import Progress

X = normal(400, 4)
RARE = (X[:, 0] + 0.5 * X[::-1, 3] > 1.8).astype(int)
WEIGHTS = np.where(np.arange(400) % 10, np.linspace(0.2, 2, 400), -0.5)
HEADLINE = ["roc_auc", "rejection@0.5", "rejection@0.7", "rejection@0.9"]


def trainer(outputs=2, loss="cross_entropy", **options):
    return lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(outputs)), loss, **options)


def guessed(labels, weights=None):
    return DummyClassifier().fit(X, labels, weights).score(X, labels, weights)


@pytest.mark.parametrize(
    ("outputs", "loss", "labels"),
    [
        (2, "cross_entropy", RARE),
        (1, "binary_cross_entropy", 1 - RARE),
        (3, "cross_entropy", X[:, :3].argmax(1)),
        (3, "binary_cross_entropy", (X[:, :3] > [-1, 0, 2]).astype(int)),
    ],
)
def test_the_baseline_is_what_guessing_gets(outputs, loss, labels):
    found = trainer(outputs, loss).evaluate(
        X, labels, weights=WEIGHTS, batch_size=64, metrics=["majority_baseline"]
    )
    expected = np.mean([guessed(column, WEIGHTS) for column in labels.reshape(400, -1).T])
    assert found["majority_baseline"] == pytest.approx(expected)


def test_a_line_of_progress_leads_with_the_roc_area_and_leaves_the_history_alone(capsys):
    fitted = trainer()
    history = fitted.fit(X[:100], RARE[:100], validation=(X, RARE), callbacks=Progress())
    assert list(history[0]) == ["epoch", "loss", "accuracy", "val_loss", "val_accuracy"]
    line = capsys.readouterr().out
    shown = dict(re.findall(r"  (\S+) (\d\.\d{4})", line))
    assert list(shown)[2:] == ["val_loss", "val_roc_auc", "val_rejection@0.5", "val_accuracy"]
    area = roc_auc_score(RARE, fitted.model.predict(X)[:, 1])
    assert float(shown["val_roc_auc"]) == pytest.approx(area, abs=1e-4)
    baselines = re.findall(r"accuracy \S+ \(baseline (\S+)\)", line)
    assert baselines == [f"{1 - RARE[:100].mean():.4f}", f"{guessed(RARE):.4f}"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"metrics": []}, ["loss", "val_loss"]),
        ({"outputs": 1, "loss": "mse"}, ["loss", "mae", "val_loss", "val_mae"]),
        (
            {"outputs": 3, "metrics": ["accuracy", "roc_auc"]},
            ["loss", "roc_auc", "val_loss", "val_roc_auc", "val_accuracy"],
        ),
    ],
)
def test_other_tasks_get_their_own_figures(capsys, options, names):
    trainer(**options).fit(X, RARE, validation=0.5, batch_size=100, callbacks=Progress())
    assert re.findall(r"  ([a-z]\S+) \d", capsys.readouterr().out) == names


def test_train_and_evaluate_end_with_the_accuracy_and_its_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=X, y=RARE)
    run("train d.npz --label y --epochs 1 --no-report --out run")
    names = ["samples", "loss", *HEADLINE, "accuracy", "majority_baseline"]
    assert list(results("run")["validation"]) == names
    found = json.loads(run("evaluate run d.npz --json"))
    assert list(found) == names and found["majority_baseline"] == pytest.approx(guessed(RARE))
    background, signal, _ = roc_curve(RARE, lm.load("run/model.lamella").predict(X)[:, 1])
    assert found["rejection@0.7"] == pytest.approx(1 - background[np.argmax(signal >= 0.7)])
    asked = json.loads(run("evaluate run d.npz --json --metrics accuracy,dice"))
    assert list(asked) == ["samples", "loss", "accuracy", "majority_baseline", "dice"]


@pytest.mark.parametrize(("second", "says"), [("qcd", True), ("Signal", False)])
def test_the_figures_say_what_is_rejected_unless_the_names_do(second, says, tmp_path):
    model = nn.Sequential(nn.Input(1), nn.Dense(1))
    model.class_names, model.output_activation = ("higgs", second), "sigmoid"
    lm.save(model, tmp_path / "m.lamella")
    lm.data.write(tmp_path / "d.csv", {"a": [1, 2, 3], "kind": ["higgs", second, second]})
    shown = run("evaluate --label kind", tmp_path / "m.lamella", tmp_path / "d.csv")
    assert "rejection@0.7" in shown and ("rejections are of 'higgs'" in shown) == says
