"""The examples of "Coming from PyTorch" run."""

import warnings

import manual
import torch
from support import assert_close, normal


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, x = torch.nn.Conv2d(1, 2, 3), torch.from_numpy(normal(3, 1, 8, 8))
    with warnings.catch_warnings(action="ignore"):  # The exporter's own.
        names = manual.run_page("docs/coming-from/pytorch.md", torch=torch, net=net, example=x[:1])
    assert_close(names["model"].predict(x.numpy()), net(x).detach().numpy())


def test_the_page_on_converting_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run_page("docs/from-torch.md")
