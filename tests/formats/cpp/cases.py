"""The models that the C++ is tested on, with their samples. Most are those of ONNX's tests.

Each group has functions that make a case, by name.
"""

import contextlib
import tempfile
from functools import partial

import numpy as np
import tmva_cases
from commands import run
from cpp_support import BAD_FOLD, BAD_LENGTH, Call, Case, call_of, padded_calls, predicted
from foreign_files import NNABLA
from formats import test_dl4j, test_lbann, test_nnabla
from formats.onnx import test_export, test_export_layers, test_export_own_layers
from nn import test_every_layer
from onnx_support import scattered_mask
from support import normal

import lamella as lm
from lamella import nn, ops
from lamella.data import Dataset
from lamella.nn.transforms.fitting import fit_transforms

LENGTHS = (37, 19, 3, 2, 1, 0)
#: The layers in which one step reaches another, and so the ones that a mask matters to.
_MIXING = (
    *("conv in time", "conv circular", "conv causal", "conv transpose", "group norm", "reduce"),
    *("max pool", "avg pool", "global avg", "global max", "global sum", "attention", "LastStep"),
    *("attention pool", "transformer", "edge conv", "interaction of momenta", "kinematics"),
    *("pad", "pad reflect", "crop", "slice", "upsample linear", "concat in time", "embedding"),
    *("lstm", "lstm on images", "gru", "bidirectional", "sequential"),
)


def layer(name):
    model, source = test_every_layer.built(name, "float32")[0], test_every_layer.CASES[name][0]
    if None not in source.shape:
        return Case(model, [call_of(model, test_every_layer.inputs_for(source)[:1])])
    x = test_every_layer.inputs_for(source, max(LENGTHS)).astype("float32")
    calls = [call_of(model, x[:1, :, :length]) for length in LENGTHS]
    return Case(model, calls, {"max_length": max(LENGTHS)})


def masked(name):
    """After training with masks, a sample scores as it would in a padded batch."""
    source, make = test_every_layer.CASES[name]
    y = make()(source)
    model = nn.Model(source, nn.GlobalAvgPool()(y) if None in y.shape else y)
    x = test_every_layer.inputs_for(source, 11).astype("float32")
    fit_transforms(model, lambda: Dataset(x).batches(3))
    model.masked_inputs = ("input_1",)
    return Case(model, padded_calls(model, [x], {"input_1": scattered_mask(len(x), 11, 3)}))


def net(name):
    model, batch_for = test_export_layers.NETS[name](), test_export_layers.batch_for
    names = model.graph.input_names
    data = Dataset(dict(zip(names, batch_for(model, 9, 8), strict=True)))
    fit_transforms(model, lambda: data.batches(9))
    for parameter in model.parameters():
        parameter.assign(parameter.numpy() + 0.02 * normal(*parameter.shape))
    free = any(None in item.shape for item in model.graph.inputs)
    lengths = (20, 8, 5, 1) if free else (1,)
    calls = [call_of(model, *batch_for(model, 1, length)) for length in lengths]
    if len(model.graph.inputs[0].shape) == 2 and None not in model.graph.outputs[0].shape:
        inputs = batch_for(model, 4, 9)  # Its second sample is empty.
        given = zip(names, inputs, strict=True)
        masks = {key: scattered_mask(4, x.shape[2]) for key, x in given if x.ndim == 3}
        calls += padded_calls(model, inputs, masks)
        model.masked_inputs = tuple(masks)
    # The default would give each thread a workspace of up to 128 MiB to fill with junk.
    return Case(model, calls, {"max_length": 24} if free and name != "deep_sets" else {})


def settings(name):
    model = test_export.trained(test_export.CASES[name]())
    free = any(None in item.shape for item in model.graph.inputs) or name == "lengths left open"
    lengths = (14, 11, 3, 1) if free else (1,)
    calls = [call_of(model, *test_export.samples(model, 1, length)) for length in lengths]
    return Case(model, calls, {"max_length": 20} if free else {})


def own(function, lengths=(58, 19, 2, 1)):
    model = test_export_own_layers.model_of(function)
    return Case(model, [call_of(model, normal(1, 4, n)) for n in lengths], {"max_length": 64})


