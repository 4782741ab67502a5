"""Kernels that were chosen at the usual lengths serve all others, in the workspace reserved."""

import numpy as np
import pytest
from cpp_support import ALL, Case, Saved, call_of
from support import assert_close, normal

import lamella as lm
from lamella import nn, ops

pytestmark = pytest.mark.skipif(not ALL, reason="`make test-export` runs it")


def convolution(seed):
    """Of any kind, with all its extents free."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank, groups = pick(1, 2, 2, 3), pick(1, 1, 1, 2, 12, 24)
    widths = (1, 2, 3, 20, 32, 48) if groups < 12 else (1, 1, 2, 8)
    sources, targets = groups * pick(*widths), groups * pick(*widths)
    kernel = tuple(pick(1, 2, 3, 3, 3, 5) for _ in range(rank))
    options = {"stride": pick(1, 1, 2, 3), "dilation": pick(1, 1, 1, 2), "groups": groups}
    layer = pick(nn.Conv, nn.Conv, nn.ConvTranspose)(targets, kernel, padding="same", **options)
    model = nn.Sequential(nn.Input((sources, *[None] * rank)), layer, pick(nn.ReLU, nn.Tanh)())
    most = {1: 700, 2: 60, 3: 12}[rank]
    shapes = [(1,) * rank, (most,) * rank, (1, most, 2)[:rank], (most, 1, most)[:rank]]
    shapes += [(most ** rng.random(rank)).astype(int) + rng.integers(2) for _ in range(6)]
    # As all convolutions are judged (docs/reference/cpu.md): against float64, and in norm.
    exact = model.clone().astype("float64")
    calls = [call_of(exact, normal(1, sources, *np.minimum(x, most))) for x in shapes]
    return Case(model, calls, {"max_length": most}, assert_close)


class Products(nn.Layer):
    """The lengths are in turn the rows, the columns and the depth."""

    def forward(self, a, b):
        scores = ops.softmax(a.transpose(0, 2, 1) @ b / 8, 2)
        return ((a @ scores) @ b.transpose(0, 2, 1)).mean(2) / 64


def products():
    a, b = (nn.Input((40, None), name=name) for name in "ab")
    model = nn.Model([a, b], Products()(a, b))
    lengths = [(n, 1 + 7 * n % 64) for n in range(1, 65)]
    lengths += [(n, 1 + 11 * n % 300) for n in range(65, 1300, 41)]
    calls = [call_of(model, normal(1, 40, n), normal(1, 40, m, seed=1)) for n, m in lengths]
    return Case(model, calls, {"max_length": {"a": 1300, "b": 300}})


def every_length():
    """The scratch of these kernels rises and falls with the length."""
    x = nn.Input((24, None))
    steps = nn.MaxPool(2, padding="same")(nn.Conv(24, 3, padding="same")(x))
    model = nn.Model(x, Products()(nn.GRU(24)(x), nn.Attention(2)(steps)))
    calls = [call_of(model, normal(1, 24, n)) for n in range(301)]
    return Case(model, calls, {"max_length": 300})


def long_signal():
    """No kernel may have a table with an entry for each step."""
    layers = nn.Conv(16, 3, padding="same"), nn.ConvTranspose(1, 8, stride=2), nn.Tanh()
    model = nn.Sequential(nn.Input((1, None)), *layers)
    calls = [call_of(model, normal(1, 1, n)) for n in (1, 5, 300_000)]
    return Case(model, calls, {"max_length": 10**6})


class Cancels(nn.Layer):
    """A fused multiply-add would take the root of a rounding error, which may be negative."""

    def forward(self, x):
        return ops.sqrt(x[:, :1] * x[:, :1] - x[:, 1:] * x[:, 1:])


def cancels():
    model = nn.Sequential(nn.Input((2, None)), Cancels())
    return Case(model, [call_of(model, normal(1, 1, 99).repeat(2, 1))])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    lm.seed(0)
    cases = {f"convolution {seed}": convolution(seed) for seed in range(60)}
    cases |= {make.__name__: make() for make in (products, every_length, long_signal, cancels)}
    return Saved(cases, tmp_path_factory.mktemp("any_size"))


@pytest.mark.parametrize("kind", ["optimized", "address"])
def test_the_answers(saved, kind):
    assert saved.failures(kind) == []
