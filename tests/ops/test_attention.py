"""The attention kernels against the expansion in float64, which tests/pytorch holds to PyTorch."""

import tracemalloc

import numpy as np
import pytest
from support import LAYOUTS, TOLERANCE, assert_close, assert_equal, laid_out, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.backends.cpu import backend
from lamella.ops.attentions import attend
from lamella.primitives.attention import Attention, AttentionGradient

LOWEST = np.finfo(np.float32).min


def operands(batch, heads, groups, queries, keys, features, values):
    return [
        normal(batch, heads, queries, features, seed=1),
        normal(batch, groups, keys, features, seed=2),
        normal(batch, groups, keys, values, seed=3),
    ]


def results(arrays, dtype=np.float32, op=None, counted=1, **options):
    """The result, and the gradients of q, k, v and perhaps a bias."""
    lm.seed(5)
    leaves = [trainable(x, dtype) for x in arrays]
    q, k, v, bias = [*leaves, None][:4]
    if op is None:
        y = ops.attention(q, k, v, bias=bias, **options)
    else:
        y = attend(op, q, k, v, options.get("mask"), bias)
    y.backward((normal(*y.shape, seed=4) * counted).astype(dtype))
    return [y.numpy(), *(np.array(leaf.grad) for leaf in leaves)]


def check(arrays, **options):
    expected = results(arrays, np.float64, **options)
    for name, ours, theirs in zip("yqkvb", results(arrays, **options), expected, strict=False):
        # Where no query sees more than one key, terms like those of v's gradient cancel to zero.
        norm = np.linalg.norm(theirs)
        norm = norm if norm > 1e-9 else abs(expected[3]).max() * theirs.size**0.5
        assert np.linalg.norm(ours - theirs) <= TOLERANCE * norm, name


def random_case(seed):
    rng = np.random.default_rng(seed)
    batch, groups, sharing = rng.integers(1, 4, 3)
    queries, keys = rng.choice([1, 2, 7, 16, 24, 49, 65, 130, 197], 2)
    features, values = rng.choice([1, 3, 8, 16, 20, 33, 64], 2)
    arrays = operands(batch, groups * sharing, groups, queries, keys, features, values)
    options = {"causal": bool(rng.integers(2)), "dropout": rng.choice([0, 0.3])}
    if rng.integers(2):
        options["mask"] = rng.random((batch, keys)) < rng.choice([0, 0.3, 0.9], (batch, 1))
    if rng.integers(4):
        shape = [n if rng.integers(3) else 1 for n in (batch, groups * sharing, queries, keys)]
        bias = normal(*shape, seed=seed) * rng.integers(2)
        start, stop = np.sort(rng.integers(0, shape[3] + 1, (2, shape[0], 1, 1, 1)), 0)
        outside = (np.arange(shape[3]) < start) | (np.arange(shape[3]) >= stop)
        hidden = [False, outside, rng.random(shape) < 0.4][rng.integers(3)]
        arrays.append(np.where(hidden, -np.inf, bias).astype(np.float32))
    return arrays, options


@pytest.mark.parametrize("first", range(0, 80, 10))
def test_random_calls(first, isa):
    for seed in range(first, first + 10):
        arrays, options = random_case(seed)
        check(arrays, **options)


def test_the_numpy_meaning_agrees(monkeypatch):
    select = backend.select
    declined = Attention | AttentionGradient
    monkeypatch.setattr(
        backend, "select", lambda r: None if isinstance(r.op, declined) else select(r)
    )
    for seed in range(12):
        arrays, options = random_case(seed)
        check(arrays, **options)


#: Few heads of long sequences, which go in rounds, and many that share a bias.
CUTS = [
    ((1, 1, 1, 450, 800, 8, 4), (1, 1, 450, 800)),
    ((1, 2, 1, 530, 530, 5, 9), (1, 1, 1, 530)),
    ((2, 2, 2, 200, 520, 4, 4), (1, 1, 200, 520)),
    ((40, 3, 3, 49, 49, 32, 32), (1, 3, 49, 49)),
    ((3, 12, 6, 64, 64, 32, 32), (3, 1, 64, 64)),
    ((1, 2, 2, 30, 40, 256, 200), (2, 30, 40)),
]


@pytest.mark.parametrize(("sizes", "bias"), CUTS)
def test_each_way_to_cut_the_work_gives_the_same_bits_on_any_threads(sizes, bias, restored_threads):
    arrays = [*operands(*sizes), normal(*bias)]
    options = {"causal": sizes[3] == sizes[4], "mask": normal(sizes[0], sizes[4]) > -1}
    check(arrays, **options)
    found = []
    for threads in (1, 3):
        lm.set_threads(threads)
        found.append(results(arrays, dropout=0.1, **options))
    for one, other in zip(*found, strict=True):
        assert_equal(one, other)


