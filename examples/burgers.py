"""A physics-informed net solves Burgers' equation, from the equation alone.

u_t + u u_x = nu u_xx on -1 <= x <= 1 and 0 <= t <= 1, with u(x, 0) = -sin(pi x) and u = 0 at both
walls. A shock forms at x = 0. The net is judged against the exact solution, which it never sees.
"""

import argparse

import numpy as np

import lamella as lm
from lamella import nn, ops

VISCOSITY, STEPS, POINTS, WIDTH = 0.01 / np.pi, 4000, 256, 32
#: The net sees x times this, which makes a steep shock easier to learn.
STRETCH = 4


def exact(x, t):
    """By the Cole-Hopf transformation, for an array x and one time after 0."""
    y = x[:, None] - np.sqrt(4 * VISCOSITY * t) * np.linspace(-12, 12, 801)
    exponent = -np.cos(np.pi * y) / (2 * np.pi) - (x[:, None] - y) ** 2 / (4 * t)
    weights = np.exp((exponent - exponent.max(1, keepdims=True)) / VISCOSITY)
    return -np.average(np.sin(np.pi * y), 1, weights)


def solution(net, points):
    """Whatever the net gives, this is right at the start and at the walls, and is odd in x."""
    x, t = points[:, 0], points[:, 1]
    right, left = (net(np.stack([sign * STRETCH * x, t], 1))[:, 0] for sign in (1, -1))
    return t * (1 - x * x) * (right - left) - ops.sin(np.pi * x)


def residual(net, points):
    """By how much the equation is missed at each (x, t)."""
    points = lm.Variable(points, requires_grad=True)
    u = solution(net, points)
    slopes = lm.grad(u.sum(), points, create_graph=True)
    u_x, u_t = slopes[:, 0], slopes[:, 1]
    u_xx = lm.grad(u_x.sum(), points, create_graph=True)[:, 0]
    return u_t + u * u_x - VISCOSITY * u_xx


def drawn(rng):
    """New points for each step, on one side of the shock and closer together near it."""
    even, t = rng.random((2, POINTS))
    return np.stack([(even + even**3) / 2, t], 1).astype("float32")


def relative_error(net):
    x, times = np.linspace(-1, 1, 256), np.linspace(0.05, 1, 20)
    known = np.concatenate([exact(x, t) for t in times])
    points = np.stack(np.meshgrid(x, times), -1).reshape(-1, 2).astype("float32")
    found = solution(net, points).numpy()
    return np.linalg.norm(found - known) / np.linalg.norm(known)


def train(steps):
    """Returns the relative L2 error over the whole domain."""
    lm.seed(0)
    rng = np.random.default_rng(0)
    hidden = [layer for _ in range(4) for layer in (nn.Dense(WIDTH), nn.Tanh())]
    net = nn.Sequential(nn.Input(2), *hidden, nn.Dense(1))
    weights = net.parameters()
    optimizer = lm.optim.Adam(
        lm.optim.schedules.Cosine(1e-2, steps), betas=(0.9, 0.99), clip_norm=1
    )

    @lm.compile(static=True)  # It makes the same calls at every step.
    def step(points):
        loss = (residual(net, points) ** 2).mean()
        loss.backward(wrt=weights)
        optimizer.step(weights)
        optimizer.zero_grad(weights)
        return loss

    print(f"before: error {relative_error(net):.2%}")
    for number in range(1, steps + 1):
        loss = step(drawn(rng))
        if number % (steps // 5) == 0:
            print(f"step {number}: squared residual {loss:.2e}, error {relative_error(net):.2%}")
    return relative_error(net)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="train for a moment only")
    train(20 if parser.parse_args().short else STEPS)


if __name__ == "__main__":
    main()
