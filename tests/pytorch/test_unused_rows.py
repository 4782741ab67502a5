"""Rows that no result reads are left out, and results and gradients stay PyTorch's."""

import math

import pytest
import torch
from pytorch.backend import MARKS, check, randn
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from lamella.aten import rewriting

pytestmark = MARKS
B, L, D = 3, 12, 16


@pytest.fixture
def graphs(monkeypatch):
    """The shapes and ops of the nodes that ran."""
    seen, rewritten = [], rewriting.rewritten

    def watched(graph, inputs):
        graph = rewritten(graph, inputs)
        known = rewriting.values_of(graph, list(map(rewriting.described, inputs)))
        seen.extend((node.op, known[node.outputs[0]].shape) for node in graph.nodes)
        return graph

    monkeypatch.setattr("lamella.aten.interpreter.rewritten", watched)
    return seen


class Encoder(nn.Module):
    def __init__(self, read, causal=False, **settings):
        super().__init__()
        self.read, self.causal = read, causal
        self.layer = nn.TransformerEncoderLayer(D, 2, 40, 0.0, "gelu", batch_first=True, **settings)

    def forward(self, x, bias):
        if self.causal:
            return self.read(self.layer(x, bias.detach(), is_causal=True))
        return self.read(self.layer(x, bias))


#: What is read, and for how many tokens the last layers then run.
READS = {
    "first": (lambda y: 2 * y[:, 0], 1),
    "last": (lambda y: y[:, -1:].tanh(), 1),
    "two": (lambda y: y[:, 3] * y[:, 5:7].sum(1), 4),
    "a later norm": (lambda y: (y * (y * y).mean(-1, keepdim=True).rsqrt())[:, 2].exp(), 1),
    "also all": (lambda y: y[:, 0] + y.mean(1), L),
    "mixed steps": (lambda y: functional.layer_norm(y, (L, D))[:, 0].exp(), L),
    "centred": (lambda y: (y - y.mean(1, keepdim=True))[:, 0].exp(), L),
    "every other": (lambda y: 2 * y[:, :4:2], L),
    "a feature": (lambda y: 2 * y[..., 0], L),
}


@pytest.mark.parametrize("name", READS)
def test_the_last_block_runs_for_the_tokens_that_are_read(graphs, name):
    read, tokens = READS[name]
    check(Encoder(read, norm_first=name < "l"), randn(B, L, D), randn(L, L))
    assert ("gelu.default", (B, tokens, 40)) in graphs


def test_causal_attention_keeps_its_positions():
    mask = nn.Transformer.generate_square_subsequent_mask(L)
    check(Encoder(lambda y: 2 * y[:, 4], causal=True), randn(B, L, D), mask)


def test_nan_in_a_token_that_is_not_read_still_spreads():
    x = torch.randn(B, L, D)
    x[1, 5, 2] = math.nan
    check(Encoder(lambda y: 2 * y[:, 0]), x.requires_grad_(), randn(L, L, grad=False))


class Sets(nn.Module):
    def __init__(self, pool):
        super().__init__()
        layers = nn.Linear(5, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 64), nn.Tanh()
        self.each, self.pool = nn.Sequential(*layers), pool

    def forward(self, x, real):
        return self.pool(self.each(x), real, x)


#: How the rows are pooled, and whether the padding can be cleared.
POOLS = {
    "product": (lambda y, real, x: (y * real[..., None]).sum(1), True),
    "converted": (lambda y, real, x: (real.float().unsqueeze(-1) * y).sum(1), True),
    "filled": (lambda y, real, x: y.masked_fill(~real[..., None], -9).amax(1), True),
    "chosen": (lambda y, real, x: torch.where(real[..., None], y, 0).sum(1), True),
    "read again": (lambda y, real, x: (y * real[..., None]).sum(1) + y.sum(1), False),
    "learnt": (lambda y, real, x: (y * x[..., :1].relu()).sum(1), False),
}


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("odd", [1.0, math.nan])
def test_masked_rows_are_cleared_before_their_layers(graphs, name, odd):
    (pool, cleared), x = POOLS[name], torch.randn(B, 40, 5)
    x[1, 30, 0] = odd
    check(Sets(pool), x.requires_grad_(), torch.arange(40) < torch.tensor([[40], [3], [21]]))
    assert (("mul.Tensor", (B, 40, 5)) in graphs) == cleared


