"""The commands of docs/tutorial.md, as they stand there."""

import shutil
from pathlib import Path

import manual
import numpy as np
import onnxruntime
import pytest
import uproot
from commands import logged, results, run
from sklearn.metrics import roc_auc_score

import lamella as lm


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(manual.ROOT / "tests/data/events.root", ".")
    languages, scripts = zip(*manual.blocks("docs/tutorial.md"), strict=True)
    assert set(languages) == {"sh"}
    for line in manual.commands("".join(scripts)):
        unread = line.startswith("lamella train") and not line.endswith("runs/both")
        run(line.removeprefix("lamella ") + " --no-report" * unread)

    scalars, image, both = (
        results(f"runs/{name}")["test"] for name in ("scalars", "image", "both")
    )
    assert both["samples"] == 1000
    assert scalars["roc_auc"] > 0.93 - 0.01
    assert image["roc_auc"] > 0.97 - 0.01
    assert both["roc_auc"] > max(scalars["roc_auc"], image["roc_auc"])
    assert "signal" in Path("runs/both/report.html").read_text()
    for epoch in logged("runs/both"):  # Some of the weights are negative.
        assert min(epoch["loss"], epoch["val_loss"]) >= 0
        assert max(epoch["roc_auc"], epoch["val_roc_auc"]) <= 1

    # The figure once more, by other people's code from the exported net.
    trees = {name: f"events.root:{name}" for name in ("signal", "background")}
    data = lm.data.load(trees, model=lm.load("runs/both/model.lamella"), weight="weight")
    _, test = data.split(0.5, seed=0)
    session = onnxruntime.InferenceSession("both.onnx")
    (found,) = session.run(None, {name: x.astype("float32") for name, x in data.x.items()})
    with uproot.open("scores.root:predictions") as tree:
        np.testing.assert_allclose(tree["signal"].array(), found[:1000, 0], atol=1e-4)
    (found,) = session.run(None, {name: x.astype("float32") for name, x in test.x.items()})
    pairs = np.sign(found[test.y == 0, :1] - found[test.y == 1, 0]) / 2 + 0.5
    weights = np.outer(test.weights[test.y == 0], test.weights[test.y == 1])
    assert both["roc_auc"] == pytest.approx(np.average(pairs, weights=weights), abs=1e-3)
    assert roc_auc_score(test.y, found[:, 1]) > 0.98
