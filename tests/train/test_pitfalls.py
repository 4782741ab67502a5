"""Training does what it appears to do, or says why it cannot."""

import numpy as np
import pytest
import scipy.special
from sklearn.metrics import roc_auc_score

import lamella as lm
from lamella import nn, ops
from lamella.core.errors import ArgumentError, ArgumentTypeError, StateError

X = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
Y = (X[:, 0] > 0).astype(int)


class ByHand(nn.Layer):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x, mask=None):
        return self.function(x, mask, self.layer)


ENDINGS = {
    "softmax": lambda: [nn.Softmax()],
    "sigmoid": lambda: [nn.Sigmoid()],
    "nested": lambda: [nn.Sequential(nn.Sequential(nn.Dense(2), nn.Softmax()), nn.Identity())],
    "moved": lambda: [nn.Softmax(), nn.Dropout(0.1), nn.Reshape((2, 1)), nn.GlobalAvgPool()],
    "per step": lambda: [nn.Reshape((2, 1)), nn.TimeDistributed(nn.Softmax()), nn.Flatten()],
    "hand-written": lambda: [ByHand(lambda x, *_: ops.softmax(x).reshape(-1, 2))],
}


@pytest.mark.parametrize("way", ["fit", "step", "evaluate"])
@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_probabilities_are_not_taken_for_logits(ending, way):
    model = nn.Sequential(nn.Input(4), nn.Dense(2), *ending())
    before = model[0].weight.numpy()
    with pytest.raises(ArgumentError, match="probabilities would be made twice"):
        getattr(lm.Trainer(model, "cross_entropy"), way)(X, Y)
    np.testing.assert_array_equal(model[0].weight.numpy(), before)


def test_nor_are_they_in_a_loop_of_ones_own():
    logits = nn.Dense(2)(X)
    with pytest.raises(ArgumentError, match="made twice"):
        ops.cross_entropy(ops.softmax(logits), Y)
    with pytest.raises(ArgumentError, match="made twice"):
        ops.binary_cross_entropy(ops.sigmoid(logits)[:, 0], Y)


def test_a_softmax_in_a_head_that_replaces_a_trained_one_is_noticed():
    model = nn.Sequential(nn.Input(4), nn.Sequential(nn.Dense(2), name="head"))
    lm.Trainer(model, "cross_entropy").fit(X, Y)
    edited = model.replace("head", nn.Sequential(nn.Dense(2), nn.Softmax()))
    assert edited.output_activation is None
    with pytest.raises(ArgumentError, match="made twice"):
        lm.Trainer(edited, "cross_entropy").fit(X, Y)


def test_a_sigmoid_at_the_end_is_scored_as_a_probability_or_not_at_all():
    model = nn.Sequential(nn.Input(4), nn.Dense(1, init=np.eye(1, 4)), nn.Sigmoid())
    with pytest.raises(ArgumentError, match="made twice"):
        lm.Trainer(model, "binary_cross_entropy").evaluate(X, Y)
    trainer = lm.Trainer(model, lambda p, y: (p - y) ** 2, metrics=["accuracy"])
    assert trainer.evaluate(X, Y)["accuracy"] == 1


def test_a_softmax_at_the_end_is_ranked_as_it_is():
    model, labels = nn.Sequential(nn.Input(4), nn.Dense(3), nn.Softmax()), X[:, :3].argmax(1)
    trainer = lm.Trainer(model, lambda p, _: p, metrics=["roc_auc"])
    expected = roc_auc_score(labels, model.predict(X), multi_class="ovr")
    assert trainer.evaluate(X, labels)["roc_auc"] == pytest.approx(expected)


@pytest.mark.parametrize("ending", [[nn.LogSoftmax], [nn.Sigmoid, lambda: nn.Rescale(30)]])
def test_other_endings_give_logits(ending):
    model = nn.Sequential(nn.Input(4), nn.Dense(2), *(make() for make in ending))
    history = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.05)).fit(X, Y, epochs=30)
    assert history[-1]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("trained", "other"), [("mse", "soft_cross_entropy"), ("binary_cross_entropy", "mse")]
)
def test_only_training_sets_the_output_activation(trained, other):
    model, targets = nn.Sequential(nn.Input(4), nn.Dense(2)), np.eye(2)[Y]
    lm.Trainer(model, trained).fit(X, targets)
    before = model.predict(X)
    trainer = lm.Trainer(model, other)
    trainer.evaluate(X, targets)
    np.testing.assert_array_equal(model.predict(X), before)
    trainer.step(X, targets)
    assert model.output_activation == (None if other == "mse" else "softmax")


def stateful_trainer():
    lm.seed(0)
    layers = [nn.GRU(4, stateful=True), nn.Dense(1)]
    return lm.Trainer(nn.Sequential(nn.Input((1, None), kind="sequence"), *layers), "mse")


WAVE = np.sin(0.3 * np.arange(41, dtype="float32"))
PIECES, NEXT = WAVE[:-1].reshape(10, 1, 4), WAVE[1:].reshape(10, 1, 4)


def test_a_stateful_layer_gets_its_pieces_in_order():
    found = stateful_trainer().fit(PIECES, NEXT, batch_size=1, validation=0.2)
    expected = stateful_trainer().fit(
        PIECES[:8], NEXT[:8], batch_size=1, shuffle=False, validation=(PIECES[8:], NEXT[8:])
    )
    assert found == expected


def test_so_does_one_that_is_made_by_the_first_call():
    class Late(nn.Layer):
        def build(self, shape):
            self.cell = nn.GRU(1, stateful=True)

        def forward(self, x):
            return self.cell(x)

    def history(**options):
        lm.seed(0)
        return lm.Trainer(Late(), "mse").fit(PIECES, NEXT, batch_size=1, **options)

    assert history() == history(shuffle=False)


