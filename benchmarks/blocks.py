"""Nets that are written by hand in each framework, with the weights and the batch that all share.

A step is AdamW at 1e-3. The loss is softmax cross-entropy, but for `pinn`. Weights of a dense layer
are (out, in), and those of a convolution (out, in, *kernel).

  pinn            Burgers' equation: the residual inside, and the error at the start and the walls
  attention       self-attention with a residual connection, and the mean over the steps
  embedding       tanh of a token's and a position's embedding, and the mean over the steps
  squeeze-excite  a pointwise convolution and SiLU, gated by channel, and a pointwise convolution
  masked-norm     three times convolution, batch norm and ReLU on padded signals, and their mean
"""

import math
from itertools import pairwise

import numpy as np

RATE, DECAY = 1e-3, 0.01
VISCOSITY = 0.01 / math.pi
PINN_LAYERS, HEADS, NORMED_LAYERS = 5, 4, 3
_CLASSES = 10


def _layer(rng, name, out, *shape):
    bound = math.sqrt(3 / math.prod(shape))
    return {
        f"{name}.weight": rng.uniform(-bound, bound, (out, *shape)),
        f"{name}.bias": rng.uniform(-0.1, 0.1, out),
    }


def _pinn(rng, batch):
    weights, edges = {}, 256
    for number, (before, after) in enumerate(pairwise([2, *[64] * (PINN_LAYERS - 1), 1])):
        weights |= _layer(rng, number, after, before)
    inside = rng.uniform((-1, 0), (1, 1), (batch, 2))
    start = np.stack([rng.uniform(-1, 1, edges), np.zeros(edges)], 1)
    walls = np.stack([rng.choice([-1.0, 1.0], edges), rng.random(edges)], 1)
    known = np.concatenate([-np.sin(np.pi * start[:, 0]), np.zeros(edges)])
    return weights, [inside, np.concatenate([start, walls]), known]


def _attention(rng, batch, steps=128, width=128):
    weights = _layer(rng, "head", _CLASSES, width)
    for name in ("query", "key", "value", "out"):
        weights |= _layer(rng, name, width, width)
    return weights, [rng.normal(size=(batch, steps, width)), rng.integers(_CLASSES, size=batch)]


def _embedding(rng, batch, steps=128, width=128, tokens=10_000):
    weights = _layer(rng, "head", _CLASSES, width)
    weights["tokens"] = rng.normal(size=(tokens, width))
    weights["positions"] = rng.normal(size=(steps, width))
    return weights, [rng.integers(tokens, size=(batch, steps)), rng.integers(_CLASSES, size=batch)]


def _squeeze_excite(rng, batch, side=28, narrow=24, wide=144, squeezed=8):
    weights = _layer(rng, "expand", wide, narrow, 1, 1) | _layer(rng, "project", narrow, wide, 1, 1)
    weights |= _layer(rng, "squeeze", squeezed, wide) | _layer(rng, "excite", wide, squeezed)
    weights |= _layer(rng, "head", _CLASSES, narrow)
    x = rng.normal(size=(batch, narrow, side, side))
    return weights, [x, rng.integers(_CLASSES, size=batch)]


def _masked_norm(rng, batch, steps=128, features=16, width=64):
    weights = _layer(rng, "head", _CLASSES, width)
    for number in range(NORMED_LAYERS):
        shape = (width if number else features, 3)
        weights[f"{number}.kernel"] = _layer(rng, number, width, *shape)[f"{number}.weight"]
        weights[f"{number}.scale"], weights[f"{number}.shift"] = np.ones(width), np.zeros(width)
    mask = np.arange(steps) < rng.integers(steps // 5, steps + 1, (batch, 1))
    x = rng.normal(size=(batch, features, steps)) * mask[:, None]
    return weights, [x, mask, rng.integers(_CLASSES, size=batch)]


#: name: (batch, what makes the weights and the batch).
BLOCKS = {
    "pinn": (8192, _pinn),
    "attention": (32, _attention),
    "embedding": (256, _embedding),
    "squeeze-excite": (32, _squeeze_excite),
    "masked-norm": (128, _masked_norm),
}


def weights_and_batch(task):
    """A dict of arrays, and a list of them that ends in the targets."""
    weights, batch = BLOCKS[task.name][1](np.random.default_rng(0), task.batch)
    return {name: _single(values) for name, values in weights.items()}, [*map(_single, batch)]


def _single(values):
    return values.astype(np.float32) if values.dtype.kind == "f" else values
