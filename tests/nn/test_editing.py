"""Graphs given by name, hints, and edits that keep the weights."""

from xml.etree import ElementTree

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.cli import main

X = normal(3, 2, 6, 6)


@pytest.fixture
def model():
    image = nn.Input((2, 6, 6), name="image")
    stem = nn.Conv(4, 3, padding=1, name="stem")(image)
    body = nn.Conv(4, 3, padding=1, name="body")(nn.ReLU(name="relu")(stem))
    net = nn.Model(image, nn.Dense(5, name="head")(nn.Add(name="sum")(stem, body)))
    net.output_activation, net.class_names = "softmax", tuple("abcde")
    return net


def test_neighbours(model):
    assert model.parents_of("sum") == ["stem", "body"]
    assert model.children_of("stem") == ["relu", "sum"]
    assert (model.parents_of("image"), model.children_of("head")) == ([], [])


def test_a_new_head_trains_on_a_frozen_body(model, tmp_path):
    before, logits = model.state(), model.predict(X, raw=True)
    tuned = model.freeze().replace("head", nn.Dense(2))
    assert (tuned.output_activation, tuned.class_names) == (None, None)
    head = tuned["head"].weight.numpy()
    lm.Trainer(tuned, "cross_entropy").step(X, [0, 1, 0])
    assert (tuned["head"].weight.numpy() != head).any()
    assert_equal(tuned["body"].weight, before["body.weight"])
    assert_equal(model.predict(X, raw=True), logits)
    lm.save(tuned, tmp_path / "tuned.lamella")
    assert_equal(lm.load(tmp_path / "tuned.lamella").predict(X), tuned.predict(X))


def test_a_replacement_gets_the_preprocessors_that_it_needs(model):
    assert model.replace("head", nn.GlobalAvgPool()).predict(X).shape == (3, 4)


def test_insert_and_remove(model):
    doubled = model.insert(nn.Rescale(2, name="twice"), after="image")
    assert_close(doubled.predict(X), model.predict(2 * X))
    assert_equal(doubled.remove("twice").predict(X), model.predict(X))
    dropped = model.insert(nn.Dropout(name="drop"), before="head")
    assert dropped.parents_of("drop") == ["sum"]
    assert_equal(dropped.predict(X), model.predict(X))


def test_cut(model):
    features = model.cut("relu")
    assert (list(features.graph.layers), features.output_activation) == (["stem", "relu"], None)
    assert_close(features.predict(X), np.maximum(model["stem"](X).numpy(), 0))
    assert list(model.cut("stem", "sum").predict(X)) == ["stem", "sum"]


def test_layers_that_no_longer_fit_are_named_or_made_anew(model):
    with pytest.raises(lm.LamellaError, match="'head'.*reinitialize=True"):
        model.insert(nn.MaxPool(2), after="sum")
    smaller = model.insert(nn.MaxPool(2), after="sum", reinitialize=True)
    assert (smaller["head"].weight.shape, model["head"].weight.shape) == ((5, 36), (5, 144))
    assert smaller["body"] is model["body"]


def test_edges_by_name_in_any_order():
    edges = {nn.Add(name="sum"): ["a", "b"], nn.Rescale(3, name="b"): "a", nn.ReLU(name="a"): "x"}
    model = nn.Model.from_edges(nn.Input(2, name="x"), edges)
    assert_equal(model.predict([[1, -1]]), [[4, 0]])


def by_name(**parents):
    edges = {nn.Add(name=name): listed for name, listed in parents.items()}
    return nn.Model.from_edges(nn.Input(2, name="x"), edges)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (
            lambda _: by_name(a=["x", "b"], b="a"),
            "layer 'a' depends on itself: a -> b -> a; remove",
        ),
        (lambda _: by_name(stem="x", b="stme"), "'b' has the parent 'stme'.*did you mean 'stem'"),
        (lambda _: by_name(x="x"), "two layers are named 'x'; give one"),
        (lambda _: by_name(a=[]), "'a'.*at least 1 input"),
        (
            lambda _: nn.Model(nn.Input(2), nn.ReLU(name="r")(nn.Input(2, name="y"))),
            "layer 'r' depends on 'y'.*add it",
        ),
        (lambda model: model.insert(nn.ReLU(name="stem"), after="sum"), "two layers are named"),
        (lambda model: model.insert(nn.ReLU()), "either after= or before="),
        (lambda model: model.remove("sum"), "'sum' has 2 parents"),
        (lambda model: model.remove("flatten_1"), "replace it instead"),
        (lambda model: model.replace("tail", nn.ReLU()), "no layer 'tail'; the layers are stem"),
        (lambda model: model.replace("sum", nn.ReLU()), "takes 1 input, got 2"),
        (lambda model: model.cut(), "outputs must come from"),
    ],
)  # fmt: skip
def test_errors(model, act, message):
    with pytest.raises(lm.LamellaError, match=message):
        act(model)


