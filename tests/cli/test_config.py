"""What a config can say, against the same in Python; and model files of other formats."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from commands import logged, results, run, table
from safetensors.numpy import save_file
from support import TESTS

import lamella as lm
from lamella import nn
from lamella.optim.schedules import Cosine, Warmup
from lamella.train.callbacks import KeepBest
from lamella.train.objective import Objective

DATA = TESTS / "data"
EXAMPLES = TESTS.parent / "examples"
_rng = np.random.default_rng(0)
X, V = _rng.normal(size=(40, 1, 8, 8)), _rng.normal(size=(40, 3))
Y = (np.arange(40) % 4 == 0).astype(int)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=X, v=V, y=Y, e=V[:, 0])


def train(text, data='features = "x"\nlabel = "y"', options="--epochs 2"):
    Path("net.toml").write_text(f'[data]\npath = "d.npz"\n{data}\n{text}')
    run(f"train net.toml --no-report --restart {options}")
    return lm.load("runs/net/model.lamella")


def test_a_config_trains_what_python_does():
    found = train(
        """
        validation = 0.25
        balance = "oversample"
        flip = -1
        crop = [6, 6]
        [model]
        layers = [
            { type = "Conv", channels = 2, kernel = 3, name = "stem" },
            { type = "BatchNorm", momentum = "none" },
            { type = "Dense", features = 2 },
        ]
        [optimizer]
        type = "SGD"
        lr = { type = "Warmup", steps = 2, lr = { type = "Cosine", lr = 0.1, steps = 5 } }
        configure = [{ layers = "st*", lr_factor = 0.5 }]
        [train]
        loss = { type = "cross_entropy", label_smoothing = 0.1 }
        metrics = ["roc_auc"]
        batch_size = 5
        accumulate = 2
        seed = 3
        callbacks = [{ type = "KeepBest" }, { type = "TensorBoard" }]
        checkpoint_steps = 4
        """
    )
    training, validation = lm.data.Dataset(X, Y).split(0.75, seed=0)
    lm.seed(3)
    layers = nn.Conv(2, 3), nn.BatchNorm(momentum=None), nn.Dense(2)
    model = nn.Sequential(nn.Input((1, 6, 6)), *layers)
    optimizer = lm.optim.SGD(Warmup(Cosine(0.1, 5), 2)).configure(layers[0], lr_factor=0.5)
    history = lm.Trainer(model, Objective("cross_entropy", label_smoothing=0.1), optimizer).fit(
        training.balanced("oversample", seed=0).augmented(flip=-1, crop=[6, 6]),
        validation=validation.augmented(crop=[6, 6]),
        epochs=2,
        batch_size=5,
        accumulate=2,
        metrics=["roc_auc"],
        callbacks=[KeepBest()],
    )
    assert logged() == history
    np.testing.assert_equal(list(found.state().values()), list(model.state().values()))
    assert os.listdir("runs/net/tensorboard")  # noqa: PTH208
    run("train runs/net/config.toml --out again")
    assert logged("again") == history


def test_several_inputs_and_outputs_with_shared_and_nested_layers():
    data = 'features = { x = "x", v = "v" }\nlabel = { kind = "y", energy = "e" }'
    model = train(
        """
        [model]
        layers = [
            { type = "Reshape", shape = [8, 8], from = "x" },
            { type = "Bidirectional", layer = { type = "GRU", hidden = 2 }, last_step = true },
            { type = "Sequential", layers = [{ type = "Dense", features = 3 }] },
            { type = "Dense", features = 4, name = "a" },
            { share = "a", from = "v", name = "b" },
            { type = "Add", from = ["a", "b"], name = "both" },
            { type = "Dense", features = 1, name = "kind" },
            { type = "Dense", features = 1, from = "both" },
            { type = "TargetScale", name = "energy" },
        ]
        [train]
        loss_weights = { energy = 0.25 }
        """,
        data,
    )
    for scores in (logged()[-1], json.loads(run("evaluate runs/net d.npz --json"))):
        assert scores["loss"] == pytest.approx(scores["kind_loss"] + scores["energy_loss"] / 4)
    assert sorted(model.parents_of("a"))[-1] == "v"
    assert model.output_activation == {"kind": "sigmoid", "energy": None}
    assert run("predict runs/net d.npz").startswith("kind,energy\n")
    assert {"kind_roc_auc", "energy_r2"} <= json.loads(run("evaluate runs/net d.npz --json")).keys()
    assert train("", data).graph.output_names == model.graph.output_names


def test_a_ready_made_net_with_its_weights():
    net = lm.models.resnet(20, classes=2, shape=(1, 8, 8))
    save_file(net.state(), "w.safetensors")
    model = train(
        """
        [model]
        layers = [{ type = "Standardize" }, { type = "resnet", depth = 20, classes = 2 }]
        weights = { path = "w.safetensors" }
        freeze = "resnet.conv*"
        """,
        options="--epochs 1",
    )
    state = model["resnet"].state()
    np.testing.assert_equal(state["conv1.weight"], net.state()["conv1.weight"])
    assert not np.array_equal(state["fc.weight"], net.state()["fc.weight"])


def test_starting_from_a_model_file():
    old = nn.Sequential(nn.Input((1, 8, 8)), nn.Dense(4, name="body"), nn.Dense(5))
    old.class_names = tuple("abcde")
    lm.save(old, "old.lamella")
    head = 'layers = [{ type = "Dense", features = 2 }]'
    model = train(f'[model]\nfile = "old.lamella"\ncut = "body"\nfreeze = "body"\n{head}')
    np.testing.assert_equal(model["body"].state(), old["body"].state())
    assert (model.class_names, model.graph.outputs[0].shape) == (None, (2,))
    lm.save(model, "new.onnx")
    train('[model]\nfile = "new.onnx"')
    before = lm.Trainer(model, "cross_entropy").evaluate(X, Y)["loss"]
    assert logged()[0]["loss"] == pytest.approx(before, rel=1e-5)


def test_tmvas_strings_with_their_phases():
    line = "train --out run --no-report --epochs 5"
    out = run(line, EXAMPLES / "tmva.toml", "--data", DATA / "events.root", "--target", "tmva")
    assert "Phase 2 of 2" in out
    assert (len(logged("run/phase-1")), len(logged("run"))) == (5, 5)
    assert results("run")["test"]["roc_auc"] > 0.8
    assert "epoch 1/" not in run("train run/config.toml")
    signal = table(run("predict run/model.weights.xml", f"{DATA}/events.root:signal"))
    assert signal[:, 1].mean() > 0.5


def test_a_whole_booking_string():
    text = "[tmva]\noptions = '!V:Layout=DENSE|4|TANH,DENSE|1|LINEAR'\nValidationSize = 10"
    model = train(text, 'features = "v"\nlabel = "e"')
    assert [type(layer) for layer in model.layers] == [nn.Dense, nn.Tanh, nn.Dense]
    assert results("runs/net")["validation"]["samples"] == 10


@pytest.mark.parametrize("name", ["m.lamella", "m.onnx", "m.xml", "m.prototext"])
def test_every_command_takes_every_format(name):
    model = nn.Sequential(nn.Input(3), nn.Dense(4), nn.ReLU(), nn.Dense(2))
    model.output_activation = "softmax"
    lm.save(model, name)
    shape = "--input-shape 3" * name.endswith(".prototext")
    assert "Dense" in run(f"inspect {name} {shape}")
    assert "<svg" in run(f"inspect {name} --graph {shape}")
    assert "total" in run(f"profile {name} --seconds 0 {shape}").lower()
    found = table(run(f"predict {name} d.npz --features v {shape}"))
    np.testing.assert_allclose(found, model.predict(V), atol=1e-5)
    scores = json.loads(run(f"evaluate {name} d.npz --features v --json {shape}"))
    assert scores["accuracy"] == pytest.approx((found.argmax(axis=1) == Y).mean())


def test_profile_fits_the_transforms_and_gives_free_axes_a_length():
    Path("net.toml").write_text('[data]\npath = "d.npz"\nfeatures = "x"')
    assert "conv_1" in run("profile net.toml --seconds 0")
    lm.save(nn.Sequential(nn.Input((2, None)), nn.LSTM(3), nn.LastStep()), "m.lamella")
    assert "lstm_1" in run("profile m.lamella --seconds 0 --length 5")
