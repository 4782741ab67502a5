"""The simulated showers, and `lamella train demo`."""

import json
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from commands import logged, run

from lamella.cli import showers, sources
from lamella.core.extras import install_command


def test_the_simulation_is_seeded_balanced_and_sparse():
    data = showers.simulate(40, seed=1)
    np.testing.assert_equal(showers.simulate(40, seed=1).x, data.x)
    assert not np.array_equal(showers.simulate(40, seed=2).x, data.x)
    assert data.x.shape == (40, 1, *showers.GRID)
    assert np.bincount(data.y).tolist() == [10] * len(showers.CLASSES)
    assert 0.02 < (data.x > 0).mean() < 0.2


def test_the_classes_differ_as_the_particles_do():
    data = showers.simulate(800, seed=1)
    profiles = np.expm1(data.x[:, 0]).sum(axis=(2, 3))
    depths = profiles @ np.arange(showers.GRID[0]) / profiles.sum(axis=1)
    electron, photon, _, pion = (depths[data.y == label].mean() for label in range(4))
    assert electron + 0.5 < photon < pion - 0.5


def test_the_demo_says_that_it_is_simulated_and_can_run_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sources, "DEMO_TRAINING_EVENTS", 8)
    monkeypatch.setattr(sources, "DEMO_VALIDATION_EVENTS", 4)
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # As in an install with no extras.
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    out = run("train demo --epochs 1")
    assert "simulated" in out
    assert "pip install 'matplotlib>=" in out
    assert "epoch 1/1" not in run("train demo --epochs 1")
    (record,) = logged("runs/demo")
    scores = json.loads(run("evaluate runs/demo/model.lamella demo --json"))
    assert scores["loss"] == pytest.approx(record["val_loss"], rel=1e-4)


def test_an_install_command_names_the_packages_of_the_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for extra in extras.keys() - {"all"}:
        pip, install, *packages = shlex.split(install_command(extra))
        found, wanted = ({each.partition(">")[0] for each in x} for x in (packages, extras[extra]))
        assert (pip, install, found) == ("pip", "install", wanted)
