"""Steps that would leave something not finite, for one process, several ranks and the GPU."""

import numpy as np
import pytest

import lamella as lm
from lamella import nn

X = np.random.default_rng(0).uniform(1, 2, size=(8, 4)).astype("float32")

OPTIMIZERS = {
    "sgd": lambda: lm.optim.SGD(0.01),
    "nesterov": lambda: lm.optim.SGD(0.01, momentum=0.9, nesterov=True, l2=0.1),
    "adam": lm.optim.Adam,
    "clipped": lambda: lm.optim.AdamW(clip_norm=1, clip_value=1),
    "adagrad": lm.optim.Adagrad,
    "rmsprop": lambda: lm.optim.RMSprop(momentum=0.5),
    "adadelta": lm.optim.Adadelta,
}


class Rescaled(nn.Layer):
    """Its hook divides its weight by `divisor`."""

    plannable = True

    def build(self, shape):
        self.gain = lm.Variable(np.ones((1, *shape), "float32"), requires_grad=True)
        self.divisor = [1.5]

    def forward(self, x):
        return x * self.gain

    def update(self):
        self.gain.assign(self.gain / self.divisor[0])


def _unbiased():
    return nn.Conv(4, 1, bias=False, name="first")


#: The first layers, the value of one cell of sample 5, and what the error says.
FAULTS = {
    "input": (lambda: [_unbiased()], np.nan, "nan in sample 5"),
    "saturated": (lambda: [_unbiased(), nn.Tanh()], np.inf, "inf in sample 5"),
    "gradient": (
        lambda: [_unbiased(), nn.Abs(), nn.Sqrt(name="root")],
        0,
        "the update of .* would not be finite.*as before",
    ),
    "loss": (lambda: [nn.Sqrt(name="root")], -1, r"the loss is not finite \(nan\).*as before"),
    "statistic": (lambda: [nn.BatchNorm()], 1e30, r"1e\+30 in sample 5"),
    "hook": (lambda: [Rescaled(name="hooked")], 1, "hooked.gain would not be finite"),
}


def with_value(value):
    x = X.copy()
    x[5, 0] = value
    return x


def everything(trainer):
    trainer.stepper.gather()
    model = trainer.model
    carried = [layer.carried_state for _, layer in model.walk() if isinstance(layer, nn.GRU)]
    return model.state(), trainer.optimizer.state(model.variables()), carried


def refused_step(fault, optimizer=lm.optim.Adam, **options):
    """Steps that are refused, first and later, change nothing."""
    layers, value, message = FAULTS[fault]
    ends = []
    for fails in (False, True):
        lm.seed(0)
        model = nn.Sequential(
            nn.Input((1, 4), kind="sequence"),
            *layers(),
            *(nn.Dropout(0.2), nn.Conv(4, 3, padding=1), nn.BatchNorm(name="norm")),
            *(nn.GRU(2, stateful=True), nn.LastStep()),
        )
        trainer = lm.Trainer(model, "mse", optimizer(), **options)
        for _ in range(2):
            if fails:
                before = everything(trainer)
                _set_divisor(model, 0)
                with pytest.raises(lm.LamellaError, match=message):
                    trainer.step(with_value(value)[:, None], X[:, :2])
                _set_divisor(model, 1.5)
                np.testing.assert_equal(everything(trainer), before)
            loss = trainer.step(X[:, None], X[:, :2])
        ends.append((loss, everything(trainer), model["norm"].batch_mean))
    np.testing.assert_equal(*ends)


def _set_divisor(model, value):
    for _, layer in model.walk():
        if isinstance(layer, Rescaled):
            layer.divisor[0] = value