@pytest.mark.parametrize(("sizes", "bias"), CUTS[:5])
def test_queries_whose_gradient_is_zero(sizes, bias):
    arrays, steps = [*operands(*sizes), normal(*bias)], np.arange(sizes[3])[:, None]
    counted = (steps > 4) & (steps < sizes[3] // 2) & (steps != 9)
    check(arrays, counted=counted, causal=True, dropout=0.2)
    arrays[0][0, 0, -1] = np.nan  # Zero times this is still NaN.
    assert np.isnan(results(arrays, counted=counted)[3][0, 0]).all()


@pytest.mark.parametrize("queries", [1, 18, 49])
def test_huge_scores_choose_one_value_in_both_passes(queries):
    q, k, v = operands(2, 2, 2, queries, 150, 300, 34)
    counted = np.arange(queries)[:, None] < 17
    y, _, _, dv = results([q * 1e9, k, v], counted=counted)
    chosen = np.eye(150)[(q @ k.mT).argmax(3)]
    assert_close(y, chosen @ v)
    assert_close(dv, chosen.mT @ (normal(*y.shape, seed=4) * counted))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    arrays = [*operands(2, 4, 2, 9, 11, 5, 6), normal(2, 4, 9, 11)]
    q, k, v, bias = (laid_out(x, layout) for x in arrays)
    assert_equal(ops.attention(q, k, v, bias=bias).numpy(), results(arrays)[0])


def test_a_plan_reads_and_writes_the_heads_where_they_lie():
    weight, out = trainable(normal(16, 48)), trainable(normal(16, 16))

    def step(x):
        q, k, v = (x @ weight).reshape(3, 10, 3, 2, 8).transpose(2, 0, 3, 1, 4)
        y = ops.attention(q, k, v).transpose(0, 2, 1, 3).reshape(3, 10, 16) @ out
        return y, lm.grad((y * y).sum(), [weight])[0]

    x, compiled = normal(3, 10, 16) / 4, lm.compile(step)
    for ours, theirs in zip(compiled(x), step(lm.Variable(x)), strict=True):
        assert_close(ours, theirs)
    table = compiled.explain(x)
    assert "AttentionGradient" in table and "numpy" not in table and "Copy" not in table


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_is_masked_does_not_count_whatever_it_holds(dtype):
    arrays = [*operands(2, 2, 2, 5, 12, 4, 4), normal(2, 1, 5, 12)]
    mask = np.array([normal(12) > 0, np.zeros(12, bool)])
    expected = results(arrays, dtype, mask=mask)
    for x in arrays[1:3]:
        x.transpose(0, 2, 1, 3)[~mask] = np.nan
    arrays[3].transpose(0, 3, 1, 2)[~mask] = np.inf
    for ours, theirs in zip(results(arrays, dtype, mask=mask), expected, strict=True):
        assert_equal(ours, theirs)
        assert ours[0].any() and not ours[1].any()


@pytest.mark.parametrize("low", [-np.inf, LOWEST, -1e9, -1e4])
@pytest.mark.parametrize("queries", [1, 30])
def test_padding_in_the_bias(low, queries):
    arrays = operands(2, 2, 2, 30, 150, 8, 8)
    mask = np.array([np.arange(150) < 13, np.arange(150) >= 100])
    bias = np.where(mask[:, None, None], np.zeros((queries, 1), np.float32), np.float32(low))
    for ours, theirs in zip(results([*arrays, bias]), results(arrays, mask=mask), strict=False):
        assert_close(ours, theirs, 1e-6)
    # As in PyTorch, it does not stop NaN.
    for slot in (1, 2):
        spoilt = [x.copy() for x in arrays]
        spoilt[slot][0, 1, -1] = np.nan
        y = results([*spoilt, bias])[0]
        assert np.isnan(y[0, 1]).all() and np.isnan(y).sum() == y[0, 1].size


def test_a_low_bias_is_not_skipped_where_it_counts():
    q, k, v = operands(1, 1, 1, 3, 20, 4, 4)
    bias = np.zeros((3, 20), np.float32)
    bias[:, 10:] = -1e4
    q[0, 0, 0], k[0, 0, 19] = 100, 100  # A product that outweighs its bias.
    assert_close(ops.attention(q, k, v, bias=bias).numpy()[0, 0, 0], v[0, 0, 19])
    bias[:] = LOWEST  # It swallows every product alike.
    assert_close(ops.attention(q, k, v, bias=bias).numpy()[0, 0, 1], v[0, 0].mean(0))


@pytest.mark.parametrize("fill", [-np.inf, -1e9, -3.0, 0.0])
def test_a_bias_that_replaces_scores(fill):
    for shape in ((2, 1, 30, 20), (2, 1, 1, 20)):
        bias = np.where(normal(*shape) > 0, np.float32(fill), np.float32(0 if fill else 1))
        bias[1, :, 0] = fill
        check([*operands(2, 2, 2, 30, 20, 4, 4), bias], op=Attention(0.5, fill=fill))


def test_dropout_drops_each_weight_on_its_own():
    count = 256
    q, v = np.zeros((2, 2, count, 1), np.float32), np.eye(count, dtype=np.float32)[None, None]
    first, second = (ops.attention(q, q, v, dropout=0.25).numpy() * count for _ in range(2))
    assert_close(np.unique(first), [0, 4 / 3])
    z = (first - 1) * 3**0.5  # With mean 0 and variance 1.
    neighbours = [z * np.roll(z, 1, axis) for axis in range(4)]
    corners = neighbours[2] * np.roll(neighbours[2], 1, 3)
    for terms in (z, z * (second - 1) * 3**0.5, *neighbours, corners):
        assert abs(terms.mean()) < 4 / (terms.size / 2) ** 0.5
    for axis in (2, 3):
        assert 0.9 < z.sum(axis).std() / count**0.5 < 1.1
    assert not ops.attention(q, q, v, dropout=1).numpy().any()


@pytest.mark.parametrize("axis", range(7))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_empty_arrays(axis, dtype):
    sizes = [2, 2, 2, 3, 4, 5, 6]
    sizes[axis] = 0
    sizes[1] = sizes[2] = min(sizes[1:3])
    arrays = operands(*sizes)
    y, *gradients = results(arrays, dtype, causal=True, dropout=0.1)
    assert y.shape == (*sizes[:2], sizes[3], sizes[6]) and np.isfinite(y).all()
    assert axis == 5 or not any(x.any() for x in (y, *gradients))


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (((2, 3, 4),) * 3, {}, "batch, heads, steps, features"),
        (((1, 2, 3, 4), (1, 2, 3, 5), (1, 2, 3, 4)), {}, "as many features"),
        (((1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 5, 4)), {}, "as many steps"),
        (((2, 2, 3, 4), (3, 2, 3, 4), (3, 2, 3, 4)), {}, "as many samples"),
        (((1, 3, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4)), {}, "must divide"),
        (((1, 2, 3, 4),) * 3, {"mask": np.ones((3, 3))}, "goes into `bias`"),
        (((1, 2, 3, 4),) * 3, {"bias": np.ones((2, 3))}, "does not broadcast"),
        (((1, 2, 3, 4),) * 3, {"dropout": 1.5}, "at most 1"),
    ],
)
def test_bad_arguments(shapes, options, message):
    with pytest.raises(lm.LamellaError, match=message):
        ops.attention(*map(np.ones, shapes), **options)


