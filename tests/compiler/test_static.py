"""`static=True` skips the Python only where a replay does all that the Python would."""

import copy
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from compiled import X, Y, agree, net, step_of, weight

import lamella as lm
from lamella import nn, ops
from lamella.core.errors import RecordingError, StateError

Pair = namedtuple("Pair", "x y")


@dataclass
class Box:
    value: object


def test_static_skips_the_python_and_converts_arrays_as_a_model_does():
    model, calls = net().astype("float32"), []

    @lm.compile(static=True)
    def infer(x, gain):
        calls.append(gain)
        with lm.no_grad():
            return model(x) * gain

    for gain in (1, 1, 2, 2, 1):
        result = infer(X * len(calls), gain)
    assert calls == [1, 2] and result.dtype == np.float32
    np.testing.assert_allclose(result, model.predict(X * 2), rtol=1e-5, atol=1e-6)


def test_a_step_on_nested_variables_and_a_model_is_replayed():
    calls = []

    def program(wrap):
        model, optimizer = net(), lm.optim.Adam(0.1)

        def step(model, batch, state):
            calls.append(1)
            loss = step_of(model, optimizer)(batch.x + state["h"], batch.y)
            return loss, {"h": ops.tanh(batch.x + state["h"])}

        step, state = wrap(step), {"h": lm.Variable(X)}
        for index in range(6):
            loss, state = step(model, Pair(X * index, lm.Variable(Y)), state)
            yield np.mean([loss]), loss.requires_grad, state

    agree(program, static=True)
    assert len(calls) == 6 + 2


def test_an_argument_that_is_also_captured():
    def program(wrap):
        start = lm.Variable(X.copy())
        function, h = wrap(lambda h: 0.5 * h + start), start
        yield [function(start) for _ in range(2)], [h := function(h) for _ in range(3)]

    agree(program, static=True)


def assigned(a, b):
    a.assign(a + 1)
    return b * 2


def differentiated(a, b):
    a.requires_grad = True
    (a * b * b).sum().backward()
    return a * 0


@pytest.mark.parametrize("function", [assigned, differentiated, lambda a, b: a.reshape(-1)])
def test_a_variable_among_the_arguments_is_more_than_read(function):
    def program(wrap):
        wrapped = wrap(function)
        for row in X:
            a = lm.Variable(row.copy())
            result = wrapped(a, a)
            yield a, a.grad
            a.assign(0)
            yield result

    agree(program, static=True)


def test_lists_and_dicts_among_the_arguments_are_changed():
    def program(wrap):
        w = lm.Variable(X[0])

        def function(log, state):
            log.append(w * state["x"])
            state["total"] += log[-1].sum()

        function = wrap(function)
        for row in X:
            log, state = [], defaultdict(float, x=row)
            function(log, state)
            yield log, state, state["x"] is row

    agree(program, static=True)


def test_a_dataclass_is_filled_anew_for_each_call():
    def program(wrap):
        w, box = lm.Variable(X[0]), Box(None)
        function = wrap(lambda box: w * box.value)
        for box.value in X:
            yield function(box)

    agree(program, static=True)


@pytest.mark.parametrize(
    "pack, unpack",
    [
        (Box, lambda box: box.value),
        (lambda y: OrderedDict(y=y), lambda result: result.popitem(last=False)[1]),
        (lambda y: y.data, np.array),
        (lambda y: (y * k for k in (1, 2)), list),
    ],
)
def test_a_result_that_is_no_plain_nest(pack, unpack):
    def program(wrap):
        w = lm.Variable(X[0])
        function = wrap(lambda x: pack(w * x))
        yield [unpack(function(row)) for row in X]

    agree(program, static=True)


@pytest.mark.parametrize(
    "function",
    [lambda y: (y, y, y.reshape(2, 2), y + 0), lambda y: (lm.Variable(np.ones(2)), y)],
    ids=["aliases", "constant"],
)
def test_a_result_is_assigned_to(function):
    def program(wrap):
        w = lm.Variable(X[0])
        wrapped = wrap(lambda x: function(w * x))
        for row in X:
            results = wrapped(row)
            results[0].assign(results[0] + 1)
            yield results, results[0] is results[1]

    agree(program, static=True)


