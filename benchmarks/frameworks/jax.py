"""JAX: the whole step under one `jit`, with channels last and donated weights."""

import math

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks.frameworks import MOMENTUM, RATE


class _Pass:
    """One run of the net. Given no weights and statistics, it makes them as it goes."""

    def __init__(self, weights=None, statistics=None):
        self.weights, self.statistics = [], []
        self._weights = None if weights is None else iter(weights)
        self._statistics = None if statistics is None else iter(statistics)
        self._random = np.random.default_rng(0)

    def weight(self, *shape, fill=None):
        if self._weights is not None:
            return next(self._weights)
        bound = 1 / math.sqrt(math.prod(shape[:-1]))
        values = (
            self._random.uniform(-bound, bound, shape) if fill is None else np.full(shape, fill)
        )
        self.weights.append(jnp.asarray(values, jnp.float32))
        return self.weights[-1]

    def chain(self, net, x):
        for kind, *arguments in net:
            x = getattr(self, kind)(x, *arguments)
        return x

    def conv(self, x, out, k, s, p, d, g):
        rank = x.ndim - 2
        w = self.weight(*[k] * rank, x.shape[-1] // g, out)
        return lax.conv_general_dilated(
            x, w, [s] * rank, [(p, p)] * rank, None, [d] * rank, _axes(rank), g
        )

    def deconv(self, x, out, k, s):
        rank = x.ndim - 2
        w = self.weight(*[k] * rank, x.shape[-1], out)
        return lax.conv_transpose(x, w, [s] * rank, "VALID", dimension_numbers=_axes(rank))

    def bn(self, x):
        others = tuple(range(x.ndim - 1))
        mean, variance = x.mean(others), x.var(others)
        now = jnp.stack([mean, variance])
        old = now if self._statistics is None else next(self._statistics)
        self.statistics.append(0.9 * old + 0.1 * now)
        gain = self.weight(x.shape[-1], fill=1) * lax.rsqrt(variance + 1e-5)
        return (x - mean) * gain + self.weight(x.shape[-1], fill=0)

    def relu(self, x):
        return jax.nn.relu(x)

    def maxpool(self, x, k, s, p):
        rank = x.ndim - 2
        padding = [(0, 0), *[(p, p)] * rank, (0, 0)]
        return lax.reduce_window(
            x, -jnp.inf, lax.max, (1, *[k] * rank, 1), (1, *[s] * rank, 1), padding
        )

    def gap(self, x):
        return x.mean(tuple(range(1, x.ndim - 1)))

    def flatten(self, x):
        return x.reshape(len(x), -1)

    def dense(self, x, out):
        return x @ self.weight(x.shape[-1], out) + self.weight(out, fill=0)

    def lstm(self, x, hidden):
        # One product per step is faster than the input's taken ahead, and unrolling is slower.
        w, b = self.weight(x.shape[-1] + hidden, 4 * hidden), self.weight(4 * hidden, fill=0)

        def step(state, own):
            i, f, g, o = jnp.split(jnp.concatenate([own, state[0]], -1) @ w + b, 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zero = jnp.zeros((len(x), hidden))
        return lax.scan(step, (zero, zero), x.swapaxes(0, 1))[0][0]

    def res(self, x, body, shortcut):
        return self.chain(body, x) + self.chain(shortcut, x)

    def skip(self, x, body):
        return jnp.concatenate([x, self.chain(body, x)], -1)


def _axes(rank):
    space = "DHW"[-rank:]
    return f"N{space}C", f"{space}IO", f"N{space}C"


def prepare(task, variant):
    x = jnp.asarray(np.moveaxis(task.inputs(), 1, -1))
    first = _Pass()
    shape = first.chain(task.net, x[:1]).shape
    y = jnp.asarray(task.labels((1, shape[-1], *shape[1:-1])))

    def loss_of(weights, statistics, x, y):
        run = _Pass(weights, statistics)
        logits = jax.nn.log_softmax(run.chain(task.net, x))
        return -jnp.take_along_axis(logits, y[..., None], -1).mean(), run.statistics

    def update(state, x, y):
        weights, velocities, statistics = state
        differentiate = jax.value_and_grad(loss_of, has_aux=True)
        (loss, statistics), gradients = differentiate(weights, statistics, x, y)
        velocities = [MOMENTUM * v + g for v, g in zip(velocities, gradients, strict=True)]
        weights = [w - RATE * v for w, v in zip(weights, velocities, strict=True)]
        return loss, (weights, velocities, statistics)

    compiled = jax.jit(update, donate_argnums=0)
    state = (first.weights, [jnp.zeros_like(w) for w in first.weights], first.statistics)

    def step():
        nonlocal state
        loss, state = jax.block_until_ready(compiled(state, x, y))
        return float(loss)

    return step
