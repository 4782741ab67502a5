"""A CNN reads each frame of a film, and an LSTM tells which way a spot moves.

The films differ in length. They are padded with NaN, which the mask keeps out of everything.
"""

import argparse

import numpy as np

import lamella as lm
from lamella import nn

SIZE, LONGEST = 12, 8
DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])


def films(count, rng):
    labels = rng.integers(len(DIRECTIONS), size=count)
    # Each path is centred on a random place, so that one frame tells little.
    lengths = rng.integers(3, LONGEST + 1, count)
    times = np.arange(LONGEST) - (lengths[:, None] - 1) / 2
    paths = rng.uniform(4, SIZE - 5, (count, 1, 2)) + times[..., None] * DIRECTIONS[labels, None]
    cells = np.moveaxis(np.indices((SIZE, SIZE)), 0, -1)
    frames = np.exp(-((cells - paths[:, :, None, None]) ** 2).sum(-1) / 2)
    frames += rng.normal(0, 0.1, frames.shape)
    mask = np.arange(LONGEST) < lengths[:, None]
    frames[~mask] = np.nan
    return frames[:, None], labels, mask


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    epochs = 3 if parser.parse_args().short else 10

    lm.seed(0)
    model = nn.Sequential(
        nn.Input((1, None, SIZE, SIZE), kind="sequence"),  # channels, time, height, width
        nn.Conv(8, 3, padding="same", bias=False),  # Image layers act on each frame.
        nn.BatchNorm(),
        nn.ReLU(),
        nn.MaxPool(2),
        nn.LSTM(32),
        nn.LastStep(),
        nn.Dense(len(DIRECTIONS)),
    )
    print(model.summary())

    rng = np.random.default_rng(0)
    (x, y, mask), (test_x, test_y, test_mask) = films(640, rng), films(200, rng)
    trainer = lm.Trainer(model, "cross_entropy", lm.optim.Adam(5e-3))
    print(f"accuracy before: {trainer.evaluate(test_x, test_y, mask=test_mask)['accuracy']:.2f}")
    trainer.fit(x, y, mask=mask, epochs=epochs, batch_size=32)
    print(f"accuracy after: {trainer.evaluate(test_x, test_y, mask=test_mask)['accuracy']:.2f}")


if __name__ == "__main__":
    main()
