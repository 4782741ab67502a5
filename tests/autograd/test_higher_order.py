"""Gradients of gradients, and ops that are given by their expansion."""

import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from derivatives import Force, check_orders, forces_on_images
from recurrent_cases import CELLS, problem, run
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.autograd.variable import apply_all
from lamella.compiler.tracing import record
from lamella.core.array import Spec
from lamella.core.composite import Composite
from lamella.core.execute import call
from lamella.primitives.elementwise import Add, Multiply, Sin
from lamella.primitives.recurrent_activations import FORMULAS


def derivative(y, x, deltas=None):
    return lm.grad(y, x, deltas, create_graph=True)


def test_a_polynomial_down_to_zero_and_beyond():
    x = trainable([2, -1, 0])
    y = x**4
    for expected in ([32, -4, 0], [48, 12, 0], [48, -24, 0], [24] * 3, [0] * 3, [0] * 3):
        y = derivative(y, x)
        assert_equal(y, expected)
    assert x.grad.storage.untouched


def test_the_nest_of_wrt_with_zeros_for_what_is_not_reached():
    a, b = trainable([1, 2]), trainable([[3]], np.float64)
    found = derivative((a * a).sum(), {"a": a, "rest": (b, a.view((2, 1)))})
    assert_equal(found["a"], [2, 4])
    assert_equal(found["rest"][1], [[2], [4]])
    assert_equal(found["rest"][0], [[0]])
    assert found["rest"][0].dtype == np.float64
    found["rest"][1].backward()
    assert_equal(a.grad, [2, 2])


def test_wrt_may_hold_intermediate_results():
    x = trainable([1, 2])
    h = x * x
    y = h * h * x
    assert_equal(lm.grad(y, [h, x, y]), [[2, 16], [5, 80], [1, 1]])
    assert_equal(lm.grad(derivative(y, h), x), [6, 24])


def test_equal_gradients_are_still_two_variables():
    a, b = trainable([1]), trainable([2])
    da, db = derivative((a + b) ** 2, [a, b])
    assert_equal(lm.grad(2 * da + 5 * db, [da, db]), [[2], [5]])


def test_deltas_are_differentiated_through():
    """That gives a Jacobian's product with a vector on its right."""
    x, w, delta = trainable([1, 2]), normal(3, 2), trainable([0, 0, 0])
    assert_close(lm.grad(derivative(w @ (x * x), x, delta), delta, [1, 0]), 2 * w[:, 0])
    scalar = trainable(2, np.float64)
    assert_equal(lm.grad(derivative(x * x, x, scalar), scalar), 6)
    with pytest.raises(lm.LamellaError, match=r"delta has shape \(3,\)"):
        derivative(x * x, x, delta)


def test_only_what_is_asked_for_is_computed_and_no_value_is_read():
    dense = nn.Sequential(nn.Input(3), nn.Dense(4))

    def step(arrays):
        x, delta = lm.Variable(arrays[0], requires_grad=True), lm.Variable(arrays[1])
        return [derivative(dense(x), x, delta).data]

    program = record(step, [Spec((5, n), np.dtype("float32")) for n in (3, 4)])
    names = [each.op.name for each in program.calls]
    assert "ConvTranspose" in names
    assert not {"ConvWeightGradient", "Sum"} & set(names)


def test_memory_goes_with_the_last_handle():
    gc.disable()
    try:
        x = trainable(normal(4))
        y = ops.exp(ops.tanh(x))
        second = derivative(derivative(y, x), x)
        held = weakref.ref(y.data.storage)
        del y
        assert held() is not None
        del second
        assert held() is None
    finally:
        gc.enable()


def test_a_value_that_changed_after_the_first_derivative_is_refused():
    x, w = trainable([1, 2]), trainable([3, 4])
    first = derivative(ops.sin(x * w), x)
    w.assign(0)
    with pytest.raises(lm.LamellaError, match="was overwritten"):
        first.backward()


def test_a_custom_op_has_no_second_derivative():
    cube, x = lm.custom_op(lambda x: x**3, lambda delta, y, x: 3 * x**2 * delta), trainable([2])
    with pytest.raises(lm.LamellaError, match="custom"):
        derivative(cube(x), x).backward()
    # One that lies before the inner derivative is passed only once.
    h = cube(x)
    assert_equal(lm.grad(derivative(h * h, h), x), [24])


def test_zeros_that_would_only_mean_that_gradients_were_off_are_errors():
    x = trainable([3])
    with lm.no_grad():
        y = x * x
        for create_graph in (False, True):
            with pytest.raises(lm.LamellaError, match="enable_grad"):
                lm.grad(y, x, create_graph=create_graph)
        with lm.enable_grad():
            slope = derivative(x * x, x)
        assert not (slope * 2).requires_grad
    assert_equal(slope, [6])
    with pytest.raises(lm.LamellaError, match="outputs carry no gradient"):
        derivative(y, x)
    with pytest.raises(lm.LamellaError, match="requires_grad=True"):
        derivative(x * x, x.detach())
    with pytest.raises(lm.LamellaError, match="wrt takes Variables"):
        derivative(x * x, np.ones(1))


