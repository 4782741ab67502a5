"""A 3-D U-Net finds balls and tracks in noisy volumes, voxel by voxel."""

import argparse

import numpy as np

import lamella as lm
from lamella import models

SIZE, CLASSES = 16, ("background", "ball", "track")


def volumes(count, rng):
    """Both objects are equally bright, so only their shape tells them apart."""
    cells = np.moveaxis(np.indices((SIZE,) * 3), 0, -1)
    labels = np.zeros((count, SIZE, SIZE, SIZE), int)
    for label in labels:
        centre, point = rng.uniform(4, SIZE - 4, (2, 3))
        direction = rng.normal(size=3)
        across = np.cross(cells - point, direction / np.linalg.norm(direction))
        label[np.linalg.norm(across, axis=-1) < 1.3] = 2
        label[np.linalg.norm(cells - centre, axis=-1) < 3.5] = 1
    return (labels[:, None] > 0) + rng.normal(0, 0.3, labels[:, None].shape), labels


def report(when, model, x, labels):
    found = model.predict(x).argmax(1)
    overlaps = [
        f"{name} {((found == k) & (labels == k)).sum() / ((found == k) | (labels == k)).sum():.2f}"
        for k, name in enumerate(CLASSES)
    ]
    print(f"intersection over union {when}: {', '.join(overlaps)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    epochs = 2 if parser.parse_args().short else 10

    lm.seed(0)
    rng = np.random.default_rng(0)
    train, test = volumes(48, rng), volumes(8, rng)
    model = models.unet((1, SIZE, SIZE, SIZE), len(CLASSES), width=8, depth=2)
    trainer = lm.Trainer(model, loss="cross_entropy", optimizer=lm.optim.Adam(1e-2))

    report("before", model, *test)
    trainer.fit(*train, epochs=epochs, batch_size=4)
    report("after", model, *test)


if __name__ == "__main__":
    main()
