"""The convolution algorithms at the sizes where they differ: accuracy, exact zeros and NaN."""

import itertools
import math
import re

import numpy as np
import pytest
from support import (
    assert_all_close,
    assert_close,
    assert_equal,
    native_kernel,
    normal,
    trainable,
)

import lamella as lm
from lamella import nn, ops
from lamella.backends.cpu import conv
from lamella.backends.cpu.machine import using_threads
from lamella.primitives.conv import ConvGeometry
from lamella.primitives.window import sliding_window


def results(x, w, dtype, algorithm, op=ops.conv, **options):
    leaves = [trainable(x, dtype), trainable(w, dtype)]
    y = op(*leaves, algorithm=algorithm, **options)
    dx, dw = lm.grad(y, leaves, normal(*y.shape))
    return {"value": y.numpy(), "input gradient": dx, "weight gradient": dw}


def random_case(seed):
    """A geometry in which the windows overlap on some axis, so that Winograd applies."""
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    kernel = rng.integers(1, (18, 8, 6)[rank - 1], rank)
    stride = rng.choice((1, 1, 1, 2, 3), rank)
    dilation = rng.choice((1, 1, 1, 2, 3), rank)
    axis = rng.integers(rank)
    kernel[axis] = max(kernel[axis], stride[axis] + 1)
    reach = dilation * (kernel - 1) + 1
    size = reach + rng.integers(0, (300, 30, 10)[rank - 1], rank)
    groups = int(rng.choice((1, 1, 1, 2, 3)))
    widths = (2, 3, 8, 16, 17, 24, 40, 64, 150)[: (9, 8, 6)[rank - 1]]
    inputs, outputs = (int(rng.choice(widths)) for _ in range(2))
    x = np.maximum(normal(int(rng.integers(1, 4)), inputs * groups, *size, seed=seed), 0)
    options = {
        "stride": stride.tolist(),
        "dilation": dilation.tolist(),
        "groups": groups,
        "padding": [tuple(rng.integers(0, r // 2 + 1, 2).tolist()) for r in reach],
    }
    if seed % 4 == 3:
        w = normal(inputs * groups, outputs, *kernel)
        return x, w, options | {"op": ops.conv_transpose, "padding": 0}
    return x, normal(outputs * groups, inputs, *kernel), options


@pytest.mark.parametrize("seed", range(48))
def test_winograd_on_random_geometry(seed, isa):
    x, w, options = random_case(seed)
    expected = results(x, w, np.float64, "im2col", **options)
    assert_all_close(results(x, w, np.float32, "winograd", **options), expected)


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel"),
    [
        ((2, 512, 120), 48, (3,)),
        ((2, 300, 12, 12), 272, (3, 3)),
        ((1, 128, 24, 24), 32, (5, 5)),
        ((1, 96, 20, 20), 16, (7, 7)),
        ((1, 128, 12, 12, 12), 16, (3, 3, 3)),
        ((1, 32, 10, 10, 10), 16, (5, 5, 5)),
        ((24, 16, 64, 64), 16, (3, 3)),
    ],
    ids=str,
)
def test_long_sums_stay_within_the_tolerance(shape, outputs, kernel, isa):
    x, w = np.maximum(normal(*shape), 0), normal(outputs, shape[1], *kernel)
    expected = results(x, w, np.float64, "im2col", padding="same")
    for algorithm in ("winograd", "direct"):
        assert_all_close(results(x, w, np.float32, algorithm, padding="same"), expected)


def sparse(*shape, occupancy=0.01):
    hits = np.random.default_rng(shape).random((shape[0], 1, *shape[2:])) < occupancy
    return np.abs(normal(*shape)) * hits


@pytest.mark.parametrize(
    "options",
    [{"padding": 1}, {"padding": 5}, {"stride": 2}, {"dilation": 2, "padding": 1}, {"groups": 2}],
    ids=str,
)
@pytest.mark.parametrize("space", [(400,), (37, 41), (13, 14, 15)], ids=str)
def test_an_empty_receptive_field_gives_exactly_the_bias(space, options, isa):
    x, bias = sparse(2, 20, *space), normal(24)
    x[:, :10, ::2] = 0  # Some cells are zero in only some channels.
    w = normal(24, 20 // options.get("groups", 1), *[3] * len(space))
    empty = ops.conv(x, np.ones_like(w), algorithm="im2col", **options).numpy() == 0
    y = ops.conv(x, w, bias, algorithm="winograd", **options).numpy()
    assert 0.5 < empty.mean() < 1
    assert_equal(y[empty], np.broadcast_to(bias.reshape(-1, *[1] * len(space)), y.shape)[empty])
    assert_close(y, ops.conv(x.astype(np.float64), w, bias, **options))


def test_padding_alone_gives_exactly_zero_beside_dense_data(isa):
    y = ops.conv(normal(1, 16, 9, 9), normal(16, 16, 3, 3), padding=4, algorithm="winograd").numpy()
    assert np.count_nonzero(y) == np.count_nonzero(y[..., 2:-2, 2:-2]) == 16 * 11 * 11


@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize("space", [(40, 44), (14, 16, 18)], ids=str)
def test_whole_net_gradients_at_one_percent_occupancy(space, norm, isa):
    def gradients(dtype, algorithm, rectify):
        lm.seed(1)
        blocks = [
            nn.Sequential(
                nn.Conv(channels, 3, padding=1, bias=not norm, algorithm=algorithm),
                nn.BatchNorm() if norm else nn.Identity(),
            )
            for channels in (16, 24, 16)
        ]
        head = nn.Sequential(nn.MaxPool(2), nn.Dense(3))
        model = nn.Sequential(nn.Input((4, *space)), *blocks, head).astype(dtype)
        x = sparse(3, 4, *space).astype(dtype)
        for block in blocks:
            x = rectify(block(x, training=True))
        loss = ops.cross_entropy(head(x), [0, 0, 2])
        return lm.grad(loss, {k: v for k, v in model.variables().items() if v.requires_grad})

    signs = []

    def relu(x):
        signs.append(x.numpy() > 0)
        return ops.relu(x)

    def exact_relu(x):
        # The sign of a value within rounding of zero is chance, and decides a whole gradient. So
        # there the oracle follows float32, but never where the true value is exactly zero.
        values, theirs = x.numpy(), signs.pop(0)
        unsure = (values != 0) & (np.abs(values) < 1e-5 * values.std())
        passes = np.where(unsure, theirs, values > 0)
        assert np.count_nonzero(passes != (values > 0)) <= 2
        return x * passes

    actual = gradients(np.float32, "winograd", relu)
    assert_all_close(actual, gradients(np.float64, "im2col", exact_relu))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_cell_reaches_only_the_outputs_that_read_it(bad, isa):
    x, w = normal(2, 16, 14, 14), normal(16, 16, 3, 3)
    x[1, 3, 0, 0] = bad  # In a corner, so that some taps never meet it.
    expected = results(x, w, np.float64, "im2col")
    for name, actual in results(x, w, np.float32, "winograd").items():
        finite = np.isfinite(expected[name])
        assert_equal(actual[~finite], expected[name][~finite])
        assert_close(actual[finite], expected[name][finite])
    assert np.count_nonzero(~np.isfinite(expected["weight gradient"])) == 16


def test_values_that_overflow_only_in_the_transform(isa):
    x, w = np.sign(normal(1, 16, 12, 12)) * np.float32(2e38), normal(16, 16, 3, 3) / 1000
    assert_close(ops.conv(x, w, algorithm="winograd"), ops.conv(x.astype(np.float64), w))


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        (normal(1, 4, 8), normal(4, 4, 1), {"algorithm": "winograd"}, "windows that overlap"),
        (normal(1, 4, 8), normal(4, 1, 3), {"algorithm": "winograd", "groups": 4}, "depthwise"),
        (normal(1, 4, 8, dtype=float), normal(4, 4, 3), {"algorithm": "native"}, "takes float32"),
    ],
)
def test_an_algorithm_that_cannot_apply_is_refused(x, w, options, message):
    with pytest.raises(lm.LamellaError, match=message):
        ops.conv(x, w, **options)


def test_winograd_is_refused_where_its_sums_would_be_too_long():
    x = np.zeros((1, 96, 2**16), np.float32)
    with pytest.raises(lm.LamellaError, match="sums short enough"):
        ops.conv(x, x, algorithm="winograd")


def kernel_for(name, size, channels, batch=2):
    geometry = ConvGeometry(sliding_window(size, 3, padding=1), channels, channels)
    return native_kernel(name, conv._settings(geometry, batch, transposed=False))


@pytest.mark.parametrize("name", ["conv", "conv_weight_gradient"])
def test_scratch_does_not_grow_with_the_volume(name, isa):
    assert kernel_for(name, (512, 512, 512), 32).scratch_bytes < 2**24 + 2**23 * lm.get_threads()


@pytest.mark.parametrize("name", ["conv", "conv_weight_gradient"])
@pytest.mark.parametrize("algorithm", ["auto", "winograd"])
@pytest.mark.parametrize("size", [(256, 256), (64, 64, 64)], ids=str)
def test_a_kernel_too_large_for_the_usual_scratch_takes_little_more(size, algorithm, name, isa):
    geometry = ConvGeometry(sliding_window(size, 31, padding=15), 64, 64, 1, algorithm)
    kernel = native_kernel(name, conv._settings(geometry, 2, transposed=False))
    weight_bytes = 4 * math.prod(geometry.weight_shape)
    assert kernel.scratch_bytes < (2**24 + 2 * weight_bytes) * (1 + lm.get_threads())


@pytest.mark.parametrize("name", ["conv", "conv_weight_gradient"])
def test_the_cost_model_uses_winograd_only_where_it_pays(name, isa):
    assert kernel_for(name, (56, 56), 64).algorithm.startswith("winograd")
    assert kernel_for(name, (1, 1), 64, batch=1).algorithm == "direct"


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(1, 2, 24), (3, 1, 20), (4, 4, 8)])
@pytest.mark.parametrize("bad", [0.5, np.inf])
def test_narrow_groups_run_as_one_and_stay_apart(inputs, outputs, groups, bad, isa):
    x, w = normal(4, inputs * groups, 21, 19), normal(outputs * groups, inputs, 3, 3)
    x[2, 0, 0, 0] = bad
    geometry = ConvGeometry(sliding_window((21, 19), 3), x.shape[1], len(w), groups, "direct")
    chosen = native_kernel("conv", conv._settings(geometry, 4, transposed=False)).algorithm
    assert "groups as one" in chosen or min(inputs, outputs) > 1
    expected = results(x, w, np.float64, "im2col", groups=groups)
    for name, actual in results(x, w, np.float32, "direct", groups=groups).items():
        finite = np.isfinite(expected[name])
        assert_equal(actual[~finite], expected[name][~finite])
        assert_close(actual[finite], expected[name][finite])


