"""In a plan, slices, transposes and reshapes are views, and still mean what copies would."""

import numpy as np
import pytest
from support import assert_equal, normal

import lamella as lm
from lamella.compiler.explain import explain
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner
from lamella.core.array import Array
from lamella.core.execute import call, update
from lamella.core.op import Copy
from lamella.primitives.elementwise import Add, Multiply
from lamella.primitives.movement import Concat, Slice, Transpose


def run(function, *inputs):
    """The results of a plan with poisoned memory, and its steps."""
    planner = Planner(PlanOptions(poison=True))
    results = planner.run(
        "key", lambda arrays: function(*arrays), inputs, [x.dtype for x in inputs]
    )
    (plan,) = planner.plans.values()
    return results, explain(plan)


def cut(x, axis, *ends):
    return call(
        Slice.of([range(*ends) if n == axis else range(x.shape[n]) for n in range(x.ndim)]), x
    )


def random_view(rng, x, values):
    """The same random step on an Array and on its values."""
    kind, axis = rng.integers(4), int(rng.integers(x.ndim))
    if kind == 0:
        axes = tuple(rng.permutation(x.ndim).tolist())
        return call(Transpose(axes), x), values.transpose(axes)
    if kind == 1:
        start = int(rng.integers(x.shape[axis] // 2 + 1))
        stop = int(rng.integers(start + 1, x.shape[axis] + 1))
        step = int(rng.choice([1, 1, 2, -1, -2]))
        ends = (start, stop, step) if step > 0 else (stop - 1, start - 1, step)
        return cut(x, axis, *ends), values.take(range(*ends), axis)
    if kind == 2 and axis:
        shape = values.reshape(*x.shape[: axis - 1], -1, *x.shape[axis + 1 :]).shape
        return x.reshaped(shape), values.reshape(shape)
    return call(Concat(axis), x, x), np.concatenate([values, values], axis)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
@pytest.mark.parametrize("of_state", [False, True])
def test_random_chains_of_views_agree_with_numpy(dtype, of_state):
    start = (100 * normal(4, 9, 3, 20) * (normal(4, 9, 3, 20, seed=1) > 0)).astype(dtype)
    state = lm.Variable(start.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), dtype=dtype)
    for seed in range(25):
        rng, expected = np.random.default_rng(seed), []

        def chain(x, rng=rng, expected=expected):
            x, values, results = state.data if of_state else x, start, []
            for _ in range(6):
                x, values = random_view(rng, x, values)
                if x.dtype.kind == "f" and rng.random() < 0.3:
                    x, values = call(Add(), x, x), values + values
                if rng.random() < 0.2:
                    results.append(x)
                    expected.append(values)
            expected.append(values)
            return [*results, x]

        for found, wanted in zip(run(chain, start)[0], expected, strict=True):
            assert_equal(found, wanted)


def test_a_chain_of_views_costs_one_native_copy():
    x = normal(6, 8, 10)

    def function(x):
        view = cut(call(Transpose((2, 0, 1)), cut(x, 2, 1, 9)), 1, 2, 5).reshaped((2, 4, 3, 8))
        return [call(Copy(x.dtype), view)]

    (y,), steps = run(function, x)
    assert_equal(y, x[2:5, :, 1:9].transpose(2, 0, 1).reshape(2, 4, 3, 8))
    assert [step.algorithm for step in steps] == ["native"]


def test_a_part_of_a_block_is_not_overwritten_in_place():
    def function(x):
        tail = cut(call(Add(), x, x), 0, 2, 4)
        return [call(Multiply(), tail, tail)]

    x = normal(4, 70000)
    assert_equal(run(function, x)[0][0], (2 * x[2:]) ** 2)


@pytest.mark.parametrize("view", [lambda w: call(Transpose((1, 0)), w), lambda w: cut(w, 0, 1, 2)])
def test_a_view_of_state_keeps_the_values_that_it_was_made_of(view):
    before, x = normal(3, 3), normal(3, 3, seed=1)
    w = lm.Variable(before.copy()).data
    old = view(w).read().copy()

    def function(x):
        early, late, returned = view(w), view(w), view(w)
        y = call(Add(), call(Add(), x, x), early)
        update(Copy(w.dtype), [x], [w])
        return [y, call(Add(), late, w), returned]

    for found, wanted in zip(run(function, x)[0], [2 * x + old, old + x, old], strict=True):
        assert_equal(found, wanted)


def test_state_can_be_given_its_own_transpose():
    before = normal(40, 40)
    w = lm.Variable(before.copy()).data

    def function(x):
        update(Copy(w.dtype), [call(Transpose((1, 0)), w)], [w])
        return [x]

    run(function, normal(1))
    assert_equal(w.read(), before.T)


def test_a_view_is_not_changed_through_another_array_on_the_same_memory():
    before, x = normal(3, 3), normal(3, 3, seed=1)
    memory = before.copy()
    first, second = (Array.wrapping(memory, memory.dtype) for _ in range(2))

    def function(x):
        old = call(Transpose((1, 0)), first)
        update(Copy(x.dtype), [x], [second])
        return [call(Add(), old, second)]

    assert_equal(run(function, x)[0][0], before.T + x)
