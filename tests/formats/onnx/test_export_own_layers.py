"""A user's own layer is written from the ops that it calls, for any size, or is refused by name."""

import inspect
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from functions import FUNCTIONS
from onnx_support import assert_agree, assert_predicts, exported, scattered_mask
from support import normal, trainable

import lamella as lm
from lamella import formats, nn, ops

# None of these is among the sizes at which a model is recorded, but for the smallest.
SIZES = [(1, 1), (2, 2), (6, 19), (1, 58), (9, 200)]


class Own(nn.Layer):
    def __init__(self, function):
        super().__init__(name="own")
        self.function = function

    def output_shape(self, shape):
        return (1,)  # Nothing reads it.

    def forward(self, x):
        return self.function(x)


def model_of(function, length=None):
    return nn.Sequential(nn.Input((4, length)), Own(function))


def together(*functions):
    """One result of them all, since each file takes time."""
    return lambda x: ops.concat([(f(x) * 1.0).reshape(len(x), -1) for f in functions], 1)


def ids(x, count):
    return (abs(x) * 7).astype(int) % count


W, B, M = normal(4, 4, 3), normal(4), normal(4, 4)
OPS = {
    "activations": together(
        *(ops.abs, ops.elu, ops.hard_sigmoid, ops.leaky_relu, ops.relu, ops.selu),
        lambda x: ops.log(ops.sqrt(ops.clip(x, 0.1, 2))) + ops.atan2(x, ops.maximum(x, 1)),
        lambda x: ops.prelu(ops.minimum(x, 1), B[:, None]),
        lambda x: x % 0.7 + x // -0.3 + ids(x, 5) // -2 + ops.where(x > 0, x, 3),
    ),
    "windows": together(
        lambda x: ops.conv(x, W, B, stride=3, padding="same", dilation=2),
        lambda x: ops.conv_transpose(x, W, B, stride=4, padding="same"),
        lambda x: ops.dense(x, M, B),
        lambda x: ops.max_pool(x, 3, stride=2, padding=1, ceil_mode=True),
        lambda x: ops.avg_pool(x, 2, stride=3, padding="same"),
        lambda x: ops.global_avg_pool(x) + ops.global_max_pool(x),
        lambda x: ops.crop(ops.pad(x, 3, "reflect"), 2),
        lambda x: ops.upsample(x, 1.1, "linear"),
    ),
    "norms": together(
        lambda x: ops.batch_norm(ops.concat([x, x + 1], 2), B, B),
        lambda x: ops.batch_norm(x, mean=B, variance=B * B),
        lambda x: ops.group_norm(x, 1, B) + ops.layer_norm(x, axis=(1, 2)),
        lambda x: ops.local_response_norm(x, 2) + ops.softmax(x, 2) + ops.log_softmax(x),
    ),
    "recurrences": together(
        lambda x: ops.rnn(x, M, M / 4, mask=x[:, 0] > 0, reverse=True)[0],
        lambda x: ops.gru(x, normal(12, 4), normal(12, 4) / 4, state=x[:, :, 0], mask=x[:, 1] > 0)[
            1
        ],
        lambda x: ops.lstm(x, normal(8, 4), normal(8, 2))[1][1],
        lambda x: ops.last_step(x, mask=x[:, 0] > 0, backward=1),
    ),
    "products": together(
        lambda x: ops.matmul(x, x.transpose(0, 2, 1)) / x.shape[2],
        lambda x: ops.einsum("bit,bjt,ij->bt", x, x, M),
        lambda x: ops.attention(
            *[x.transpose(0, 2, 1)[:, None]] * 3, mask=x[:, 0] > 0, causal=True
        ),
        lambda x: ops.attention(*[x[..., None]] * 3, bias=ops.where(x > 1, x, -np.inf)[:, :, None]),
        lambda x: ops.attention(x[..., None], x[:, :2, :, None], x[:, 2:, :, None]),
        lambda x: ops.attention(*[x[:, None]] * 3),
    ),
    "indices": together(
        lambda x: ops.embedding(ids(x, 4), M),
        lambda x: ops.take_along_axis(x, ids(x, x.shape[2]), 2),
        lambda x: ops.concat([part * 1.0 for part in ops.top_k(x, min(5, x.shape[2]))], 1),
        lambda x: (
            x[np.arange(len(x)), x[:, :, 0].argmax(1)] + x[:, [3, 0], -1:].sum(1) + x.argmin(1)
        ),
        lambda x: x[:, ids(x[0, 0], 4), np.arange(x.shape[2])],
        *(
            lambda x, f=f: f(x.transpose(2, 0, 1), ids(x[0, 0], 3), 4).transpose(1, 0, 2)
            for f in (ops.segment_sum, ops.segment_mean, ops.segment_max)
        ),
    ),
    "movement": together(
        lambda x: ops.stack(
            [x[..., ::-1], ops.roll(x, 2, 2), ops.roll(x, -1, 2), ops.cumsum(x, 2) / 9], 1
        ),
        lambda x: ops.concat(
            [x[..., -3:], x[..., :7], x[..., 1::2], x[..., ::-3], x[..., 2:-1]], 2
        ),
        lambda x: ops.flatten(ops.broadcast_to(x.max(2, keepdims=True), x.shape)),
        lambda x: (
            x[..., x.shape[2] // 2] + x[..., x.shape[2] // 37] + x[..., : x.shape[2] % 5].sum(2)
        ),
        lambda x: ops.pad(x, ((0, -x.shape[2] % 8),)).reshape(len(x), 4, -1, 8).min(3),
    ),
    "losses": lambda x: ops.stack(
        [
            *(loss(x, x * x) for loss in (ops.mse, ops.mae, ops.huber)),
            *(loss(x, ops.sigmoid(x)) for loss in (ops.binary_cross_entropy, ops.binary_dice)),
            *(loss(x, ids(x[:, 0], 4)) for loss in (ops.cross_entropy, ops.dice)),
            ops.dice_cross_entropy(x, ids(x[:, 0], 4), ignore=1, class_weights=[1, 2, 3, 4]),
            ops.soft_cross_entropy(x, ops.softmax(x)),
        ]
    )[None],
    "sizes as numbers": together(
        lambda x: x.mean(2) + x.var(2) + x.sum(2) / x.shape[2] ** 0.5 - x.mean(0).sum(1) / len(x),
        lambda x: x * np.linspace(0, 1, x.shape[2]) + np.ones(x.shape) * (x.shape[2] - 1) / 2,
        lambda x: ops.sin(lm.Variable(np.arange(x.shape[2]) * B[:, None] / 9)) + x,
        lambda x: x @ (np.tri(x.shape[2]) - 2 * np.eye(x.shape[2], k=1)) / 9,
        lambda x: ops.leaky_relu(x, 1 / x.shape[2]) * (np.arange(x.shape[2]) < 2),
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_the_ops(name, tmp_path):
    model = model_of(OPS[name])
    run = exported(model, tmp_path)
    for count, length in SIZES:
        assert_predicts(run, model, [normal(count, 4, length)])


def test_no_op_is_left_out():
    source = inspect.getsource(inspect.getmodule(Own))
    assert [x for x in ops.__all__ if f"ops.{x}" not in source and x not in FUNCTIONS] == []


def test_a_cell_that_onnx_lacks_is_unrolled_at_a_fixed_length(tmp_path):
    model = nn.Sequential(
        nn.Input((2, 3), kind="sequence", name="x"), nn.GRU(2, activation="gauss")
    )
    run = exported(model, tmp_path, mask=True)
    assert_predicts(run, model, [normal(4, 2, 3)], {"x": scattered_mask(4, 3)})


class Gated(nn.Layer):
    def build(self, shape):
        self.gate, self.log_gain = trainable(normal(1, shape[0])), trainable(normal(shape[0], 1))

    def output_shape(self, shape):
        return shape[:1]

    def forward(self, x, mask=None):
        weights = ops.sigmoid(self.gate @ x) * ops.exp(self.log_gain)
        return mask.apply(x * weights).sum(2) if mask else (x * weights).sum(2)


def test_a_layer_with_weights_and_a_mask(tmp_path):
    model = nn.Sequential(nn.Input((3, None), name="x"), Gated(name="pool"), nn.Dense(2))
    run, path = exported(model, tmp_path, mask=True), tmp_path / "net.onnx"
    for length in (0, 11):
        assert_predicts(run, model, [normal(5, 3, length)], {"x": scattered_mask(5, length)})
    assert {*model.state()} <= {item.name for item in onnx.load(path).graph.initializer}
    x = normal(2, 3, 4)
    assert_agree(lm.load(path, layers=[Gated]).predict(x), model.predict(x))
    with pytest.raises(lm.LamellaError, match=r"layers=\[Gated\]"):
        lm.load(path, as_layers=True)
    assert_agree(lm.load(path).predict([x, np.ones((2, 4), bool)]), model.predict(x))


def only(holds):
    def function(x):
        assert holds(x.shape[2])
        return x * 2

    return function


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        (only(lambda n: n % 6 == 0), (6, 114), (3, 8, 115)),
        (only(lambda n: 5 <= n <= 1000), (5, 1000), (4, 1001)),
        (only(lambda n: n <= 100_000), (100_000,), (100_001,)),
        (lambda x: x + lm.Variable(normal(4, 30))[:, : x.shape[2]], (1, 30), (31,)),
    ],
)
def test_the_file_refuses_the_lengths_that_the_model_does(function, right, wrong, tmp_path):
    run = exported(model := model_of(function), tmp_path)
    for length in right:
        assert_predicts(run, model, [normal(2, 4, length)])
    for length in wrong:
        with pytest.raises(Exception, match="input_1_length_2 .*must be"):
            run(normal(2, 4, length))


def test_the_file_ends_at_a_number_that_is_too_costly_to_try(tmp_path):
    run = exported(model_of(lambda x: x @ np.tri(n := x.shape[2]) * (1 + (n > 1500))), tmp_path)
    assert run(np.ones((1, 4, 1400), "float32"))[0].max() == 1400
    with pytest.raises(Exception, match="must be at most 1499"):
        run(normal(1, 4, 1501))


SETTINGS = SimpleNamespace(lengths=(200, 400))


def doubled_at(x, length):
    return x * 2 if x.shape[2] == length else x


class Remembering(Own):
    last = 0

    def forward(self, x):
        self.last, last = x.mean(), self.last
        return x + last


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x.numpy().max(), "read a value"),
        (lambda x: x if x.sum() > 0 else -x, "read a value"),
        (lambda x: np.sort(np.asarray(x)), "not with NumPy"),
        (lambda x: x[:, x[0, :, 0] > 0], "read a value"),
        (lambda x: x + ops.normal(x.shape) + ops.uniform(x.shape), "random numbers"),
        (lambda x: ops.dropout(x, 0.5), "random numbers"),
        (lambda x: x + np.random.default_rng().random(), "changes from call to call"),
        (lambda x: x + np.sin(np.arange(x.shape[2])), "no simple rule"),
        (lambda x: sum(x[:, :, t] for t in range(x.shape[2])), "as a loop"),
        (lambda x: x * 2 if x.shape[2] > 3000 else x, "in another for"),
        (lambda x: x * (2 if x.shape[2] > 20 else 3), "no simple rule"),
        (lambda x: x * 2 if len(x) == 1 else x, "batch = 1"),
        (lambda x: x * 2 if len(x) == 32 else x, "batch = 32"),
        (lambda x: x * 2 if x.shape[2] == 77 else x, "length_2 = 77"),
        (lambda x: x * 2 if x.shape[2] > 1e5 else x, "length_2 = 10000"),
        (lambda x: x * 2 if 500 < x.shape[2] < 600 else x, "length_2 = 5"),
        (lambda x: x * 2 if x.shape[2] in SETTINGS.lengths else x, "length_2 = 200"),
        (lambda x: doubled_at(x[..., ::4], 50), "length_2 = 197"),
        (lambda x: x * (1 + (x.shape[2] == 1)), "length_2 = 1"),
        (lambda x: ops.rnn(x, M, M, activation="gauss")[0], "as a loop"),
        (lambda x: ops.max_pool(x, (x.shape[2] + 1) // 2), "settings of MaxPool fixed"),
    ],
)
def test_what_no_file_can_do_is_refused_by_name(function, reason, tmp_path):
    model = nn.Sequential(
        nn.Input((4, None)), nn.Sequential(nn.ReLU(), Own(function), name="block")
    )
    with pytest.raises(lm.LamellaError, match=rf"'block.own' \(Own\): .*{reason}"):
        lm.save(model, tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("layer", [Remembering(None), nn.GRU(2, stateful=True, name="own")])
def test_a_state_is_refused_and_left_alone(layer):
    model = nn.Sequential(nn.Input((4, None), kind="sequence"), layer)
    with pytest.raises(lm.LamellaError, match="'own' .* state"):
        formats.check_exportable(model, "onnx")
    assert getattr(layer, "last", 0) == 0
