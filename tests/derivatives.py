"""A quick check of higher derivatives, and a layer whose training needs them."""

import numpy as np
from support import normal

import lamella as lm
from lamella import nn, ops
from lamella.autograd.tree import leaves as flat


class Force(nn.Layer):
    """Minus the gradient of a learnt energy."""

    def __init__(self, *layers):
        super().__init__()
        self.energy = nn.Sequential(*layers)

    def forward(self, x):
        x = x if x.requires_grad else lm.Variable(x, requires_grad=True)
        return -lm.grad(self.energy(x), x, create_graph=True)


def forces_on_images():
    """A model for batches of shape (2, 8, 6), which it keeps."""
    force = Force(
        *(nn.Conv(4, 3, padding=1), nn.BatchNorm(), nn.SiLU(), nn.Dropout(0.2), nn.MaxPool(2)),
        *(nn.Conv(4, 2, padding=1, padding_mode="reflect"), nn.GroupNorm(2), nn.Tanh()),
        *(nn.AvgPool(2), nn.Upsample(2, "linear"), nn.GlobalMaxPool(), nn.Dense(1)),
    )
    return nn.Sequential(nn.Input((2, 8, 6)), force)


def check_orders(function, leaves, order):
    """`function()` gives a nest of Variables from float64 leaves, which move along a line."""

    def total():
        results = [y for y in flat(function()) if y.requires_grad]
        return sum(ops.sin(y + normal(*y.shape, seed=9)).sum() for y in results)

    for level in range(1, order + 1):
        directions = [normal(*x.shape, seed=20 * level + n) for n, x in enumerate(leaves)]
        slope = _slope(total, leaves, directions)
        found, expected = slope().item(), _difference(total, leaves, directions)
        assert abs(found - expected) <= 1e-5 * max(abs(expected), 0.1), (level, found, expected)
        total = slope


def _slope(total, leaves, directions):
    def slope():
        gradients = lm.grad(total(), leaves, create_graph=True)
        return sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))

    return slope


def _difference(total, leaves, directions, eps=1e-6):
    starts, values = [x.numpy() for x in leaves], []
    for step in (eps, -eps, 0):
        for x, start, direction in zip(leaves, starts, directions, strict=True):
            x.assign(start + step * direction.astype(np.float64))
        values += [total().item()] if step else []
    return (values[0] - values[1]) / (2 * eps)
