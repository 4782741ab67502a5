"""`ops.attention` against PyTorch's."""

import numpy as np
import pytest
import torch
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, normal, trainable
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import lamella as lm
from lamella import ops


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("second", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(30, 30), (7, 140), (50, 9)])
def test_to_the_second_derivative(queries, keys, causal, second, dtype):
    shapes = (3, 4, queries, 12), (3, 2, keys, 12), (3, 2, keys, 5), (4, queries, keys)
    arrays = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    mask = normal(3, keys) > np.array([[-9], [0], [9]])

    ours = [trainable(x, dtype) for x in arrays]
    y = ops.attention(*ours[:3], mask=mask, bias=ours[3], causal=causal, scale=0.3)
    found = [y, *lm.grad((y * y).sum(), ours, create_graph=second)]
    if second:
        found += lm.grad(sum((x * x).sum() for x in found[1:]), ours)

    theirs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    seen = mask[:, None, None] & np.tri(queries, keys, 0 if causal else keys, bool)
    bias = torch.where(torch.tensor(seen), theirs[3], -np.inf)
    with sdpa_kernel(SDPBackend.MATH):
        y = scaled_dot_product_attention(*theirs[:3], bias, scale=0.3, enable_gqa=True)
    expected = [y, *torch.autograd.grad((y * y).sum(), theirs, create_graph=True)]
    expected += torch.autograd.grad(sum((x * x).sum() for x in expected[1:]), theirs)
    for x, reference in zip(found, expected, strict=False):
        assert_close(x, reference.detach(), TOLERANCE if dtype == np.float32 else FLOAT64_TOLERANCE)


@pytest.mark.parametrize(("queries", "keys"), [(3, 8), (8, 3)])
def test_causality_and_boolean_masks_mean_the_same(queries, keys):
    arrays = [normal(2, 2, steps, 6, seed=n) for n, steps in enumerate((queries, keys, keys))]
    tensors, seen = list(map(torch.tensor, arrays)), normal(2, 1, queries, keys) > 0
    expected = scaled_dot_product_attention(*tensors, is_causal=True)
    assert_close(ops.attention(*arrays, causal=True), expected)
    expected = scaled_dot_product_attention(*tensors, torch.tensor(seen))
    assert_close(ops.attention(*arrays, bias=seen), expected)
