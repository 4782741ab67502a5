"""Which parameters an optimizer updates, and what state it keeps for them."""

import copy
import pickle
import weakref

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn


def test_sgd_with_momentum(isa):
    w, optimizer = trainable([1]), lm.optim.SGD(0.1, momentum=0.5)
    w.grad.assign(2)
    for expected in (0.8, 0.5, 0.15):
        optimizer.step([w])
        assert_close(w, [expected])


def test_adams_first_step_is_the_rate(isa):
    w = trainable([1, 1, 1])
    w.grad.assign([100, -0.1, 0])
    lm.optim.Adam(0.25).step([w])
    assert_close(w, [0.75, 1.25, 1])


@pytest.mark.parametrize("how", ["loop", "eager", "planned"])
@pytest.mark.parametrize("tied", ["layer", "variable", "view"])
def test_a_shared_weight_is_counted_and_updated_once(tied, how):
    first = nn.Dense(1, bias=False, init=3)
    second = first if tied == "layer" else nn.Dense(1, bias=False)
    model = nn.Sequential(nn.Input(1), first, second)
    second.weight = first.weight.view() if tied == "view" else first.weight
    assert len(model.parameters()) == 1
    optimizer = lm.optim.SGD(0.1, momentum=0.5)

    def output(outputs, targets):
        return outputs

    output.plannable = how == "planned"
    trainer = lm.Trainer(model, output, optimizer)
    for gradient, expected in ((6, 2.4), (4.8, 2.4 - 0.1 * (3 + 4.8))):
        if how == "loop":
            model([[1]]).backward()
            assert_close(first.weight.grad, [[gradient]])
            optimizer.step([first.weight, second.weight])
            optimizer.zero_grad(model.parameters())
        else:
            trainer.step([[1]], [0])
        assert_close([first.weight, second.weight], np.full((2, 1, 1), expected))


def test_a_view_of_another_shape_updates_its_base_with_the_same_state():
    w, optimizer = trainable(np.zeros((2, 2))), lm.optim.SGD(1, momentum=0.5)
    w.grad.assign([[1, 2], [3, 4]])
    optimizer.step([w.view(4)])
    optimizer.step([w])
    assert_close(w, -2.5 * np.array([[1, 2], [3, 4]]))


def test_frozen_parameters_and_those_without_a_gradient_stay(isa):
    idle, frozen, optimizer = trainable([1]), trainable([1]), lm.optim.SGD(1, momentum=0.5)
    (idle + frozen).backward()
    optimizer.step([idle, frozen])
    optimizer.zero_grad([idle])
    frozen.requires_grad = False
    optimizer.step([idle, frozen])
    assert_equal([idle, frozen], [[0], [0]])


@pytest.mark.parametrize("lend", [np.from_dlpack, lambda region: region.write()])
def test_a_gradient_written_by_a_borrower_is_used(lend):
    w, optimizer = trainable([1]), lm.optim.SGD(1)
    gradient = lend(w.grad)
    optimizer.zero_grad([w])
    gradient[0] = 3
    optimizer.step([w])
    assert_equal(w, [-2])


def test_a_wrapped_array_is_updated_in_place(isa):
    values = np.ones((3, 4), np.float32)
    w = lm.Variable(values[:, ::2], requires_grad=True)
    w.sum().backward()
    lm.optim.SGD(1).step(w)
    assert_equal(values, [[0, 1, 0, 1]] * 3)


def test_a_step_between_forward_and_backward_is_an_error():
    w = trainable([1])
    loss = w * w
    loss.backward()
    lm.optim.SGD(0.1).step([w])
    with pytest.raises(lm.LamellaError, match="overwritten"):
        loss.backward()


def test_the_rate_can_change_between_planned_steps():
    model = nn.Sequential(nn.Input(1), nn.Dense(1, bias=False, init=1))
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.25))
    trainer.step([[1]], [0])
    trainer.optimizer.lr = 0.5
    trainer.step([[1]], [0])
    assert_equal(model[0].weight, [[0]])


def test_state_does_not_keep_a_parameter_alive():
    w, optimizer = trainable([1]), lm.optim.Adam()
    w.backward()
    optimizer.step([w])
    storage = weakref.ref(w.data.storage)
    del w
    assert storage() is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_state_is_copied_along_with_the_model(clone):
    def train(model, optimizer):
        trainer = lm.Trainer(model, "mse", optimizer)
        return [trainer.step(normal(4, 3, seed=step), normal(4, 2)) for step in range(3)]

    original = nn.Sequential(nn.Input(3), nn.Dense(2)), lm.optim.Adam(0.1)
    train(*original)
    twin = clone(original)
    assert train(*twin) == train(*original)


def tmva_step(name, g, m, v, t):
    """TMVA's rules as it states them, with a rate of 0.1 and an eps of 0.01."""
    if name == "Adam":
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        return 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 0.01), m, v
    if name == "Adagrad":
        return 0.1 * g / np.sqrt(v + g**2 + 0.01), m, v + g**2
    v = 0.9 * v + 0.1 * g**2
    m = 0.3 * m + 0.1 * g / np.sqrt(v + 0.01)
    return m, m, v


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"eps_uncorrected": True}),
        ("Adagrad", {"eps_inside": True}),
        ("RMSprop", {"eps_inside": True, "rho": 0.9, "momentum": 0.3}),
    ],
)
def test_tmvas_rules(name, options, dtype, isa):
    expected, m, v = normal(21, dtype=np.float64), 0, 0
    w, optimizer = trainable(expected, dtype), getattr(lm.optim, name)(0.1, eps=0.01, **options)
    for t in range(1, 5):
        w.grad.assign(gradient := normal(21, seed=t, dtype=np.float64))
        optimizer.step([w])
        step, m, v = tmva_step(name, gradient, m, v, t)
        expected = expected - step
    assert_close(w, expected)


