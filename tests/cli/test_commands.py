"""The command line."""

import gzip
import json
import os
import pty
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from commands import logged, run, table
from support import TESTS

import lamella as lm
from lamella import nn
from lamella.backends.cpu import machine

EXAMPLE = TESTS.parent / "examples" / "fashion_mnist.toml"
COMMAND = [sys.executable, "-m", "lamella"]
CONFIG = """
[data]
path = "events.npz"
validation = 0.25
[model]
layers = [
    { type = "Conv", channels = 4, kernel = 3 },
    { type = "ReLU" },
    { type = "Dense", features = 2 },
]
[optimizer]
lr = 0.02
[train]
epochs = 2
batch_size = 10
report = false
"""
X = np.random.default_rng(0).normal(size=(40, 4, 4)).astype("float32")
Y = (X[:, 1, 1] > 0).astype(int)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.toml").write_text(CONFIG)
    np.savez("events.npz", x=X, y=Y)


@pytest.fixture
def model():
    model = nn.Sequential(nn.Input((1, 4, 4)), nn.Conv(2, 3, stride=2), nn.Dense(2))
    model.output_activation = "softmax"
    lm.save(model, "m.lamella")
    return model


def edit(old, new):
    assert old in CONFIG
    Path("net.toml").write_text(CONFIG.replace(old, new))


def test_train_shows_plain_lines_and_writes_its_results():
    out = run("train net.toml --epochs 3")
    assert "30 samples for training, 10 for validation" in out
    assert f"epoch 3/3  loss {logged()[2]['loss']:.4f}" in out
    assert not set(out) & {"\x1b", "\r"}
    assert lm.load("runs/net/model.lamella").graph.inputs[0].shape == (1, 4, 4)


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "train", "net.toml"], stdout=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"\x1b[" in shown
    assert b"val_accuracy" in shown


def test_a_second_run_repeats_the_first_and_keeps_it():
    run("train net.toml --out a")
    run("train net.toml --out a --restart")
    assert Path("a/model.lamella").read_bytes() == Path("a/earlier-1/model.lamella").read_bytes()
    for option in ("--seed 1", "--batch-size 7"):
        run(f"train net.toml --out b --restart {option}")
        assert logged("b") != logged("a")


def test_named_arrays_and_tiny_weights():
    np.savez("named.npz", cells=X, kind=Y, w=np.full(40, 1e-12), other=X)
    run("train net.toml --data named.npz --features cells --label kind --weight w --out named")
    run("train net.toml")
    assert logged("named")[1] == pytest.approx(logged()[1], rel=1e-4)
    assert table(run("predict named/model.lamella named.npz")).shape == (40, 2)


def test_a_config_finds_its_files_from_any_working_folder():
    Path("project").mkdir()
    for name, values in {"x": X, "y": Y, "vx": X[:7], "vy": Y[:7]}.items():
        np.save(f"project/{name}.npy", values)
    section = 'path = "x.npy"\nlabel = "y.npy"\nvalidation = "vx.npy"\n'
    config = CONFIG.replace('path = "events.npz"\nvalidation = 0.25\n', section)
    Path("project/a.toml").write_text(config)
    assert "needs validation_label" in run("train project/a.toml", status=1)
    Path("project/a.toml").write_text(
        config.replace("[model]", 'validation_label="vy.npy"\n[model]')
    )
    assert "40 samples for training, 7 for validation" in run("train project/a.toml")


def test_branches_and_flat_rows():
    np.savez("events.npz", x=X.reshape(40, 16), y=Y)
    branch = '3, name = "a" }, { type = "relu", name = "b" }, { type = "Add", from = ["a", "b"] },'
    config = CONFIG.replace("3 },", branch).replace("[model]", "[model]\ninput = [1, 4, 4]")
    Path("net.toml").write_text(config)
    assert "a, b" in run("train net.toml")
    assert table(run("predict runs/net/model.lamella events.npz")).shape == (40, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding):
    Path("net.toml").write_text(CONFIG, encoding, newline="\r\n")
    assert "epoch 2/2" in run("train net.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", "did you mean 'epochs'"),
        ("[train]", "[trian]", "did you mean 'train'"),
        ('"Conv"', '"Conv2d"', "did you mean 'Conv'"),
        ("channels", "chanels", "layer 1 (Conv) has no setting 'chanels'; did you mean 'channels'"),
        ("channels = 4, ", "", "needs the setting 'channels'"),
        ('type = "ReLU"', "", "layer 2 needs a type"),
        ('"ReLU"', '"ReLU", from = "inptu"', "did you mean 'input'"),
        ('"ReLU"', '"ReLU", from = "input"', "nothing uses the result of layer 1"),
        ("kernel = 3", "kernel = 9", "layer 1: Conv(channels=4, kernel=9)"),
        ("features = 2", 'features = "2"', "layer 3 (Dense)"),
        ("lr = 0.02", 'type = "Adma"', "did you mean 'Adam'"),
        ("lr = 0.02", "lr = 1e30", "diverged"),
        ("epochs = 2", "epochs = 0", "train.epochs"),
        ("epochs = 2", "epochs = ", "line 14"),
        ("epochs = 2", 'loss = "crossentropy"', "'cross_entropy'"),
        ("lr = 0.02", 'lr = { type = "Cosin", lr = 1 }', "did you mean 'Cosine'"),
        ("lr = 0.02", 'configure = [{ layers = "conv1", l2 = 1 }]', "did you mean 'conv_1'"),
        ("epochs = 2", 'callbacks = [{ type = "KeepBest", monitr = "loss" }]', "'monitor'"),
        ("epochs = 2", 'metrics = ["roc_aux"]', "did you mean 'roc_auc'"),
        ("[optimizer]", "[parallel]\nspacial = 2\n[optimizer]", "did you mean 'spatial'"),
        ("[optimizer]", "[tmva]\n[optimizer]", "remove [model]"),
        ('path = "events.npz"', "", "--data"),
        ("events.npz", "absent.npz", "absent.npz: No such file"),
    ],
)
def test_a_mistake_in_the_config_is_one_line(old, new, message):
    edit(old, new)
    (line,) = run("train net.toml", status=1).splitlines()
    assert message in line
    assert not Path("runs/net/model.lamella").exists()


