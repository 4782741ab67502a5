"""Tiles of nets from PyTorch and ONNX, against the whole sample in PyTorch and against MONAI."""

import numpy as np
import pytest
import torch
from pytorch.converted import Of
from support import assert_close, normal
from torch import nn
from torch.nn import functional

import lamella as lm
from lamella.core.errors import ShapeError

nets = pytest.importorskip("monai.networks.nets")
inferers = pytest.importorskip("monai.inferers")


def whole(module, x):
    with torch.no_grad():
        return module.eval()(torch.from_numpy(x)).numpy()


def unet():
    torch.manual_seed(0)
    return nets.UNet(2, 2, 3, (4, 8, 8), (2, 2), norm="batch").eval()


def padded_and_cropped(module, x):
    padded = np.pad(x, [(0, 0), (0, 0), *((0, -n % 4) for n in x.shape[2:])])
    return whole(module, padded)[..., : x.shape[2], : x.shape[3]]


def test_a_local_unet_gives_pytorchs_answer_at_any_size(tmp_path):
    module, x = unet(), normal(1, 2, 61, 39)
    model, expected = (
        lm.from_torch(module, torch.zeros(2, 2, 16, 16)),
        padded_and_cropped(module, x),
    )
    assert_close(model.predict(x), expected)
    assert_close(model.predict(x, tile=16), expected)
    free = {"x": {0: "batch", 2: "height", 3: "width"}}
    with pytest.warns(DeprecationWarning):
        options = {"input_names": ["x"], "dynamic_axes": free, "dynamo": False}
        torch.onnx.export(module, torch.zeros(1, 2, 16, 16), tmp_path / "net.onnx", **options)
    assert_close(lm.load(tmp_path / "net.onnx").predict(x, tile=16), expected)


def test_blending_gives_monais_answer():
    module = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.InstanceNorm2d(3))
    x = normal(2, 2, 61, 38)
    with torch.no_grad():
        expected = inferers.sliding_window_inference(
            torch.from_numpy(x), (24, 16), 4, module, mode="gaussian"
        )
    model = lm.from_torch(module, torch.zeros(2, 2, 24, 16))
    assert_close(model.predict(x, tile=(24, 16)), expected.numpy())


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 8, 3, padding=1, padding_mode="reflect")
        self.norm, self.linear = nn.LayerNorm(8), nn.Linear(8, 8)
        self.last = nn.Conv2d(2, 2, 3, padding=2, dilation=2, padding_mode="circular")

    def forward(self, x):
        y = self.first(functional.avg_pool2d(x, 2)).permute(0, 2, 3, 1)
        y = functional.gelu(self.linear(self.norm(y))).permute(0, 3, 1, 2)
        y = self.last(functional.pixel_shuffle(y, 2)) * torch.ones_like(x)
        return functional.interpolate(y, scale_factor=2, mode="bicubic")


def test_tiles_follow_pytorchs_ops():
    module, x = Mixed(), normal(1, 2, 44, 30)
    model = lm.from_torch(module, torch.zeros(2, 2, 16, 12))
    assert_close(model.predict(x, tile=10), whole(module, x))


def test_a_module_that_has_its_own_way_with_odd_sizes_is_not_padded_in_silence(caplog):
    def function(_, x):
        y = functional.interpolate(functional.max_pool1d(x, 2), scale_factor=2)
        return x + (y if y.shape == x.shape else functional.pad(y, (1, 0)))

    model = lm.from_torch(Of(function), torch.zeros(2, 2, 8, dtype=torch.float64))
    with pytest.raises(ShapeError, match=r"call from_torch with an example.*\nWith tile=, pre"):
        model.predict(normal(1, 2, 9))
    assert model.predict(normal(1, 2, 9), tile=4).shape == (1, 2, 9)
    assert "samples of size (9,) are padded to (10,)" in caplog.text
