"""Layers on padded samples and free lengths, their mistakes, and the initialisers."""

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops

LENGTHS = (9, 4, 6)
MASK = np.arange(9) < np.array(LENGTHS)[:, None]


def chain(*makers):
    def build(x):
        for make in makers:
            x = make()(x)
        return x

    return build


def gated(x):
    return nn.Multiply()(chain(nn.GlobalAvgPool, nn.Sigmoid)(x), x)


# name: a graph on a sequence of positive numbers
ON_SEQUENCES = {
    **{
        f"pad {mode}": chain(lambda mode=mode: nn.Pad(((2, 5),), mode))
        for mode in ("reflect", "replicate", "circular")
    },
    "pad value": chain(lambda: nn.Pad(1, value=3)),
    "crop": chain(lambda: nn.Crop(((1, 2),))),
    "slice": chain(lambda: nn.Slice(2, -3)),
    "slice back": chain(lambda: nn.Slice(-1, step=-2)),
    "slice last": chain(lambda: nn.Slice(2, -1)),
    "slice features": chain(lambda: nn.Slice(1, 1, 3)),
    "nearest": chain(lambda: nn.Upsample(1.5)),
    "linear": chain(lambda: nn.Upsample(2, "linear")),
    "corners": chain(lambda: nn.Upsample(2.5, "linear", align_corners=True)),
    "to size": chain(lambda: nn.Upsample(size=5, mode="linear")),
    **{kind: chain(lambda kind=kind: nn.Reduce(kind)) for kind in ("sum", "mean", "max", "min")},
    "mean of all": chain(lambda: nn.Reduce("mean", (1, 2), True)),
    "max of features": chain(lambda: nn.Reduce("max", 1, True)),
    "group norm": chain(lambda: nn.GroupNorm(2)),
    "layer norm": chain(nn.LayerNorm),
    "layer norm in time": chain(lambda: nn.LayerNorm((1, 2), affine=False)),
    "softmax in time": chain(lambda: nn.Softmax(2)),
    "log softmax in time": chain(lambda: nn.LogSoftmax(2)),
    "response norm": chain(nn.LocalResponseNorm),
    "unbounded": chain(nn.Sqrt, lambda: nn.Power(-3), nn.Log, nn.Exp),
    "divide": lambda x: nn.Divide()(nn.Tanh()(x), x),
    "divide by a gate": lambda x: nn.Divide()(x, nn.Reduce("sum", 2, True)(x)),
    "gate": lambda x: nn.Dense(3)(gated(x)),
}


def assert_padding_is_ignored(graph, sample_shape, x):
    source = nn.Input(sample_shape, kind="sequence")
    # The sum over time reads the outgoing mask.
    y = graph(source)
    total = nn.Reduce("sum")(nn.Tanh()(y)) if len(y.shape) > 1 else nn.Tanh()(y)
    model = nn.Model(source, [y, total]).astype("float64")
    padded = trainable(np.where(MASK.reshape(3, 1, 9, *[1] * (x.ndim - 3)), x, np.nan), float)
    together = list(model(padded, mask=MASK).values())
    together[1].backward()
    weight_gradients = [np.array(w.grad) for w in model.parameters()]
    lm.optim.SGD(1).zero_grad(model.parameters())
    for sample, length in enumerate(LENGTHS):
        own = trainable(x[sample : sample + 1, :, :length], float)
        alone = list(model(own).values())
        alone[1].backward()
        for found, wanted in zip(together, alone, strict=True):
            cells = tuple(map(slice, wanted.shape[1:]))
            assert_close(found.numpy()[sample][cells], wanted.numpy()[0], FLOAT64_TOLERANCE)
        gradient = np.asarray(padded.grad)[sample]
        np.testing.assert_allclose(gradient[:, :length], np.asarray(own.grad)[0], atol=1e-11)
        assert not gradient[:, length:].any()
    for found, weight in zip(weight_gradients, model.parameters(), strict=True):
        np.testing.assert_allclose(found, weight.grad, atol=1e-11)
    predicted = model.predict(padded.numpy(), mask=MASK)
    for planned, eager in zip(predicted.values(), together, strict=True):
        assert_close(planned, eager, FLOAT64_TOLERANCE)