def _loops():
    """What the library leaves to NumPy: other types than float32, and rare settings."""
    together, ids = test_export_own_layers.together, test_export_own_layers.ids
    w, b = normal(4, 2, 3, dtype="float64"), normal(4, dtype="float64")

    def wide(*functions):
        return lambda x: together(*functions)(x.astype("float64")).astype("float32")

    def whole(*functions):
        return lambda x: together(*functions)((x * 40).astype("int16")).astype("float32")

    def odd(x):
        return ops.where(x > 1.5, np.nan, ops.floor(x))

    return {
        "float64 functions": wide(
            *(ops.gelu, ops.mish, ops.sin, ops.cos, ops.expm1, ops.sigmoid, ops.softmax),
            lambda x: ops.log_softmax(x, 2) + ops.sqrt((x / 3) * (x / 3) - abs(x / 3) * abs(x / 3)),
            lambda x: ops.atan2(x, x * x) + x % 0.7 + x // -0.3 + abs(x) ** 1.5 + ops.sqrt(abs(x)),
            lambda x: x.sum(2) + x.max(2) - x.min(2) + ops.layer_norm(x).mean(2),
            lambda x: ops.where(x > 0, np.inf, ops.where(x < -1, np.nan, -np.inf)) * x,
        ),
        "float64 windows": wide(
            lambda x: ops.conv(x, w, b, stride=2, padding="same", dilation=2, groups=2),
            lambda x: ops.conv_transpose(x, w, b, stride=3, padding="same", groups=2),
            lambda x: ops.max_pool(x, 3, stride=2, padding=1, ceil_mode=True),
            lambda x: ops.avg_pool(x, 3, stride=2, padding=1, ceil_mode=True),
            lambda x: ops.avg_pool(x, 2, padding="same", count_padding=True),
            lambda x: ops.upsample(x.mean(2)[:, None], 2.5, "linear"),
            lambda x: ops.pad(x.mean(2).reshape(1, 1, 2, 2), 1, value=7),
        ),
        "float64 ranks": wide(
            lambda x: odd(x).argmax(2) + 9 * odd(x).argmin(2),
            lambda x: ops.top_k(odd(x), 3, 1)[1],
            lambda x: ops.segment_sum(x[0].T, ids(x[0, 0], 3), 4)[None],
            lambda x: ops.segment_max(x[0].T, ids(x[0, 0], 3), 4)[None],
        ),
        "float64 cells": wide(
            lambda x: ops.gru(x, normal(12, 4) * 1.0, w[:, 0, :1].repeat(4, 1).repeat(3, 0))[0],
            lambda x: ops.rnn(x, w[:, 0, :1] * b, w[:, 1, :1] * b, mask=x[:, 0] > 0)[0],
        ),
        "small integers": whole(
            lambda x: abs(x) // 7 - x % -5 + x * x,
            lambda x: x.sum(2) + x.max(2) + x.argmin(2),
            lambda x: ops.cumsum(x.astype("int32"), 2),
            lambda x: x @ x.transpose(0, 2, 1),
        ),
        "im2col": lambda x: ops.relu(
            ops.conv(x, normal(3, 4, 3), padding="causal", algorithm="im2col")
        ),
        "four axes": lambda x: ops.max_pool(
            ops.conv(x.reshape(1, 1, 2, 2, 1, -1), normal(2, 1, 2, 1, 1, 3), padding=1), 1
        ),
    }


def large_offset(transform):
    """Time stamps, which float32 could not tell apart."""
    model = nn.Sequential(nn.Input(2), transform(), nn.Dense(2), nn.TargetScale())
    x = 1.7e9 + 9 * normal(200, 2, dtype="float64")
    fit_transforms(model, lambda: Dataset(x, x).batches(200))
    # The tolerance is relative, and would hide all that the net adds to such an offset.
    hidden = nn.Model(model.graph.inputs, [model.graph.calls[-2], model.graph.outputs[0]])
    return Case(hidden, [call_of(hidden, x[[n]] + 0.3) for n in range(3)])


def folds():
    def make():
        return nn.Sequential(nn.Input((3, None)), nn.Conv(2, 2), nn.Tanh())

    model, x = nn.Folds([make() for _ in range(3)], "event"), normal(1, 3, 5)
    calls = [Call([x], [model.predict(x, by=[event])], event % 3) for event in (10, 11, 12)]
    return Case(model, calls + [Call([x], BAD_FOLD, fold) for fold in (-1, 3)])


def limits():
    """Two lengths that must be equal, one with a limit of its own, and ids."""
    first, second = nn.Input((2, None), name="a"), nn.Input((2, None), name="b")
    words = nn.Input((1, None), name="words")
    model = nn.Model(
        [first, words, second],
        [nn.MaxPool(2)(nn.Add()(first, second)), nn.GlobalSumPool()(nn.Embedding(3, 2)(words))],
    )

    def given(a, words, b, word=2):
        return [normal(1, 2, a), np.full((1, 1, words), word, "float32"), normal(1, 2, b, seed=1)]

    calls = [call_of(model, *given(*x)) for x in ((9, 4, 9), (2, 0, 2), (4, 2, 5), (1, 1, 1))]
    calls += [call_of(model, *given(4, 2, 4, word)) for word in (3, -1, 0.5, np.nan)]
    calls += [Call(given(*x), BAD_LENGTH) for x in ((10, 1, 10), (4, 5, 4))]
    return Case(model, calls, {"max_length": {"a": 9, "b": 9, "words": 4}})


