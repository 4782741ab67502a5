"""Weights in timm's names give the logits of a plain PyTorch ResNet."""

import runpy
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import assert_close, assert_equal, normal
from torch import nn

import lamella as lm
from lamella import models

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "fine_tune.py")


class Block(nn.Module):
    def __init__(self, inputs, channels, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, channels, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
        projection = nn.Conv2d(inputs, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential(*projection) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


@pytest.fixture(scope="module")
def weights():
    pytest.importorskip("huggingface_hub")
    try:
        return runpy.run_path(EXAMPLE)["download"]()
    except Exception as error:  # The client's errors have no common base.
        pytest.skip(f"timm/resnet18.a1_in1k cannot be downloaded: {error}")


def test_the_logits_are_pytorchs(weights):
    theirs, ours, x = ResNet18().double().eval(), models.resnet(18), normal(2, 3, 224, 224)
    theirs.load_state_dict(safetensors.torch.load_file(weights))
    models.load_weights(ours, weights, models.resnet_names)
    with torch.no_grad():
        assert_close(ours.predict(x), theirs(torch.tensor(x).double()).numpy())


def test_the_example_fine_tunes(weights, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "--short", "--weights", weights])
    runpy.run_path(EXAMPLE, run_name="__main__")
    before, *_, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert after > before


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_files(dtype, tmp_path):
    tensors = {"weight": torch.tensor(normal(3, 5)).to(dtype), "bias": torch.tensor(-0.7).to(dtype)}
    safetensors.torch.save_file(tensors, tmp_path / "weights")
    layer = lm.nn.Affine(normal(3, 5, seed=1))
    layer(lm.nn.Input((3, 5)))
    models.load_weights(layer, tmp_path / "weights")
    for name, values in layer.state().items():
        assert_equal(values, tensors[name].float().numpy())