@pytest.mark.parametrize("name", ON_SEQUENCES)
def test_a_padded_sample_gives_what_it_gives_alone(name):
    assert_padding_is_ignored(ON_SEQUENCES[name], (4, None), np.abs(normal(3, 4, 9)) + 0.1)


def test_padded_frames_do_not_poison_the_gradients():
    frames = chain(lambda: nn.Pad(1, "reflect"), nn.PReLU, nn.Log, lambda: nn.GroupNorm(1))
    graph = lambda x: nn.CnnToRnn()(frames(x))  # noqa: E731
    assert_padding_is_ignored(graph, (2, None, 3, 3), np.abs(normal(3, 2, 9, 3, 3)) + 0.1)


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min"])
def test_a_sample_of_padding_alone_reduces_to_zero(kind):
    assert_equal(nn.Reduce(kind)(normal(1, 2, 3), mask=[[0, 0, 0]]), np.zeros((1, 2)))


@pytest.mark.parametrize("shape", [(1, None), (9,)])
def test_an_embedding_gives_a_masked_sequence(shape):
    model = nn.Sequential(nn.Input(shape), nn.Embedding(5, 3), nn.Dense(2), nn.Reduce("sum"))
    ids = np.where(MASK, np.arange(27).reshape(3, 9) % 5, -1)
    table, weight, _ = model.state().values()
    steps = table[ids] @ weight.T
    found = model.predict(ids.reshape(3, *shape[:-1], 9), mask=MASK)
    assert_close(found, (steps * MASK[..., None]).sum(1))


@pytest.mark.parametrize("wrong", [1.5, -1, 5, np.nan, np.inf])
def test_a_wrong_id_is_refused_by_a_replay_too(wrong):
    model = nn.Sequential(nn.Input(1), nn.Embedding(5, 3))
    model.predict([[0], [4]])
    with pytest.raises(lm.LamellaError, match=f"from 0 to 4 as ids, got {wrong}.* in sample 1"):
        model.predict([[0], [wrong]])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.Pad(2), (4, None, 10)),
        (nn.Crop(2), (4, None, 2)),
        (nn.Upsample(1.5), (4, None, 9)),
        (nn.Upsample(size=(3, 5)), (4, 3, 5)),
        (nn.Slice(2, 1), (4, None, 6)),
        (nn.Slice(2, -1), (4, 1, 6)),
        (nn.Reduce("max", 3), (4, None)),
        (nn.GroupNorm(None), (4, None, 6)),
    ],
    ids=str,
)
def test_free_lengths(layer, expected):
    assert layer(nn.Input((4, None, 6))).shape == expected


def test_channel_dropout_drops_whole_channels_anew_in_each_replay():
    model = nn.Sequential(nn.Input((50, 3, 2)), nn.Affine(trainable=True), nn.ChannelDropout(0.25))
    x = np.ones((40, 50, 3, 2), np.float32)
    y = model(x, training=True).numpy()
    assert_equal(y, np.broadcast_to(y[:, :, :1, :1], y.shape))
    assert_close(np.unique(y), [0, 4 / 3])
    assert abs((y == 0).mean() - 0.25) < 0.04
    assert_equal(model.predict(x), x)
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0))
    assert len({trainer.step(x, x) for _ in range(4)}) > 2


def test_tmva_has_a_slope_of_one_at_zero():
    for layer, slope in ((nn.Abs(slope_at_zero=1), 1), (nn.Clip(0), 1), (nn.Abs(), 0)):
        x = trainable([[0]])
        layer(x).backward()
        assert_equal(x.grad, [[slope]])


def test_an_even_response_window_has_its_spare_channel_above():
    y = ops.local_response_norm([[1.0, 2.0, 3.0]], 2, alpha=2, beta=1, k=0)
    assert_close(y, [[1 / 5, 2 / 13, 3 / 9]])


def test_a_fixed_affine_is_saved_but_never_trained():
    model = nn.Sequential(nn.Input(2), nn.Affine([2, 3], 1)).unfreeze()
    assert not model.parameters()
    assert_equal(model.state()["affine_1.weight"], [2, 3])