def test_a_saturating_layer_still_tames_infinite_padding(graphs):
    net, x = Sets(POOLS["product"][0]), torch.randn(B, 40, 5)
    net.each[1] = nn.Tanh()
    x[1, 3:, 0] = -math.inf  # The logarithm of a padded zero.
    check(net, x.requires_grad_(), torch.arange(40) < torch.tensor([[40], [3], [21]]))
    assert ("mul.Tensor", (B, 40, 5)) in graphs


def test_a_layer_whose_weight_is_a_vector():
    def function(x, weight, real):
        return (functional.linear(x, weight) * real[..., None]).sum(1)

    check(function, randn(B, L, 64, 2), randn(2), torch.rand(B, L) < 0.5)


class Padded(nn.Module):
    """Two blocks that hide the padding, and a way to read their result."""

    def __init__(self, read, hide):
        super().__init__()
        self.read, self.hide, self.embed = read, hide, nn.Linear(5, 64)
        self.qkv = nn.ModuleList(nn.Linear(64, 192) for _ in range(2))
        self.out = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())

    def forward(self, x, real):
        x = self.embed(x)
        for qkv in self.qkv:
            q, k, v = qkv(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(q, k, v, self.hide(real))
            x = x + self.out(y.transpose(1, 2).reshape(x.shape))
        return self.read(x, real)


def by_key(real):
    return real[:, None, None]


def by_pair(low):
    return lambda real: torch.where(by_key(real) & real[:, None, :, None], 0, low)


def pooled(x, real):
    return (x * real.unsqueeze(-1).expand(x.shape).float()).sum(1)


def gathered(x, real):
    """A token in front of the others attends to them."""
    both = torch.cat([x[:, 2:3].tanh(), x], 1)[:, None]
    seen = by_key(functional.pad(real, (1, 0), value=True))
    return functional.scaled_dot_product_attention(both[:, :, :1], both, both, seen)


LOWEST = torch.finfo(torch.float32).min
#: How the result is read, how keys are hidden, and whether the first layer's rows can be cleared.
PADDED = {
    "pooled": (pooled, by_key, True),
    "gathered": (gathered, by_key, True),
    "a step that may be padding": (lambda x, real: x[:, 20].tanh(), by_key, True),
    "another mask": (lambda x, real: pooled(x[:, 4:], ~real[:, :-4]), by_key, True),
    "the lowest float": (pooled, lambda real: ~by_key(real) * LOWEST, True),
    "rows that are all low": (lambda x, real: x[:, -2:].tanh(), by_pair(LOWEST), True),
    "rows of minus infinity": (pooled, by_pair(-math.inf), True),
    "a mild bias": (pooled, by_pair(-2.0), True),
    "all is read": (lambda x, real: x.tanh(), by_key, False),
    "nothing is hidden": (pooled, lambda real: None, False),
    "steps are mixed": (lambda x, real: pooled(x.flip(1), real), by_key, False),
    "zero would be a pole": (lambda x, real: pooled(x / (x * x).sum(2, True), real), by_key, False),
}


@pytest.mark.parametrize("name", PADDED)
def test_padding_is_followed_through_attention(graphs, name):
    read, hide, cleared = PADDED[name]
    steps = torch.arange(24)
    real = torch.stack([steps < 24, steps < 5, steps > 14, steps % 3 == 0])
    with sdpa_kernel(SDPBackend.MATH):  # The other's gradient is off where a row is all low.
        check(Padded(read, hide), randn(4, 24, 5), real)
    assert (("mul.Tensor", (4, 24, 5)) in graphs) == cleared


def test_padding_in_the_layers_of_torch_nn(graphs):
    class Pooling(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(64, 2, 64, 0.0, "gelu", batch_first=True)

        def forward(self, x, real):
            return pooled(self.layer(self.layer(x, None, ~real), None, ~real), real)

    check(Pooling(), randn(3, 24, 64), torch.arange(24) < torch.tensor([[24], [3], [11]]))
    assert any(op == "amax.default" for op, _ in graphs)
