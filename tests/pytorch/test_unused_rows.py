"""Rows that no result reads are left out, and results and gradients stay PyTorch's."""

import math

import pytest
import torch
from pytorch.backend import MARKS, check, randn
from torch import nn
from torch.nn import functional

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
