"""TMVA's booking strings."""

from xml.etree import ElementTree

import numpy as np
import pytest
from support import normal
from tmva_cases import DATA, FILES, assert_agree, stored

import lamella as lm
from lamella import nn, optim
from lamella.formats import tmva
from lamella.formats.tmva.options import book
from lamella.nn.transforms.base import Transform

# Here the Reader has a fault that is copied, or the booking is refused on purpose.
OTHERWISE = {
    *("conv_bnorm_pool", "pool_bnorm", "array_norm", "array_decorr", "regression_twice"),
    *("per_class", "rearranged", "remember_state", "spectator", "wide_binary"),
}


@pytest.mark.parametrize("name", sorted(set(FILES) - OTHERWISE))
def test_a_files_own_options_book_its_net(name):
    """With the file's weights, the booked net gives the Reader's answers."""
    trained, x, y = stored(name)
    setup = ElementTree.parse(DATA / name / "model.weights.xml")
    options = ":".join(f"{item.get('name')}={item.text}" for item in setup.iterfind("Options/*"))
    task = {"sigmoid": "binary", "softmax": "multiclass", None: "regression"}
    names = trained.feature_names["variables"]
    model = book(options, names, task[trained.output_activation], y.shape[1]).model
    tmva.check(model)
    layers = [layer for layer in model.layers if not isinstance(layer, nn.Dropout)]
    assert list(map(type, layers)) == list(map(type, trained.layers))
    first = nn.Input(len(names))
    symbol = first
    for booked, read in zip(layers, trained.layers, strict=True):
        if isinstance(booked, Transform):
            assert booked.chosen.tolist() == read.chosen.tolist()
        if isinstance(booked, Transform | nn.TargetScale):
            booked = read
        booked.load_state(read.state())
        symbol = booked(symbol)
    joined = nn.Model(first, symbol)
    joined.output_activation = model.output_activation
    assert_agree(joined.predict(x), y)


def test_defaults():
    booking = book("!H:V", 4)
    assert [p.shape for p in booking.model.parameters()] == [(208, 4), (208,), (1, 208), (1,)]
    assert (booking.loss, booking.validation, booking.seed) == ("binary_cross_entropy", 0.2, None)
    (phase,) = booking.phases
    assert (type(phase.optimizer), phase.optimizer.lr, phase.validate_every) == (
        optim.Adam,
        1e-3,
        1,
    )
    (phase,) = book("TrainingStrategy=MaxEpochs=5", 4).phases
    assert (phase.optimizer.lr, phase.batch_size, phase.patience, phase.validate_every) == (
        1e-5,
        30,
        101,
        7,
    )


def test_phases():
    booking = book(
        {
            "layout": "TANH|8, BNORM, 4|RELU, LINEAR",
            "TrainingStrategy": "LearningRate=1e-1,optimizer=SGD,Momentum=0.9,Repetitions=1,"
            "Regularization=None,WeightDecay=1,DropConfig=0.0+0+0.5+0.+0,BatchSize=1e2|"
            "Optimizer=RMSPROP,RMSPROP_rho=0.5,MaxEpochs=3,DropConfig=0.1,",
            "ValidationSize": 100,
        },
        3,
    )
    first, second = booking.phases
    assert (first.optimizer.momentum, first.batch_size) == (0.9, 100)
    assert (second.optimizer.rho, second.optimizer.momentum, second.epochs) == (0.5, 0.3, 3)
    assert booking.validation == 100
    layers = booking.model.layers
    assert [getattr(layer, "p", None) for layer in layers[:5]] == [0, None, None, None, 0.5]
    second.set_dropout(booking.model)
    assert (layers[0].p, layers[4].p) == (0.1, 0)


