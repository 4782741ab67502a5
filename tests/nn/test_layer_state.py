"""Freezing, reinitializing, converting, saving and copying the weights of layers and models."""

import copy
import pickle
from collections import OrderedDict, namedtuple
from functools import partial

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn

X, Y = normal(6, 2, 5), normal(6, 3)
each_clone = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))], ids=["deepcopy", "pickle"]
)


def small_model():
    return nn.Sequential(
        nn.Input((2, 5)), nn.Conv(4, 3, bias=False), nn.BatchNorm(), nn.ReLU(), nn.Dense(3)
    )


def trainer_for(model, **options):
    return lm.Trainer(model, "mse", lm.optim.SGD(0.1), **options)


def changed_by(action, model):
    """The names of the layers whose state `action` changes."""
    before = model.state()
    action()
    after = model.state()
    return {name.split(".")[0] for name in before if (before[name] != after[name]).any()}


def test_state_holds_copies_of_weights_and_running_statistics():
    model, other = small_model(), small_model()
    trainer_for(model).step(X, Y)
    state = model.state()
    assert {"conv_1.weight", "batch_norm_1.running_mean", "batch_norm_1.batches"} <= state.keys()
    other.predict(X)
    other.load_state(state)
    for values in state.values():
        values[...] = 0
    assert_equal(other.predict(X), model.predict(X))
    assert other[1].trained_batches == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("dense_1.bias"), r"missing \['dense_1.bias'\]"),
        (lambda state: state.update(extra=1), r"unknown \['extra'\]"),
        (lambda state: state.update({"dense_1.bias": 1}), r"dense_1.bias wants shape \(3,\)"),
        (lambda state: state.update({"dense_1.bias": "abc"}), "dense_1.bias must hold real"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, message):
    model, state = small_model(), small_model().state()
    spoil(state)
    before = model.state()
    with pytest.raises(ValueError, match=message):
        model.load_state(state)
    np.testing.assert_equal(model.state(), before)


def test_loading_into_an_unbuilt_layer_says_why_it_fails():
    with pytest.raises(ValueError, match="until it is built"):
        nn.Dense(1).load_state({"weight": [[1]], "bias": [0]})


@pytest.mark.parametrize("plan", [True, False])
def test_freezing_and_unfreezing_between_steps(plan):
    model = small_model()
    trainer, everything = trainer_for(model, plan=plan), {"conv_1", "batch_norm_1", "dense_1"}

    def trained():
        return changed_by(lambda: trainer.step(X, Y), model)

    assert trained() == everything
    model["batch_norm_1"].freeze()
    model["dense_1"].freeze()
    assert trained() == {"conv_1"}
    model.freeze()
    assert (trained(), len(model.parameters())) == (set(), 5)
    model.unfreeze()
    assert trained() == everything
    model["conv_1"].weight.requires_grad = False
    assert trained() == everything - {"conv_1"}


def test_freezing_before_the_weights_exist():
    body, head = nn.Dense(2), nn.Dense(2)
    model = nn.Sequential(body, head).freeze()
    head.unfreeze()
    model(X)
    assert [p.requires_grad for p in model.parameters()] == [False, False, True, True]


def test_reinitialize_gives_what_a_new_model_has_in_the_same_variables():
    model = small_model()
    trainer_for(model).step(X, Y)
    model(X).backward()
    model.predict(X)
    weight = model[0].freeze().weight
    lm.seed(4)
    model.reinitialize()
    lm.seed(4)
    fresh = small_model()
    np.testing.assert_equal(model.state(), fresh.state())
    assert_equal(model.predict(X), fresh.predict(X))
    assert model[0].weight is weight
    assert not weight.requires_grad
    assert not np.asarray(weight.grad).any()


@pytest.mark.parametrize("length", [4, None])
def test_reinitialize_a_dense_layer_that_acts_per_step(length):
    model = nn.Sequential(nn.Input((3, length), kind="sequence"), nn.Dense(2))
    assert changed_by(model.reinitialize, model) == {"dense_1"}


def test_astype_converts_state_and_keeps_views_tied():
    model = small_model()
    model[1].alias = model[1].weight.view((2, 2))
    expected = model.predict(X)
    assert model.astype("float64").predict(X).dtype == np.float64
    assert_close(model.predict(X), expected)
    assert {values.dtype.name for values in model.state().values()} == {"float64", "int64"}
    model[1].alias.assign(3)
    assert_equal(model[1].weight, [3] * 4)
    assert len(model.parameters()) == 5


