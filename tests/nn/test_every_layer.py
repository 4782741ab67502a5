"""What must hold of every layer. A new one joins by a line in `CASES`."""

import copy

import numpy as np
import pytest
from derivatives import check_orders
from onnx_graphs import product_of_results
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal
from torch_graphs import sum_of_results

import lamella as lm
from lamella import nn
from lamella.data import Dataset
from lamella.formats.catalog import built_in_layers
from lamella.nn.transforms.fitting import fit_transforms

FLAT, IMAGE, VOLUME = nn.Input(6), nn.Input((2, 4, 5)), nn.Input((2, 3, 2, 4))
SEQUENCE = nn.Input((4, None), kind="sequence")
SET = nn.Input((2, None), kind="sequence")
FIXED = nn.Input((3, 4), kind="sequence")
MOVIE = nn.Input((2, None, 3, 4), kind="sequence")
TOKENS = nn.Input((1, None), kind="sequence")
LENGTH, BATCH = 9, 3


def both(merge):
    """A layer of two inputs, on a value and a function of it."""
    return lambda x: merge(x, nn.Sigmoid()(nn.Dense(x.shape[0])(x)))


def positive(layer):
    return lambda x: layer(nn.Sigmoid()(x))


def row(*layers):
    def call(x):
        for layer in layers:
            x = layer(x)
        return x

    return call