@pytest.mark.parametrize(("width", "groups", "stride"), [(4, 36, 1), (8, 26, 2), (16, 13, 2)])
def test_bundles_of_groups_with_norms_around_them(width, groups, stride, isa):
    channels = width * groups
    window = sliding_window((21, 19), 3, stride=stride, padding=1)
    settings = conv._settings(ConvGeometry(window, channels, channels, groups, "direct"), 4)
    assert "bundles" in native_kernel("conv", settings).algorithm or width > 8
    x, found = normal(4, channels, 21, 19), []
    for algorithm, threads in (("im2col", 1), ("direct", 1), ("direct", 3)):
        lm.seed(0)
        options = {"stride": stride, "padding": 1, "groups": groups, "algorithm": algorithm}
        layers = [nn.BatchNorm(), nn.ReLU(), nn.Conv(channels, 3, **options), nn.BatchNorm()]
        net = nn.Sequential(nn.Input(x.shape[1:]), *layers)
        with using_threads(threads):
            lm.Trainer(net, "mse", lm.optim.SGD(1.0)).step(x, normal(4, channels, *window.output))
            found.append(net.predict(x))
    assert_close(found[1], found[0])
    assert_equal(found[2], found[1])


@pytest.mark.parametrize("seed", range(12))
def test_many_groups_on_random_geometry(seed, isa):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.integers(8, 20))
    inputs, outputs = int(rng.choice((3, 4, 8, 16))), int(rng.choice((4, 8, 16, 24)))
    kernel, dilation = rng.integers(1, 4, rank), rng.integers(1, 3, rank)
    least = (500, 23, 8)[rank - 1]
    size = dilation * (kernel - 1) + rng.integers(least, least * 3 // 2, rank)
    x, w = normal(2, inputs * groups, *size), normal(outputs * groups, inputs, *kernel)
    options = {"groups": groups, "dilation": dilation.tolist(), "padding": int(rng.integers(2))}
    options["stride"] = rng.integers(1, 4, rank).tolist()
    expected = results(x, w, np.float64, "im2col", **options)
    assert_all_close(results(x, w, np.float32, "direct", **options), expected)


@pytest.mark.parametrize("space", [(), (3,)], ids=str)
def test_large_weights_on_a_small_batch_are_packed_by_each_task(space, isa):
    x, w = normal(5, 1100, *space), normal(530, 1100, *space)
    geometry = ConvGeometry(sliding_window(space, space), 1100, 530, 1, "direct")
    assert native_kernel("conv", conv._settings(geometry, 5, transposed=False)).packer is None
    assert_all_close(results(x, w, np.float32, "direct"), results(x, w, np.float64, "im2col"))


def test_taps_that_meet_only_padding_have_exactly_no_gradient(isa):
    found = results(normal(8, 16, 2, 40), normal(16, 16, 5, 5), np.float32, "winograd", padding=2)
    assert found["weight gradient"].any((0, 1, 3)).tolist() == [False, True, True, True, False]


def test_each_count_of_points_is_used_and_right(isa):
    counts = set()
    for length, taps in itertools.product(range(2, 9), (2, 3, 5)):
        x, w = normal(24, 32, length + taps - 1), normal(32, 32, taps)
        geometry = ConvGeometry(sliding_window(x.shape[2:], taps), 32, 32, 1, "winograd")
        chosen = native_kernel("conv", conv._settings(geometry, 24, transposed=False)).algorithm
        counts.add(sum(map(int, re.findall(r"\d+", chosen))) - 1)
        expected = results(x, w, np.float64, "im2col")
        assert_all_close(results(x, w, np.float32, "winograd"), expected)
    assert counts == set(range(4, 11))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("shape", "taps"),
    [((6, 3, 45, 37), 7), ((2, 1, 13, 21, 35), 5), ((2, 10, 12, 14, 19), 5)],
    ids=str,
)
def test_thin_inputs_under_wide_kernels(shape, taps, stride, isa):
    x, w = normal(*shape), normal(21, shape[1], *[taps] * (len(shape) - 2))
    options = {"padding": "same", "stride": stride}
    expected = results(x, w, np.float64, "im2col", **options)
    assert_all_close(results(x, w, np.float32, "winograd", **options), expected)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("space", [(40,), (11, 14), (5, 6, 7)], ids=str)
