"""The native recurrent kernels against the NumPy meaning in float64, and their place in plans."""

import copy

import numpy as np
import pytest
from recurrent_cases import CELLS, problem, results, run
from support import (
    assert_all_close,
    assert_equal,
    is_one_native_call,
    normal,
    trainable,
)

import lamella as lm
from lamella import nn, ops
from lamella.autograd.gradients import leaf_gradients
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner
from lamella.primitives.recurrent import LastStepGradient, Recurrence

# (batch, features, hidden, time): single rows and steps, several tasks, panels and blocks of units.
SIZES = [(1, 1, 1, 1), (1, 16, 64, 5), (3, 70, 17, 2), (53, 3, 48, 11), (5, 9, 150, 3)]


def random_case(cell, seed):
    rng = np.random.default_rng([seed, *cell.encode()])
    sizes = SIZES[seed] if seed < len(SIZES) else rng.integers(1, [30, 40, 90, 8]).tolist()
    bias, state, masked, reverse = (rng.random(4) < 0.6).tolist()
    arrays = problem(cell, *sizes, bias=bias, state=state, seed=seed)
    options = {
        "mask": rng.random((sizes[0], sizes[3])) < 0.7 if masked else None,
        "reverse": reverse,
        "through": rng.choice(["y", "h", "yhc"]),
        "fixed": [name for name in list(arrays)[:-1] if rng.random() < 0.25],
    }
    return arrays, options


@pytest.mark.parametrize("cell", CELLS)
def test_kernels_match_the_meaning(isa, cell):
    for seed in range(12):
        arrays, options = random_case(cell, seed)
        expected = results(cell, arrays, np.float64, **options)
        assert_all_close(results(cell, arrays, **options), expected, what=f"seed {seed}")


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("batch", [3, 5, 53])
def test_any_number_of_threads_gives_the_same_bits(isa, cell, batch):
    arrays, before = problem(cell, batch, 5, 20, 21), lm.get_threads()
    mask = normal(batch, 21) < 1
    try:
        runs = []
        for threads in (1, 2, 7):
            lm.set_threads(threads)
            runs.append(results(cell, arrays, mask=mask))
    finally:
        lm.set_threads(before)
    for other in runs[1:]:
        assert_all_close(other, runs[0], 0)


def test_tanh_is_accurate_from_tiny_to_huge(isa):
    sizes = np.geomspace(1e-30, 1e30, 2000)
    x = np.concatenate([sizes, -sizes, np.linspace(-9, 9, 999), [np.inf, -np.inf, np.nan]])
    x = x.astype(np.float32).reshape(-1, 1, 1)
    y, _ = ops.rnn(x, np.ones((1, 1), np.float32), np.zeros((1, 1), np.float32))
    np.testing.assert_allclose(y, np.tanh(x.astype(np.float64)), rtol=3e-7)


def test_a_nan_stays_in_its_sample(isa):
    arrays = problem("lstm", 3, 2, 5, 4)
    arrays["x"][1, 0, 2] = np.nan
    got = results("lstm", arrays)
    assert_equal(np.isnan(got["y"]).all(1), [[0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    assert_equal(np.isnan(got["dx"]).any((1, 2)), [0, 1, 0])


@pytest.mark.parametrize("backward", [0, 9, 37])
def test_last_step_matches_the_meaning(isa, backward):
    found = []
    for dtype in (np.float32, np.float64):
        x = trainable(normal(70, 37, 5), dtype)
        y = ops.last_step(x, mask=normal(70, 5) > 0.5, backward=backward)
        y.backward(normal(70, 37))
        found.append({"y": y, "dx": x.grad})
    assert_all_close(*found, 0)


def trainer_of(*layers):
    model = nn.Sequential(nn.Input((3, 6), kind="sequence"), *layers, nn.Dense(2))
    return lm.Trainer(model, "cross_entropy", lm.optim.SGD(0.5, momentum=0.9))


@pytest.mark.parametrize(
    ("layers", "fused"),
    [
        (lambda: [nn.LSTM(8), nn.LastStep()], 1),
        (lambda: [nn.GRU(8, reset_after=False), nn.RNN(8, reverse=True), nn.LastStep()], 1),
        (lambda: [nn.Bidirectional(nn.GRU(8), "sum", last_step=True)], 2),
        (lambda: [nn.Bidirectional(nn.LSTM(8)), nn.LastStep()], 0),
        (lambda: [nn.GRU(8, reverse=True), nn.LastStep(backward=0)], 0),
    ],
)
def test_a_step_is_one_native_call_which_stores_no_sequence_for_its_last_step(layers, fused):
    trainer, x, y = trainer_of(*layers()), normal(5, 3, 6), np.arange(5) % 2
    plain = copy.deepcopy(trainer)
    plain.stepper.planner.options = PlanOptions(fuse=False)
    for _ in range(2):
        trainer.step(x, y), plain.step(x, y)
    assert_all_close(trainer.model.state(), plain.model.state())

    (plan,) = trainer.stepper.planner.plans.values()
    assert is_one_native_call(plan)
    used = [step.op for step in plan.lowered.steps]
    assert sum(isinstance(op, Recurrence) and not op.sequence for op in used) == fused
    assert any(isinstance(op, LastStepGradient) for op in used) == (not fused)


def test_a_closed_gate_keeps_its_digits(isa):
    x = np.linspace(-45, 45, 3001, dtype=np.float32).reshape(-1, 1, 1)
    only_z = np.float32([[0], [1], [0]])  # With n = 0 and h = 1, the new h is the gate z.
    y, _ = ops.gru(x, only_z, 0 * only_z, state=np.ones((len(x), 1), np.float32))
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-x.astype(np.float64))), rtol=5e-7)


@pytest.mark.parametrize("state", [False, True])
@pytest.mark.parametrize("masked_end", [False, True])
def test_a_planned_last_step_under_a_mask_equals_the_eager_one(state, masked_end):
    arrays = problem("lstm", 3, 2, 5, 4, state=state)
    weights = {name: trainable(values) for name, values in arrays.items() if name != "x"}

    def step(inputs):
        x, mask = map(lm.Variable, inputs)
        y = run("lstm", weights | {"x": x}, mask=mask)["y"]
        last = ops.last_step(y, mask=mask if masked_end else None)
        return [last.data, *leaf_gradients([(last, None)], None).values()]

    inputs = [arrays["x"], np.array([[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 1]], bool)]
    dtypes = [values.dtype for values in inputs]
    planned, eager = (Planner().run(key, step, inputs, dtypes) for key in ("planned", None))
    assert_all_close(dict(enumerate(planned)), dict(enumerate(eager)))