# Each is the input, and a function that makes what is called on it.
CASES = {
    "conv": (IMAGE, lambda: nn.Conv(4, (3, 2), padding=1, groups=2)),
    "conv in time": (SEQUENCE, lambda: nn.Conv(3, 3, stride=2, padding="same")),
    "conv circular": (SEQUENCE, lambda: nn.Conv(3, 3, padding=1, padding_mode="circular")),
    "conv causal": (SEQUENCE, lambda: nn.Conv(3, 2, padding="causal", dilation=2)),
    "conv per step": (MOVIE, lambda: nn.Conv(3, 2)),
    "conv transpose": (SEQUENCE, lambda: nn.ConvTranspose(2, 3, stride=2, padding=1)),
    "dense": (VOLUME, lambda: nn.Dense(3)),
    "dense per step": (SEQUENCE, lambda: nn.Dense(3)),
    "batch norm": (SEQUENCE, nn.BatchNorm),
    "group norm": (SEQUENCE, lambda: nn.GroupNorm(2)),
    "layer norm": (SEQUENCE, nn.LayerNorm),
    "response norm": (SEQUENCE, lambda: nn.LocalResponseNorm(3, alpha=0.5)),
    "max pool": (SEQUENCE, lambda: nn.MaxPool(3, stride=2, padding="same")),
    "avg pool": (SEQUENCE, lambda: nn.AvgPool(3, stride=2, padding=1, ceil_mode=True)),
    "global avg": (SEQUENCE, nn.GlobalAvgPool),
    "global max": (SEQUENCE, nn.GlobalMaxPool),
    "global sum": (SEQUENCE, nn.GlobalSumPool),
    "attention": (SET, lambda: nn.Attention(3, dropout=0.25)),
    "attention pool": (SET, lambda: nn.AttentionPool(2)),
    "transformer": (SET, lambda: nn.TransformerBlock(2, hidden=2, dropout=0.25)),
    "pair bias": (nn.Input((4, 2)), lambda: nn.PairBias(1, hidden=2)),
    "edge conv": (SET, lambda: nn.EdgeConv((2, 2), 4)),
    "interaction of momenta": (SEQUENCE, lambda: lambda x: nn.Interaction(1)(x, x)),
    "kinematics": (
        SEQUENCE,
        lambda: row(
            nn.FourVectors(px=0, py=1, pz=2, mass=3), nn.Kinematics(azimuth=True, offsets=True)
        ),
    ),
    "position embedding": (FIXED, nn.PositionEmbedding),
    "reduce": (SEQUENCE, lambda: nn.Reduce("mean", 2)),
    "dropout": (SEQUENCE, nn.Dropout),
    "channel dropout": (SEQUENCE, nn.ChannelDropout),
    **{
        name: (SEQUENCE, getattr(nn, name))
        for name in (
            *("ReLU", "LeakyReLU", "PReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Tanh", "Abs"),
            *("Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "SoftSign", "Gauss", "Exp"),
            *("Softmax", "LogSoftmax", "Identity", "LastStep", "Preprocessor"),
            *("Standardize", "MinMax", "Decorrelate", "PCA", "Gaussianize", "Uniformize"),
        )
    },
    "check length": (SEQUENCE, lambda: nn.CheckLength(1, least=2, multiple=2)),
    "clip": (SEQUENCE, lambda: nn.Clip(-0.5, 1)),
    "log": (SEQUENCE, lambda: positive(nn.Log())),
    "sqrt": (SEQUENCE, lambda: positive(nn.Sqrt())),
    "power": (SEQUENCE, lambda: positive(nn.Power(1.5))),
    "log transform": (SEQUENCE, lambda: nn.LogTransform(offset=10)),
    "impute": (SEQUENCE, lambda: nn.Impute(flags=[2, 0])),
    "robust scale": (SEQUENCE, lambda: nn.RobustScale(1, columns=[0, 1, 3])),
    "number embedding": (FLAT, lambda: nn.NumberEmbedding(2, bins=5)),
    "target scale": (FLAT, nn.TargetScale),
    "rescale": (SEQUENCE, lambda: nn.Rescale(2, offset=1)),
    "affine": (FLAT, lambda: nn.Affine(normal(6), normal(6, seed=1), trainable=True)),
    **{
        name: (SEQUENCE, lambda name=name: both(getattr(nn, name)()))
        for name in (
            *("Add", "BroadcastAdd", "Subtract", "Multiply", "Divide", "Average"),
            *("Maximum", "Minimum", "Concat"),
        )
    },
    "concat in time": (SEQUENCE, lambda: both(nn.Concat(2))),
    "pad": (SEQUENCE, lambda: nn.Pad(((1, 2),), value=0.5)),
    "pad reflect": (SEQUENCE, lambda: nn.Pad(2, "reflect")),
    "pad an azimuth": (IMAGE, lambda: nn.Pad((0, 2), "circular")),
    "crop": (SEQUENCE, lambda: nn.Crop(1)),
    "slice": (SEQUENCE, lambda: nn.Slice(2, -3, None)),
    "upsample": (SEQUENCE, lambda: nn.Upsample(2)),
    "upsample linear": (SEQUENCE, lambda: nn.Upsample(2, "linear")),
    "embedding": (TOKENS, lambda: nn.Embedding(5, 3)),
    "rnn": (SEQUENCE, lambda: nn.RNN(3)),
    "lstm": (SEQUENCE, lambda: nn.LSTM(3)),
    "lstm on images": (MOVIE, lambda: nn.LSTM(2, reverse=True)),
    "gru": (SEQUENCE, lambda: nn.GRU(3)),
    "gru reset before": (SEQUENCE, lambda: nn.GRU(3, reset_after=False)),
    "bidirectional": (SEQUENCE, lambda: row(nn.Bidirectional(nn.LSTM(2)), nn.LastStep())),
    "time distributed": (
        MOVIE,
        lambda: nn.TimeDistributed(nn.Sequential(nn.Conv(2, 2), nn.BatchNorm())),
    ),
    "flatten": (IMAGE, lambda: nn.Flatten(channels_last=True)),
    "cnn to flat": (IMAGE, nn.CnnToFeedForward),
    "cnn 3-D to flat": (VOLUME, nn.Cnn3DToFeedForward),
    "keras flatten": (FIXED, nn.KerasFlattenRnn),
    "flat to cnn": (FLAT, lambda: nn.FeedForwardToCnn((3, 1, 2), channels_last=True)),
    "flat to cnn 3-D": (FLAT, lambda: nn.FeedForwardToCnn3D((1, 3, 1, 2))),
    "rnn to flat and back": (
        SEQUENCE,
        lambda: row(nn.RnnToFeedForward(), nn.Dense(2), nn.FeedForwardToRnn()),
    ),
    "rnn to cnn and back": (
        SEQUENCE,
        lambda: row(nn.RnnToCnn((1, 2, 2)), nn.Conv(3, 2), nn.CnnToRnn()),
    ),
    "composable": (
        SEQUENCE,
        lambda: nn.Composable(nn.RnnToCnn((1, 2, 2)), nn.Permute((1, 3, 2)), nn.CnnToRnn()),
    ),
    "permute": (VOLUME, lambda: nn.Permute((3, 1, 4, 2))),
    "reshape": (IMAGE, lambda: nn.Reshape((5, -1))),
    "from PyTorch": (FLAT, lambda: sum_of_results),
    "sequential": (SEQUENCE, lambda: nn.Sequential(nn.Conv(3, 2), nn.Tanh(), nn.MaxPool(2))),
    "from ONNX": (FLAT, lambda: product_of_results),
    "from ONNX, for a batch of 2": (FLAT, lambda: lambda x: product_of_results(x, 2)),
    "matrix product": (
        FLAT,
        lambda: lambda x: nn.MatMul()(*(nn.Reshape((n, -1))(x) for n in (2, 3))),
    ),
}
every_case = pytest.mark.parametrize("case", CASES)


def inputs_for(source, length=LENGTH, seed=0):
    shape = (BATCH, *(extent or length for extent in source.shape))
    if source is TOKENS:
        return np.random.default_rng(seed).integers(5, size=shape).astype(np.float64)
    return normal(*shape, seed=seed, dtype=np.float64)


def built(case, dtype="float64"):
    source, make = CASES[case]
    model = nn.Model(source, make()(source)).astype(dtype)
    for parameter in model.parameters():  # Biases of zero would hide mistakes.
        parameter.assign(parameter.numpy() + 0.3 * normal(*parameter.shape, seed=2))
    # Other samples than those tested, so that none sits on a fitted corner.
    x = np.concatenate([inputs_for(source, seed=seed) for seed in range(5, 15)])
    fit_transforms(model, lambda: Dataset(x, 3 * x).batches(30))
    return model, inputs_for(source)


def test_no_layer_is_left_out():
    tested = {type(layer) for case in CASES for _, layer in built(case)[0].walk()}
    assert set(built_in_layers().values()) - tested == {nn.Folds}  # It holds whole models.


@every_case
def test_the_gradients_match_finite_differences(case):
    model, x = built(case)

    def run(*inputs):
        lm.seed(1)
        return model(*inputs or [x], training=True)

    given = [] if CASES[case][0] is TOKENS else [x]
    assert lm.gradcheck(run, *given, parameters=model.parameters())


@every_case
def test_so_do_the_second_derivatives_with_and_without_a_mask(case):
    model, x = built(case)
    source = CASES[case][0]
    given = lm.Variable(x, requires_grad=source is not TOKENS)
    mask = np.arange(LENGTH) < np.array([[LENGTH], [4], [7]])

    def run():
        lm.seed(1)
        results = [model(given, training=True)]
        if None in source.shape:
            padded = lm.ops.where(mask.reshape(BATCH, 1, -1, *[1] * (x.ndim - 3)), given, np.nan)
            results.append(model(padded, training=True, mask=mask))
        return results

    check_orders(run, [*[given] * given.requires_grad, *model.parameters()], 2)


@every_case
def test_a_planned_step_equals_an_eager_one(case):
    body, x = built(case)
    source = body.graph.inputs[0]
    # A layer in front, so that the gradient of the input counts too.
    front = nn.Identity() if source is TOKENS else nn.PReLU(init=0.9)
    start = nn.Model(source, body(front(source))).astype("float64")
    y = normal(*start.predict(x).shape, dtype=np.float64)
    results = []
    for plan in (False, lm.PlanOptions(poison=True)):
        model = copy.deepcopy(start)
        lm.seed(1)
        trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.01), plan=plan)
        results.append({"losses": [trainer.step(x, y) for _ in range(2)], **model.state()})
    assert model.plan_key() is not None
    assert len(trainer.stepper.planner.plans) == 1
    assert_all_close(*results, FLOAT64_TOLERANCE)
    assert_close(model.predict(x), model(x), FLOAT64_TOLERANCE)


