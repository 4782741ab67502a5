"""No part of a usual training step falls back to NumPy."""

from pathlib import Path

import numpy as np
import pytest
from support import normal

import lamella as lm
from lamella import nn

BATCH, TIME = 6, 12
MASK = np.random.default_rng(0).random((BATCH, TIME)) < 0.8
CELLS = {
    "lstm": lambda: [nn.LSTM(8)],
    "gru": lambda: [nn.GRU(8), nn.Dropout(0.1), nn.LayerNorm(), nn.Softmax(2), nn.RNN(8)],
    "both ways": lambda: [nn.Bidirectional(nn.LSTM(8))],
    "convolutions": lambda: [
        *(nn.Conv(8, 3, padding="same", stride=2), nn.BatchNorm(), nn.ReLU()),
        *(nn.MaxPool(2, ceil_mode=True), nn.ConvTranspose(8, 4, stride=4), nn.GroupNorm(2)),
        *(nn.Pad(((1, 2),), "replicate"), nn.Upsample(2), nn.Crop(3)),
        *(nn.Conv(8, 3, padding=1, padding_mode="reflect"), nn.AvgPool(3, stride=1, padding=1)),
    ],
}
HEADS = {
    "last": nn.LastStep,
    "mean": nn.GlobalAvgPool,
    "max": nn.GlobalMaxPool,
    "each": nn.Identity,
}
LOSSES = ("cross_entropy", "soft_cross_entropy", "binary_cross_entropy", "mse", "huber", "dice")


def assert_native(trainer, x, y, **given):
    profile = trainer.profile(x, y, seconds=0, **given)
    assert "numpy" not in str(profile), str(profile)


def masked_step(cell, head, loss):
    first = nn.Input((4, TIME), kind="sequence")
    model = nn.Sequential(first, *CELLS[cell](), HEADS[head](), nn.Dense(3))
    shape = (BATCH, *model.graph.outputs[0].shape)
    labelled = loss in ("cross_entropy", "dice")
    y = np.ones(shape[::2], int) if labelled else np.full(shape, 1 / 3, np.float32)
    trainer = lm.Trainer(model, loss, lm.optim.Adam(1e-3))
    assert_native(trainer, normal(BATCH, 4, TIME), y, mask=MASK, weights=np.arange(BATCH) + 0.5)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("cell", CELLS)
def test_a_masked_net(cell, head):
    masked_step(cell, head, "cross_entropy")


@pytest.mark.parametrize("loss", LOSSES)
def test_a_masked_loss_on_each_step(loss):
    masked_step("lstm", "each", loss)


@pytest.mark.parametrize("kind", [nn.Standardize, nn.Decorrelate, nn.Gaussianize])
def test_a_transform_of_the_inputs(kind):
    x = normal(40, 5)
    model = nn.Sequential(nn.Input(5), kind().fit(x), nn.Dense(5))
    assert_native(lm.Trainer(model, "mse"), x, x)


def test_an_assignment():
    average, weight = lm.Variable(shape=(3, 3)), lm.Variable(normal(3, 3))
    step = lm.compile(lambda: average.assign(weight.T))
    step()
    assert (average.numpy() == weight.numpy().T).all()
    assert "numpy" not in step.explain()


def test_the_nets_of_the_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.frameworks.lamella import build
    from benchmarks.workloads import WORKLOADS

    for _, shape, net in WORKLOADS.values():
        shape = (shape[0], *(min(extent, 32) for extent in shape[1:]))
        model = build(shape, net)
        y = np.zeros((2, *model.graph.outputs[0].shape[1:]), int)
        trainer = lm.Trainer(model, "cross_entropy", lm.optim.SGD(0.01, momentum=0.9))
        assert_native(trainer, normal(2, *shape), y)