def test_a_compiled_step_draws_new_dropout_and_both_passes_agree():
    q, k, v = operands(2, 2, 2, 20, 20, 4, 4)

    @lm.compile
    def step(given):
        v = lm.Variable(given, requires_grad=True)
        y = ops.attention(q, k, v, dropout=0.5)
        return y, lm.grad(y.sum(), [v])[0]

    (first, slope), (second, _) = step(v), step(v)
    assert (np.asarray(first) != np.asarray(second)).any()
    assert_close((np.asarray(slope) * v).sum((2, 3)), np.asarray(first).sum((2, 3)))


def test_memory_grows_with_the_length_alone():
    arrays = operands(1, 1, 1, 4096, 4096, 8, 8)
    tracemalloc.start()
    try:
        results([*arrays, normal(4096)], causal=True, dropout=0.1, mask=normal(1, 4096) > 0)
        assert tracemalloc.get_traced_memory()[1] < 4096 * 4096 // 2
    finally:
        tracemalloc.stop()


def test_in_a_layer_on_padded_sequences():
    class Attending(nn.Layer):
        def forward(self, x, mask=None):
            heads = x.reshape(len(x), 2, 2, -1).transpose(0, 1, 3, 2)
            y = ops.attention(heads, heads, heads, mask=mask and mask.values)
            return y.transpose(0, 1, 3, 2).reshape(x.shape)

    model, x = nn.Sequential(nn.Input((4, None)), Attending(), nn.GlobalAvgPool()), normal(1, 4, 6)
    padded = model.predict(x, mask=[[1, 0, 1, 1, 0, 0]])
    assert_close(padded, model.predict(x[:, :, [0, 2, 3]]))