def slots():
    """It was trained with masks on a fixed number of slots."""
    x = nn.Input((3, 6), kind="sequence", name="x")
    model = nn.Sequential(x, nn.PositionEmbedding(), nn.Dense(4), nn.GlobalAvgPool())
    inputs, masks = [normal(7, 3, 6)], {"x": np.arange(6) < np.arange(7)[:, None]}
    lm.Trainer(model, "mse").step(*inputs, normal(7, 4), mask=masks)
    return Case(model, [*padded_calls(model, inputs, masks), Call([normal(1, 3, 7)], BAD_LENGTH)])


def odd_ends():
    """Outputs that are an input, a constant, whole numbers and flags, and an unused input."""
    x, unused = nn.Input((4, None), name="x"), nn.Input((1, None), name="unused")
    functions = {
        "constant": lambda x: ops.exp(lm.Variable(normal(1, 3))),
        "best": lambda x: x.argmax(1),
        "flags": lambda x: x > 0,
        "view": lambda x: x[:, 1:3],
    }
    ends = [test_export_own_layers.Own(function) for function in functions.values()]
    for end, name in zip(ends, functions, strict=True):
        end.name = name
    model = nn.Model([x, unused], [x, *(end(x) for end in ends)])
    sizes = ((5, 0), (1, 3), (0, 0))
    return Case(model, [call_of(model, normal(1, 4, n), normal(1, 1, m)) for n, m in sizes])


def pinned():
    """Its lengths stem from its first call, and it takes no others."""
    model = test_export.built_by_a_call(nn.Conv(2, 3), nn.Dense(2))
    return Case(model, [call_of(model, normal(1, 2, 7))], {"max_length": 20})


def gated():
    model = nn.Sequential(
        nn.Input((3, None), name="x"), test_export_own_layers.Gated(), nn.Dense(2)
    )
    model.masked_inputs = ("x",)
    return Case(model, padded_calls(model, [normal(5, 3, 11)], {"x": scattered_mask(5, 11)}))


def _trained(*arguments):
    """The default net for some data, and that data. The files of the run do not last."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run("simulate --events 150")
        x = normal(200, 3)
        columns = {"a": np.where(x[:, 0] > 1, np.nan, x[:, 0]), "b": np.exp(x[:, 1]), "y": x[:, 2]}
        lm.data.write("table.csv", columns | {"c": np.where(x[:, 2] > 1, -999, x[:, 1])})
        run("train --epochs 1 --no-report --out run", *arguments)
        model = lm.load("run/model.lamella")
        return model, next(iter(lm.data.load(arguments[0], model=model).batches(150)))


def events():
    features = ["MET_pt", "Jet_{pt,eta,phi,mass}[Jet_pt > 60]", "Track_{pt,eta,phi,dxy}"]
    model, batch = _trained("signal.root", "--label", "HLT_IsoMu24", "--features", *features)
    assert not batch.mask["Jet"].any(1).all()
    inputs = [batch.x[name] for name in model.graph.input_names]
    longest = max(mask.shape[1] for mask in batch.mask.values())
    return Case(model, padded_calls(model, inputs, batch.mask), {"max_length": longest})


def table():
    model, batch = _trained("table.csv", "--label", "y")
    assert np.isnan(batch.x).any()
    assert any(isinstance(layer, nn.NumberEmbedding) for _, layer in model.walk())
    return Case(model, padded_calls(model, [batch.x], {}))


def _foreign(model, x, _=None):
    """Other tests hold `predict` to the answers of the program that made the model."""
    return Case(model, [Call([x[[n]]], predicted(model, [x[[n]]])) for n in range(min(len(x), 2))])


def tmva(name):
    return _foreign(*tmva_cases.stored(name))


def nnabla(name):
    with np.load(NNABLA / name / "cases.npz") as arrays:
        return _foreign(lm.load(NNABLA / name / "model.nnp"), arrays["x"])


def dl4j(name):
    return _foreign(*test_dl4j.golden_case(name))


def lbann(name):
    return _foreign(*test_lbann.golden_model(name))


def _group(make, names):
    return {f"{make.__name__} {name}": partial(make, name) for name in names}


GROUPS = {
    "layers": _group(layer, test_every_layer.CASES),
    "masked": _group(masked, _MIXING),
    "nets": _group(net, test_export_layers.NETS),
    "settings": _group(settings, test_export.CASES),
    "own": {
        **{name: partial(own, x) for name, x in (test_export_own_layers.OPS | _loops()).items()},
        **{f"offset {x.__name__}": partial(large_offset, x) for x in test_export.TRANSFORMS},
        **{
            make.__name__: make
            for make in (folds, limits, slots, odd_ends, pinned, gated, events, table)
        },
    },
    # The one that is left out keeps a state between calls.
    "golden": _group(tmva, [name for name in tmva_cases.FILES if name != "remember_state"])
    | _group(nnabla, test_nnabla.CASES),
    "others' golden": _group(dl4j, [*test_dl4j.ANSWERED, *test_dl4j.UNANSWERED])
    | _group(lbann, test_lbann.GOLDEN),
}
