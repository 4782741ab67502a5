"""A Wasserstein GAN with a gradient penalty learns to draw points from eight peaks on a circle.

The penalty is on the critic's gradient, so training the critic differentiates that gradient.
"""

import argparse

import numpy as np

import lamella as lm
from lamella import nn, ops

NOISE, BATCH, PENALTY = 4, 128, 0.1
#: Before each step of the generator, the critic takes several.
STEPS, CRITIC_STEPS = 3000, 3
ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False)
PEAKS, SPREAD = 2 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1), 0.15


def real_points(count, rng):
    return rng.normal(PEAKS[rng.integers(len(PEAKS), size=count)], SPREAD).astype("float32")


def network(inputs, outputs):
    hidden = [
        layer for _ in range(3) for layer in (nn.Dense(64, init="he_normal"), nn.LeakyReLU(0.2))
    ]
    return nn.Sequential(nn.Input(inputs), *hidden, nn.Dense(outputs))


def gradient_penalty(critic, real, fake):
    """Holds the critic's slope near 1, on the lines from real points to generated ones."""
    between = lm.Variable(real + ops.uniform((len(real), 1)) * (fake - real), requires_grad=True)
    slope = lm.grad(critic(between).sum(), between, create_graph=True)
    return ((np.linalg.norm(slope, axis=1) - 1) ** 2).mean()


def update(model, optimizer, loss):
    """One step for one of the two players. The other's weights get no gradient."""
    weights = model.parameters()
    loss.backward(wrt=weights)
    optimizer.step(weights)
    optimizer.zero_grad(weights)


def scores(points, real):
    """The Wasserstein distance along 16 directions, and the share of the points at each peak."""
    angles = np.linspace(0, np.pi, 16, endpoint=False)
    ours, theirs = (np.sort(each @ [np.cos(angles), np.sin(angles)], 0) for each in (points, real))
    at_peaks = np.linalg.norm(points[:, None] - PEAKS, axis=2) < 3 * SPREAD
    return np.abs(ours - theirs).mean(), at_peaks.mean(0)


def report(label, distance, shares):
    print(
        f"{label}: distance {distance:.3f}, {shares.sum():.0%} of the points at a peak, "
        f"and {shares.min():.1%} at the weakest"
    )


def train(steps):
    """Returns the `scores` of the generator."""
    lm.seed(0)
    rng = np.random.default_rng(0)
    generator, critic = network(NOISE, 2), network(2, 1)
    for_generator, for_critic = (
        lm.optim.Adam(lm.optim.schedules.Cosine(2e-3, count), betas=(0.5, 0.9))
        for count in (steps, steps * CRITIC_STEPS)
    )

    @lm.compile(static=True)
    def critic_step(real):
        fake = generator(ops.normal((BATCH, NOISE))).detach()
        gap = critic(real).mean() - critic(fake).mean()
        update(critic, for_critic, PENALTY * gradient_penalty(critic, real, fake) - gap)

    @lm.compile(static=True)
    def generator_step():
        fake = generator(ops.normal((BATCH, NOISE)))
        update(generator, for_generator, -critic(fake).mean())

    noise, held_out = rng.normal(size=(4000, NOISE)), real_points(4000, rng)
    report("data", *scores(real_points(4000, rng), held_out))
    report("before", *scores(generator.predict(noise), held_out))
    for _ in range(steps):
        for _ in range(CRITIC_STEPS):
            critic_step(real_points(BATCH, rng))
        generator_step()
    found = scores(generator.predict(noise), held_out)
    report("after", *found)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    train(10 if parser.parse_args().short else STEPS)


if __name__ == "__main__":
    main()
