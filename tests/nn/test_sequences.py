"""Sequences and their masks where no single graph sees everything: nested, eager, hand-written."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn, ops
from lamella.core.errors import ShapeError

X, MOVIE = normal(3, 4, 8), normal(3, 1, 8, 5, 5)
TRAILING = np.arange(8) < np.array([[8], [4], [6]])
LEADING = TRAILING[:, ::-1]


def sequence(*shape, name=None):
    return nn.Input(shape or (4, None), kind="sequence", name=name)


class ByHand(nn.Layer):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, layers

    def forward(self, x):
        return self.function(x, *self.layers)


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.LSTM(3), nn.Dense(2)

    def forward(self, x):
        return self.head(2 * self.body(x))


def reloaded(model, folder):
    lm.save(model, folder / "model.lamella")
    return lm.load(folder / "model.lamella", layers=[Tagger])


def assert_as_alone(model, x, mask):
    padded = x.copy()
    np.moveaxis(padded, 2, 1)[~mask] = np.nan
    for sample, result in enumerate(model.predict(padded, mask=mask)):
        alone = model.predict(x[sample : sample + 1, :, mask[sample]])[0]
        assert_close(result if result.ndim == 1 else result[:, mask[sample]], alone)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [nn.LSTM(3), nn.Dense(2)],
        lambda: [nn.GRU(3), nn.BatchNorm(), nn.Conv(2, 3), nn.Dense(2)],
        lambda: [nn.RNN(3), nn.Sequential(nn.Dense(2)), nn.Dense(2)],
        lambda: [nn.TimeDistributed(nn.Dense(3)), nn.Dense(2)],
        lambda: [nn.Conv(3, 3), nn.Dense(2)],
        lambda: [nn.Bidirectional(nn.GRU(3)), nn.Tanh(), nn.LastStep()],
        lambda: [nn.GRU(3, reverse=True), nn.Sequential(nn.LastStep())],
    ],
)
def test_eager_and_hand_written_calls_do_what_a_graph_does(make):
    def chain(x, *layers):
        for layer in layers:
            x = layer(x)
        return x

    results = []
    for run in (
        lambda layers: nn.Sequential(nn.Input((4, 8)), *layers).predict(X),
        lambda layers: chain(X, *layers),
        lambda layers: ByHand(chain, *layers)(X),
        lambda layers: nn.Sequential(nn.Input((4, 8)), ByHand(chain, *layers)).predict(X),
    ):
        lm.seed(0)
        results.append(np.asarray(run(make())))
    for result in results[1:]:
        assert result.shape == results[0].shape
        assert_close(result, results[0])


def test_dense_in_a_hand_written_layer_acts_on_the_steps_of_a_declared_sequence():
    dense = nn.Dense(4)
    model = nn.Sequential(sequence(), ByHand(lambda x, layer: x + layer(ops.tanh(x)), dense))
    assert_close(model.predict(X), X + np.einsum("of,bft->bot", dense.weight.numpy(), np.tanh(X)))


def test_a_hand_written_layer_hands_its_sequence_on_also_once_loaded(tmp_path):
    model = nn.Sequential(nn.Input((4, 8)), Tagger(), nn.Dense(5))
    assert model.predict(X).shape == (3, 5, 8)
    assert_equal(reloaded(model, tmp_path).predict(X), model.predict(X))


def test_a_nested_last_step_takes_both_final_states_also_once_loaded(tmp_path):
    both = nn.Bidirectional(nn.GRU(2))
    model = nn.Sequential(sequence(), both, nn.Sequential(nn.Dropout(), nn.LastStep()))
    y = both(X).numpy()
    final = np.concatenate([y[:, :2, -1], y[:, 2:, 0]], 1)
    assert_close(model.predict(X), final)
    assert_close(reloaded(model, tmp_path).predict(X), final)


def test_a_refused_sequence_leaves_a_dense_layer_as_it_was():
    dense = nn.Dense(2)
    before = dense(X)
    with pytest.raises(lm.LamellaError, match="32 features"):
        dense(sequence(5, 8))
    assert_equal(dense(X), before)


@pytest.mark.parametrize(
    "make",
    [
        lambda conv: [conv, nn.TimeDistributed(nn.Flatten()), nn.LSTM(3)],
        lambda conv: [conv, nn.Sequential(nn.LSTM(3))],
        lambda conv: [conv, nn.Sequential(sequence(18, None), nn.LSTM(3))],
        lambda conv: [nn.Sequential(nn.Input((1, 5, 5)), conv), nn.LSTM(3)],
    ],
)
def test_merged_steps_meet_wrapped_layers(make, tmp_path):
    conv = nn.Conv(2, 3)
    model = nn.Sequential(sequence(1, None, 5, 5), *make(conv))
    lstm = next(layer for _, layer in model.walk() if isinstance(layer, nn.LSTM))
    frames = np.stack([conv(MOVIE[:, :, t]).numpy().reshape(3, -1) for t in range(8)], 2)
    assert_close(model.predict(MOVIE), lstm(frames))
    assert_as_alone(reloaded(model, tmp_path), MOVIE, LEADING)


@pytest.mark.parametrize("first", [[], [nn.Input((None,))], [sequence(None)]])
def test_ids_of_a_free_length(first, tmp_path):
    ids = np.random.default_rng(0).integers(5, size=(3, 8))
    model = nn.Sequential(*first, nn.Embedding(5, 3), nn.GRU(2), nn.LastStep())
    padded = model.predict(np.where(TRAILING, ids, -1), mask=TRAILING)
    assert_close(padded[1:2], reloaded(model, tmp_path).predict(ids[1:2, :4]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, layer: layer(x)[:, :, ::2],
        lambda x, layer: layer(x[:, :, 1:]),
        lambda x, layer: ops.conv(layer(x), np.ones((1, 4, 3), np.float32), padding=1),
    ],
)
def test_a_mask_outlasts_arithmetic_after_a_sublayer(function):
    model = nn.Sequential(sequence(), ByHand(function, nn.Sigmoid()), nn.GlobalAvgPool())
    assert_as_alone(model, X, LEADING)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, layer: layer(x).mean(2),
        lambda x, layer: layer(x)[:, :, -1],
        lambda x, layer: layer(x.mean(2)),
        lambda x, layer: nn.Conv(2, 3, padding=1)(x[:, :, 1:]),
    ],
)
def test_a_mask_is_not_lost_by_hand(function):
    with pytest.raises(lm.LamellaError, match=r"without knowing the mask.*`mask` arg"):
        ByHand(function, nn.Tanh())(X, mask=TRAILING)


def test_each_output_has_its_steps_where_its_own_input_had():
    a, b = sequence(name="a"), sequence(name="b")
    model = nn.Model([a, b], [nn.Identity(name="p")(a), nn.Identity(name="q")(b)])
    y = model.predict({"a": X, "b": X}, mask={"a": TRAILING, "b": LEADING})
    assert_equal(y["p"], X * TRAILING[:, None])
    assert_equal(y["q"], X * LEADING[:, None])


@pytest.mark.parametrize("merge", [nn.Add, nn.Multiply, nn.Concat])
def test_an_input_without_a_mask_stays_in_step_with_a_masked_one(merge):
    a, b = sequence(name="a"), sequence(name="b")
    model, x = nn.Model([a, b], merge()(a, b)), {"a": X, "b": normal(3, 4, 8, seed=1)}
    assert_equal(model.predict(x, mask={"b": LEADING}), model.predict(x) * LEADING[:, None])


def test_a_sample_that_is_too_short_names_the_layer():
    model = nn.Sequential(sequence(), nn.MaxPool(5, name="wide"))
    with pytest.raises(lm.LamellaError, match=r"'wide'.*4 real step"):
        model.predict(X, mask=TRAILING)


def test_a_mask_follows_a_transposition_into_a_channels_last_model():
    inner = nn.Sequential(nn.Input((None, 4), kind="sequence", channels_last=True), nn.GRU(2))
    by_hand = ByHand(lambda x, layer: layer(x.transpose(0, 2, 1)), inner)
    assert_as_alone(nn.Sequential(sequence(), by_hand), X, LEADING)


@pytest.mark.parametrize("length", [8, None])
@pytest.mark.parametrize("other", [(8,), (1, 8, 8)])
def test_one_mask_goes_to_the_ids_and_to_no_input_that_only_has_their_size(length, other):
    ids, extra = nn.Input((length,)), nn.Input(other)
    words = nn.GlobalAvgPool()(nn.Embedding(2, 3)(ids))
    model = nn.Model([ids, extra], nn.Concat()(words, nn.Flatten()(extra)))
    y = model.predict([np.where(LEADING, 1, -1), np.ones((3, *other))], mask=LEADING)
    assert_close(y, model.predict([np.ones((3, 8)), np.ones((3, *other))]))


@pytest.mark.parametrize("merge", [nn.Add, nn.Concat, nn.Multiply])
def test_a_merge_with_a_sequence_in_any_place_is_a_sequence(merge):
    plain = nn.Input((4, 8))
    assert nn.Dense(2)(merge()(plain, nn.GRU(4)(plain))).shape == (2, 8)


def test_a_residual_connection_around_a_convolution_of_each_frame(tmp_path):
    movie, conv = sequence(1, None, 5, 5), nn.Conv(1, 3, padding=1)
    model = reloaded(nn.Model(movie, nn.Add()(movie, conv(movie))), tmp_path)
    frames = np.stack([conv(MOVIE[:, :, t]).numpy() for t in range(8)], 2)
    assert_close(model.predict(MOVIE), MOVIE + frames)
    assert_as_alone(model, MOVIE, LEADING)


@pytest.mark.parametrize("first", [[], [nn.Input((2, 4, 4))]])
def test_flat_images_are_unfolded_for_a_nested_model(first):
    conv = nn.Conv(2, 3)
    model = nn.Sequential(nn.Input((2, 4, 4), flat=True), nn.Sequential(*first, conv))
    assert_close(model.predict(X.reshape(3, 32)), conv(X.reshape(3, 2, 4, 4)))


@pytest.mark.parametrize("make", [nn.Flatten, lambda: nn.Reshape(-1)])
def test_flattening_does_not_depend_on_where_the_padding_is(make):
    x = np.array([[[np.nan, 1, np.nan, 2]]])
    for run in (make(), nn.Sequential(make())):
        assert_equal(run(x, mask=[[0, 1, 0, 1]]), [[1, 2, 0, 0]])


def test_an_empty_batch_keeps_its_length_through_merged_steps():
    model = nn.Sequential(sequence(1, None, 5, 5), nn.Conv(2, 3), nn.LSTM(3), nn.MaxPool(2))
    assert model.predict(MOVIE[:0]).shape == (0, 3, 4)
    assert model.predict(MOVIE[:0], mask=TRAILING[:0]).shape == (0, 3, 4)


@pytest.mark.parametrize(
    "name", ["mse", "mae", "huber", "binary_cross_entropy", "soft_cross_entropy", "cross_entropy"]
)
def test_a_loss_in_a_loop_of_ones_own_leaves_the_padding_out(name):
    loss = getattr(ops, name)
    y, own = nn.Conv(3, 3)(X, mask=LEADING, return_mask=True)
    real = np.asarray(own)
    targets = np.random.default_rng(0).random(y.shape)
    if name == "cross_entropy":
        padded, kept = np.where(real, targets.argmax(1), -1), targets.argmax(1)[real]
    else:
        padded, kept = np.where(real[:, None], targets, np.nan), np.moveaxis(targets, 2, 1)[real]
    assert_close(loss(y, padded, mask=own), loss(np.moveaxis(y.numpy(), 2, 1)[real], kept))
    with pytest.raises(lm.LamellaError, match="return_mask=True"):
        loss(y, padded, mask=LEADING)


class Autoencoder(nn.Layer):
    def __init__(self, call):
        super().__init__()
        self.call, self.pool, self.decoder = call, nn.GlobalAvgPool(), nn.GRU(2, reverse=True)

    def forward(self, x, mask=None):
        repeated = ops.broadcast_to(self.pool(x)[:, :, None], x.shape)
        return self.call(self.decoder, repeated, mask)


@pytest.mark.parametrize(
    "call",
    [
        lambda decoder, steps, mask: decoder(steps),
        lambda decoder, steps, mask: decoder(nn.ReLU()(steps)),
    ],
)
def test_new_steps_as_many_as_the_padded_ones_are_refused_without_a_mask(call):
    with pytest.raises(ShapeError, match="as long as the padded batch but has no mask"):
        Autoencoder(call)(X, mask=TRAILING)


@pytest.mark.parametrize(
    "call",
    [lambda decoder, steps, mask: decoder(steps, mask=mask), lambda decoder, steps, mask: steps],
)
def test_a_vector_that_is_repeated_for_each_step_gives_what_it_does_alone(call):
    after = (nn.Conv(2, 3, padding="same"), nn.GlobalAvgPool())
    assert_as_alone(nn.Sequential(sequence(), Autoencoder(call), *after), X, LEADING)


def test_a_constant_is_no_sequence_but_what_comes_back_from_numpy_may_be():
    pool = nn.GlobalAvgPool()
    constant = ByHand(lambda x, layer: layer(x) + layer(np.ones(x.shape) * np.arange(8)), pool)
    assert_close(constant(X, mask=TRAILING), pool(X, mask=TRAILING).numpy() + 3.5)
    with pytest.raises(ShapeError, match="has no mask"):
        ByHand(lambda x, layer: layer(np.asarray(x) ** 2), pool)(X, mask=TRAILING)


def test_new_steps_that_are_all_real_stay_so_in_later_sublayers():
    conv = nn.Conv(2, 3, padding="same")
    layer = Autoencoder(lambda decoder, steps, mask: conv(2 * decoder(steps, mask=False)))
    y, mask = layer(X, mask=TRAILING, return_mask=True)
    steps = np.repeat(layer.pool(X, mask=TRAILING).numpy()[:, :, None], 8, 2)
    assert mask is None
    assert_close(y.numpy(), conv(2 * layer.decoder(steps)).numpy())


def test_a_window_over_features_and_time_reads_zeros_in_the_padding():
    layer = ByHand(lambda x, conv: conv(x[:, None] + 1)[:, 0], nn.Conv(1, 3, padding="same"))
    assert_as_alone(nn.Sequential(sequence(), layer, nn.GlobalAvgPool()), X, LEADING)


def test_common_names_are_free_for_a_subclass():
    names = ("cell", "per_step", "planner", "inventory", "has_graph", "set_graph", "_forward")
    taken = dict.fromkeys((*names, "_probe", "_origin"), property(lambda self: 1 / 0))
    kinds = (nn.Sequential, nn.LSTM, nn.Dense)
    own = [type("Own", (kind,), taken) for kind in kinds]

    def trained(row, recurrent, dense):
        lm.seed(0)
        model = row(sequence(), recurrent(3), ByHand(ops.tanh), dense(2))
        lm.Trainer(model, "mse", lm.optim.SGD(0.1)).step(X, X[:, :2])
        return model.predict(X)

    assert_equal(trained(*own), trained(*kinds))


def test_a_model_with_its_own_forward_tells_new_steps_from_the_padded_ones():
    def predicted(steps):
        class Shifted(nn.Sequential):
            def forward(self, x):
                return super().forward(x) + nn.GlobalAvgPool()(steps(x))

        return Shifted(sequence(), nn.GlobalAvgPool()).predict(X, mask=TRAILING)

    means = (X * TRAILING[:, None]).sum(2) / TRAILING.sum(1, keepdims=True)
    assert_close(predicted(lambda x: lm.Variable(np.ones_like(X))), means + 1)
    with pytest.raises(ShapeError, match="as long as the padded batch"):
        predicted(lambda x: lm.Variable(x.numpy()))