@pytest.mark.parametrize("plan", [False, True])
def test_a_layer_may_take_a_derivative_in_training_evaluation_and_prediction(plan):
    force = Force(nn.Dense(8), nn.Tanh(), nn.Dense(1))
    model, x = nn.Sequential(nn.Input(2), force), normal(32, 2)
    trainer = lm.Trainer(model, "mse", lm.optim.Adam(0.05), plan=plan)
    losses = [trainer.step(x, -x) for _ in range(40)]
    assert losses[-1] < 0.1 * losses[0]
    expected = model(x).numpy()
    assert_close(model.predict(x), expected)
    assert_close(trainer.evaluate(x, -x)["loss"], np.mean((expected + x) ** 2))
    assert (trainable(1) * 2).requires_grad
    with lm.no_grad(), pytest.raises(lm.LamellaError, match="enable_grad"):
        model(x)


@pytest.mark.parametrize("recompute", [None, "force", "energy"])
def test_a_planned_step_through_a_derivative_equals_an_eager_one(recompute):
    start, x = forces_on_images().astype("float64"), normal(3, 2, 8, 6)
    states = []
    for plan in (False, lm.PlanOptions(poison=True)):
        model = start.clone()
        force = next(layer for _, layer in model.walk() if isinstance(layer, Force))
        force.recompute, force.energy.recompute = recompute == "force", recompute == "energy"
        lm.seed(1)
        trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1), plan=plan)
        losses = [trainer.step(x, -x) for _ in range(3)]
        states.append(np.concatenate([losses, *map(np.ravel, model.state().values())]))
    assert_close(*states, FLOAT64_TOLERANCE)


def test_a_derivative_for_a_weight_in_predict_needs_enable_grad():
    class Slope(nn.Layer):
        def __init__(self):
            super().__init__()
            self.w = trainable([3])

        def forward(self, x):
            return x * derivative(self.w * self.w, self.w)

    class Enabled(Slope):
        forward = lm.enable_grad()(Slope.forward)

    assert_equal(nn.Sequential(nn.Input(1), Enabled()).predict(np.ones((2, 1))), [[6], [6]])
    with pytest.raises(lm.LamellaError, match="enable_grad"):
        nn.Sequential(nn.Input(1), Slope()).predict(np.ones((2, 1)))


@dataclass(frozen=True)
class Wave(Composite):
    def expand(self, a, b, shift):
        phase = call(Multiply(), a, b)
        return [call(Sin(), phase if shift is None else call(Add(), phase, shift)), phase]


def test_an_expansion_gives_shapes_values_and_gradients_of_any_order():
    a, b = normal(2, 3), normal(3)
    wave, phase = apply_all(Wave(), lm.Variable(a), lm.Variable(b), None)
    assert_close(wave, np.sin(a * b))
    assert_close(phase, a * b)
    assert lm.gradcheck(lambda a, b: apply_all(Wave(), a, b, None), a, b, order=3)
    # The same input twice, and one that comes from another.
    assert lm.gradcheck(lambda b: apply_all(Wave(), b, b, ops.cos(b))[0], b, order=3)


def test_gradcheck_catches_a_wrong_second_derivative():
    def square(x):
        fixed = x.detach()
        return fixed * fixed + 2 * fixed * (x - fixed)

    assert lm.gradcheck(square, normal(3))
    with pytest.raises(lm.LamellaError, match="derivative of order 2 of input 0 is wrong"):
        lm.gradcheck(square, normal(3), order=2)


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((2, 3, 9), 2), ((2, 19, 7, 6), 3), ((1, 8, 5, 4, 6), 2), ((1, 2, 20, 20), 17)],
)
def test_the_kernel_behind_a_max_pools_second_derivative(shape, kernel, isa):
    found = []
    for dtype in (np.float32, np.float64):
        x = trainable(normal(*shape), dtype)
        y = ops.max_pool(x, kernel, stride=2, padding=1, ceil_mode=True)
        delta = trainable(np.ones(y.shape), dtype)
        found.append(lm.grad(derivative(y, x, delta), delta, normal(*shape, seed=1)))
    assert_equal(*found)


MASK = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0]], bool)


def check_cell(cell, arrays, order, **options):
    leaves = {name: trainable(values, np.float64) for name, values in arrays.items()}
    check_orders(lambda: run(cell, leaves, **options), list(leaves.values()), order)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("reverse", [False, True])
def test_cells_with_states_and_nan_in_the_padding(cell, reverse):
    arrays = problem(cell, 3, 2, 2, 3)
    arrays["x"] = np.where(MASK[:, None], arrays["x"], np.nan)
    arrays |= {"peephole_weight": normal(3, 2)} if cell == "lstm" else {}
    check_cell(cell, arrays, 2, reverse=reverse, mask=MASK)


@pytest.mark.parametrize("name", FORMULAS)
def test_each_activation_of_a_cell(name):
    check_cell("rnn", problem("rnn", 2, 1, 3, 2, state=False, bias=False), 3, activation=name)