@each_clone
def test_a_copy_trains_as_the_original_does_and_apart_from_it(clone):
    model = small_model()
    trainer = trainer_for(model)
    trainer.step(X, Y)
    model.predict(X)
    model[0].freeze()
    twin = clone(model)
    assert not changed_by(lambda: trainer_for(twin).step(X, Y), model)
    trainer.step(X, Y)
    assert_equal(twin.predict(X), model.predict(X))
    assert twin.summary() == model.summary()
    assert all(parameter.requires_grad for parameter in twin.unfreeze().parameters())


@each_clone
def test_a_deep_graph_can_be_copied(clone):
    x = source = nn.Input(2)
    shared = nn.Dense(2, init=np.eye(2))
    for _ in range(400):
        x = nn.ReLU()(shared(x))
    twin = clone(nn.Model(source, x))
    assert len(twin.parameters()) == 2
    assert_equal(twin([[1, 2]]), [[1, 2]])


def test_two_models_can_share_a_variable():
    first, second = (nn.Sequential(nn.Input(3), nn.Dense(3, bias=False)) for _ in range(2))
    second[0].weight = first[0].weight
    second.predict(Y)
    for precision in ("float32", "float64"):
        trainer_for(first, precision=precision).step(Y, Y)
        assert_close(second.predict(Y), first.predict(Y))


def test_a_setting_that_is_changed_reaches_predictions_and_the_config():
    model = small_model()
    before = model.predict(X)
    model[1].eps = 3.0
    assert_close(model.predict(X), before / 2)
    assert model[1].config() == {"eps": 3.0}
    assert model[0].config() == {"channels": 4, "kernel": 3, "bias": False}


def test_reinitialize_keeps_what_a_hint_settled_and_forgets_carried_state():
    source = nn.Input((2, 3), kind="sequence")
    stream = nn.GRU(4, stateful=True)
    model = nn.Model(source, nn.Dense(None)(stream(source), hint=source))
    model.predict(np.ones((1, 2, 3)))
    model.reinitialize()
    assert stream.carried_state is None
    assert model.predict(np.ones((5, 2, 3))).shape == (5, 2, 3)


def test_weights_before_the_build_and_arrays_in_their_place():
    dense = nn.Dense(2)
    assert not hasattr(dense, "weight")
    with pytest.raises(lm.LamellaError, match="no weight until it is built"):
        dense.weight.numpy()
    dense(np.ones((1, 3)))
    with pytest.raises(lm.LamellaError, match=r"weight\.assign"):
        dense.weight = np.ones((2, 3))


def test_a_layer_shows_only_the_settings_that_it_was_given():
    assert repr(nn.LSTM(3)) == "LSTM(hidden=3)"


@pytest.mark.parametrize(
    ("make", "setting", "first", "then"),
    [
        (nn.Rescale, "scale", 2.0, 3.0),
        (nn.Softmax, "axis", 1, 2),
        (partial(nn.Pad, 1), "value", 1.0, 2.0),
        (partial(nn.Slice, 2), "step", 1, -1),
        (partial(nn.Reduce, axes=2, keepdims=True), "kind", "sum", "max"),
        (nn.LastStep, "backward", 0, 1),
    ],
)
def test_any_setting_that_is_changed_holds_in_files_and_in_refitted_models(
    make, setting, first, then, tmp_path
):
    layer, fresh = make(**{setting: first}), make(**{setting: then})
    inner = nn.Sequential(layer, nn.Dense(2, init="ones"))
    model = nn.Sequential(nn.Input((2, 5)), nn.Conv(2, 1, name="front"), inner)
    setattr(layer, setting, then)
    assert layer.config() == fresh.config()
    assert_equal(layer(X), fresh(X))
    lm.save(model, tmp_path / "model.lamella")
    assert_equal(lm.load(tmp_path / "model.lamella").predict(X), model.predict(X))
    wider = model.replace("front", nn.Conv(3, 1), reinitialize=True)
    assert getattr(wider[1][0], setting) == then


@pytest.mark.parametrize("holder", [namedtuple("Pair", "first second"), OrderedDict])
def test_weights_are_shared_inside_any_container_that_they_are_found_in(holder):
    class Held(nn.Layer):
        def __init__(self):
            super().__init__()
            self.held = holder(first=trainable([1]), second=trainable([2]))

    own, other = Held(), Held()
    own.share_weights(other)
    assert list(map(id, own.parameters())) == list(map(id, other.parameters()))
    assert type(own.held) is holder
