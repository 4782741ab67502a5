"""`Trainer.step` is taken whole or not at all, and `fit` notices the same faults."""

import copy
import pickle

import numpy as np
import pytest
from refused_steps import FAULTS, OPTIMIZERS, X, everything, refused_step, with_value

import lamella as lm
from lamella import nn
from lamella.core.array import Array
from lamella.core.errors import ArgumentError, StateError
from lamella.core.execute import call
from lamella.primitives.guard import CheckValues
from lamella.primitives.update import CheckUpdate, SGDUpdate, largest_change

Y = 3 * X[:, 0]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_refused_step_is_as_if_never_taken(fault, plan, precision):
    refused_step(fault, plan=plan, precision=precision)


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_refuses_a_gradient_that_is_not_finite(optimizer, plan, isa):
    refused_step("gradient", OPTIMIZERS[optimizer], plan=plan)


def linear(optimizer, loss="mae", *layers):
    lm.seed(0)
    return lm.Trainer(nn.Sequential(nn.Input(4), *layers, nn.Dense(1)), loss, optimizer)


@pytest.mark.parametrize("fill", [999_999_999, 1e20, -1e30, 9.97e36])
@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "rmsprop", "adadelta"])
def test_a_fill_value_is_named_and_freezes_no_weight(optimizer, fill):
    trainer = linear(OPTIMIZERS[optimizer]())
    before = everything(trainer)
    with pytest.raises(ArgumentError, match=r"input.* in sample 5 at \[0\].*missing value"):
        trainer.step(with_value(fill), Y)
    np.testing.assert_equal(everything(trainer), before)


def test_a_fill_value_in_every_sample_or_in_the_targets_is_named():
    x = X.copy()
    x[:, 2] = 1e20
    with pytest.raises(ArgumentError, match=r"1e\+20 in sample 0 at \[2\]"):
        linear(lm.optim.Adam()).step(x, Y)
    with pytest.raises(ArgumentError, match="target.* in sample 5"):
        linear(lm.optim.Adam(), "mse").step(X, with_value(1e12)[:, 0])


@pytest.mark.parametrize("way", ["fit", "step"])
def test_what_the_model_scales_and_heavy_weights_are_no_fill_values(way):
    x = X * [1, 1, 1, 2e30]
    x[::2, 0] *= 1e12
    trainer = linear(lm.optim.Adam(), "mse", nn.Standardize().fit(x))
    getattr(trainer, way)(x, 1e6 * Y, weights=[1, 1e9] * 4)
    assert trainer.optimizer.steps == 1
    x[5, 1] = 1e14
    with pytest.raises(lm.LamellaError, match=r"1e\+14 in sample \d at \[1\]"):
        getattr(trainer, way)(x, Y)


@pytest.mark.parametrize("x", [X * 1e6, X + np.float32([0, 0, 0, 1.7e9])])
def test_data_that_is_merely_large_trains_as_in_a_loop_of_ones_own(x):
    trainer = linear(lm.optim.Adam(0.01), "mse", nn.Dropout(0.1))
    model, optimizer = copy.deepcopy((trainer.model, trainer.optimizer))
    lm.seed(1)
    losses = [trainer.step(x, Y) for _ in range(3)]
    lm.seed(1)
    for loss in losses:
        own = lm.ops.mse(model(x, training=True), Y)
        own.backward()
        optimizer.step(model.parameters())
        optimizer.zero_grad(model.parameters())
        assert loss == pytest.approx(float(own), rel=1e-5)
    assert trainer.optimizer.steps == 3


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: lm.optim.SGD(1e38),
        lambda: lm.optim.AdamW(1, weight_decay=1e38),
        lambda: lm.optim.Adam(eps=0),  # An input of zeros gives 0 / 0.
    ],
)
def test_an_update_that_overflows_names_its_weight(optimizer, isa):
    trainer = linear(optimizer(), "mse")
    trainer.model[0].weight.assign(10)
    before = everything(trainer)
    with pytest.raises(StateError, match="update of dense_1.(weight|bias) would not be finite"):
        trainer.step(X * [1, 1, 1, 0], Y)
    np.testing.assert_equal(everything(trainer), before)


