"""A value is a sequence, and has a mask, by what it was computed from and not by its shape."""

import copy

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn, ops

# As many features as steps, so that no shape tells which axis is time.
X = normal(3, 6, 6)
SHORT = np.arange(6) < np.array([[6], [2], [4]])
LONG = np.arange(6) < np.array([[3], [6], [5]])
SQUARE = normal(6, 6, seed=1)
twice = lm.custom_op(lambda x: 2 * x, lambda gradient, y, x: 2 * gradient)

#: Each computes a step from that step alone.
STEPWISE = {
    "product": lambda h: h * 1,
    "residual": lambda h: X + ops.tanh(h),
    "numpy": np.exp,
    "detached": lambda h: h.detach(),
    "wrapped": lm.Variable,
    "copied": copy.deepcopy,
    "converted": lambda h: h.astype("float64").astype("float32"),
    "custom": twice,
    "features": lambda h: h[:, 1:4],
    "picked features": lambda h: h[:, [0, 2]],
    "best features": lambda h: ops.top_k(h, 2, 1)[0],
    "rolled features": lambda h: ops.roll(h, 1, 1),
    "looked up": lambda h: lm.Variable(SQUARE)[h.argmax(1)].transpose(0, 2, 1),
    "joined": lambda h: ops.concat([h, -h], 1),
    "dense": lambda h: ops.dense(h, SQUARE),
    "matrix": lambda h: SQUARE @ h,
    "centred": lambda h: h - h.mean(1, keepdims=True),
    "transposed": lambda h: (h.transpose(0, 2, 1) @ SQUARE).transpose(0, 2, 1),
    "rows": lambda h: (
        (h.transpose(0, 2, 1).reshape(-1, 6) @ SQUARE).reshape(len(h), -1, 6).transpose(0, 2, 1)
    ),
    "heads": lambda h: ops.softmax(h.reshape(len(h), 2, 3, -1), 2).reshape(h.shape),
    "loop": lambda h: ops.stack([h[:, :, t] * 2 for t in range(h.shape[2])], 2),
    "baseline": lambda h: h - h[:, :, :1],
}
each_function = pytest.mark.parametrize("function", STEPWISE.values(), ids=STEPWISE)


class ByHand(nn.Layer):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, layers

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def mean_of_real(x, mask):
    return (np.asarray(x) * mask[:, None]).sum(2) / mask.sum(1, keepdims=True)


@each_function
def test_a_sequence_stays_one(function):
    h, dense = function(nn.LSTM(6)(X)), nn.Dense(7)
    assert_close(dense(h), np.einsum("of,bft->bot", dense.weight.numpy(), h.numpy()))


@pytest.mark.parametrize(
    "function",
    [
        lambda h: h.transpose(0, 2, 1),
        lambda h: h @ SQUARE,
        lambda h: h.mean(2, keepdims=True) * np.ones(6, "float32"),
        lambda h: h.numpy(),
    ],
)
def test_what_has_only_the_shape_of_a_sequence_is_none(function):
    assert nn.Dense(7)(function(nn.LSTM(6)(X))).shape == (3, 7)
    by_hand = ByHand(lambda x, lstm, dense: dense(function(lstm(x))), nn.LSTM(6), nn.Dense(7))
    assert by_hand(X).shape == (3, 7)


@each_function
def test_a_mask_goes_with_its_value(function):
    h = nn.Sigmoid()(X, mask=SHORT)
    expected = mean_of_real(function(h), SHORT)
    assert_close(nn.GlobalAvgPool()(function(h)), expected)
    by_hand = ByHand(lambda x, a, b: b(function(a(x))), nn.Sigmoid(), nn.GlobalAvgPool())
    assert_close(by_hand(X, mask=SHORT), expected)


def test_a_callers_value_gains_no_mask_and_a_carried_one_can_be_ignored():
    x, pool = lm.Variable(X), nn.GlobalAvgPool()
    h = nn.Identity()(x, mask=SHORT)
    assert_close(pool(x), X.mean(2))
    assert_close(pool(h, mask=False), (X * SHORT[:, None]).mean(2))


@pytest.mark.parametrize("masks", [(SHORT, LONG), (SHORT, None), (None, LONG)])
def test_inputs_of_one_shape_keep_their_own_masks(masks):
    def both(a, b, pool):
        return ops.concat([pool(a + 1), pool(b + 1)], 1)

    inputs = [nn.Input((6, 6), kind="sequence", name=name) for name in "ab"]
    model = nn.Model(inputs, ByHand(both, nn.GlobalAvgPool())(*inputs))
    y = model.predict([X, X], mask=dict(zip("ab", masks, strict=True)))
    real = [np.ones((3, 6), bool) if mask is None else mask for mask in masks]
    assert_close(y, np.concatenate([mean_of_real(X + 1, mask) for mask in real], 1))


