"""Rows of images in one file, with cells whose target is not known."""

import json

import numpy as np
import pytest
from commands import run
from support import normal

import lamella as lm

X = normal(12, 4, 4)
LAND = np.arange(4) < 1


@pytest.mark.parametrize(
    ("y", "options"),
    [(np.where(LAND, 255, 3 * (X > 0)), "--ignore 255"), (np.where(LAND, np.nan, 280 + X), "")],
    ids=["ignored", "nan"],
)
def test_they_are_in_no_figure(y, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("fields.npz", x=X, y=y)
    run(f"train fields.npz --label y {options} --epochs 1 --no-report")
    scores = json.loads(run("evaluate runs/fields fields.npz --json"))
    found = lm.load("runs/fields/model.lamella").predict(X[:, None])
    if options:
        assert found.shape[1] == 4
        assert scores["accuracy"] == pytest.approx((found.argmax(1) == y)[..., 1:].mean())
    else:
        assert scores["mae"] == pytest.approx(np.nanmean(abs(found[:, 0] - y)), rel=1e-4)
