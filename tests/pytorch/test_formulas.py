"""Pointwise functions and their first three derivatives, against PyTorch's in float64."""

import numpy as np
import pytest
import torch
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, normal, trainable
from torch.nn import functional

import lamella as lm
from lamella import ops

NAMES = (
    *("erf", "sinh", "cosh", "expm1", "sin", "tanh", "sigmoid", "gelu", "silu", "mish"),
    *("softplus", "softsign", "elu", "selu"),
)
PAIRS = {
    **{name: (getattr(ops, name), getattr(torch, name)) for name in NAMES[:7]},
    **{name: (getattr(ops, name), getattr(functional, name)) for name in NAMES[7:]},
    "tanh_gelu": (lambda x: ops.gelu(x, True), lambda x: functional.gelu(x, approximate="tanh")),
    "log1p": (lambda x: ops.log1p(x * x), lambda x: torch.log1p(x * x)),
    "atan2": (lambda x: ops.atan2(x + 1, x * x - 2), lambda x: torch.atan2(x + 1, x * x - 2)),
    "powers": (lambda x: x**3 + (x**2 + 1) ** -1 + (x**4 + 1) ** 0.5 + 2**x + x * (x % 0.75),) * 2,
}


@pytest.mark.parametrize("name", PAIRS)
def test_three_derivatives(name):
    values, (ours, theirs) = 2 * normal(200), PAIRS[name]
    t = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    wanted = [theirs(t)]
    for _ in range(3):
        wanted += torch.autograd.grad(wanted[-1].sum(), t, create_graph=True)
    for dtype, tolerance in ((np.float64, FLOAT64_TOLERANCE), (np.float32, TOLERANCE)):
        x = trainable(values, dtype)
        y = ours(x)
        for order, expected in enumerate(wanted):
            assert_close(y.numpy(), expected.detach().numpy(), tolerance, f"derivative {order}")
            y = lm.grad(y, x, create_graph=True)
