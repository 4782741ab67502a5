"""Names stay text, in the terminal and in a config; and a config's nesting has a limit."""

import io
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from commands import results, run

import lamella as lm
from lamella import nn
from lamella.cli.config import Config, DataSection, ModelSection, as_text, read_config
from lamella.core.notices import log_notice, show
from lamella.train.callbacks import Progress

QUICK = "--epochs 1 --no-report --out run"
ODD = "\x1b[2J\x9b\r\u202e[/x]\n#"
SHOWN = r"\x1b[2J\x9b\r\u202e[/x]\n#"
NAMES = [ODD, "none", "free", "type", "a.b", "a*", "a-b", '"""\\', "\x7f\U000e0001", "µ"]
X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def is_plain(text):
    return text.replace("\n", "").isprintable()


def test_a_letter_that_the_terminal_lacks_is_shown_as_an_escape(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    show("\xb5 \u03b7")
    assert sys.stdout.buffer.getvalue() == b"\xb5 \\u03b7\n"


def test_no_command_prints_control_characters(caplog):
    labels = np.where(X[:, 2] > 0, f"c{ODD}", "other")
    lm.data.write(f"{ODD[:4]}.parquet", {f"a{ODD}": X[:, 0], "b": X[:, 1], "label": labels})
    trained = run("train '*.parquet' --epochs 1 --no-report --out", ODD[:4])
    inspected = run("inspect", ODD[:4])
    for text in (trained, inspected):
        assert is_plain(text)
        assert f"a{SHOWN}, b" in text
        assert f"c{SHOWN}, other" in text
    assert is_plain(run("train '*.parquet' --label absent", status=1))
    assert is_plain(run("train", ODD, status=1))
    log_notice(ODD)
    assert caplog.messages[-1] == SHOWN
    assert is_plain(str(lm.LamellaError(ODD)))


def test_the_names_of_layers_are_text_beside_the_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    source, names = nn.Input(3), ["[bold]:smile:", ODD]
    model = nn.Model(source, [nn.Dense(1, name=name)(source) for name in names])
    lm.Trainer(model, "mse").fit(X, dict.fromkeys(names, X[:, 0]), callbacks=Progress())
    for text in (screen.getvalue(), model.summary()):
        assert "[bold]:smile:" in text
        assert SHOWN in text


def test_any_name_is_read_back_from_the_toml():
    layers = [{"type": "Dense", "features": 1, "name": name} for name in NAMES]
    features = dict.fromkeys(NAMES, NAMES)
    config = Config(DataSection(features=features, label=ODD), ModelSection(layers=layers))
    text = as_text(config)
    assert is_plain(text)
    assert tomllib.loads(text)["data"] == {"features": features, "label": ODD}
    assert sum('"Dense", features = 1, name = ' in line for line in text.split("\n")) == len(NAMES)
    Path("c.toml").write_text(text, "utf-8")
    assert read_config(Path("c.toml")) == config


def test_columns_inputs_and_outputs_may_be_called_like_the_words_of_a_config():
    rng = np.random.default_rng(1)
    lm.data.write("d.parquet", {name: rng.normal(size=40) for name in [*NAMES, "a", "b"]})
    features = 'features = { none = ["free", "a*"], free = ["a-b"] }'
    label = 'label = { type = "type", b = "none" }'
    Path("c.toml").write_text(f'[data]\npath = "d.parquet"\n{features}\n{label}')
    run(f"train c.toml {QUICK}")
    run("train run/config.toml --out again")
    assert results("again") == results("run")
    assert lm.load("again/model.lamella").feature_names == {"none": ["free", "a*"], "free": ["a-b"]}
    assert "type_mae" in run("evaluate again d.parquet")
    Path("c.toml").write_text('[data]\npath = "d.parquet"\nlabel = { none = "a", b = "b" }')
    run("train c.toml --epochs 1 --no-report")
    assert run("predict runs/c d.parquet").startswith("none,b\n")


@pytest.mark.parametrize("depth", [40, 200, 100_000])
@pytest.mark.parametrize(
    ("start", "opening", "middle", "closing", "end"),
    [
        ("model.layers = [", '{type="TimeDistributed",layer=', '{type="ReLU"}', "}", "]"),
        ("optimizer.lr = ", "[", "1", "]", ""),
        ("train.loss = ", "{a=", "1", "}", ""),
        ("", "parallel.", "a = 1", "", ""),
        ("[tmva", ' . "=,#"', "]", "", ""),
    ],
)
def test_deep_nesting_gets_a_message(depth, start, opening, middle, closing, end):
    Path("c.toml").write_text(start + opening * depth + middle + closing * depth + end)
    assert "nested more than 32 deep" in run("train c.toml", status=1)


def test_dots_in_strings_and_comments_are_no_nesting():
    dots = "." * 40
    strings = f'cut = "\\"{dots}"\nweight = \'{dots}\'\nlabel = """\n"{dots}\\\n""""'
    Path("c.toml").write_text(f"[data] # it's {dots}\n{strings}\nfeatures = '''\n'{dots}'''")
    assert read_config(Path("c.toml")).data.label == f'"{dots}"'
