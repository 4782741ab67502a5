"""The layers for sets against the same things written in PyTorch, one unpadded set at a time."""

import numpy as np
import pytest
import torch
from support import assert_close, normal
from torch.nn import functional

import lamella as lm
from lamella import nn

LENGTHS, SLOTS = (6, 1, 0, 3), 7
MASK = np.random.default_rng(0).permuted(np.arange(SLOTS) < np.c_[list(LENGTHS)], axis=1)


def linear(x, w, name):
    return functional.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def layer_norm(x, w, name):
    return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def batch_norm(x, w, name):
    return functional.batch_norm(x, None, None, w[f"{name}.weight"], w[f"{name}.bias"], True)


def attention(x, w, bias=None):
    weights = [w[f"{name}.weight"] for name in ("query", "key", "value")]
    biases = w["query.bias"], 0 * w["query.bias"], w["value.bias"]
    return functional.multi_head_attention_forward(
        *(x, x, x, x.shape[1], 2, torch.cat(weights), torch.cat(biases), None, None, False, 0.0),
        *(w["out.weight"], w["out.bias"]),
        attn_mask=bias,
    )[0]


def block(x, w, bias):
    x = x + attention(layer_norm(x, w, "norm"), w, bias)
    hidden = functional.gelu(linear(layer_norm(x, w, "mlp.0"), w, "mlp.1"))
    return x + linear(hidden, w, "mlp.3")


def pool(x, w):
    keys, values = (torch.einsum("hdf,nf->hnd", w[name], x) for name in ("key", "value"))
    y = functional.scaled_dot_product_attention(w["query"][:, None], keys, values)
    return linear(y.reshape(1, -1), w, "out")


def pair_biases(sets, w):
    rows, pairs = [], [torch.tril_indices(len(x), len(x)) for x in sets]
    for x, (i, j) in zip(sets, pairs, strict=True):
        pt, eta, phi, mass = x.T
        p = torch.stack([pt * phi.cos(), pt * phi.sin(), pt * eta.sinh()], 1)
        energy = (p.square().sum(1) + mass**2).sqrt()
        turn = phi[i] - phi[j]
        distance2 = (eta[i] - eta[j]) ** 2 + torch.atan2(turn.sin(), turn.cos()) ** 2
        softer = torch.minimum(pt[i], pt[j])
        mass2 = (energy[i] + energy[j]) ** 2 - (p[i] + p[j]).square().sum(1)
        terms = torch.stack([distance2, softer**2 * distance2, softer / (pt[i] + pt[j]), mass2], 1)
        rows.append(terms.clamp(min=1e-8).log() * torch.tensor([0.5, 0.5, 1, 1]))
    hidden = functional.gelu(batch_norm(linear(torch.cat(rows), w, "mlp.0"), w, "mlp.1"))
    parts = linear(hidden, w, "mlp.3").split(list(map(len, rows)))
    for x, (i, j), part in zip(sets, pairs, parts, strict=True):
        bias = part.new_zeros(len(x), len(x), 2).index_put((i, j), part)
        yield bias.index_put((j, i), part).permute(2, 0, 1)


def edge_conv(sets, w, k=3):
    edges = []
    for x in sets:
        nearest = torch.cdist(x[:, :2], x[:, :2]).argsort(1)[:, 1 : k + 1]
        edges += [
            torch.cat([own.expand_as(x[n]), x[n] - own], 1)
            for own, n in zip(x, nearest, strict=True)
        ]
    h = torch.cat(edges)
    for n in (0, 3):
        h = batch_norm(linear(h, w, f"edge.{n}"), w, f"edge.{n + 1}").relu()
    means = torch.stack([own.sum(0) / max(len(own), 1) for own in h.split(list(map(len, edges)))])
    return [(means + batch_norm(linear(torch.cat(sets), w, "shortcut.0"), w, "shortcut.1")).relu()]


def transformer(sets, w):
    of_pairs = {name.removeprefix("pairs."): value for name, value in w.items() if "pairs" in name}
    return [block(x, w, bias) for x, bias in zip(sets, pair_biases(sets, of_pairs), strict=True)]


CASES = {
    "attention": (
        lambda x: nn.Attention(2, name="own")(x),
        lambda sets, w: [attention(x, w) for x in sets],
    ),
    "transformer": (
        lambda x: nn.TransformerBlock(2, name="own")(x, nn.PairBias(2, hidden=5, name="pairs")(x)),
        transformer,
    ),
    "pool": (
        lambda x: nn.AttentionPool(2, name="own")(x),
        lambda sets, w: [pool(x, w) for x in sets],
    ),
    "edge conv": (lambda x: nn.EdgeConv((5, 3), 3, name="own")(x, nn.Slice(1, 0, 2)(x)), edge_conv),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_in_training(case, dtype, tolerance):
    ours, theirs = CASES[case]
    source = nn.Input((4, None), kind="sequence")
    model = nn.Model(source, ours(source)).astype(dtype)
    for weight in model.parameters():
        weight.assign(weight.numpy() + 0.3 * normal(*weight.shape, seed=2))
    x = normal(len(LENGTHS), 4, SLOTS) * np.float32([[1], [1], [3], [1]])
    x[:, ::3] = np.exp(x[:, ::3])
    given = lm.Variable(np.where(MASK[:, None], x, np.nan), requires_grad=True, dtype=dtype)
    y = model(given, mask=MASK, training=True)
    (y * y).sum().backward()

    def tensor(values):
        return torch.tensor(values, dtype=torch.float64, requires_grad=True)

    weights = {name.removeprefix("own."): tensor(value) for name, value in model.state().items()}
    sets = [tensor(sample[:, real].T) for sample, real in zip(x, MASK, strict=True) if real.any()]
    expected = torch.cat(theirs(sets, weights))
    expected.square().sum().backward()

    rows = y.numpy()[MASK.any(1)] if y.ndim == 2 else y.numpy().transpose(0, 2, 1)[MASK]
    assert_close(rows, expected.detach().numpy(), tolerance)
    found = np.asarray(given.grad).transpose(0, 2, 1)[MASK]
    assert_close(found, torch.cat([each.grad for each in sets]).numpy(), tolerance)
    for name, gradient in model.gradients().items():
        assert_close(gradient, weights[name.removeprefix("own.")].grad.numpy(), tolerance)
