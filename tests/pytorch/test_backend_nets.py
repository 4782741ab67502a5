"""Whole nets under the back end with its defaults, against eager PyTorch."""

import copy
import math
import sys
from pathlib import Path

import pytest
import torch
from pytorch.backend import MARKS, compiled, taking, tensors_of
from pytorch.other_nets import NETS
from support import assert_close

from lamella.torch.report import summarise

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import modern_workloads
from benchmarks.frameworks.torch import build
from benchmarks.workloads import WORKLOADS

pytestmark = MARKS

STEPS = 3
# The bounds are on the error's norm. A ReLU within rounding of zero may go either way, which moves
# the gradients of its layer but hardly the loss, so such nets' gradients are compared as a whole.
LOSSES, SMOOTH, KINKED = 1e-4, 1e-4, 4e-3
KINKS = {"relu", "relu_", "leaky_relu", "prelu", "max_pool2d"}


def trained(module, run, loss_of):
    """The losses, the first step's gradients by name, and the buffers at the end."""
    optimizer, losses, gradients = torch.optim.SGD(module.parameters(), 1e-3), [], None
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(module, run)
        loss.backward()
        losses.append(loss.item())
        named = module.named_parameters()
        gradients = gradients or {name: p.grad.clone() for name, p in named if p.grad is not None}
        optimizer.step()
    return losses, gradients, dict(module.named_buffers())


def check(module, loss_of, *, only_losses=False):
    twin = copy.deepcopy(module.train())
    losses, gradients, buffers = trained(twin, twin, loss_of)
    with taking() as seen:
        ours = trained(module, compiled(module, take_all=False), loss_of)
    report = summarise(seen)
    assert report.share > (0.5 if report.breaks else 0.9), report
    assert_close(ours[0], losses, LOSSES, "the losses")
    if only_losses:
        return
    assert ours[1].keys() == gradients.keys()
    errors = {name: (ours[1][name] - gradients[name]).norm() for name in gradients}
    whole = math.hypot(*(gradient.norm() for gradient in gradients.values()))
    if KINKS & set(report.taken):
        assert math.hypot(*errors.values()) <= KINKED * whole
    else:
        # A bias in front of a norm has a gradient of zero, whose relative error means nothing.
        for name, error in errors.items():
            assert error <= SMOOTH * max(gradients[name].norm(), 1e-3 * whole), name
    torch.testing.assert_close(ours[2], buffers, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", modern_workloads.NETS)
def test_the_nets_of_the_benchmarks(name):
    module = modern_workloads.NETS[name]()
    batch = module.batch()
    check(module, lambda module, run: module.loss(run, *batch))


@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - {"lstm"}))  # Dynamo hides that one.
@pytest.mark.parametrize("smooth", [False, True])
def test_the_trainers_benchmark_nets(name, smooth, monkeypatch):
    """With their ReLUs, PyTorch's own gradients of the deep ones are 1% from those in float64."""
    if smooth:
        monkeypatch.setattr(torch.nn, "ReLU", lambda inplace: torch.nn.GELU())
    batch, shape, net = WORKLOADS[name]
    module, x = build(shape, net), torch.randn(max(batch // 8, 2), *shape)
    labels = torch.randn_like(module(x)).argmax(1)
    loss = torch.nn.CrossEntropyLoss()
    check(module, lambda _, run: loss(run(x), labels), only_losses=not smooth)


@pytest.mark.parametrize("name", NETS)
def test_nets_that_others_wrote(name):
    module, arguments = NETS[name]()
    positional = arguments.pop("args", ())

    def loss_of(_, run):
        y = tensors_of(run(*positional, **arguments))[0]
        target = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
        return torch.nn.functional.mse_loss(y, target)

    check(module, loss_of)
