"""Runs a program plainly and compiled, and compares what it sees."""

from functools import partial

import numpy as np
import pytest

import lamella as lm
from lamella import nn, ops
from lamella.autograd.tree import leaves
from lamella.compiler import planner

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 4)), RNG.normal(size=(6, 2))
both_modes = pytest.mark.parametrize("static", [False, True], ids=["traced", "static"])


def poisoned(function, static=False):
    compiled = lm.compile(function, static=static)
    compiled.planner.options = lm.PlanOptions(poison=True)
    return compiled


def agree(program, static=False):
    """`program(wrap)` yields what it sees. In float64, only rounding tells the two apart."""
    seen = []
    for wrap in (lambda function: function, partial(poisoned, static=static)):
        lm.seed(1)
        seen.append([np.array(x, float) for item in program(wrap) for x in leaves(item)])
    assert len(seen[0]) == len(seen[1]) > 0
    for plain, compiled in zip(*seen, strict=True):
        np.testing.assert_allclose(compiled, plain, rtol=1e-10, atol=1e-12, strict=True)


def net():
    layers = nn.Dense(8, bias=False), nn.BatchNorm(), nn.Tanh(), nn.Dropout(0.2), nn.Dense(2)
    return nn.Sequential(nn.Input(4), *layers).astype("float64")


def weight(*shape):
    return lm.Variable(np.linspace(-1, 2, np.prod(shape)).reshape(shape), requires_grad=True)


def step_of(model, optimizer):
    def step(x, y):
        loss = ops.mse(model(x, training=True), y)
        loss.backward()
        optimizer.step(model.parameters())
        optimizer.zero_grad(model.parameters())
        return loss

    return step


def plans_made(monkeypatch):
    """A list that gets an item for each plan that is made."""
    made, make = [], planner.make_plan
    monkeypatch.setattr(planner, "make_plan", lambda *args: made.append(1) or make(*args))
    return made