def small_trainer(optimizer):
    model = nn.Sequential(nn.Input(3), nn.Dense(4), nn.BatchNorm(), nn.Dense(2))
    return lm.Trainer(model, "mse", optimizer)


def losses(trainer):
    return [trainer.step(normal(4, 3, seed=step), normal(4, 2)) for step in range(3)]


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Adadelta"])
def test_state_resumes_and_rolls_back_bit_for_bit(name):
    def make():
        momentum = {"momentum": 0.5} if name in ("SGD", "RMSprop") else {}
        return small_trainer(getattr(lm.optim, name)(lambda step: 0.1 / (1 + step), **momentum))

    def snapshot(trainer):
        return trainer.model.state(), trainer.optimizer.state(trainer.model.variables())

    def restored(trainer, weights, state):
        trainer.model.load_state(weights)
        trainer.optimizer.load_state(state, trainer.model.variables())
        return trainer

    trainer = make()
    start, first = snapshot(trainer), losses(trainer)
    trainer.optimizer.lr_scale = 0.5
    middle, second = snapshot(trainer), losses(trainer)
    assert trainer.optimizer.steps == 6
    assert losses(restored(make(), *middle)) == second
    assert losses(restored(trainer, *start)) == first


def test_a_state_that_does_not_fit_changes_nothing():
    trainer = small_trainer(lm.optim.Adam())
    losses(trainer)
    named = trainer.model.variables()
    state = trainer.optimizer.state(named)
    moment = next(key for key in state if key.endswith("/mean"))
    for optimizer, wrong, message in (
        (lm.optim.SGD(1), state, "not the state of SGD"),
        (lm.optim.Adam(), state | {"Adam/other/mean": 0}, "unknown"),
        (lm.optim.Adam(), state | {moment: np.zeros(99)}, "wants shape"),
    ):
        with pytest.raises(lm.LamellaError, match=message):
            optimizer.load_state(wrong, named)
        assert optimizer.steps == 0


def test_settings_changed_between_planned_steps_take_effect():
    def run(plan):
        model = nn.Sequential(nn.Input(3), nn.Dense(2, init=0.5))
        optimizer = lm.optim.SGD(0.1)
        trainer, found = lm.Trainer(model, "mse", optimizer, plan=plan), []
        for name, value in (("l2", 0.1), ("l2", 1), ("clip_norm", 1), ("clip_norm", 0.1)):
            found += losses(trainer)
            setattr(optimizer, name, value)
        found += losses(trainer)
        optimizer.configure(model, lr_factor=0)
        return found + losses(trainer) + losses(trainer)

    planned = run(True)
    assert_close(planned, run(False))
    assert planned[-3:] == planned[-6:-3]


def test_a_gradient_whose_square_overflows_is_clipped(isa):
    w = trainable([0, 0])
    w.grad.assign([3e25, -4e25])
    lm.optim.SGD(1, clip_norm=5).step([w])
    assert_close(w, [-3, 4])


@pytest.mark.parametrize("options", [{"clip_norm": 1}, {"clip_value": 1}])
def test_clipping_does_not_hide_nan(options, isa):
    w = trainable([0])
    w.grad.assign(np.nan)
    lm.optim.SGD(1, **options).step([w])
    assert_equal(w, [np.nan])


def test_the_description_has_every_setting_and_no_address():
    optimizer = lm.optim.SGD(lm.optim.schedules.Warmup(lambda step: 1, 5), momentum=0.5, l2=0.1)
    assert repr(optimizer.configure(nn.Dense(1, name="head"), lr_factor=2)) == (
        "SGD(Warmup(lr=<lambda>, steps=5), momentum=0.5, l2=0.1).configure([head], lr_factor=2.0)"
    )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: lm.optim.SGD(1, momentun=0.5), "did you mean 'momentum'"),
        (lambda: lm.optim.Adam(weight_decay=0.1), "use AdamW"),
        (lambda: lm.optim.SGD(1, nesterov=True), "needs a momentum"),
        (lambda: lm.optim.Adam(clip_norm=0), "above 0"),
        (lambda: lm.optim.Adam().configure("dense", l2=1), "leaf Variables"),
        (lambda: lm.optim.Adam().configure([], lr=1), "no setting 'lr'"),
        (lambda: lm.optim.SGD(lambda step: -1).step([]), "rate for step 0"),
        (lambda: lm.optim.schedules.Piecewise([1, 2], [3, 4]), "need 3 rates"),
        (lambda: lm.optim.schedules.Piecewise([1, 2, 3], [4, 3]), "must rise"),
    ],
)
def test_settings_that_cannot_be_used(action, message):
    with pytest.raises(lm.LamellaError, match=message):
        action()