def test_one_empty_window_in_dense_data_is_found_wherever_it_lies(space, stride, isa):
    dense, w = normal(1, 11, *space), normal(9, 11, *[3] * len(space))
    options = {"padding": 1, "stride": stride, "algorithm": "winograd"}
    for at in np.ndindex(ops.conv(dense, w, **options).shape[2:]):
        x = dense.copy()
        x[(..., *(slice(max(i * stride - 1, 0), i * stride + 2) for i in at))] = 0
        assert not ops.conv(x, w, **options).numpy()[(..., *at)].any(), at


@pytest.mark.parametrize("channels", [3, 16, 21])
def test_fused_moments_survive_a_large_mean_and_an_outlier(channels, isa):
    x = normal(2, 2, 64, 64) + np.float32(100)
    x[0, :, 0, 0] = 1e4  # The kernel samples this cell for its guess at the mean.

    def statistics(dtype):
        lm.seed(0)
        layers = nn.Conv(channels, 1), nn.BatchNorm(momentum=None), nn.GlobalAvgPool()
        model = nn.Sequential(nn.Input(x.shape[1:]), *layers).astype(dtype)
        lm.Trainer(model, "cross_entropy", lm.optim.SGD(1e-9)).step(x, [0, 1])
        return {name: values for name, values in model.state().items() if "running" in name}

    assert_all_close(statistics(np.float32), statistics(np.float64))
