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
