"""A graph whose samples depend on each other is refused, however large it is."""

import pytest
from onnx_support import made, node, written
from support import normal

import lamella as lm
from lamella.core.errors import FormatError
from lamella.formats.onnx.reader import trials

ARRAYS = {"zero": [0], "one": [1], "first": 0, "last": -1, "back": [-1], "far": [-99]}
ARRAYS |= {"rows": [-1, 4], "whole": [-1, 3, 4], "crossed": [3, -1, 4]}
ARRAYS |= {"shift": [1, 0, 0, -1, 0, 0], "sides": [0, 1, 1, 0, 1, 1], "gain": normal(4)}
ARRAYS |= {"step": 1, "three": 3}
ARRAYS |= {"w": normal(4, 4), "kernel": normal(3, 3, 1), "cell": normal(1, 4, 4)}
TURN, BACK = (node("Transpose", x, y, perm=[1, 0, 2]) for x, y in (("x", "t"), ("u", "y")))
PLACES = node("ArgMax", "x", "ids", axis=1, keepdims=0)
NUMBERS = [
    node("Shape", "x", "shape"),
    node("Gather", "shape first", "count"),
    node("Range", "first count step", "numbers"),
]

#: Each has the input (batch, 3, 4).
MIXING = {
    "softmax": [node("Softmax", "x", "z", axis=0), node("Sin", "z")],
    "mean": [node("ReduceMean", "x", "m"), node("Sub", "x m")],
    "norm": [node("LpNormalization", "x", axis=0)],
    "running sum": [node("CumSum", "x first")],
    "reversal": [node("Slice", "x back far zero back")],
    "picks from the next sample": [
        *NUMBERS,
        node("Sub", "numbers one", "at"),
        node("Gather", "x at"),
    ],
    "shift": [node("Pad", "x shift")],
    "time first": [node("RNN", "x cell cell", "y", hidden_size=4)],
    "attention": [
        TURN,
        node("Transpose", "x", "k", perm=[1, 2, 0]),
        node("MatMul", "t k", "s"),
        node("MatMul", "s t", "u"),
        BACK,
    ],
    "einsum": [node("Einsum", "x x", equation="bij,cij->bij")],
    "reshape for transpose": [TURN, node("Reshape", "t whole")],
    "layer norm": [TURN, node("LayerNormalization", "t gain", "u", axis=1), BACK],
}
APART = {
    "batch folded in": [
        TURN,
        node("Reshape", "t rows", "flat"),
        node("Gemm", "flat w", "z", transB=1),
        node("Reshape", "z crossed", "u"),
        BACK,
    ],
    "attention": [
        node("Einsum", "x x", "s", equation="...ic,...jc->...ij"),
        node("Softmax", "s", "p"),
        node("MatMul", "p x", "z"),
        node("LayerNormalization", "z gain"),
    ],
    "picks from each sample": [
        PLACES,
        node("Unsqueeze", "ids back", "at"),
        node("GatherND", "x at", batch_dims=1),
    ],
    "picks by the samples' numbers": [*NUMBERS, node("Gather", "x numbers")],
    "picks from all rows": [
        *NUMBERS,
        PLACES,
        node("Reshape", "x rows", "flat"),
        node("Unsqueeze", "numbers one", "column"),
        node("Mul", "column three", "starts"),
        node("Add", "starts ids", "at"),
        node("Gather", "flat at"),
    ],
    "embedding": [PLACES, node("Gather", "w ids")],
    "padding": [node("Pad", "x sides", "p", mode="edge"), node("ReduceMax", "p one")],
    "recurrent": [
        node("Conv", "x kernel", "c"),
        node("Transpose", "c", "t", perm=[1, 0, 2]),
        node("RNN", "t cell cell", "z", hidden_size=4),
        node("Gather", "z last", "u"),
        BACK,
    ],
}


@pytest.fixture
def load(tmp_path):
    def load(nodes, shape=("batch", 3, 4)):
        return lm.load(written(made(nodes, shape, **ARRAYS), tmp_path), as_layers=False)

    return load


def make_costly(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_WORK", 1e-9)
    monkeypatch.setattr(trials, "_WORK_PER_WEIGHT", 0)


def with_work(nodes):
    """The same graph with a product, so that `make_costly` takes effect."""
    renamed = [type(item).FromString(item.SerializeToString()) for item in nodes]
    renamed[-1].output[0] = "end"
    return [*renamed, node("Einsum", "end end", equation="...,...->...")]


@pytest.mark.parametrize("batch", ["batch", 5])
@pytest.mark.parametrize("name", MIXING)
def test_mixed_samples_are_refused_with_and_without_a_run(name, batch, load, monkeypatch):
    with pytest.raises(FormatError, match="it works across the batch"):
        load(MIXING[name], (batch, 3, 4))
    make_costly(monkeypatch)
    with pytest.raises(FormatError, match="across the batch.*too large to be tried"):
        load(with_work(MIXING[name]), (batch, 3, 4))


@pytest.mark.parametrize("batch", ["batch", 5])
@pytest.mark.parametrize("name", APART)
def test_samples_that_stay_apart_need_no_run(name, batch, load, monkeypatch):
    make_costly(monkeypatch)
    assert len(load(with_work(APART[name]), (batch, 3, 4)).predict(normal(2, 3, 4))) == 2


def test_indices_into_other_samples_are_tried_while_that_is_affordable(load, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_ELEMENTS", 30)
    nodes = [
        node("ArgMax", "x", "ids", axis=1),
        node("Mod", "ids one", "at"),
        node("Gather", "x at"),
    ]
    with pytest.raises(FormatError, match="it works across the batch"):
        load(nodes)


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin", "ReduceMean"])
def test_a_statistic_that_all_random_batches_share_is_noticed(kind, load):
    with pytest.raises(FormatError, match="across the batch"):
        load([node(kind, "x", "m"), node("Sub", "x m")], ("batch", 2**17))
