"""Pools that run one axis at a time, or that leave their last axes alone."""

import random

import pytest
import torch
from pytorch.backend import MARKS, check
from torch.nn import functional

pytestmark = MARKS


@pytest.mark.parametrize("seed", range(8))
def test_random_windows_over_ties(seed):
    rng, rank = random.Random(seed), 2 + seed % 2
    kernel = [rng.randint(5, 9) for _ in range(rank)]
    if seed % 3 == 0:
        kernel[-1] = 1
    stride = [rng.choice((1, 1, 1, 2)) for _ in kernel]
    options = (kernel, stride, [rng.randint(0, k // 2) for k in kernel])
    ceil, count_padding = rng.random() < 0.5, rng.random() < 0.5
    maximum, average = (getattr(functional, f"{name}_pool{rank}d") for name in ("max", "avg"))

    def pools(x):
        return (
            maximum(x, *options, ceil_mode=ceil),
            maximum(-x, *options, ceil_mode=ceil, return_indices=True),
            average(x, *options, ceil, count_padding),
            average(x[0], *options, ceil, count_padding, 3),
        )

    shape = (2, rng.choice((1, 6, 19)), *(k + rng.randint(0, 6) for k in kernel))
    x = torch.randint(20, shape, generator=torch.Generator().manual_seed(seed)) / 20
    check(pools, x.requires_grad_(), left=[])