@pytest.mark.parametrize(
    ("word", "slope"), [("L1", np.sign), ("L2", lambda w: 2 * w), ("None", np.zeros_like)]
)
def test_the_penalty_is_on_dense_weights_alone(word, slope):
    strategy = f"Optimizer=SGD,LearningRate=1,Regularization={word},WeightDecay=0.01"
    booking = book(f"Layout=4,BNORM,LINEAR:TrainingStrategy={strategy}", 3)
    before = booking.model.state()
    trainer = lm.Trainer(booking.model, booking.loss, booking.phases[0].optimizer)
    trainer.step(normal(4, 3), np.ones(4), weights=np.zeros(4))
    after = booking.model.state()
    for name in ("dense_1.weight", "dense_2.weight"):
        np.testing.assert_allclose(before[name] - after[name], 0.01 * slope(before[name]), 1e-4)
    np.testing.assert_array_equal(after["batch_norm_1.weight"], 1)


@pytest.mark.parametrize("word", ["SGD", "ADAM", "ADAGRAD", "RMSPROP", "ADADELTA"])
def test_each_optimizer(word):
    (phase,) = book(f"Layout=LINEAR:TrainingStrategy=Optimizer={word}", 2).phases
    assert type(phase.optimizer).__name__.upper() == word


def test_the_seed_decides_the_weights():
    def weights(seed):
        return book(f"Layout=LINEAR:RandomSeed={seed}", 3).model[0].weight.numpy().tolist()

    assert weights(5) == weights(5) != weights(6)


@pytest.mark.parametrize(("text", "width"), [("(N+100)*2", 210), ("N/2", 2), ("2^n - 1", 31)])
def test_widths(text, width):
    assert book(f"Layout=DENSE|{text},LINEAR", 5).model[0].features == width


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("Layuot=LINEAR", "did you mean 'Layout'"),
        ("Layout=LINEAR:layout=LINEAR", "given twice"),
        ("Layout=DENSE|8|relu,LINEAR", r"Layout: layer 1 \(DENSE\|8\|relu\).*did you mean 'RELU'"),
        ("Layout=DENS|8,LINEAR", "did you mean 'DENSE'"),
        ("Layout=MAXPOL|2|2|1|1,LINEAR", "did you mean 'MAXPOOL'"),
        ("Layout=8|4|RELU,LINEAR", "the form is DENSE"),
        ("Layout=RESHAPE|FLATT,LINEAR", "did you mean 'FLAT'"),
        ("Layout=CONV|2|3|3,LINEAR", "the form is CONV"),
        ("Layout=CONV|2|3|3|1|1|0|0|RELU,LINEAR", "larger than the input"),
        ("Layout=4,MAXPOOL|1|1|1|1,LINEAR", "needs an image"),
        ("Layout=DENSE|8", "must end in 1 output"),
        ("Layout=abs(N),LINEAR", "arithmetic in N"),
        ("Layout=9^9^9^9,LINEAR", "arithmetic in N"),
        ("Layout=N-10,LINEAR", "at least 1"),
        ("Layout=LSTM|2|3|2|1|0,LINEAR", "remember=1"),
        ("Layout=LSTM|2|3|5,LINEAR", "layer 1.*5 x 3 values, but gets 6"),
        ("InputLayout=2|2|2", "the 6 variables"),
        ("TrainingStrategy=MaxEpochs=1|LerningRate=1", "phase 2.*did you mean 'LearningRate'"),
        ("TrainingStrategy=Optimizer=sgd", "did you mean 'SGD'"),
        ("TrainingStrategy=Regularization=l2", "did you mean 'L2'"),
        ("TrainingStrategy=BatchSize=2.5", "whole number"),
        ("TrainingStrategy=LearningRate=fast", "must be a number"),
        ("Layout=4,BNORM,LINEAR:TrainingStrategy=DropConfig=0+0.5", "layer 2 of the Layout"),
        ("VarTransform=Gaus", "did you mean 'Gauss'"),
        ("VarTransform=N(x9)", "no variable"),
        ("VarTransform=N(x0", "the form is"),
        ("VarTransform=D_Signal", "write D"),
        ("ErrorStrategy=MUTUALEXCLUSIVE", "for a binary task"),
        ("WeightInitialization=XAVIR", "did you mean 'XAVIER'"),
        ("ValidationSize=120%", "such as 20%"),
    ],
)
def test_nothing_fails_silently(options, message):
    with pytest.raises(lm.LamellaError, match=message):
        book(options, 6)
