"""The `pinn` of `blocks` under one `jit`, with its derivatives in "reverse" or "forward" mode."""

import jax
from jax import numpy as jnp

from benchmarks import blocks


def _solution(w, x):
    for number in range(blocks.PINN_LAYERS):
        x = (jnp.tanh(x) if number else x) @ w[f"{number}.weight"].T + w[f"{number}.bias"]
    return x[:, 0]


def _in_reverse_mode(w, points):
    """u, u_t, u_x and u_xx."""

    def with_slopes(points):
        u, pull_back = jax.vjp(lambda x: _solution(w, x), points)
        (first,) = pull_back(jnp.ones_like(u))
        return first[:, 0].sum(), (u, first)

    second, (u, first) = jax.grad(with_slopes, has_aux=True)(points)
    return u, first[:, 1], first[:, 0], second[:, 0]


def _in_forward_mode(w, points):
    along_x, along_t = (jnp.broadcast_to(row, points.shape) for row in jnp.eye(2))

    def with_slope(points, direction=along_x):
        return jax.jvp(lambda x: _solution(w, x), (points,), (direction,))

    (u, u_x), (_, u_xx) = jax.jvp(with_slope, (points,), (along_x,))
    return u, with_slope(points, along_t)[1], u_x, u_xx


def prepare(task, variant):
    weights, batch = jax.tree.map(jnp.asarray, blocks.weights_and_batch(task))
    derivatives = {"reverse": _in_reverse_mode, "forward": _in_forward_mode}[variant]

    def loss_of(w, inside, edge, known):
        u, u_t, u_x, u_xx = derivatives(w, inside)
        residual = u_t + u * u_x - blocks.VISCOSITY * u_xx
        return (residual**2).mean() + ((_solution(w, edge) - known) ** 2).mean()

    def update(state, batch):
        weights, means, squares, count = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)

        def adamw(w, m, v):
            direction = m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
            return w - blocks.RATE * (blocks.DECAY * w + direction)

        return loss, (jax.tree.map(adamw, weights, means, squares), means, squares, count + 1)

    compiled = jax.jit(update, donate_argnums=0)
    means, squares = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    state = (weights, means, squares, jnp.ones(()))

    def step():
        nonlocal state
        loss, state = jax.block_until_ready(compiled(state, batch))
        return float(loss)

    return step
