"""The examples run, and learn. The one that downloads a model is run in tests/pytorch."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize("name", sorted({p.stem for p in EXAMPLES.glob("*.py")} - {"fine_tune"}))
def test_the_short_mode(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--short"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert any(map(str.isdigit, printed))
    assert "nan" not in printed.lower().split()


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_exact_solution_solves_burgers_equation():
    burgers, x, t, h = example("burgers"), np.linspace(-1, 1, 2001), 0.6, 1e-5
    u, later, earlier = (burgers["exact"](x, time) for time in (t, t + h, t - h))
    right, left = (burgers["exact"](x + shift, t) for shift in (h, -h))
    steepening = u * (right - left) / (2 * h)
    diffusion = burgers["VISCOSITY"] * (right - 2 * u + left) / h**2
    assert abs((later - earlier) / (2 * h) + steepening - diffusion).max() < 1e-3
    assert abs(steepening).max() > 40
    np.testing.assert_allclose(burgers["exact"](x, 1e-6), -np.sin(np.pi * x), atol=1e-4)


def test_a_physics_informed_net_finds_the_exact_solution():
    burgers = example("burgers")
    assert burgers["train"](burgers["STEPS"]) < 0.02  # It begins at 0.6.


def test_a_wasserstein_gan_finds_every_peak():
    wgan = example("wgan_gp")
    distance, shares = wgan["train"](wgan["STEPS"])
    assert distance < 0.1  # It begins at 0.9, and two samples of the data are 0.02 apart.
    assert shares.sum() > 0.7  # Points all round the circle would have 0.57.
    assert shares.min() > 0.06


def test_a_variational_autoencoder_removes_noise_and_makes_new_pulses():
    vae = example("vae")
    denoised, generated, variety = vae["train"](vae["EPOCHS"])
    assert denoised < 0.04  # The noise is 0.1, and the mean pulse would have 0.2.
    assert generated < 0.025
    assert 0.8 < variety < 1.2
