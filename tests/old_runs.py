"""Runs with each kind of setting that a checkpoint of version 1 holds as text.

`data/run_1_settings.zip` has the folders that the first release made of them: for each, two epochs
in NAME/, and what four unbroken epochs gave in NAME.npy. `data/run_2.zip` has the same for some of
them at version 2. Never write either again.
"""

from functools import partial

import numpy as np

import lamella as lm
from lamella import nn, optim
from lamella.optim import schedules
from lamella.train import metrics
from lamella.train.callbacks import Callback, EarlyStopping, KeepBest, ReduceOnPlateau

X = np.sin(np.arange(120.0) ** 2).reshape(40, 3).astype("float32")
Y = (X[:, 0] > 0).astype(int)


class Gain(nn.Layer):
    def __init__(self, label="None", factors=(1, 2.5)):
        super().__init__()
        self.factors = factors

    def forward(self, x):
        return x * self.factors[1]


class Slow(optim.Adam):
    def __init__(self, lr, note=3):
        super().__init__(lr, eps=1e-3)
        self.note = note


class Late(schedules.Linear):
    def __init__(self, lr):
        super().__init__(lr, 9)
        self.table = np.arange(2)


class Noted(Callback):
    def settings(self):
        return "Noted(a=1)"


class Patient(EarlyStopping):
    pass


def largest(predictions, targets):
    return predictions.max(1)


def net(*layers, outputs=2):
    return nn.Sequential(nn.Input(3), nn.Dense(3, name="body"), *layers, nn.Dense(outputs))


def configured(factor=0.1):
    model = net()
    optimizer = optim.AdamW(0.01).configure(model["body"], lr_factor=factor, weight_decay=0)
    return {"model": model, "optimizer": optimizer.configure([model[-1].bias], l2=0.1)}


def pretrained(value=0.5):
    model = net()
    model["body"].weight.assign(value * np.eye(3))
    model["body"].freeze()
    return {"model": model}


def after_a_phase(out, epochs=1):
    model = net()
    lm.Trainer(model, "cross_entropy").fit(X, Y, epochs=epochs, out=f"{out}-{epochs}")
    return {"model": model}


def two_outputs(delta=0.5):
    x = nn.Input(3)
    model = nn.Model(x, [nn.Dense(2, name="kind")(x), nn.Dense(1, name="size")(x)])
    loss = {"kind": "cross_entropy", "size": lm.train.objective.Objective("huber", delta=delta)}
    chosen = {"size": "mae", "kind": ["accuracy", metrics.Rejection(0.9), largest]}
    return {"model": model, "loss": loss, "y": {"kind": Y, "size": X[:, 1]}, "metrics": chosen}


def stateful():
    layers = nn.GRU(2, stateful=True), nn.LastStep(), nn.Dense(2)
    model = nn.Sequential(nn.Input((1, 3), kind="sequence"), *layers)
    return {"model": model, "x": X[:, None], "batch_size": 10}


def large(first=0):
    """Of so many cells, version 1 looked at 32 samples."""
    x = np.zeros((40, 2**19), "uint8")
    x[:, 0], x[0, 1] = Y, first
    model = nn.Sequential(nn.Input((1, 2**19)), nn.GlobalMaxPool(), nn.Dense(2))
    return {"model": model, "x": x[:, None], "validation": None}


def falling(step, top=0.1):
    return top / (1 + step)


def pieces(last=0.01):
    rates = [schedules.Warmup(lambda step: 0.1, 2), schedules.OneCycle(0.1, 5), last]
    return schedules.Piecewise(rates, [3, 9])


def watchers(patience=9):
    plateau = ReduceOnPlateau(0.5, 1, min_delta=1.0, monitor="loss")
    return [EarlyStopping(patience, every=2), EarlyStopping(8), KeepBest(), plateau]


#: By name, what gives the arguments of `fit` below. Its default argument makes the saved run.
CASES = {
    "sgd": lambda nesterov=False: {
        "optimizer": optim.SGD(schedules.Step(0.1, 3), momentum=0.9, nesterov=nesterov)
    },
    "adam": lambda l2=0: {
        "optimizer": optim.Adam(schedules.Cosine(0.1, 9), eps_uncorrected=True, l2=l2, clip_norm=1)
    },
    "adagrad": lambda every=3: {"optimizer": optim.Adagrad(schedules.Exponential(0.1, every))},
    "rmsprop": lambda last=0.01: {"optimizer": optim.RMSprop(pieces(last), momentum=0.5, l1=1e-3)},
    "adadelta": lambda top=0.1: {"optimizer": optim.Adadelta(partial(falling, top=top))},
    "subclasses": lambda lr=0.1: {
        "optimizer": Slow(Late(lr), note=4),
        "callbacks": [Noted(), Patient(7)],
    },
    "configured": configured,
    "callbacks": lambda patience=9: {"callbacks": watchers(patience)},
    "own_code": lambda factor=2.5: {
        "model": net(Gain(factors=(1, factor)), nn.Dropout(0.2), outputs=1),
        "loss": lambda y, t: abs(y - t),
        "y": X[:, 1],
        "metrics": [],
    },
    "metrics": lambda name="roc_auc": {"metrics": ["accuracy", name], "accumulate": 2},
    "two_outputs": two_outputs,
    "pretrained": pretrained,
    "phase": after_a_phase,
    "stateful": lambda shuffle=None: stateful() | ({} if shuffle is None else {"shuffle": shuffle}),
    "large": large,
}


def fit(name, out, epochs, *change):
    lm.seed(0)
    given = CASES[name](*([out] if name == "phase" else []), *change)
    model = given.pop("model", None) or net()
    trainer = lm.Trainer(model, given.pop("loss", "cross_entropy"), given.pop("optimizer", None))
    options = {"x": X, "y": Y, "batch_size": 8, "validation": 0.25} | given
    return trainer.fit(epochs=epochs, out=out, **options)
