"""Second derivatives of the ops against PyTorch's double backward, over random geometry."""

import operator
from functools import cache, partial

import cases
import numpy as np
import pytest
import torch
from pytorch import oracle
from pytorch.test_recurrent import LAYERS, run_packed, torch_weights
from recurrent_cases import problem, run
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, laid_out, normal
from torch.nn import functional

import lamella as lm
from lamella import ops

SEEDS = [each for each in cases.seeds(without=("4d", "dropout", "large")) if each[1] < 8]
PRECISIONS = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, FLOAT64_TOLERANCE), (np.float32, TOLERANCE)]
)


def second(result, leaves, leaf, grad):
    """The gradients of a weighted sum of gradients, for the leaves and the delta, in one row."""
    delta = leaf(normal(*result.shape) + 1)
    first = grad(result, leaves, delta)
    total = sum((g * leaf(normal(*g.shape, seed=n) + 1)).sum() for n, g in enumerate(first))
    return np.concatenate([np.ravel(g.detach()) for g in grad(total, [*leaves, delta], None)])


def in_pytorch(result, leaves):
    grad = partial(torch.autograd.grad, create_graph=True, materialize_grads=True)
    return second(result, leaves, partial(oracle.tensor, requires_grad=True), grad)


def in_lamella(result, leaves):
    leaf = partial(lm.Variable, requires_grad=True, dtype=result.dtype)
    return second(result, leaves, leaf, partial(lm.grad, create_graph=True))


@cache
def expected(family, seed):
    case = cases.make(family, seed)
    inputs = [oracle.tensor(values, requires_grad=True) for values in case.inputs]
    options = {
        name: oracle.tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in case.options.items()
    }
    result = oracle.OPS[case.op](*inputs, **options)
    return in_pytorch(result, [x for x in inputs if x.requires_grad])


@PRECISIONS
@pytest.mark.parametrize(("family", "seed"), SEEDS)
def test_ops(family, seed, dtype, tolerance):
    case = cases.make(family, seed)
    inputs = [
        lm.Variable(laid_out(x.astype(dtype), layout), True) if x.dtype.kind == "f" else x
        for x, layout in zip(case.inputs, case.layouts, strict=False)
    ]
    function = operator.add if case.op == "add" else getattr(ops, case.op)
    result = function(*[inputs] if case.op == "concat" else inputs, **case.options)
    found = in_lamella(result, [x for x in inputs if isinstance(x, lm.Variable)])
    assert_close(found, expected(family, seed), tolerance, str(case))


@PRECISIONS
@pytest.mark.parametrize("cell", LAYERS)
def test_recurrent_cells_on_sequences_of_several_lengths(cell, dtype, tolerance):
    arrays, lengths = problem(cell, 3, 5, 7, 6), [2, 6, 1]
    given = {name: oracle.tensor(x, requires_grad=True) for name, x in arrays.items()}
    state = (given["h"][None], given["c"][None]) if cell == "lstm" else given["h"][None]
    layer = LAYERS[cell](5, 7).double()
    wanted, _ = run_packed(layer, torch_weights(**given), given["x"], lengths, state)
    leaves = {name: lm.Variable(x.astype(dtype), True) for name, x in arrays.items()}
    y = run(cell, leaves, mask=np.arange(6) < np.array(lengths)[:, None])["y"]
    found = in_lamella(y, list(leaves.values()))
    assert_close(found, in_pytorch(wanted, list(given.values())), tolerance)


@PRECISIONS
@pytest.mark.parametrize("compiled", [False, True])
def test_the_gradient_penalty_of_a_convolutional_critic(compiled, dtype, tolerance):
    shapes = [(4, 3, 9, 8), (8, 3, 3, 3), (8,), (8,), (16, 8, 3, 3), (1, 16)]
    arrays = [normal(*shape, seed=n) * (0.3 if n else 1) for n, shape in enumerate(shapes)]

    def step(x, first, scale, shift, second, last):
        h = ops.max_pool(ops.silu(ops.group_norm(ops.conv(x, first), 2, scale, shift)), 2)
        score = ops.dense(ops.leaky_relu(ops.conv(h, second, padding=1)).mean((2, 3)), last)
        slope = lm.grad(score, x, create_graph=True)
        ((ops.sqrt((slope * slope).sum((1, 2, 3))) - 1) ** 2).mean().backward()

    leaves = [lm.Variable(x.astype(dtype), True) for x in arrays]
    (lm.compile(step) if compiled else step)(*leaves)

    x, first, scale, shift, second, last = given = [oracle.tensor(x, True) for x in arrays]
    h = functional.group_norm(functional.conv2d(x, first), 2, scale, shift)
    h = functional.conv2d(functional.max_pool2d(functional.silu(h), 2), second, padding=1)
    score = functional.linear(functional.leaky_relu(h).mean((2, 3)), last)
    (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
    ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean().backward()
    for leaf, other in zip(leaves, given, strict=True):
        assert_close(leaf.grad, other.grad, tolerance)
