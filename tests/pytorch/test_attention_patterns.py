"""Attention that is written by hand becomes one kernel, and keeps PyTorch's results."""

import math

import pytest
import torch
from pytorch.backend import MARKS
from support import assert_close, assert_equal
from torch.nn import functional

from lamella.torch.compiled_graph import watching

pytestmark = MARKS
B, H, L, D = 4, 3, 10, 8
REAL = torch.arange(L) < torch.tensor([[10], [4], [7], [1]])
KEYS = REAL[:, None, None]
#: The rows of padded queries are wholly masked.
PAIRS = KEYS & REAL[:, None, :, None]
PAST = torch.ones(L, L, dtype=torch.bool).tril()
LOWEST = torch.finfo(torch.float32).min


def windows(q, k, v, bias):
    scores = (q * 0.3) @ k.transpose(-2, -1) + bias.unsqueeze(0)
    scores = scores.view(2, 2, H, L, L) + (~PAIRS[None, 1:3] * -100.0)
    return scores.view(-1, H, L, L).softmax(-1).to(v.dtype) @ v


def merged_heads(q, k, v, bias):
    q, k, v = (x.reshape(B * H, L, D) for x in (q, k, v))
    scores = torch.bmm(q, k.transpose(1, 2)).view(B, H, L, L) + ~KEYS * LOWEST
    return torch.bmm(functional.softmax(scores.view(B * H, L, L), -1), v)


def einsums(q, k, v, bias):
    scores = torch.einsum("blyd,blxd->blxy", k, q) * 0.3
    scores = scores.masked_fill(PAST == 0, -math.inf).masked_fill(~KEYS, -math.inf)
    return torch.einsum("...xy, ...yd -> d...x", scores.softmax(-1), v)


def in_place(q, k, v, bias):
    scores = q @ k.mT
    scores += bias
    weights = functional.softmax(scores.float(), -1).type_as(scores)
    return functional.dropout(weights, 0.5, training=False) @ v


def selected(q, k, v, bias):
    scores = q @ k.mT / torch.full([], D**0.5)
    return (
        torch.where(
            PAST, scores - bias[torch.arange(H)] / bias.std(), torch.full([], LOWEST)
        ).softmax(-1)
        @ v
    )


LAYER = torch.nn.MultiheadAttention(D, 2, batch_first=True)


def weights_unused(q, k, v, bias):
    return LAYER(q[:, 0], k[:, 0], v[:, 0], key_padding_mask=~REAL, attn_mask=~PAST)[0]


def filled(mask, fill):
    return lambda q, k, v, _: ((q @ k.mT).masked_fill(~mask, fill) / 3).softmax(-1) @ v


def added_and_filled(term, fill):
    def function(q, k, v, bias):
        return (term(q, bias) + q @ k.mT).masked_fill(~PAST, fill).softmax(3) @ v

    return function


def weights_used(q, k, v, bias):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v + weights[..., :1]


FUSED = {
    **{f.__name__: f for f in (windows, merged_heads, einsums, in_place, selected, weights_unused)},
    "rows that are all -1e9": filled(PAIRS, -1e9),
    "a mild fill": filled(PAIRS, -2.0),
    "a bias and a fill": added_and_filled(lambda q, b: (q @ q.mT).tanh(), -1e9),
    "a bias and -inf": added_and_filled(lambda q, b: b, -math.inf),
    "a temperature": lambda q, k, v, b: (q @ k.mT * b[:, :1, :1]).softmax(-1) @ v,
    "shared keys": lambda q, k, v, b: (q @ k[:, :1].mT).softmax(-1) @ v[0],
    "one matrix": lambda q, k, v, b: (q[0, 0] @ k[0, 1].T + b[0]).softmax(1) @ v[1, 0],
    "two products": lambda q, k, v, b: (q @ k.mT + v @ q.mT).softmax(-1) @ v,
}
LEFT = {
    "weights used": weights_used,
    "over the queries": lambda q, k, v, b: (q @ k.mT).softmax(-2) @ v,
    "capped": lambda q, k, v, b: (q @ k.mT).tanh().softmax(-1) @ v,
    "scaled by key": lambda q, k, v, b: (q @ k.mT * b).softmax(-1) @ v,
    "weights masked": lambda q, k, v, b: (q @ k.mT).softmax(-1).masked_fill(~PAST, 0) @ v,
    "weights last": lambda q, k, v, b: v.mT @ (q @ k.mT).softmax(-1),
    "scores subtracted": lambda q, k, v, b: (b - q @ k.mT).softmax(-1) @ v,
    "a zero fill": filled(PAIRS, 0.0),
    # With padding in front, the first queries see only what is added or filled in.
    "a mask and a fill": added_and_filled(lambda q, b: ~KEYS.flip(-1) * LOWEST, LOWEST),
    "a given mask and a fill": added_and_filled(
        lambda q, b: b.sign().clamp(max=0) * 1e5 * 1e4, -1e9
    ),
    "added to a fill": lambda q, k, v, b: ((q @ k.mT).masked_fill(~PAIRS, -9) + b).softmax(-1) @ v,
}


def operands():
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in [(B, H, L, D)] * 3 + [(H, L, L)]]


def compiled(function, *tensors):
    """Its result, and whether the kernel ran."""
    with watching() as seen:
        y = torch.compile(function, backend="lamella", options={"take_all": True})(*tensors)
    regions = [each.region for _, made in seen for each in made.outcomes if each.region]
    assert regions
    return y, any("Attention" in region.explain() for region in regions)


@pytest.mark.parametrize("name", FUSED | LEFT)
def test_results_and_gradients(name):
    function, tensors = (FUSED | LEFT)[name], operands()
    y, fused = compiled(function, *tensors)
    assert fused == (name in FUSED)
    expected = function(*tensors)
    assert_close(y.detach(), expected.detach())
    grad = torch.randn(y.shape)
    found = [torch.autograd.grad(x, tensors, grad, materialize_grads=True) for x in (y, expected)]
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours.detach(), theirs.detach())


def test_rows_of_minus_infinity_give_nan():
    function, tensors = filled(PAIRS, -math.inf), [x.detach() for x in operands()]
    tensors[1][1, :, -1] = math.nan  # The fill hides it.
    (y, fused), expected = compiled(function, *tensors), function(*tensors)
    assert fused and expected.isnan().any()
    assert_equal(y.isnan(), expected.isnan())
    assert_close(y.nan_to_num(), expected.nan_to_num())


def test_dropout():
    def function(q, v):
        return functional.dropout((q @ q.mT).softmax(-1), 0.25) @ v

    y, fused = compiled(function, torch.zeros(2, 64, 4), torch.eye(64))
    assert fused and 0.22 < (y == 0).float().mean() < 0.28
    assert_close(y.unique(), [0, 1 / 48])