def test_evaluating_leaves_the_carried_state_alone():
    trainer = stateful_trainer()
    trainer.step(PIECES[:2], NEXT[:2])
    state = np.array(trainer.model[0].carried_state)
    assert trainer.evaluate(PIECES, NEXT) == trainer.evaluate(PIECES, NEXT)
    np.testing.assert_array_equal(trainer.model[0].carried_state, state)


def test_cutting_off_an_output_keeps_what_belongs_to_the_other():
    source = nn.Input(4)
    score = nn.Dense(2, name="score")(source)
    model = nn.Model(source, [score, nn.Dense(2, name="adversary")(score)])
    data = lm.data.Dataset(X, {"score": Y, "adversary": X[:, :2]}, classes=["low", "high"])
    lm.Trainer(model, {"score": "cross_entropy", "adversary": "mse"}).fit(data)
    for name, classes in (("score", ("low", "high")), ("adversary", None)):
        np.testing.assert_allclose(model.cut(name).predict(X), model.predict(X)[name], rtol=1e-6)
        assert model.cut(name).class_names == classes


def summed(x, mask, _):
    return mask.apply(ops.exp(x)).sum(axis=2)


def pooled(x, mask, pool):
    return 2 * pool(ops.exp(x), mask=mask)


def pooled_after_a_sublayer(x, mask, layers):
    y, own = layers[0](x, mask=mask, return_mask=True)
    return 2 * layers[1](ops.exp(0 * y), mask=own)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: ByHand(summed),
        lambda: ByHand(pooled, nn.GlobalAvgPool()),
        lambda: ByHand(pooled_after_a_sublayer, [nn.GRU(1), nn.GlobalAvgPool()]),
    ],
)
def test_a_mask_fills_the_padding_of_any_value(layer):
    x, mask = np.zeros((1, 1, 8), "float32"), np.arange(8)[None] < 2
    assert layer()(x, mask=mask).item() == pytest.approx(2)


def test_a_mask_that_a_layer_gave_fills_the_padding_of_any_value():
    y, mask = nn.GRU(1)(np.ones((1, 1, 8)), mask=np.arange(8)[None] < 2, return_mask=True)
    assert mask.apply(0 * y + 1).sum().item() == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda w: np.median(w),
        lambda w: np.convolve(w, w),
        lambda w: np.full_like(np.ones(4), w),
        lambda w: np.copyto(np.ones(4), w),
        lambda w: ops.tanh([w, w]),
        lambda w: np.sum([w.sum(), w.max()]),
        lambda w: np.mean([w, w], axis=0),
        lambda w: np.std([w, w]),
        lambda w: np.average([w, w]),
        lambda w: scipy.special.logsumexp(w),
    ],
)
def test_numpy_does_not_drop_a_gradient(function):
    values = np.arange(4.0)
    w = lm.Variable(values, requires_grad=True)
    with pytest.raises(ArgumentTypeError, match="would drop the gradient"):
        function(w)
    with lm.no_grad():
        np.testing.assert_array_equal(function(w), function(values))


def test_numpy_functions_that_lose_no_gradient_work():
    w = lm.Variable(np.arange(4.0), requires_grad=True)
    np.mean(np.reshape(np.ravel(w), (2, 2)) + np.zeros_like(w)[:2]).backward()
    assert np.allclose(w.grad, 0.25) and np.allclose(w, np.arange(4)) and np.shape(w) == (4,)


def test_losses_can_be_averaged_once_they_have_been_differentiated():
    w = lm.Variable(np.arange(4.0), requires_grad=True)
    losses = [w.sum(), w.max()]
    lm.backward(losses)
    assert np.mean(losses) == 4.5


@pytest.mark.parametrize("way", ["fit", "step"])
def test_a_model_that_is_all_frozen_is_not_trained(way):
    trainer = lm.Trainer(nn.Sequential(nn.Input(4), nn.Dense(2)).freeze(), "cross_entropy")
    with pytest.raises(StateError, match="all of the model's weights are frozen"):
        getattr(trainer, way)(X, Y)


def test_a_layer_can_be_configured_before_it_is_built():
    still, moving = nn.Dense(3), nn.Dense(2)
    optimizer = lm.optim.SGD(0.1).configure(still, lr_factor=0)
    lm.Trainer(nn.Sequential(still, moving), "cross_entropy", optimizer).fit(X, Y)
    assert moving.bias.numpy().any() and not still.bias.numpy().any()


def test_parameters_are_refused_until_they_are_made():
    built = nn.Dense(2)
    built(X)
    for layer in (nn.Dense(1), nn.Sequential(built, nn.GRU(1)), ByHand(None, nn.BatchNorm())):
        with pytest.raises(StateError, match="no weights until it is built"):
            layer.parameters()
    with pytest.raises(StateError, match="no weights until it is built"):
        nn.Sequential(nn.Dense(1)).trainable_parameters()
    assert len(nn.Sequential(built, nn.ReLU()).parameters()) == 2


@pytest.mark.parametrize("gap", [50, 900])
def test_the_roc_area_keeps_the_order_of_saturated_scores(gap):
    model = nn.Sequential(nn.Input(3), nn.Dense(3, bias=False, init=np.eye(3)))
    logits = np.array([[3, 0, gap], [0, 3, gap], [0, 0, gap + 9]])
    found = lm.Trainer(model, "cross_entropy").evaluate(logits, [0, 1, 2], metrics=["roc_auc"])
    assert found["roc_auc"] == 1
