"""Values and gradients against PyTorch in float64, over random geometry."""

from functools import cache

import cases
import nets
import numpy as np
import pytest
import torch
from pytorch import oracle
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, normal
from torch.nn import functional

from lamella import ops

# PyTorch has no 4-D convolution, and draws other dropout masks.
SEEDS = cases.seeds(without=("4d", "dropout"))


@cache
def expected(family, seed):
    return oracle.run(cases.make(family, seed))


@pytest.mark.parametrize(("family", "seed"), SEEDS)
def test_float64(family, seed):
    case = cases.make(family, seed)
    assert_all_close(cases.run(case, np.float64), expected(family, seed), FLOAT64_TOLERANCE, case)


@pytest.mark.parametrize(("family", "seed"), SEEDS)
def test_float32(family, seed, isa):
    cases.check(cases.make(family, seed), expected(family, seed))


@pytest.mark.parametrize("mode", ["circular", "reflect", "replicate"])
def test_padding_modes(mode):
    x, w = normal(2, 3, 6, 5), normal(4, 3, 3, 3)
    padded = functional.pad(oracle.tensor(x), (2, 0, 1, 3), mode)
    result = ops.conv(x, w, padding=((1, 3), (2, 0)), padding_mode=mode)
    assert_close(result, functional.conv2d(padded, oracle.tensor(w)).numpy())


@pytest.mark.parametrize("count_padding", [False, True])
@pytest.mark.parametrize("size", range(3, 9))
def test_ceil_mode_with_pytorchs_own_padding(size, count_padding):
    x = normal(2, 3, size, size + 1)
    options = {"stride": (2, 3), "padding": 1, "ceil_mode": True}
    average = functional.avg_pool2d(oracle.tensor(x), 3, count_include_pad=count_padding, **options)
    assert_close(ops.avg_pool(x, 3, count_padding=count_padding, **options), average.numpy())
    largest = functional.max_pool2d(oracle.tensor(x), 3, **options)
    assert_close(ops.max_pool(x, 3, **options), largest.numpy())


@pytest.mark.parametrize("shape", nets.PARAMETER_SHAPES, ids=str)
@pytest.mark.parametrize("name", nets.OPTIMIZERS)
def test_optimizer_updates(name, shape, isa):
    start, gradients = nets.updates(shape)
    parameter = oracle.tensor(start, requires_grad=True)
    optimizer = nets.optimizer(name, torch.optim, [parameter])
    for gradient in gradients:
        parameter.grad = oracle.tensor(gradient)
        optimizer.step()
    final = parameter.detach().numpy()
    assert_close(nets.optimized(name, shape, np.float64), final, FLOAT64_TOLERANCE)
    assert_close(nets.optimized(name, shape, np.float32), final)
