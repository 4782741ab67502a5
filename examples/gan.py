"""A small GAN in a loop of its own learns to draw points on a ring."""

import argparse

import numpy as np

import lamella as lm
from lamella import nn, ops

NOISE, BATCH, RADIUS = 4, 128, 2.0


def ring(count, rng):
    angle, radius = rng.uniform(0, 2 * np.pi, count), rng.normal(RADIUS, 0.1, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype("float32")


def network(inputs, outputs):
    hidden = [
        layer for _ in range(2) for layer in (nn.Dense(64, init="he_normal"), nn.LeakyReLU(0.2))
    ]
    return nn.Sequential(nn.Input(inputs), *hidden, nn.Dense(outputs))


def update(model, optimizer, loss):
    """One step for one of the two players. The other's weights get no gradient."""
    with loss:
        loss.backward(wrt=model.parameters())
    optimizer.step(model.parameters())
    optimizer.zero_grad(model.parameters())


def report(label, points):
    radius = np.linalg.norm(points, axis=1)
    near = np.abs(radius - RADIUS) < 0.3
    sectors, _ = np.histogram(np.arctan2(*points[near].T), 12, (-np.pi, np.pi))
    print(
        f"{label}: radius {radius.mean():.2f} +- {radius.std():.2f}, "
        f"{near.mean():.0%} on the ring, "
        f"{(sectors > len(points) / 48).sum()} of 12 sectors covered"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    steps = 50 if parser.parse_args().short else 600

    lm.seed(0)
    rng = np.random.default_rng(0)
    generator, critic = network(NOISE, 2), network(2, 1)
    for_generator, for_critic = (lm.optim.Adam(lr, betas=(0.5, 0.99)) for lr in (1e-3, 4e-3))
    probe = rng.normal(size=(2000, NOISE))

    report("data", ring(2000, rng))
    report("before", generator.predict(probe))
    for _ in range(steps):
        fake = generator(rng.normal(size=(BATCH, NOISE)), training=True)
        # softplus(-logit) is the cross entropy of "real", and softplus(logit) that of "fake".
        mistakes = ops.softplus(-critic(ring(BATCH, rng))) + ops.softplus(critic(fake))
        update(critic, for_critic, mistakes.mean())
        update(generator, for_generator, ops.softplus(-critic(fake)).mean())
    report("after", generator.predict(probe))


if __name__ == "__main__":
    main()
