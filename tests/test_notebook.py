"""How Variables, layers, models and histories show themselves."""

import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from support import normal

import lamella as lm
from lamella import nn
from lamella.train.history import History

NASTY = "<script>alert(1)</script>&$x$"


class Shown(HTMLParser):
    def __init__(self, item):
        super().__init__()
        self.tags, self.rows, self.text, self._in_cell = [], [], "", False
        self.feed(item._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def test_a_variable_shows_its_values():
    w = lm.Variable([[1, 2.5], [3, 4]], requires_grad=True, dtype="float32")
    assert repr(w).splitlines() == [
        "Variable([[1. , 2.5],",
        "          [3. , 4. ]],",
        "         shape=(2, 2), dtype=float32, requires_grad=True)",
    ]
    assert repr(w.argmax()) == "Variable(3, shape=(), dtype=int64)"
    assert len(repr(lm.Variable(normal(8, 8, 8, 8, 8)))) < 2000


def test_showing_a_variable_computes_and_allocates_nothing():
    assert repr(lm.lazy(lambda: pytest.fail("it was read"))) == "Variable(lazy)"
    blank = lm.Variable(shape=(10**6, 10**6))
    assert repr(blank) == "Variable(shape=(1000000, 1000000), dtype=float32)"


def test_a_model_shows_its_layers():
    shown = Shown(nn.Sequential(nn.Input(3, name="x"), nn.Dense(1000, name=NASTY).freeze()))
    assert shown.rows[-1] == [NASTY, "Dense (frozen)", "x", "(1000,)", "4,000"]
    assert "4,000 parameters, 0 trainable" in shown.text
    assert "script" not in shown.tags


def test_a_model_that_is_not_built_shows_what_it_has():
    assert Shown(nn.Sequential(nn.Dense(2), nn.ReLU())).rows[0][1] == repr(nn.Dense(2))


def test_a_layer_shows_its_weights_once_it_has_them():
    layer = nn.Conv(4, 3, name=NASTY)
    assert Shown(layer).rows[0] == ["name", NASTY]
    layer(normal(1, 2, 5))
    assert ["weight", "(4, 2, 3)"] in Shown(layer).rows
    assert "script" not in Shown(layer).tags


def test_a_history_shows_a_table_and_curves():
    trainer = lm.Trainer(nn.Dense(2), "cross_entropy", metrics=["accuracy", "confusion"])
    history = trainer.fit(normal(8, 3), np.arange(8) % 2, epochs=12, validation=0.5)
    history[-1][NASTY] = 1.0
    shown = Shown(history)
    assert shown.rows[0] == ["epoch", "loss", "accuracy", "val_loss", "val_accuracy", NASTY]
    assert [row[0] for row in shown.rows[1:]] == [*"12345\u202689", "10", "11", "12"]
    assert float(shown.rows[-1][1]) == pytest.approx(history["loss"][-1], rel=1e-3)
    assert (shown.tags.count("svg"), shown.tags.count("script")) == (3, 0)


def test_a_history_needs_neither_epochs_nor_matplotlib(monkeypatch):
    assert "0 epochs" in Shown(History()).text
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    shown = Shown(History([{"epoch": 1, "loss": 0.5}]))
    assert shown.rows[1] == ["1", "0.5000"]
    assert "pip install" in shown.text


def test_showing_a_placeholder_does_not_end_the_plan():
    shown = []

    @lm.compile
    def doubled(x):
        y = lm.Variable(x) * 2
        shown.append(repr(y))
        return y + 1

    assert doubled(np.ones(2, "float32")).tolist() == [3, 3]
    assert shown == ["Variable(shape=(2,), dtype=float32)"]
    assert len(doubled.planner.plans) == 1