def test_the_example_trains_on_idx_files_and_predicts_from_raw_pixels():
    images = np.random.default_rng(0).integers(0, 256, (6, 28, 28), "uint8")
    for part in ("train", "t10k"):
        content = struct.pack(">4I", 0x803, 6, 28, 28) + images.tobytes()
        Path(f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
        Path(f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I6B", 0x801, 6, *range(6)))
    assert "421,738 parameters" in run("train --data . --epochs 1 --no-report --out .", EXAMPLE)
    scaled = nn.Sequential(lm.load("model.lamella").layers[1:]).predict(images[:, None] / 255)
    logits = table(run("predict model.lamella t10k-images-idx3-ubyte.gz --raw"))
    np.testing.assert_allclose(logits, scaled, atol=1e-4)
    metrics = json.loads(run("evaluate model.lamella t10k-images-idx3-ubyte.gz --json"))
    assert metrics["loss"] == pytest.approx(logged(".")[0]["val_loss"], rel=1e-4)


def test_predict_gives_the_same_bits_in_every_form(model):
    expected = model.predict(X[:, None])
    printed = run("predict m.lamella events.npz")
    assert printed.startswith("probability_0,probability_1\n")
    for suffix in ("csv", "npy", "npz"):
        assert not run(f"predict m.lamella events.npz -o out.{suffix}")
    assert Path("out.csv").read_text() == printed
    for found in (table(printed), np.load("out.npy"), lm.data.load("out.npz").x):
        np.testing.assert_equal(found, expected)


def test_predict_with_several_inputs_and_outputs():
    a, b = nn.Input(1, name="a"), nn.Input(2, name="b")
    lm.save(nn.Model([a, b], [nn.ReLU(name="p,q")(a), nn.ReLU(name="r")(b)]), "m.lamella")
    np.savez("two.npz", b=[[1, 2]], a=[3])
    assert run("predict m.lamella two.npz") == '"p,q",r_0,r_1\n3,1,2\n'
    run("predict m.lamella two.npz -o out.npy")
    assert np.load("out.npy")["r"].tolist() == [[1, 2]]


def test_evaluate(model):
    accuracy = (model.predict(X[:, None]).argmax(axis=1) == Y).mean()
    printed = dict(map(str.split, run("evaluate m.lamella events.npz").splitlines()))
    assert (printed["samples"], float(printed["accuracy"])) == ("40", pytest.approx(accuracy))


def test_inspect_info_and_version(model):
    inspected = run("inspect m.lamella")
    assert model.summary() in inspected
    assert "Conv(channels=2, kernel=3, stride=2)" in inspected
    info = run("info")
    assert all(label in info for label in [lm.__version__, *machine.describe()])
    assert run("--version") == f"lamella {lm.__version__}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.toml", "cannot read absent.toml"),
        ("train events.npz --data events.npz", "a config ends in .toml"),
        ("train events.npz --label yy", "did you mean 'y'"),
        ("train events.npz --target onxx", "'onnx'"),
        ("train net.toml --device tpu", "tpu"),
        ("train .", "is a folder"),
        ("train net.toml --data wide.npy", "--label"),
        ("inspect events.npz", "arrays and no network"),
        ("predict m.lamella nan.npy", "nan.npy, row 1: the value at [0, 0] is missing or nan"),
        ("predict m.lamella wide.npy", "wants a batch of samples of shape (1, 4, 4)"),
        ("predict m.lamella events.npz -o out.txt", "must end in"),
        ("predict m.lamella events.npz -o events.npz", "destroy the data"),
        ("predict m.lamella events.npz -o absent/out.csv", "cannot write"),
        ("evaluate m.lamella wide.npy", "--label"),
    ],
)
def test_a_mistake_on_the_command_line_is_one_line(model, line, message):
    np.save("nan.npy", np.stack([X[0], X[1] * np.nan]))
    np.save("wide.npy", np.zeros((2, 5, 5)))
    (said,) = run(line, status=1).splitlines()
    assert message in said


@pytest.mark.parametrize("line", ["predict m.lamella many.npy", "info"])
def test_a_closed_pipe_is_quiet(model, line):
    np.save("many.npy", np.zeros((2000, 4, 4)))
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_predict_counts_a_bad_sample_within_the_whole_file(model):
    x = np.zeros((9000, 4, 4))
    x[8500] = 1e300
    np.save("x.npy", x)
    assert "in sample 8500 " in run("predict m.lamella x.npy -o p.npy", status=1)