def test_a_hint_gives_a_decoder_the_shapes_of_its_encoder(tmp_path):
    image = nn.Input((1, 8, 7))
    small = nn.Conv(2, 3, stride=2, padding=1)(image)
    unfolded = nn.Dense(None)(nn.Dense(3)(small), hint=small)
    again = nn.Reshape()(nn.Flatten()(unfolded), hint=small)
    model = nn.Model(image, nn.ConvTranspose(1, 3, stride=2, padding=1)(again, hint=image))
    lm.save(model, tmp_path / "model.lamella")
    assert lm.load(tmp_path / "model.lamella").predict(normal(2, 1, 8, 7)).shape == (2, 1, 8, 7)
    with pytest.raises(lm.LamellaError, match=r"hint has shape \(1, 8, 7\), but it gives"):
        nn.ReLU()(small, hint=image)


def test_the_drawing_has_each_layer_and_keeps_names_as_text(model, tmp_path, capsys):
    lm.save(model.insert(nn.ReLU(name="<b>&\x01"), after="sum"), tmp_path / "model.lamella")
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(tmp_path / "model.lamella"), "--graph"])
    picture = ElementTree.fromstring(capsys.readouterr().out)
    names = [group[1].text.partition(":")[0] for group in picture.findall("{*}g")]
    assert names == ["image", "stem", "relu", "body", "sum", "<b>&?", "flatten_1", "head"]


def test_an_output_activation_stays_only_with_its_kind_of_head():
    model = nn.Sequential(nn.Input(4), nn.Tanh(name="body"), nn.Dense(3, name="head"))
    model.output_activation = "softmax"
    for edited in (model.remove("body"), model.replace("head", nn.Dense(3)), model.cut(["head"])):
        assert edited.output_activation == "softmax"
    for edited in (
        model.replace("head", nn.Dense(1)),
        model.insert(nn.Softmax(), after="head"),
        model.remove("head"),
        model.cut("body"),
    ):
        assert edited.output_activation is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TimeDistributed(nn.Dense(2)),
        lambda: nn.Bidirectional(nn.GRU(1)),
        lambda: nn.Sequential(nn.Dense(2)),
    ],
)
def test_wrapped_layers_that_no_longer_fit_get_new_weights(make):
    model = nn.Sequential(nn.Input((3, None), kind="sequence"), nn.LSTM(3, name="first"), make())
    x = np.ones((1, 3, 5))
    before = model.predict(x)
    assert model.replace("first", nn.LSTM(4), reinitialize=True).predict(x).shape == (1, 2, 5)
    np.testing.assert_array_equal(model.predict(x), before)


def test_layers_are_found_by_path_and_by_name():
    inner = nn.Dense(2, name="inner")
    model = nn.Sequential(nn.Input(3), nn.Sequential(inner, name="block"))
    assert model["block.inner"] is inner
    assert model[np.int64(0)] in model
    assert "block" in model
    assert "inner" not in model


def test_an_edit_takes_a_position_or_the_layer_for_its_name(model):
    for head in (-1, model["head"]):
        assert model.replace(head, nn.Dense(7))["head"].features == 7
        assert model.insert(nn.Dropout(name="drop"), before=head).parents_of("drop") == ["sum"]
        assert model.insert(nn.Tanh(name="last"), after=head).parents_of("last") == ["head"]
    assert_equal(model.cut(1).predict(X), model.cut("relu").predict(X))
    assert model.remove(model["relu"]).parents_of("body") == ["stem"]
    for stranger in (99, nn.Dense(2)):
        with pytest.raises(lm.LamellaError, match="there is no layer"):
            model.replace(stranger, nn.Dense(7))


def test_a_model_whose_output_has_no_axis_is_edited():
    model = nn.Sequential(nn.Input(3), nn.Dense(1, name="head"), nn.Reshape(()))
    assert model.insert(nn.ReLU(), before="head").predict(normal(2, 3)).shape == (2,)
