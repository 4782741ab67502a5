"""The examples that need PyTorch run."""

import warnings

import datafiles
import manual
import numpy as np
import torch
from support import assert_close, normal


def test_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = {"pt": np.exp(normal(40)), "eta": normal(40, seed=1)}
    datafiles.parquet(tmp_path / "events.parquet", numbers | {"signal": np.arange(40) % 2})
    datafiles.parquet(tmp_path / "new.parquet", numbers)
    x, y = normal(8, 1, 28, 28), np.arange(8)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Dynamo's own.
        manual.run_page("README.md", model=torch.nn.Linear(2, 2), x=x, y=y, xv=x, yv=y)


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, x = torch.nn.Conv2d(1, 2, 3), torch.from_numpy(normal(3, 1, 8, 8))
    with warnings.catch_warnings(action="ignore"):  # The exporter's own.
        names = manual.run_page("docs/coming-from/pytorch.md", torch=torch, net=net, example=x[:1])
    assert_close(names["model"].predict(x.numpy()), net(x).detach().numpy())


def test_the_page_on_converting_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run_page("docs/from-torch.md")


def test_the_page_on_loaders_runs():
    torch.manual_seed(0)
    manual.run_page("docs/loaders.md")