def test_a_square_that_overflows_is_refused_with_no_odd_value_in_the_data():
    trainer = linear(lm.optim.Adam())
    before = everything(trainer)
    with pytest.raises(StateError, match="update of dense_1.weight"):
        trainer.step(X * 1e25, Y)
    np.testing.assert_equal(everything(trainer), before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_weight_overflows_by_the_largest_change(dtype):
    assert np.finfo(dtype).max + dtype(largest_change(np.dtype(dtype))) == np.finfo(dtype).max


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 17, 40_003])
def test_the_checks_see_every_element(count, dtype, isa):
    settings, weight = Array.owning(np.array([1.0, 0.0])), Array.zeros((count,), np.dtype(dtype))
    update = CheckUpdate(7, SGDUpdate(guarded=True))
    for value, given, wanted in [(3, 4, 4), (-4, 4, -7), (np.nan, np.inf, -7), (np.inf, -2, -2)]:
        for position in (0, count // 2, count - 1):
            x, verdict = np.zeros(count, dtype), Array.owning(np.array(given, float))
            x[position] = value
            assert float(call(CheckValues(7), Array.owning(x), verdict)) == wanted
            assert float(call(update, Array.owning(x), settings, weight, verdict)) == wanted


class Tracking(nn.Layer):
    """Keeps the running sum of the exponential of its input, and an infinity on purpose."""

    def __init__(self, rebinds):
        super().__init__()
        self.rebinds = rebinds
        self.total, self.floor = lm.Variable(np.float32(0)), lm.Variable(np.float32(-np.inf))

    def forward(self, x, training=False):
        if training:
            total = self.total + lm.ops.exp(x).sum()
            if self.rebinds:
                self.total = lm.Variable(total.numpy())
            else:
                self.total.assign(total)
        return lm.ops.maximum(x, self.floor)


@pytest.mark.parametrize("rebinds", [False, True])
def test_state_that_a_layer_assigns_is_checked_and_put_back(rebinds):
    trainer = linear(lm.optim.Adam(), "mae", Tracking(rebinds), nn.BatchNorm())
    trainer.step(X, Y)
    before = everything(trainer)
    assert before[0]["tracking_1.total"] == pytest.approx(np.exp(X).sum())
    with pytest.raises(StateError, match="tracking_1.total would not be finite"):
        trainer.step(with_value(100), Y)
    np.testing.assert_equal(everything(trainer), before)


def test_an_error_in_an_eager_forward_pass_leaves_the_statistics_alone():
    trainer = linear(lm.optim.Adam(), lambda y, targets: 1 / 0, nn.BatchNorm())
    before = everything(trainer)
    with pytest.raises(ZeroDivisionError):
        trainer.step(X, Y)
    np.testing.assert_equal(everything(trainer), before)


def test_a_weight_may_be_infinite_on_purpose():
    trainer = linear(lm.optim.Adam(0.1), "mae", nn.Dense(2, name="gated"), nn.ReLU())
    trainer.model["gated"].bias.assign([-np.inf, 5])
    trainer.step(X, Y)
    assert abs(trainer.model["gated"].bias.numpy()[1] - 5) == pytest.approx(0.1, rel=1e-4)


def test_a_copy_of_a_trainer_is_guarded_on_its_own():
    trainer = linear(lm.optim.Adam(), "mae", nn.BatchNorm())
    trainer.step(X, Y)
    for twin in (copy.deepcopy(trainer), pickle.loads(pickle.dumps(trainer))):
        with pytest.raises(StateError, match="state of layer 'batch_norm_1'"):
            twin.step(X * 1e25, Y)
        np.testing.assert_equal(everything(twin), everything(trainer))


def test_a_weight_that_came_spoilt_is_named():
    trainer = linear(lm.optim.Adam())
    trainer.model[0].weight.assign(np.nan)
    with pytest.raises(StateError, match="dense_1.weight was not finite before this step"):
        trainer.step(X, Y)


@pytest.mark.parametrize(
    ("x", "layers", "message"),
    [
        (X * 1e25, [], "the optimizer's mean_square of dense_1.weight is not finite"),
        (X * 1e25, [nn.BatchNorm()], "running_variance is not finite"),
        (with_value(1e20), [], r"batch, where input.* is 1e\+20 in sample 5 at \[0\]"),
    ],
)
def test_fit_goes_back_from_spoilt_state(x, layers, message):
    trainer = linear(lm.optim.Adam(), "mae", *layers)
    before = everything(trainer)
    with pytest.raises(StateError, match=message):
        trainer.fit(x, Y, shuffle=False)
    np.testing.assert_equal(everything(trainer), before)
