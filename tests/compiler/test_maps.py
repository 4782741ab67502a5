"""Gathering pointwise ops into Maps, and sharing common subexpressions."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn, ops
from lamella.compiler.explain import explain
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner
from lamella.core.array import Array
from lamella.core.execute import call, update
from lamella.core.op import Copy
from lamella.core.recording import Origin, on_behalf_of
from lamella.primitives.activation import ReLU, Tanh
from lamella.primitives.elementwise import Add, Compare, Maximum, Multiply, Subtract, Where
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Transpose
from lamella.primitives.reduce import Broadcast, Extremum, Sum


def compiled(function, *arguments, **options):
    """Its results with poisoned memory, the ops of each kernel, and its plan."""
    step = lm.compile(function)
    step.planner.options = PlanOptions(**{"poison": True} | options)
    results = step(*arguments)
    (plan,) = step.planner.plans.values()
    return results, [[name for name, _ in step.parts] for step in explain(plan)], plan


def variables(*shapes, **options):
    return [lm.Variable(normal(*shape, seed=seed), **options) for seed, shape in enumerate(shapes)]


def kernels(function, *arguments):
    """The ops of each kernel, once the results are known to be those of the plain function."""
    results, parts, _ = compiled(function, *arguments)
    for actual, expected in zip(results, function(*arguments), strict=True):
        assert_close(np.asarray(actual), np.asarray(expected), 1e-6)
    return parts


def random_step(seed, state):
    """Pointwise ops and reductions among products, views and writes of `state`."""

    def step(inputs):
        rng, pool = np.random.default_rng(seed), [*inputs, *state]

        def pick(fits=lambda x: True):
            found = [x for x in pool if fits(x)]
            return found[-int(min(rng.geometric(0.3), len(found)))]

        def extend():
            kind, x = rng.integers(13), pick()
            square = pick(lambda x: x.shape == (6, 6))
            if kind < 4:
                new = call((Add, Subtract, Multiply, Maximum)[kind](), x, pick())
            elif kind == 4:
                new = call(Tanh() if rng.random() < 0.7 else ReLU(), x)
            elif kind == 5:
                new = call(
                    Where(), call(Compare(np.less), x, pick(lambda x: x in inputs)), x, pick()
                )
            elif kind == 6:
                axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.5)
                new = call(Sum(axes) if rng.random() < 0.7 else Extremum(axes, True), x)
            elif kind == 7:
                new = call(Broadcast(np.broadcast_shapes(x.shape, pick().shape)), x)
            elif kind == 8:
                shape = [extent for extent in x.shape if extent != 1]
                if len(shape) < 3 and rng.random() < 0.6:
                    shape.insert(rng.integers(len(shape) + 1), 1)
                # A reshape of state is state, and would change under its readers.
                new = (call(Copy(x.dtype), x) if x in state else x).reshaped(tuple(shape))
            elif kind == 9:
                new = call(Tanh(), call(MatMul(), square, pick(lambda x: x.shape == (6, 6))))
            elif kind == 10:
                new = (
                    call(Transpose((1, 0)), square)
                    if rng.random() < 0.5
                    else call(Copy(x.dtype), x)
                )
            else:
                update(Copy(x.dtype), [square], [state[rng.integers(len(state))]])
                return
            pool.append(new)

        for phase in ("forward", "backward"):
            with on_behalf_of(Origin(phase=phase)):
                for _ in range(rng.integers(2, 20)):
                    extend()
        return [call(Copy(x.dtype), x) if x in state else x for x in (pick(), pick(), pool[-1])]

    return step


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_random_programs_give_what_they_give_eagerly(dtype, tolerance):
    shapes = [(6, 6), (6,), (6, 1), (), (1, 6, 6)]
    inputs = [
        np.asarray(normal(*shape, seed=len(shape) + n), dtype) for n, shape in enumerate(shapes)
    ]
    steps = {"planned": 0, "unfused": 0}
    for seed in range(100):
        seen = {}
        for key in (None, *steps):
            state = [Array.owning(normal(6, 6, seed=20 + n).astype(dtype)) for n in range(2)]
            planner = Planner(PlanOptions(poison=True, fuse=key == "planned"))
            results = planner.run(key, random_step(seed, state), inputs, [np.dtype(dtype)] * 5)
            seen[key] = [*results, *(x.read() for x in state)]
            for plan in planner.plans.values():
                steps[key] += len(explain(plan))
        for actual, expected in zip(seen["planned"], seen[None], strict=True):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"{seed}")
    assert steps["planned"] < 0.8 * steps["unfused"]


def test_a_chain_with_broadcasts_and_a_sum_is_one_kernel_that_names_its_parts():
    def chain(x, row, column):
        y = ops.tanh(x * row + column)
        return y, (y * y).sum(0)

    arguments = variables((40, 30), (30,), (40, 1))
    assert kernels(chain, *arguments) == [["Multiply", "Add", "Tanh", "Multiply", "Sum"]]


def test_fusing_changes_no_bit_of_a_chain():
    def chain(x, y):
        return ops.gelu(x * y + 0.3) - (x - y) * ops.sigmoid(y)

    arguments = variables((50, 70), (50, 70))
    assert_equal(compiled(chain, *arguments)[0].numpy(), chain(*arguments).numpy())


def test_backward_sees_through_broadcasts_and_stores_only_the_gradients():
    def gradients(x, gate):
        return lm.grad(ops.tanh(x * gate).sum(2).sum(), [x, gate])

    parts = kernels(gradients, *variables((4, 8, 50), (4, 8, 1), requires_grad=True))
    assert len(parts) == 1
    assert {"Broadcast", "TanhGradient", "Sum"} <= set(parts[0])


def test_a_chain_goes_through_reshapes_that_move_axes_of_one():
    def chain(x, y):
        return [ops.exp((x * 2).reshape(20, 1, 30) + y).reshape(20, 30) * x]

    assert len(kernels(chain, *variables((20, 30), (20, 1, 30)))) == 1


def test_a_small_operand_is_not_computed_again_for_each_element():
    parts = kernels(lambda x, w: [x * ops.exp(ops.tanh(w)) + 1], *variables((40, 30), (30,)))
    assert parts == [["Tanh", "Exp"], ["Multiply", "Add"]]


def test_a_path_through_another_op_splits_a_chain():
    def chain(x):
        y = ops.tanh(x * x)
        return [ops.exp(y - y.max(1, keepdims=True)) * ops.softmax(y, 0)]

    parts = kernels(chain, *variables((40, 30)))
    assert sorted(map(len, parts)) == [1, 3, 3]


def test_a_long_sum_of_products_does_not_keep_its_terms():
    def total(x, *weights):
        result = x
        for weight in weights:
            result = result + ops.softmax(x * weight, 1)
        return result.sum()

    arguments = variables((256, 256), *[()] * 40)
    fused, plain = (compiled(total, *arguments, fuse=fuse)[2] for fuse in (True, False))
    assert fused.placement.nbytes < plain.placement.nbytes + 2 * arguments[0].data.spec.nbytes


def test_backward_repeats_what_is_cheap_and_forward_stores_only_the_rest():
    def gradient(x):
        h = ops.softmax(x)
        y = 0.5 * h * (1 + ops.tanh(0.8 * (h + 0.04 * h * h * h)))
        return [lm.grad((ops.softmax(y) ** 2).sum(), x)]

    (x,) = variables((30, 20), requires_grad=True)
    kernels(gradient, x)
    forward = next(step for step in compiled(gradient, x)[2].lowered.steps if step.op.name == "Map")
    assert len(forward.outputs) == 2  # y and the tanh


def test_a_running_average_is_one_pass_in_place():
    average, weight = variables((30, 20), (30, 20))
    expected = 0.99 * average.numpy() + 0.01 * weight.numpy()
    _, parts, plan = compiled(lambda: average.assign(0.99 * average + 0.01 * weight))
    assert_close(average.numpy(), expected)
    assert len(parts) == 1
    assert plan.placement.nbytes < expected.nbytes


def test_a_map_overwrites_an_input_that_dies():
    _, _, plan = compiled(
        lambda x: ops.softmax(ops.tanh(ops.softmax(x) * 2 + 1)), *variables((9, 8))
    )
    assert explain(plan)[1].in_place


def test_a_very_long_chain_is_cut_into_maps_that_the_kernel_takes():
    def chain(x):
        for step in range(700):
            x = ops.tanh(x) + step / 1000
        return [x]

    (x,) = variables((5, 20))
    results, parts, plan = compiled(chain, x)
    assert_equal(results[0].numpy(), chain(x)[0].numpy())
    assert len(parts) < 40
    assert {step.algorithm for step in explain(plan)} == {"native"}


def test_equal_calls_run_once():
    def twice(x):
        return [ops.softmax(x * x, 0) + ops.softmax(x * x, 0) * ops.softmax(x * x, 1)]

    names = [name for part in kernels(twice, *variables((9, 8))) for name in part]
    assert names.count("Softmax") == names.count("Multiply") == 2


def test_equal_calls_on_either_side_of_a_write_both_run():
    (w,) = variables((9, 8))

    def change():
        before = ops.softmax(w)
        w.assign(w * 2)
        return ops.softmax(w) - before

    expected = ops.softmax(w * 2) - ops.softmax(w)
    assert_close(compiled(change)[0].numpy(), expected.numpy())


def test_two_draws_differ():
    def draws(x):
        return ops.dropout(x, 0.5) - ops.dropout(x, 0.5), ops.normal((99,)) - ops.normal((99,))

    assert all(y.numpy().any() for y in compiled(draws, *variables((99,)))[0])


def test_what_is_recomputed_on_purpose_stays_so():
    def peak(recompute):
        blocks = [nn.Sequential(nn.GELU(), nn.Dense(64), nn.GELU(), nn.Dense(64)) for _ in range(6)]
        for block in blocks:
            block.recompute = recompute
        trainer = lm.Trainer(nn.Sequential(nn.Input(64), nn.Dense(64), *blocks), "mse")
        trainer.step(normal(1024, 64), normal(1024, 64))
        (plan,) = trainer.stepper.planner.plans.values()
        return plan.placement.nbytes

    assert peak(True) < 0.6 * peak(False)