def test_a_step_of_a_sum_is_real_if_it_is_in_both():
    a, b = nn.Tanh()(X, mask=SHORT), nn.Tanh()(X, mask=LONG)
    assert_close(nn.GlobalAvgPool()(a + b), mean_of_real(2 * np.tanh(X), SHORT & LONG))


def test_attention_by_hand_gives_the_mask_of_its_queries():
    queries, keys = nn.Tanh()(X, mask=SHORT), nn.Tanh()(X, mask=LONG)
    attended = keys @ ops.softmax(keys.transpose(0, 2, 1) @ queries, 1)
    _, mask = nn.Identity()(attended, return_mask=True)
    assert_equal(np.asarray(mask), SHORT)


def test_a_mask_outlasts_layers_that_are_given_time_on_another_axis():
    def function(x, norm, pool):
        return pool(norm(x.transpose(0, 2, 1)).transpose(0, 2, 1) + 1)

    normalised = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    y = ByHand(function, nn.LayerNorm(2), nn.GlobalAvgPool())(X, mask=SHORT)
    assert_close(y, mean_of_real(normalised + 1, SHORT))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, layer: x - x.mean(2, keepdims=True),
        lambda x, layer: layer(x - x[:, :, -1:]),
        lambda x, layer: x * layer(ops.global_avg_pool(x)[:, :1])[:, :, None],
        lambda x, layer: x @ ops.softmax(x.transpose(0, 2, 1) @ x, 1),
        lambda x, layer: ops.softmax(x, 2),
        lambda x, layer: ops.layer_norm(x, axis=2),
        lambda x, layer: ops.group_norm(x, 2),
        lambda x, layer: ops.batch_norm(x),
        lambda x, layer: x[..., -2:],
        lambda x, layer: ops.top_k(x, 6, 2)[0],
        lambda x, layer: layer(x[:, :, ::-1]),
    ],
)
def test_padding_that_would_count_in_a_result_is_refused(function):
    with pytest.raises(lm.LamellaError, match="without knowing the mask"):
        ByHand(function, nn.Tanh())(X, mask=SHORT)


@pytest.mark.parametrize(
    "function",
    [
        lambda h: h[[1, 0, 2]],
        lambda h: h[::-1],
        lambda h: h[1:],
        lambda h: h[..., ::-1],
        lambda h: h[:, :, [0, 0, 1, 2, 3, 4]],
        lambda h: h[:, :, 1:],
        lambda h: ops.roll(h, 1, 2),
        lambda h: ops.roll(h, 1, 0),
        lambda h: ops.roll(h, 1),
        lambda h: ops.take_along_axis(h, np.argsort(X), 2),
        lambda h: ops.segment_sum(h, [1, 2, 0], 3),
        lambda h: ops.concat([h, h], 0),
        lambda h: ops.concat([h, h], 2),
    ],
)
def test_a_mask_that_has_not_followed_its_value_is_neither_used_nor_dropped(function):
    moved, pool = function(nn.Tanh()(X, mask=SHORT)), nn.GlobalAvgPool()
    for layer in (pool, nn.BatchNorm(), nn.GRU(2), nn.Sequential(pool)):
        with pytest.raises(lm.LamellaError, match="without knowing the mask"):
            layer(nn.ReLU()(moved))
    assert_close(pool(moved, mask=False), moved.numpy().mean(2))


def test_a_shift_in_time_keeps_the_mask():
    h = nn.LSTM(6)(X, mask=SHORT)
    shifted = ops.pad(nn.Dense(6)(h[:, :, :-1]), [(1, 0)])
    assert_close(nn.GlobalAvgPool()(shifted), mean_of_real(shifted, SHORT))


def test_predict_uses_a_carried_mask():
    h, model = nn.Tanh()(X, mask=SHORT), nn.Sequential(nn.GlobalAvgPool())
    assert_close(model.predict(h), mean_of_real(h, SHORT))
    assert_close(model.predict(h, mask=False), h.numpy().mean(2))


def test_state_from_another_batch_does_not_bring_its_mask():
    class Running(nn.Layer):
        last = 0

        def forward(self, x, mask=None):
            steps = [x[:, :, t] + self.last for t in range(x.shape[2])]
            self.last = 0 * steps[-1].detach()
            return nn.GlobalAvgPool()(ops.stack(steps, 2))

    layer = Running()
    for mask in (SHORT, LONG):
        assert_close(layer(X, mask=mask), mean_of_real(X, mask))
