"""A small run on augmented patches. As a program, it kills itself after so many updates."""

import itertools
import os
import signal
import sys

import numpy as np

import lamella as lm
from lamella import nn


def patches():
    random = np.random.default_rng(0)
    labels = [(random.random((6 + n, 12, 10 + n)) > 0.8).astype("uint8") for n in range(4)]
    images = [label + random.normal(0, 0.2, label.shape) for label in labels]
    return lm.data.Patches(images, labels, size=8, count=26)


def fit(out, data=None, **options):
    lm.seed(0)
    layers = nn.Conv(4, 3, padding="same"), nn.BatchNorm(), nn.ReLU(), nn.Conv(2, 1)
    model = nn.Sequential(nn.Input((1, None, None, None)), *layers)
    return lm.Trainer(model, "dice_cross_entropy", lm.optim.Adam(0.02)).fit(
        data or patches().augmented(chance=0.5),
        epochs=3,
        batch_size=3,
        validation=0.25,
        out=out,
        checkpoint_steps=1,
        **options,
    )


if __name__ == "__main__":
    updates = itertools.count(1)
    lm.set_threads(1)
    fit(
        sys.argv[1],
        on_step=lambda *_: (
            next(updates) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
        ),
    )