@every_case
def test_float32_agrees_with_float64(case):
    model, x = built(case, "float32")
    y = model.predict(x)
    assert y.dtype == np.float32
    assert y.shape[1:] == model.output_shape(x.shape[1:])
    assert_close(y, model.clone().astype("float64").predict(x.astype(np.float32)))


@every_case
def test_it_survives_saving_and_loading(case, tmp_path):
    model, x = built(case)
    lm.save(model, tmp_path / "model.lamella")
    loaded = lm.load(tmp_path / "model.lamella")
    assert loaded.summary() == model.summary()
    assert_equal(loaded.predict(x), model.predict(x))
    assert_all_close(loaded.state(), model.state(), 0)


@pytest.mark.parametrize("case", [case for case in CASES if None in CASES[case][0].shape])
@pytest.mark.parametrize("where", ["after", "before", "among"])
def test_a_padded_sample_gives_what_it_gives_alone(case, where):
    model, x = built(case)
    mask = np.arange(LENGTH) < np.array([[LENGTH], [4], [7]])
    if where != "after":
        mask = (
            mask[:, ::-1] if where == "before" else np.random.default_rng(0).permuted(mask, axis=1)
        )
    padded = x.copy()
    np.moveaxis(padded, 2, 1)[~mask] = np.nan
    given = lm.Variable(padded, requires_grad=True)
    y, own = model(given, mask=mask, return_mask=True)
    assert_close(model.predict(padded, mask=mask), y, FLOAT64_TOLERANCE)
    (y * y).sum().backward()
    gradients = model.gradients()
    assert not np.moveaxis(np.asarray(given.grad), 2, 1)[~mask].any()

    lm.optim.SGD(0.1).zero_grad(model.parameters())
    for sample, result in enumerate(y.numpy()):
        alone = model(x[sample : sample + 1, :, mask[sample]])
        (alone * alone).sum().backward()
        if own is not None:
            real = np.asarray(own)[sample]
            assert not result[:, ~real].any()
            result = result[:, real]
        assert_close(result, alone.numpy()[0], FLOAT64_TOLERANCE)
    assert_all_close(gradients, model.gradients(), FLOAT64_TOLERANCE)
