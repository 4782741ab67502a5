"""Known answers and edge cases of convolution."""

import cases
import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, laid_out, normal, trainable

import lamella as lm
from lamella import nn, ops

each_algorithm = pytest.mark.parametrize("algorithm", cases.ALGORITHMS)


def signal(*values):
    return np.array([[values]], np.float32)


@each_algorithm
@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ("same", [3, 5, 7, 9, 5]),
        ("causal", [1, 3, 5, 7, 9]),
        (((1, 0),), [1, 3, 5, 7, 9]),
        ("valid", [3, 5, 7, 9]),
        ("strict", [3, 5, 7, 9]),
        (3, [0, 0, 1, 3, 5, 7, 9, 5, 0, 0]),
    ],
)
def test_padding(padding, expected, algorithm, isa):
    result = ops.conv(signal(1, 2, 3, 4, 5), signal(1, 1), padding=padding, algorithm=algorithm)
    assert_close(result, signal(*expected))


def test_strict_padding_refuses_to_drop_a_cell():
    with pytest.raises(ValueError, match="unread"):
        ops.conv(signal(1, 2, 3, 4, 5), signal(1, 1), stride=2, padding="strict")


def test_two_numbers_are_one_per_axis_and_not_two_sides():
    assert ops.conv(normal(1, 1, 5, 5), normal(1, 1, 1, 1), padding=(1, 2)).shape == (1, 1, 7, 9)
    with pytest.raises(ValueError, match="2 entries, but the input has 1 spatial"):
        ops.conv(normal(1, 1, 5), normal(1, 1, 1), padding=(1, 2))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("circular", [2, 3, 1, 2, 3, 1]),
        ("reflect", [3, 2, 1, 2, 3, 2]),
        ("replicate", [1, 1, 1, 2, 3, 3]),
    ],
)
def test_padding_modes(mode, expected):
    layer = nn.Conv(1, 1, padding=((2, 1),), padding_mode=mode, init="ones")
    assert_equal(layer(signal(1, 2, 3)), signal(*expected))


@each_algorithm
def test_each_group_sees_only_its_own_channels(algorithm, isa):
    x = np.float32([1, 2, 10, 20]).reshape(1, 4, 1, 1)
    result = ops.conv(x, np.ones((16, 2, 1, 1), np.float32), groups=2, algorithm=algorithm)
    assert_equal(result.reshape(16), [3] * 8 + [30] * 8)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 5), (8, 16), (16, 17), (33, 32)])
def test_groups_equal_one_convolution_each(inputs, outputs, isa):
    x, w = normal(2, 3 * inputs, 5, 6), normal(3 * outputs, inputs, 3, 2)
    parts = map(ops.conv, np.split(x.astype(float), 3, 1), np.split(w, 3))
    assert_close(ops.conv(x, w, groups=3), ops.concat(parts))


@each_algorithm
def test_views_give_what_their_dense_copies_give(algorithm, isa):
    def results(x_layout, w_layout):
        x = lm.Variable(laid_out(normal(2, 3, 7, 6), x_layout), requires_grad=True)
        w = lm.Variable(laid_out(normal(5, 3, 3, 3), w_layout), requires_grad=True)
        y = ops.conv(x, w, algorithm=algorithm)
        return [y, *lm.grad(y, [x, w], normal(*y.shape))]

    for pair in zip(results("transposed", "strided"), results("plain", "plain"), strict=True):
        assert_close(*pair)


def test_a_kernel_larger_than_the_image():
    with pytest.raises(ValueError, match=r"'wide'.*kernel \(5, 5\).*input \(3, 3\)"):
        nn.Sequential(nn.Input((1, 3, 3)), nn.Conv(1, 5, name="wide"))
    model = nn.Sequential(nn.Input((1, 3, 3)), nn.Conv(1, 5, padding=2, init="ones"))
    assert_close(model.predict(np.ones((1, 1, 3, 3))), np.full((1, 1, 3, 3), 9))


def test_an_empty_batch(isa):
    model = nn.Sequential(nn.Input((2, 6, 6)), nn.Conv(4, 3), nn.BatchNorm())
    before = model.state()
    y = model(np.zeros((0, 2, 6, 6)), training=True)
    y.backward()
    assert y.shape == model.predict(np.zeros((0, 2, 6, 6))).shape == (0, 4, 4, 4)
    assert not any(np.asarray(parameter.grad).any() for parameter in model.parameters())
    np.testing.assert_equal(model.state(), before)


@each_algorithm
@pytest.mark.parametrize(("padding", "expected"), [(0, [1, 1, 3, 2, 5, 3, 3]), (2, [3, 2, 5])])
def test_a_transposed_convolution_is_the_input_gradient(padding, expected, algorithm, isa):
    options = {"stride": 2, "padding": padding, "algorithm": algorithm}
    y, w, x = signal(1, 2, 3), signal(1, 1, 1), trainable(signal(*expected))
    assert_close(ops.conv_transpose(y, w, **options), signal(*expected))
    assert_close(lm.grad(ops.conv(x, w, **options), x, y), signal(*expected))


@pytest.mark.parametrize("padding", ["same", "causal"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (2, 3), (3, 2), (4, 2), (5, 1)])
def test_named_padding_multiplies_the_length_by_the_stride(kernel, stride, padding):
    layer = nn.ConvTranspose(2, kernel, stride=stride, padding=padding)
    assert layer(nn.Input((1, 5))).shape == layer(normal(1, 1, 5)).shape[1:] == (2, 5 * stride)


def test_four_dimensions_against_the_definition():
    x, w = normal(2, 2, 3, 4, 3, 5, dtype=float), normal(3, 2, 2, 3, 1, 2, dtype=float)
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3, 4, 5))
    expected = np.einsum("ncwxyzijkl,ocijkl->nowxyz", windows, w)
    assert_close(ops.conv(x, w), expected, FLOAT64_TOLERANCE)


@each_algorithm
def test_an_empty_receptive_field_gives_exactly_the_bias(algorithm, isa):
    x, bias = np.zeros((2, 32, 24, 24), np.float32), normal(32)
    x[:, :, 9, 10] = 1000 * normal(2, 32)
    y = ops.conv(x, normal(32, 32, 3, 3), bias, padding=1, algorithm=algorithm).numpy()
    y[:, :, 8:11, 9:12] = bias[:, None, None]
    assert_equal(y, np.broadcast_to(bias[:, None, None], y.shape))


@each_algorithm
def test_nan_spreads_no_further_than_the_kernel(algorithm, isa):
    x, expected = normal(2, 32, 24, 24), np.zeros((2, 32, 24, 24), bool)
    x[1, 3, 9, 10], expected[1, :, 8:11, 9:12] = np.nan, True
    y = ops.conv(x, normal(32, 32, 3, 3), padding=1, algorithm=algorithm)
    assert_equal(np.isnan(y), expected)