IMAGE = normal(2, 4, 5, 5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.GroupNorm(3)(IMAGE), "groups=3 must divide the 4 channels"),
        (lambda: nn.LayerNorm(2)(nn.Input((3, None))), "must be fixed"),
        (lambda: nn.Softmax(0)(nn.Input(3)), "names the batch"),
        (lambda: nn.Softmax(0)(IMAGE), "names the batch"),
        (lambda: nn.Pad((1, 2))(normal(1, 2, 3)), r"written \(\(1, 2\),\)"),
        (lambda: nn.Pad(1, "reflect", 2), "only for the mode 'zeros'"),
        (lambda: nn.Crop(3)(IMAGE), "leaves nothing"),
        (lambda: nn.Crop(2)(normal(3, 1, 9), mask=MASK), "leaves nothing"),
        (lambda: nn.Slice(1, 4)(IMAGE), "none of the 4 cells"),
        (lambda: nn.Slice(2, -4, 6)(normal(3, 1, 9), mask=MASK), "from the same side"),
        (lambda: nn.Upsample(2, size=4), "either a scale or a size"),
        (lambda: nn.Upsample(2, align_corners=True), "only for the mode 'linear'"),
        (lambda: nn.Multiply()(IMAGE, normal(2, 5)), r"\(4, 5, 5\) and \(5,\)"),
        (lambda: nn.Multiply()(IMAGE, IMAGE[:1]), "batches of one size"),
        (lambda: nn.Affine(np.ones(4))(IMAGE), r"per channel has shape \(4, 1, 1\)"),
        (lambda: nn.Embedding(3, 2)(nn.Input((2, 7))), "one id for each step"),
        (lambda: nn.Clip(1, 0), "low must be at most high"),
        (lambda: nn.Reduce("sum", 1)(normal(3, 2, 9), mask=MASK), "keepdims=True"),
        (lambda: nn.LayerNorm(init="orthogonal")(IMAGE), "for matrices"),
    ],
)
def test_the_message_names_the_cause(mistake, message):
    with pytest.raises(lm.LamellaError, match=message):
        mistake()


def kernel(init, channels=60):
    layer = nn.Conv(channels, 3, init=init)
    layer(nn.Input((40, 5, 5)))
    return layer.weight.numpy()


@pytest.mark.parametrize(
    ("init", "deviation", "bound"),
    [
        ("tmva_xavier", 0.8796 * (6 / 420) ** 0.5, 2 * (6 / 420) ** 0.5),
        ("tmva_xavier_uniform", (2 / 420) ** 0.5, (6 / 420) ** 0.5),
        ("tmva_gauss", (2 / 360) ** 0.5, None),
        ("tmva_uniform", (2 / 360 / 3) ** 0.5, (2 / 360) ** 0.5),
        ("he_truncated_normal", (2 / 360) ** 0.5, 2 / 0.8796 * (2 / 360) ** 0.5),
        ("glorot_uniform", (2 / 900) ** 0.5, (6 / 900) ** 0.5),
        ("truncated_normal", 0.8796, 2),
        ("normal", 1, None),
    ],
)
def test_the_spread_of_initial_weights(init, deviation, bound):
    weights = kernel(init)
    assert weights.std() == pytest.approx(deviation, rel=0.02)
    assert abs(weights.mean()) < 0.03 * deviation
    if bound is None:
        assert np.abs(weights).max() > 3 * deviation
    else:
        assert 0.99 * bound < np.abs(weights).max() <= bound


@pytest.mark.parametrize("channels", [60, 400])
def test_orthogonal_weights(channels):
    matrix = kernel("orthogonal", channels).reshape(channels, 360)
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.ones(min(channels, 360)))


def test_identities():
    assert_equal(kernel("tmva_identity").reshape(60, 360), np.eye(60, 360))
    assert_close(nn.Conv(4, 3, padding=1, groups=2, init="identity")(IMAGE), IMAGE)
    assert_close(nn.ConvTranspose(4, 3, padding=1, init="identity")(IMAGE), IMAGE)
    assert_close(nn.Dense(2, init="identity")(normal(3, 5)), normal(3, 5)[:, :2])
