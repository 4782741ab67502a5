"""Runs a program plainly and compiled, and compares what it sees."""

from functools import partial

import numpy as np
import pytest
from support import assert_all_close, normal

import lamella as lm
from lamella import nn, ops
from lamella.autograd.tree import leaves
from lamella.compiler import planner
from lamella.compiler.explain import explain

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


def checked_against_float64(step, shapes):
    """The plan of a step that gives arrays."""
    values = [normal(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
    compiled, plans = poisoned(step), []
    compiled.planner.observer = lambda plan, _: plans.append(plan)
    found, expected = (
        dict(enumerate(run(*(lm.Variable(x.astype(dtype), requires_grad=True) for x in values))))
        for run, dtype in ((compiled, np.float32), (step, np.float64))
    )
    assert_all_close(found, expected)
    return plans[0]


def names_in(plan):
    return [{name for name, _ in step.parts} for step in explain(plan)]