def test_a_result_is_closed_or_has_a_gradient():
    def program(wrap):
        w = weight(4)

        def kept(x):
            y = w * x
            y.persistent = True
            (y * y).sum().backward()
            return y

        def closed(x):
            with w * x as y:
                return y, y.detach() * 2

        kept, closed = wrap(kept), wrap(closed)
        yield [(kept(row).grad, closed(row)[1]) for row in X]

    agree(program, static=True)


@pytest.mark.parametrize("masked", [False, True])
def test_a_sequence_stays_one(masked):
    def program(wrap):
        model = nn.Sequential(nn.Input((2, None)), nn.GRU(3)).astype("float64")
        encode, rng = wrap(lm.no_grad()(model)), np.random.default_rng(0)
        for _ in range(4):
            y = encode(
                rng.normal(size=(4, 2, 5)), mask=rng.random((4, 5)) < 0.7 if masked else None
            )
            yield nn.GlobalAvgPool()(y), len(y.time_axes)

    agree(program, static=True)


def test_backward_through_a_replayed_result_is_refused():
    w = weight(4)

    @lm.compile(static=True)
    def function(x):
        loss = (w * x).sum()
        loss.backward()
        return loss

    losses = [function(row) for row in X]
    with pytest.raises(StateError, match="static=True"):
        losses[-1].backward(wrt=[w])


def test_state_that_is_carried_in_an_attribute():
    def program(wrap):
        holder = SimpleNamespace(h=lm.Variable(X[0]))

        def function(x):
            holder.h = ops.tanh(holder.h + x)
            return holder.h.sum()

        function = wrap(function)
        yield [function(row) for row in X], holder.h

    agree(program, static=True)


def test_an_inner_loop_starts_afresh_at_each_call():
    def program(wrap):
        def solve(x):
            z, optimizer = weight(4), lm.optim.SGD(0.1, momentum=0.5)
            for _ in range(2):
                loss = ((z - x) ** 2).sum()
                loss.backward()
                optimizer.step([z])
                optimizer.zero_grad([z])
            return loss

        solve = wrap(solve)
        yield [solve(row) for row in X]

    agree(program, static=True)


@pytest.mark.parametrize("aside", [copy.deepcopy, lambda w: lm.lazy(w.sum)])
def test_copies_and_lazy_constants_of_a_weight_follow_it(aside):
    def program(wrap):
        w = lm.Variable(X[0].copy())
        function = wrap(lambda: aside(w) + 1)
        for row in X:
            w.assign(row)
            yield function()

    agree(program, static=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: [a.assign(a + 1), b * 2],
        lambda a, b: [a.assign(0), b * 2],
        lambda a, b: [a.assign(a + 1), b.assign(a * 2)],
    ],
)
def test_a_write_is_not_missed_by_a_variable_on_the_same_memory(function):
    def program(wrap, columns):
        memory = X.copy()
        a, b = (lm.Variable(memory[:, column]) for column in columns)
        wrapped = wrap(lambda: [x for x in function(a, b) if x is not None])
        for _ in range(3):
            yield wrapped(), memory

    agree(partial(program, columns=(0, 1)), static=True)
    agree(partial(program, columns=(0, 0)))
    with pytest.raises(RecordingError, match="shares its memory"):
        agree(partial(program, columns=(0, 0)), static=True)


def test_a_variable_that_is_only_written_shares_memory_with_one_that_is_read():
    def program(wrap):
        memory = np.arange(300 * 300, dtype="float32").reshape(300, 300)
        a, b = lm.Variable(memory), lm.Variable(memory.T)
        function = wrap(lambda x: a.assign(x + b))
        for _ in range(3):
            function(np.ones_like(memory))
            yield memory

    agree(program, static=True)
