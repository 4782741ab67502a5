"""Indices and random numbers in compiled steps."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.core.errors import IndexingError

both_modes = pytest.mark.parametrize("static", [False, True], ids=["traced", "static"])


def compiled(function, static=False):
    step = lm.compile(function, static=static)
    step.planner.options = lm.PlanOptions(poison=True)
    return step


def step_of(loss_of, *weights):
    optimizer = lm.optim.SGD(0.1)

    def step(*batch):
        loss = loss_of(*weights, *batch)
        loss.backward()
        optimizer.step(weights)
        optimizer.zero_grad(weights)
        return loss

    return step


def graph_loss(nodes, senders, receivers):
    edges = ops.concat([nodes[senders], ops.roll(nodes, 1, 1)[receivers, ::-1]], 1)
    edges = ops.tanh(edges + 0.1 * ops.normal(edges.shape)) * ops.uniform((len(edges), 1))
    total = ops.segment_sum(edges[:, :20], receivers, 9) + ops.segment_max(
        edges[:, 20:], senders, 9
    )
    total = total * ops.segment_mean(edges, senders, 9)[:, ::2]
    values, positions = ops.top_k(total, 3)
    picked = ops.take_along_axis(nodes, positions, 1) + nodes[0, total.argmin(1), None]
    return (values * picked).mean() + ops.embedding(senders, nodes).mean()


def edges(seed, count=30):
    return np.random.default_rng(seed).integers(9, size=(2, count))


@both_modes
def test_new_indices_and_new_noise_replay_one_native_plan(static):
    seen = []
    for wrap in (lambda step: step, lambda step: compiled(step, static)):
        lm.seed(0)
        nodes = trainable(normal(9, 20))
        step = wrap(step_of(graph_loss, nodes))
        seen.append(([float(step(*edges(seed))) for seed in range(4)], nodes.numpy()))
    assert_close(seen[1][0], seen[0][0])
    assert_close(seen[1][1], seen[0][1])
    assert len(step.planner.plans) == 1
    assert "numpy" not in step.explain(*edges(0))


def test_an_index_that_changes_within_a_step_is_taken_as_it_was():
    def function(x, index):
        index[:] = 0
        first = ops.take_along_axis(x, index, 0) + x[index]
        index[:] = 2
        return first + ops.take_along_axis(x, index, 0)

    step, x = compiled(function), lm.Variable([1, 10, 100])
    for _ in range(3):
        assert_equal(step(x, np.zeros(2, int)).numpy(), [102, 102])


@both_modes
@pytest.mark.parametrize("use", ["in the loss", "in its gradient alone", "for nothing"])
def test_a_bad_index_is_refused_before_any_update(use, static):
    first, second, optimizer = trainable(normal(4)), trainable(normal(5)), lm.optim.SGD(0.1)

    def function(index):
        (first * first).sum().backward()
        loss = second[index].sum()
        if use != "for nothing":
            loss.backward()
        optimizer.step([first, second])
        optimizer.zero_grad([first, second])
        return loss if use == "in the loss" else None

    step = compiled(function, static)
    for _ in range(3):
        step(np.array([0, -5]))
    before = first.numpy(), second.numpy()
    with pytest.raises(IndexingError, match="index 5 is out of range for an axis of extent 5"):
        step(np.array([0, 5]))
    assert_equal(first.numpy(), before[0])
    assert_equal(second.numpy(), before[1])
    step(np.array([0, 4]))
    assert (first.numpy() != before[0]).all()


@pytest.mark.parametrize("batch", [3, 70_000])  # A large input is bound by its pointer.
def test_a_trainer_and_predict_refuse_a_bad_id(batch):
    model = nn.Sequential(nn.Input(1), nn.Embedding(5, 4), nn.Dense(1))
    trainer, ids = lm.Trainer(model, "mse"), np.zeros((batch, 1), "float32")
    trainer.step(ids, ids)
    before, ids[2] = model.state(), 5
    for run in (lambda: trainer.step(ids, 0 * ids), lambda: model.predict(ids)):
        with pytest.raises(IndexingError, match=r"from 0 to 4 as ids, got 5\.0 in sample 2"):
            run()
    for name, values in model.state().items():
        assert_equal(values, before[name])


#: A loss, and how many padded gradients it needs.
SLICED = {
    "steps": (lambda x: sum((t + 1) * ops.tanh(x[:, :, t]) for t in range(6)), 1),
    "gaps": (lambda x: x[:, 3::-2, :1] * x[:, :1, 1:] * ops.tanh(x[:, 2:3, 1:]), 1),
    "overlapping": (lambda x: x[:, :, 1:] * x[:, :, :-1], 2),
    "twice each": (lambda x: sum(x[:, :, t - 1] * x[:, :, t : t + 1].sum(2) for t in range(6)), 2),
    "and whole": (lambda x: x[:, :2].sum() * x[:, 2:].sum() * x * x, 1),
}


@pytest.mark.parametrize("name", SLICED)
def test_the_gradients_of_slices_are_written_side_by_side(name):
    (function, most), x = SLICED[name], trainable(normal(3, 4, 6))

    def gradient():
        return lm.grad(function(ops.sin(x)).sum(), [x], create_graph=True)[0]

    step = compiled(gradient)
    assert_close(step().numpy(), gradient().numpy())
    assert 1 <= compiled(lambda: gradient().detach()).explain().count("SliceGradient") <= most
