"""Known answers and edge cases of pooling."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops

NAN, INF = np.nan, np.inf


def signal(values, channels=1):
    return trainable(np.tile(np.array(values, np.float32), (1, channels, 1)))


@pytest.mark.parametrize("channels", [1, 19])
def test_nan_wins_and_each_gradient_stays_in_its_window(channels, isa):
    x = signal([1, NAN, NAN, 1, NAN, NAN, -INF, -INF], channels)
    y = ops.max_pool(x, 2)
    assert_equal(y, signal([NAN, NAN, NAN, -INF], channels))
    gradient = lm.grad(y, x, signal([1, 2, 3, 4], channels))
    assert_equal(gradient, signal([0, 1, 2, 0, 3, 0, 4, 0], channels))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_first_maximum_gets_the_gradient(threads, isa, restored_threads):
    lm.set_threads(threads)
    x = signal([5, 5, 1, 5] * 2000, 19)
    assert_equal(lm.grad(ops.max_pool(x, 4), x), signal([1, 0, 0, 0] * 2000, 19))


def test_padding_never_wins(isa):
    x = signal([-INF, -3])
    y = ops.max_pool(x, 2, padding=1)
    assert_equal(y, x)
    assert_equal(lm.grad(y, x), signal([1, 1]))


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (nn.MaxPool, {}, [1, 3, 5]),
        (nn.AvgPool, {}, [1, 2.5, 4.5]),
        (nn.AvgPool, {"count_padding": True}, [0.5, 2.5, 4.5]),
    ],
)
def test_no_window_starts_in_the_end_padding(kind, options, expected, isa):
    layer = kind(2, stride=2, padding=1, ceil_mode=True, **options)
    assert layer(nn.Input((1, 5))).shape == (1, 3)
    assert_close(layer(signal([1, 2, 3, 4, 5])), signal(expected))


def test_what_ceil_mode_adds_is_never_counted(isa):
    result = ops.avg_pool(signal([1, 2, 3, 4, 5]), 2, ceil_mode=True, count_padding=True)
    assert_close(result, signal([1.5, 3.5, 5]))


def test_global_pooling_drops_the_spatial_axes(isa):
    x = normal(2, 3, 4, 5) + 1
    assert_close(nn.GlobalAvgPool()(x), x.mean((2, 3)))
    assert_equal(nn.GlobalMaxPool()(x), x.max((2, 3)))


@pytest.mark.parametrize("pool", [ops.max_pool, ops.avg_pool])
def test_windows_that_make_no_sense_are_refused(pool):
    with pytest.raises(ValueError, match="only padding"):
        pool(normal(1, 1, 5), 2, padding=2)
    with pytest.raises(ValueError, match="far larger than the input"):
        pool(normal(1, 1, 5, 5), 2**20, padding="same")
