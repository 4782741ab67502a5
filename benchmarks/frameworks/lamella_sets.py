"""The nets for sets of modern_workloads.py, built from Lamella's layers and run by its Trainer.

They have the same widths, depths and batches. Each step takes the next of many batches, whose
masks are drawn as those of the PyTorch nets are.
"""

import itertools
import time

import numpy as np

import lamella as lm
from lamella import nn

FEATURES, CLASSES = 17, 10
_BATCHES = 32


def _set(features, name):
    return nn.Input((features, None), kind="sequence", name=name)


def _mlp(x, *widths, activation=nn.ReLU):
    for width in widths:
        x = activation()(nn.Dense(width)(x))
    return x


def deepsets():
    x = _set(FEATURES, "x")
    total = nn.GlobalSumPool()(_mlp(x, 128, 128, 128))
    return nn.Model(x, nn.Dense(CLASSES)(_mlp(total, 128, 128, 128)))


def edgeconv():
    x, points = _set(FEATURES, "x"), _set(2, "points")
    h = nn.EdgeConv([32] * 3, 16)(x, points)
    for width in (64, 128):
        h = nn.EdgeConv([width] * 3, 16)(h)
    return nn.Model([x, points], nn.Dense(CLASSES)(_mlp(nn.GlobalAvgPool()(h), 256)))


def part():
    x, vectors = _set(FEATURES, "x"), _set(3, "vectors")
    bias = nn.PairBias(8, hidden=(32, 32))(vectors)
    h = _mlp(nn.LayerNorm()(x), 128, 512, 128, activation=nn.GELU)
    for _ in range(4):
        h = nn.TransformerBlock(8)(h, bias)
    h = nn.AttentionPool(8)(nn.LayerNorm()(h))
    h = nn.Add()(h, nn.Dense(128)(_mlp(nn.LayerNorm()(h), 512, activation=nn.GELU)))
    return nn.Model([x, vectors], nn.Dense(CLASSES)(nn.LayerNorm()(h)))


#: The net, the batch size, the slots of a jet, and the fewest that it fills.
NETS = {
    "deepsets": (deepsets, 128, 128, 25),
    "edgeconv": (edgeconv, 16, 64, 17),
    "part": (part, 16, 64, 12),
}


def training(name):
    """A Trainer, and batches of (x, y, mask) for it."""
    make, size, slots, least = NETS[name]
    lm.seed(0)
    model, random = make(), np.random.default_rng(0)
    x = {
        item.name: random.standard_normal((size, item.shape[0], slots), np.float32)
        for item in model.graph.inputs
    }
    if "vectors" in x:
        x["vectors"] = np.concatenate([np.exp(x["vectors"][:, :1]), 0.3 * x["vectors"][:, 1:]], 1)
    masks = np.arange(slots) < random.integers(least, slots + 1, (_BATCHES, size, 1))
    y = random.integers(CLASSES, size=size)
    trainer = lm.Trainer(model, "cross_entropy", lm.optim.AdamW(1e-3))
    return trainer, [(x, y, mask) for mask in masks]


def prepare(task, variant):
    lm.set_threads(task.threads)
    trainer, batches = training(task.name)
    # Batches with more or fewer particles have plans of their own. The peers compile ahead too.
    planning, plans = 0.0, trainer.stepper.planner.plans
    for x, y, mask in batches:
        before, start = len(plans), time.perf_counter()
        trainer.step(x, y, mask=mask)
        planning += (time.perf_counter() - start) * (len(plans) > before)
    coming = itertools.cycle(batches)

    def step():
        x, y, mask = next(coming)
        return trainer.step(x, y, mask=mask)

    step.planning = planning
    return step
