"""The net that a flat table gets with no config."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from commands import run, table

import lamella as lm


@pytest.fixture(autouse=True)
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def write(name, x, **others):
    lm.data.write(name, {f"v{index}": column for index, column in enumerate(x.T)} | others)


def test_it_finds_thresholds_among_noise_and_its_scores_are_probabilities(rng):
    x = rng.standard_cauchy(size=(3500, 16))
    x[:, 2] = rng.integers(10, size=len(x))
    truth = 0.05 + 0.6 * (abs(x[:, 0] - 1) < 1) + 0.3 * (x[:, 2] % 3 == 0)
    write("t.csv", x[:2500], y=1 * (rng.random(2500) < truth[:2500]))
    write("new.csv", x[2500:])
    run("train t.csv --no-report --out run")
    assert np.abs(table(run("predict run new.csv"))[:, 1] - truth[2500:]).mean() < 0.06


def test_an_optimizer_of_ones_own_gets_plain_layers(rng):
    write("t.csv", rng.normal(size=(300, 2)), y=rng.normal(size=300))
    Path("c.toml").write_text('[data]\npath = "t.csv"\nmissing = true\n[optimizer]\nlr = 0.01')
    run("train c.toml --epochs 1 --no-report --out run")
    layers = tomllib.loads(Path("run/config.toml").read_text())["model"]["layers"]
    assert [layer["type"] for layer in layers[:3]] == ["Impute", "Standardize", "Dense"]
    Path("new.csv").write_text("v0,v1\n1,\n")
    assert np.isfinite(table(run("predict run new.csv"))).all()
