"""A model replaces only a model of its format, and only by a file that opens."""

import random
from pathlib import Path

import numpy as np
import pytest
from data.test_overwriting import refused
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.formats import limits

X = normal(6, 4)
SUFFIXES = ("lamella", "onnx", "xml", "prototext")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def net():
    return nn.Sequential(nn.Input(4), nn.Dense(100, name="body"), nn.BatchNorm(), nn.Dense(1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_model_replaces_a_model_even_a_truncated_one(suffix):
    path = Path(f"net.{suffix}")
    lm.save(net(), path)
    path.write_bytes(path.read_bytes()[:-100])
    lm.save(model := net(), path)
    assert_close(lm.load(path).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.lamella", b"my notes"),
        ("weights.lamella", b"\x02\0\0\0\0\0\0\0{}"),
        ("notes.onnx", b"my notes"),
        ("detector.xml", b"<?xml version='1.0'?><gdml/>"),
        ("forest.xml", b'<MethodSetup Method="BDT::BDT"/>'),
        ("reader.prototext", b"data_reader {\n}\n"),
    ],
)
def test_a_file_that_is_no_model_is_kept(name, content):
    Path(name).write_bytes(content)
    refused(lambda: lm.save(net(), name), "destroy a file that is not a model")


def test_an_lbann_experiment_is_kept():
    lm.save(net(), path := Path("net.prototext"))
    path.write_text(path.read_text() + "optimizer {\n  adam { learn_rate: 0.01 }\n}\n")
    refused(lambda: lm.save(net(), path), "optimizer or data reader")


def test_a_checkpoint_is_kept():
    lm.Trainer(net(), "mse").fit(X, X[:, :1], out="run")
    path = next(Path("run/checkpoints").glob("*.lamella"))
    refused(lambda: lm.save(lm.load(path), path), "this checkpoint")


def test_the_external_data_of_a_renamed_model_is_kept():
    for _ in range(2):
        lm.save(model := net(), "net.onnx", external_data=True)
    Path("net.onnx").rename("best.onnx")
    refused(lambda: lm.save(net(), "net.onnx", external_data=True), r"net\.onnx\.data")
    assert_close(lm.load("best.onnx").predict(X), model.predict(X))


def test_the_dumps_of_another_model_are_kept_and_stale_ones_are_not_read():
    for _ in range(2):
        lm.save(model := net(), "a.prototext", weights="binary")
    refused(lambda: lm.save(net(), "b.prototext", weights="binary"), "part of the model")
    lm.save(net(), "b.prototext")
    refused(lambda: lm.save(net(), "b.prototext", weights="binary"), "part of the model")
    refused(lambda: lm.save(net(), "a.prototext", weights="text"), "read in place of")
    assert_close(lm.load("a.prototext", weights=".").predict(X), model.predict(X))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_resized_weight_does_not_spoil_the_file(suffix):
    lm.save(model := net(), f"net.{suffix}")
    model["body"].weight.resize((4, 100))
    refused(lambda: lm.save(model, f"net.{suffix}"), "would not open")


@pytest.mark.parametrize("suffix", ["onnx", "xml", "prototext"])
def test_the_limits_of_the_reader_hold_for_the_writer(suffix, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ELEMENTS", 50)
    refused(lambda: lm.save(net(), f"net.{suffix}"), "(?s)would not open.*the limit is")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: setattr(model[1], "momentum", 1.5),
        lambda model: setattr(model, "metadata", {"loss": float("nan")}),
        lambda model: model[1].running_mean.resize((2, 50)),
    ],
)
def test_a_later_change_is_noticed(spoil):
    lm.save(model := net(), "net.lamella")
    spoil(model)
    refused(lambda: lm.save(model, "net.lamella"), "cannot save")


class Projection(nn.Layer):
    def __init__(self, sizes):
        super().__init__()
        self.weight = lm.Variable(np.random.normal(size=sizes) * random.random())

    def forward(self, x):
        return x @ self.weight


def test_a_custom_layer_is_tried_without_moving_any_random_state():
    sizes = [4, 2]
    model = nn.Sequential(nn.Input(4), Projection(sizes))
    before = random.getstate(), np.random.get_state()
    lm.save(model, "net.lamella")
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    assert_equal(lm.load("net.lamella", layers=[Projection]).predict(X), model.predict(X))
    model[0].weight = lm.Variable(np.ones((4, 3)))
    refused(lambda: lm.save(model, "net.lamella"), "would not open")


@pytest.mark.parametrize("names", [None, {}, {"dense_1": ["E"]}])
def test_target_names_are_kept(names):
    model = net()
    model.target_names = names
    lm.save(model, "net.lamella")
    assert lm.load("net.lamella").target_names == names
