"""The recurrent layers in models: planning, saving, carried state and the last step."""

import copy

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import nn

LAYERS = {
    "rnn": lambda: nn.RNN(5, activation=("leaky_relu", 0.2), bias=False),
    "lstm": lambda: nn.LSTM(5),
    "peepholes": lambda: nn.LSTM(5, peepholes=True, gate_activation="hard_sigmoid"),
    "gru": lambda: nn.GRU(5, reverse=True),
    "reset_before": lambda: nn.GRU(5, reset_after=False),
    "bidirectional": lambda: nn.Bidirectional(nn.GRU(5)),
    "stateful": lambda: nn.LSTM(5, stateful=True),
}


def net(*layers):
    return nn.Sequential(nn.Input((3, None), kind="sequence"), *layers)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-5), ("float64", FLOAT64_TOLERANCE)]
)
def test_planned_steps_equal_eager_ones(name, dtype, tolerance):
    model = net(LAYERS[name](), nn.LastStep(), nn.Dense(2)).astype(dtype)
    twin, optimizer = copy.deepcopy(model), lm.optim.SGD(0.3)
    trainer = lm.Trainer(model, loss="mse", optimizer=lm.optim.SGD(0.3))
    for step in range(3):
        x, y = normal(4, 3, 6, seed=step, dtype=dtype), normal(4, 2, seed=step, dtype=dtype)
        trainer.step(x, y)
        ((twin(x, training=True) - y) ** 2).mean().backward()
        optimizer.step(twin.parameters())
        optimizer.zero_grad(twin.parameters())
    assert_all_close(model.state(), twin.state(), tolerance)


@pytest.mark.parametrize("name", LAYERS)
def test_saving_keeps_the_answers(name, tmp_path):
    model, x = net(LAYERS[name](), nn.LastStep(), nn.Dense(2)), normal(4, 3, 6)
    model.load_state({key: normal(*a.shape, seed=len(key)) for key, a in model.state().items()})
    lm.save(model, tmp_path / "net.lamella")
    assert_equal(lm.load(tmp_path / "net.lamella").predict(x), model.predict(x))


@pytest.mark.parametrize(
    ("merge", "join"),
    [
        ("concat", lambda a, b: np.concatenate([a, b], 1)),
        ("sum", np.add),
        ("multiply", np.multiply),
        ("average", lambda a, b: (a + b) / 2),
    ],
)
@pytest.mark.parametrize("last_step", [False, True])
def test_merges(merge, join, last_step):
    both, x = nn.Bidirectional(nn.LSTM(4), merge, last_step=last_step), normal(2, 3, 5)
    got = net(both).predict(x)
    ahead, back = both.forward_layer(x).numpy(), both.backward_layer(x).numpy()
    assert_close(got, join(ahead[..., -1], back[..., 0]) if last_step else join(ahead, back))
    assert len(both.parameters()) == 6


@pytest.mark.parametrize(
    ("layers", "backward"),
    [
        (lambda: [nn.GRU(4)], 0),
        (lambda: [nn.GRU(4, reverse=True)], 4),
        (lambda: [nn.Bidirectional(nn.GRU(4)), nn.Dropout(0.1), nn.BatchNorm()], 4),
        (lambda: [net(nn.Bidirectional(nn.GRU(4)), nn.ReLU())], 4),
        (lambda: [nn.Bidirectional(nn.GRU(4)), nn.Dense(8)], 0),
        (lambda: [nn.Bidirectional(nn.GRU(4), "sum"), nn.GRU(4)], 0),
    ],
)
def test_last_step_counts_the_features_that_ran_backward(layers, backward):
    assert net(*layers(), nn.LastStep()).layers[-1].backward_features == backward


def test_last_step_refuses_to_guess():
    with pytest.raises(lm.LamellaError, match=r"last_step=True.*LastStep\(backward=0\)"):
        net(nn.Bidirectional(nn.GRU(4), "sum"), nn.LastStep())


