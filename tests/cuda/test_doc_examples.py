"""The examples of the manual's page on CUDA run."""

import importlib
from pathlib import Path

import manual
import numpy as np
from support import assert_close, normal

import lamella as lm
from lamella import nn
from lamella.backends import cuda


def test_the_page_runs(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = normal(8, 3)
    np.savez("events.npz", x=x, y=np.arange(8) % 2)
    layers = 'layers = [{ type = "Dense", features = 2 }]'
    Path("net.toml").write_text(f'[data]\npath = "events.npz"\n[model]\n{layers}')
    model = nn.Sequential(nn.Input(3), nn.Dense(4), nn.Dense(2, name="head"))
    batch = cuda.allocate(x.shape, x.dtype)
    cuda.upload(batch, x)
    given = {"cupy": importlib.import_module("cupy"), "model": model, "x": x}

    names = manual.run_page("docs/cuda.md", batch_on_gpu=batch, **given)
    assert [layer.device for layer in model.layers] == ["cpu", "cuda"]
    assert_close(lm.Variable(names["y"]), model.predict(x, raw=True, device="cpu"))
