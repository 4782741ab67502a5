"""Our reader and writer against ROOT itself. `make test-root` installs it and sets ROOT_PREFIX."""

import json

import numpy as np
import pytest
from tmva_cases import (
    FILES,
    WRITTEN,
    answers,
    arbitrary,
    as_rows,
    assert_agree,
    load_quietly,
    stored,
)
from with_root import WEIGHTS, needs_root, readers_answers, run_in_root

import lamella as lm
from lamella.formats.tmva.options import book

pytestmark = needs_root

DENSE = "Layout=DENSE|6|TANH,DENSE|0|LINEAR"
END = "RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR"
REGRESSION = ["Regression"]
#: Options, variables and classes of nets that TMVA trains anew.
BOOKINGS = {
    "chain": (f"VarTransform=U,N(x0,x2)+D(x1,x2,x3)+G(x0)+P:{DENSE}", 4, ["Background", "Signal"]),
    "regression": (f"VarTransform=D,S:{DENSE}", 3, REGRESSION),
    "regression_uniform": (f"VarTransform=U:{DENSE}", 3, REGRESSION),
    "formula": ("Layout=(N+1)*2|SYMMRELU,BNORM|0.9|1e-3,N/2,LINEAR", 5, ["a", "b", "c"]),
    "cells": (f"InputLayout=4|3:Layout=GRU|5|3|4|0|1|1,LSTM|4|5|4|0|1,{END}", 12, ["a", "b"]),
    "image": (f"InputLayout=2|5|6:Layout=CONV|3|2|3|1|1|1|0|RELU,MAXPOOL|2|2|2|1,{END}", 60, "abc"),
    "unfolded": (f"Layout=RESHAPE|2|3|2,CONV|2|2|2|1|1|0|0|TANH,{END}", 12, ["a", "b"]),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    top = tmp_path_factory.mktemp("root")

    def folder(name):
        (top / name).mkdir()
        return top / name

    def write(name, model, x, rows=None):
        lm.save(model, folder(name) / WEIGHTS)
        np.save(top / name / "x.npy", as_rows(x, top / name / WEIGHTS) if rows is None else rows)
        np.save(top / name / "ours.npy", answers(model, x))

    lm.seed(0)
    for net, head in WRITTEN:
        write(f"written_{net}", *arbitrary(net, head))
    for net in ("standardize", "transforms", "image"):
        write(f"offset_{net}", *arbitrary(net, "binary", offset=1e4))
    for name in FILES:
        model, x, _ = stored(name)
        write(f"rewritten_{name}", model, x, x)
    model, x = arbitrary("transforms", "binary")
    model.feature_names = {model.graph.input_names[0]: ["a < b", "pt*2", "c&&d", 'π "x"']}
    model.class_names = ("qcd", "t&t")
    write("named", model, x, x)
    x = np.random.default_rng(0).normal(size=(60, 3)).astype("float32")
    x[::3, 0], x[::4, 1], x[1::4, 1] = -999, 1e20, -99.9
    model = lm.nn.Sequential(lm.nn.Input(3), lm.nn.Impute().fit(x), lm.nn.Dense(2))
    write("missing", model, x, x)
    for name, (options, variables, classes) in BOOKINGS.items():
        booking = {"options": options, "variables": variables, "classes": list(classes)}
        (folder(f"trained_{name}") / "booking.json").write_text(json.dumps(booking))

    run_in_root(top)
    return top


@pytest.mark.parametrize(
    "name",
    [
        *(f"written_{net}" for net, _ in WRITTEN),
        *(f"offset_{net}" for net in ("standardize", "transforms", "image")),
        *(f"rewritten_{name}" for name in FILES),
        "named",
        "missing",
    ],
)
def test_the_reader_gives_our_answers(folders, name):
    theirs = readers_answers(folders / name)
    assert np.ptp(theirs, axis=0).max() > 1e-3
    assert_agree(theirs, np.load(folders / name / "ours.npy"))


@pytest.mark.parametrize("name", BOOKINGS)
def test_we_give_the_readers_answers_and_book_the_same_net(folders, name):
    folder = folders / f"trained_{name}"
    theirs, model = readers_answers(folder), load_quietly(folder / WEIGHTS)
    assert np.ptp(theirs, axis=0).max() > 1e-3
    assert_agree(model.predict(np.load(folder / "x.npy")), theirs)
    options, variables, classes = BOOKINGS[name]
    task = {1: "regression", 2: "binary"}.get(len(classes), "multiclass")
    booked = book(options, variables, task, theirs.shape[1]).model
    assert list(map(type, booked.layers)) == list(map(type, model.layers))
    assert [p.shape for p in booked.parameters()] == [p.shape for p in model.parameters()]
