"""Every optimizer, with its clipping, penalties and schedules, against PyTorch's."""

from functools import partial

import numpy as np
import pytest
import torch
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, normal, trainable
from torch.optim import lr_scheduler

import lamella as lm
from lamella import nn
from lamella.optim import schedules

RULES = {
    "sgd": ("SGD", {}),
    "nesterov": ("SGD", {"momentum": 0.8, "nesterov": True}),
    "adam": ("Adam", {"eps": 1e-3}),
    "adamw": ("AdamW", {"weight_decay": 0.3}),
    "adagrad": ("Adagrad", {"eps": 1e-2}),
    "rmsprop": ("RMSprop", {"eps": 1e-2}),
    "rmsprop_momentum": ("RMSprop", {"eps": 1e-2, "momentum": 0.7}),
    "adadelta": ("Adadelta", {"rho": 0.8, "eps": 1e-3}),
}
ADJUSTMENTS = {
    "plain": {},
    "norm": {"clip_norm": 300},  # Some of the steps below reach it, and some do not.
    "all": {"clip_norm": 300, "clip_value": 1.5, "l1": 0.1, "l2": 0.2},
}
SHAPES = ((), (19,), (131, 130, 3))


def adjust(parameters, clip_norm=None, clip_value=None, l1=0, l2=0):
    if clip_norm:  # PyTorch's own function adds 1e-6 to the norm.
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        for parameter in parameters:
            parameter.grad *= min(1, clip_norm / norm)
    if clip_value:
        torch.nn.utils.clip_grad_value_(parameters, clip_value)
    sum(l1 * w.abs().sum() + l2 * (w**2).sum() for w in parameters).backward()


@pytest.mark.parametrize("adjustment", ADJUSTMENTS)
@pytest.mark.parametrize("rule", RULES)
def test_updates(rule, adjustment, isa):
    (name, settings), options = RULES[rule], ADJUSTMENTS[adjustment]
    starts = [normal(*shape) for shape in SHAPES]
    steps = [[seed * normal(*shape, seed=seed) for shape in SHAPES] for seed in (1, 3, 2, 1)]
    expected = [torch.tensor(start, dtype=torch.float64, requires_grad=True) for start in starts]
    theirs = getattr(torch.optim, name)(expected, 0.03, **settings)
    for gradients in steps:
        for parameter, gradient in zip(expected, gradients, strict=True):
            parameter.grad = torch.tensor(gradient, dtype=torch.float64)
        adjust(expected, **options)
        theirs.step()
    for dtype, tolerance in ((np.float64, FLOAT64_TOLERANCE), (np.float32, TOLERANCE)):
        parameters = [trainable(start, dtype) for start in starts]
        ours = getattr(lm.optim, name)(0.03, **settings, **options)
        for gradients in steps:
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad.assign(gradient)
            ours.step(parameters)
        for parameter, wanted in zip(parameters, expected, strict=True):
            assert_close(parameter, wanted.detach(), tolerance)


@pytest.mark.parametrize("plan", [True, False])
def test_a_trainer_with_a_schedule_clipping_and_settings_by_layer(plan):
    first, second = nn.Dense(5), nn.Dense(2)
    ours = lm.optim.AdamW(schedules.Cosine(0.1, 8), weight_decay=0.2, clip_norm=0.3)
    ours.configure(first, lr_factor=0.1)  # It has no weights yet.
    model = nn.Sequential(nn.Input(3), first, nn.ReLU(), second)
    ours.configure([first.bias, second.bias], weight_decay=0)
    trainer = lm.Trainer(model, "mse", ours, precision="float64", plan=plan)
    parameters = [first.weight, first.bias, second.weight, second.bias]
    expected = [torch.tensor(parameter.numpy(), requires_grad=True) for parameter in parameters]
    settings = zip(expected, (0.01, 0.01, 0.1, 0.1), (0.2, 0, 0.2, 0), strict=True)
    theirs = torch.optim.AdamW(
        [{"params": [w], "lr": a, "weight_decay": b} for w, a, b in settings]
    )
    cosine = lr_scheduler.CosineAnnealingLR(theirs, 8)
    linear = torch.nn.functional.linear
    for step in range(8):
        x, y = (normal(6, width, seed=step, dtype=np.float64) for width in (3, 2))
        trainer.step(x, y)
        theirs.zero_grad()
        outputs = linear(linear(torch.tensor(x), *expected[:2]).relu(), *expected[2:])
        ((outputs - torch.tensor(y)) ** 2).mean().backward()
        adjust(expected, clip_norm=0.3)
        theirs.step()
        cosine.step()
    for parameter, wanted in zip(parameters, expected, strict=True):
        assert_close(parameter, wanted.detach(), FLOAT64_TOLERANCE)


def warmed_cosine(optimizer):
    parts = [
        lr_scheduler.LinearLR(optimizer, 1 / 5, 1, 4),
        lr_scheduler.CosineAnnealingLR(optimizer, 15),
    ]
    return lr_scheduler.SequentialLR(optimizer, parts, [5])


@pytest.mark.parametrize(
    ("ours", "make"),
    [
        (schedules.Step(2, 6, 0.5), partial(lr_scheduler.StepLR, step_size=6, gamma=0.5)),
        (schedules.Exponential(2, 2, 0.81), partial(lr_scheduler.ExponentialLR, gamma=0.9)),
        (schedules.Linear(2, 10, 0.5), lambda o: lr_scheduler.LinearLR(o, 1, 0.25, 10)),
        (schedules.Cosine(2, 20, 0.1), lambda o: lr_scheduler.CosineAnnealingLR(o, 20, 0.1)),
        (schedules.OneCycle(2, 20), lambda o: lr_scheduler.OneCycleLR(o, 2, 20)),
        (
            schedules.Piecewise([2, 0.2, 0.02], [3, 9]),
            lambda o: lr_scheduler.MultiStepLR(o, [3, 9]),
        ),
        (schedules.Warmup(schedules.Cosine(2, 15), 5), warmed_cosine),
    ],
)
def test_schedules(ours, make):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 2)
    theirs = make(optimizer)
    for step in range(20):
        assert ours(step) == pytest.approx(theirs.get_last_lr()[0], rel=1e-10)
        optimizer.step()
        theirs.step()
