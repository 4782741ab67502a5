"""The TMVA files and the models that the default suite and the one with ROOT both use."""

import random
import re
import warnings
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np

import lamella as lm
from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats import tmva
from lamella.nn.transforms.fitting import fit_transforms

DATA = Path(__file__).parent / "data" / "tmva"
FILES = sorted(path.name for path in DATA.iterdir() if path.is_dir())


def load_quietly(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return lm.load(path)


def stored(name):
    """The model, some rows, and the Reader's answers to them."""
    with np.load(DATA / name / "cases.npz") as cases:
        return load_quietly(DATA / name / "model.weights.xml"), cases["x"], cases["y"]


def as_of_root_5_28(text):
    """An MLP's file with no classes and no selections, and with the ranges in their old form."""
    variables, targets = int(re.search(r'NVar="(\d+)"', text)[1]), text.count("<Target ")

    def ranges(found):
        ends = re.findall(r"Min=.*/>", found[0])
        first = "".join(f'<Variable VarIndex="{n}" {x}' for n, x in enumerate(ends[:variables]))
        rest = "".join(f'<Target TargetIndex="{n}" {x}' for n, x in enumerate(ends[variables:]))
        return f"<Variables>{first}</Variables><Targets>{rest}</Targets>"

    text = re.sub(r"(?s)<(Selection|Classes)\b.*?</\1>", "", text)
    text = re.sub(r"(?s)<Ranges>.*?</Ranges>", ranges, text)
    text = text.replace(
        'UseOffsetOrNot="UseOffset"', f'NVariables="{variables}" NTargets="{targets}"'
    )
    return text.replace("4.2.1 [262657]", "4.1.0 [262400]")


def as_of_root_5_24(text):
    """Older still: the layers lie in <Weights> itself, and there is no choice of estimator."""
    text = re.sub(r"<Weights>\s*<Layout", "<Weights", as_of_root_5_28(text))
    return re.sub(r'</Layout>|<Option name="EstimatorType".*', "", text)


def dnn_as_dl(text):
    """The same net under the other method's names, whose activations today's Reader applies."""
    text = re.sub(r"(?s)<Options>.*</Options>", "", text).replace('"DNN::', '"DL::')
    text = re.sub(
        r'<Weights InputWidth="(\d+)" Depth=',
        r'<Weights InputDepth="1" InputHeight="1" InputWidth="\1" BatchSize="1" BatchDepth="1" '
        r'BatchHeight="1" BatchWidth="\1" Initialization="X" Regularization="0" WeightDecay="0" '
        "NetDepth=",
        text,
    )
    text = re.sub(r'<Layer (.*\s*<Weights rows=("\d+"))', r"<DenseLayer Width=\2 \1", text)
    for old, new in (("</Layer>", "</DenseLayer>"), (" rows=", " Rows="), (" cols=", " Columns=")):
        text = text.replace(old, new)
    return text


def assert_mutants_are_refused_or_work(text, x, seed, count):
    generator, outcomes = random.Random(seed), set()
    for _ in range(count):
        try:
            model = tmva.decode(_mutated(text, generator).encode())
        except FormatError as error:
            assert "malformed" not in str(error)
            outcomes.add("refused")
        else:
            assert model.predict(x).ndim == 2
            outcomes.add("works")
    assert outcomes == {"refused", "works"}


def _mutated(text, generator):
    lines = text.splitlines()
    at = generator.randrange(len(lines))
    match generator.randrange(4):
        case 0:
            del lines[at]
        case 1:
            lines.insert(at, generator.choice(lines))
        case _:
            spans = [found.span() for found in re.finditer(r'(?<==")[^"]*', text)]
            start, stop = generator.choice(spans[-len(spans) * 2 // 3 :])
            value = generator.choice(["", "0", "1", "2", "-1", "7", "1e38", "x0", "9" * 9, "²"])
            return text[:start] + value + text[stop:]
    return "\n".join(lines)


def answers(model, x):
    """One row at a time for a net that remembers, as the Reader goes."""
    return model.predict(x, batch_size=1 if any(item.stateful for item in model.layers) else None)


def assert_agree(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def sequence(features, steps):
    return nn.Input((features, steps), kind="sequence")


def even(kind, **options):
    return kind(10_000, even=True, **options)


# fmt: off
#: The layers of models that TMVA can express. Each gets a dense layer at its end.
NETS = {
    "dense": lambda: [nn.Input(5), nn.Dense(6), nn.BatchNorm(), nn.ReLU(), nn.Dropout(0.3)],
    "activations": lambda: [
        nn.Input(5), nn.Tanh(), nn.SoftSign(), nn.Dense(4, bias=False), nn.Abs(), nn.BatchNorm(),
        nn.Gauss(), nn.Sigmoid(),
    ],
    "standardize": lambda: [nn.Input(4), nn.Standardize()],
    "transforms": lambda: [
        nn.Input(4), nn.MinMax(-1, 1), nn.Decorrelate(columns=[0, 3]), nn.Standardize(), nn.PCA(),
        nn.MinMax(columns=1),
    ],
    "ranks": lambda: [nn.Input(3), even(nn.Gaussianize, columns=[0, 2]), even(nn.Uniformize)],
    "late_transforms": lambda: [nn.Input(4), nn.Dense(3), nn.Tanh(), nn.PCA(), nn.Standardize()],
    "image": lambda: [
        nn.Input((2, 9, 8)), nn.Standardize(), nn.Conv(3, 3, padding="same"), nn.BatchNorm(),
        nn.ReLU(), nn.MaxPool(2), nn.BatchNorm(), nn.Tanh(), nn.Conv(2, 2), nn.Tanh(),
        nn.BatchNorm(axis=(1, 3)), nn.GlobalMaxPool(),
    ],
    "odd_windows": lambda: [
        nn.Input((4, 11, 10)), nn.Conv(4, (2, 4), padding="same", groups=2), nn.Tanh(),
        nn.Conv(3, 3, stride=(2, 3), dilation=(2, 1), padding=((0, 3), (2, 1))), nn.Tanh(),
        nn.AvgPool(3, stride=2, padding=1, ceil_mode=True), nn.GlobalAvgPool(),
    ],
    "flat_image": lambda: [nn.Input((2, 4, 4), flat=True), nn.MinMax(), nn.Conv(2, 3), nn.Tanh()],
    "channels_last": lambda: [
        nn.Input((5, 4, 2), channels_last=True), nn.Decorrelate(), nn.AvgPool(2), nn.Rescale(2),
        nn.Flatten(channels_last=True),
    ],
    "signal": lambda: [
        nn.Input((1, 12)), nn.Conv(3, 3, padding="causal", dilation=2), nn.ReLU(), nn.MaxPool(5),
    ],
    "moves": lambda: [
        nn.Input(24), nn.Reshape((2, 3, 4)), nn.Permute((3, 1, 2)), nn.Slice(1, 1, 4),
        nn.Conv(2, 2), nn.Affine(np.arange(2.0) + 1, 0.5), nn.Tanh(),
    ],
    "rnn": lambda: [sequence(3, 4), nn.RNN(5, bias=False), nn.LastStep()],
    "cells": lambda: [
        sequence(3, 4), nn.Standardize(), nn.LSTM(4), nn.BatchNorm(), nn.GRU(3, reset_after=False),
        nn.Dense(2), nn.Tanh(), nn.GRU(3, bias=False), nn.Flatten(),
    ],
    "conv_lstm": lambda: [
        sequence(2, 7), nn.Conv(3, 3), nn.ReLU(), nn.LSTM(4), nn.Dropout(0.1), nn.LastStep(),
        nn.ReLU(),
    ],
    "nested": lambda: [nn.Input(3), nn.Sequential(nn.Standardize(), nn.Dense(4), nn.Tanh())],
}
# fmt: on
#: The layers at the end, and the output activation.
HEADS = {
    "binary": lambda: ([nn.Dense(1)], "sigmoid"),
    "multiclass": lambda: ([nn.Dense(3)], "softmax"),
    "regression": lambda: ([nn.Dense(2), nn.TargetScale()], None),
    "multilabel": lambda: ([nn.Dense(2)], "sigmoid"),
    "softmax_layer": lambda: ([nn.Dense(2), nn.Softmax()], None),
}
WRITTEN = [(net, list(HEADS)[number % len(HEADS)]) for number, net in enumerate(NETS)]


def arbitrary(net, head, offset=0.0):
    """A fitted model with arbitrary weights and statistics, and samples for it."""
    layers, activation = HEADS[head]()
    model = nn.Sequential(*NETS[net](), *layers)
    model.output_activation = activation
    generator = np.random.default_rng(0)
    for name, variable in model.variables().items():
        if variable.requires_grad or "running" in name:
            least = 0.5 if "variance" in name else -0.8
            variable.assign(generator.uniform(least, 0.8, variable.shape))
    x = (generator.gamma(2, size=(200, *model.input_shapes[0])) - 1 + offset).astype("float32")
    y = generator.normal(50, 3, (200, 2))
    fit_transforms(model, lambda: [SimpleNamespace(x=x, y=y, weights=None, mask=None)])
    return model, np.r_[x[:20], 5 * (x[20:24] - offset) + offset].astype("float32")


def as_rows(x, path):
    """The samples in the order of a written file's variables, which are named x[i][j]."""
    names = [item.get("Expression") for item in ElementTree.parse(path).iterfind("Variables/*")]
    places = [tuple(map(int, name[2:-1].split("]["))) for name in names]
    return np.stack([x[:, *place] for place in places], 1)