def test_last_step_follows_an_edit_and_leaves_the_original_alone(tmp_path):
    model, x = (
        net(nn.Bidirectional(nn.GRU(4), name="both"), nn.LastStep(name="end")),
        normal(2, 3, 5),
    )
    before, single = model.predict(x), nn.GRU(8)
    lm.save(model.replace("both", single), tmp_path / "net.lamella")
    edited = lm.load(tmp_path / "net.lamella")
    assert edited["end"].backward_features == 0
    assert_close(edited.predict(x), single(x)[:, :, -1])
    assert_close(model(x), before)


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
@pytest.mark.parametrize("planned", [False, True])
def test_pieces_of_a_sequence_give_what_the_whole_gives(kind, planned):
    layer, x = kind(4, stateful=True), normal(2, 3, 7)
    model = net(layer)
    call = model.predict if planned else model
    whole = np.asarray(call(x))
    for _ in range(2):
        layer.reset_state()
        pieces = [np.asarray(call(piece)) for piece in np.split(x, [2, 4, 6], axis=2)]
        model.summary()
        assert_close(np.concatenate(pieces, 2), whole)


def test_the_carried_state_passes_no_gradient():
    layer, first = nn.LSTM(4, stateful=True), lm.Variable(normal(2, 3, 5), requires_grad=True)
    layer(first)
    layer(normal(2, 3, 4)).sum().backward()
    assert not np.asarray(first.grad).any()
    assert np.asarray(layer.recurrent_weight.grad).any()


def test_another_batch_size_needs_a_reset():
    layer = nn.GRU(4, stateful=True)
    model, small, large = net(layer), normal(2, 3, 5), normal(3, 3, 5)
    fresh = model.predict(small)
    layer.reset_state()
    model.predict(large)
    held = layer.carried_state
    with pytest.raises(lm.LamellaError, match=r"3 sequences, but got a batch of 2.*reset_state"):
        model.predict(small)
    assert_equal(layer.carried_state, held)
    layer.reset_state()
    assert_equal(model.predict(small), fresh)


def test_the_carried_state_can_move_to_a_loaded_model(tmp_path):
    model, x = net(nn.LSTM(4, stateful=True)), normal(2, 3, 5)
    model.predict(x)
    lm.save(model, tmp_path / "net.lamella")
    loaded = lm.load(tmp_path / "net.lamella")
    assert loaded[0].carried_state is None
    loaded[0].carried_state = model[0].carried_state
    assert_equal(loaded.predict(x), model.predict(x))


def test_initial_weights():
    given = normal(8, 3)
    layer = net(nn.LSTM(2, init=given))[0]
    assert_equal(layer.weight, given)
    assert_equal(layer.bias, [0, 0, 1, 1, 0, 0, 0, 0])
    assert_equal(net(nn.RNN(2, recurrent_init=np.eye(2)))[0].recurrent_weight, np.eye(2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.LSTM(0), "hidden must be at least 1"),
        (lambda: nn.GRU(2, reverse=True, stateful=True), "cannot be stateful"),
        (lambda: nn.Bidirectional(nn.Dense(2)), "takes an RNN, LSTM or GRU"),
        (lambda: nn.Bidirectional(nn.GRU(2, reverse=True)), "without reverse"),
        (lambda: nn.Bidirectional(nn.GRU(2), "add"), "merge must be one of"),
        (lambda: net(nn.GRU(2))[0](normal(1, 4, 2)), "built for 3 features"),
        (lambda: net(nn.LastStep(backward=4)), "backward must be at most 3"),
        (lambda: setattr(nn.LSTM(2, stateful=True), "carried_state", normal(2, 2)), "2 array"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(lm.LamellaError, match=message):
        mistake()


def test_a_shape_probe_leaves_the_carried_state_alone():
    class Doubled(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = nn.LSTM(4, stateful=True)

        def forward(self, x):
            return 2 * self.inner(x)

    model = net(Doubled())
    assert model[0].inner.carried_state is None
    model.predict(normal(3, 3, 5))
    assert model[0].inner.carried_state[1].shape == (3, 4)
    model.reset_state()
    assert model[0].inner.carried_state is None


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("ending", [lambda: nn.Dense(2), nn.LastStep])
def test_padded_samples_give_what_they_give_alone(name, ending):
    model = net(LAYERS[name](), ending())
    mask = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 0, 1, 0]], bool)
    x = np.where(mask[:, None], normal(3, 3, 5), np.nan)
    planned = model.predict(x, mask=mask)
    model.reset_state()
    eager = x
    for layer in model.layers:
        eager = layer(eager, mask=mask)
    for row, real in enumerate(mask):
        model.reset_state()
        alone = model.predict(x[[row]][:, :, real])[0]
        for padded in (planned[row], eager.numpy()[row]):
            assert_close(padded[:, real] if padded.ndim == 2 else padded, alone)
