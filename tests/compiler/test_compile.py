"""`lm.compile` does what the plain function would do. Each test runs both, and compares."""

import copy
import gc
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from compiled import X, Y, agree, both_modes, net, plans_made, step_of, weight

import lamella as lm
from lamella import nn, ops
from lamella.core.errors import IndexingError, StateError

# Whole steps.


@both_modes
@pytest.mark.parametrize(
    "make",
    [
        lambda: lm.optim.SGD(lambda step: 0.1 / (1 + step), momentum=0.9),
        lambda: lm.optim.AdamW(0.01, clip_norm=0.5),
    ],
)
def test_a_training_step(make, static):
    def program(wrap):
        model, optimizer = net(), make()
        step = wrap(step_of(model, optimizer))
        for index in range(5):
            optimizer.lr_scale = 1 / (1 + index)
            yield step(X + index, Y)
        yield model.state(), model.gradients(), optimizer.state(model.variables())

    agree(program, static)


@both_modes
def test_a_step_is_one_plan_and_one_native_call(static):
    model = net().astype("float32")
    step = lm.compile(step_of(model, lm.optim.Adam()), static=static)
    for index in range(4):
        step(X + index, Y)
    (plan,) = step.planner.plans.values()
    assert not any(weight.grad.storage in plan.written for weight in model.parameters())
    assert len(plan.replay) == 1


@both_modes
def test_two_optimizers_and_a_running_average(static):
    def program(wrap):
        maker, critic = net(), nn.Sequential(nn.Input(2), nn.Dense(1)).astype("float64")
        average, rules = maker.clone(), [lm.optim.Adam(0.01), lm.optim.RMSprop(0.01)]

        def step(x, real):
            fake = maker(x, training=True)
            doubt = critic(fake.detach()).mean() - critic(real).mean()
            doubt.backward()
            rules[1].step(critic.parameters())
            for each in critic.parameters():
                each.assign(ops.clip(each, -0.3, 0.3))
            loss = -critic(fake).mean()
            loss.backward()
            rules[0].step(maker.parameters())
            rules[0].zero_grad(maker.parameters() + critic.parameters())
            for mean, each in zip(average.parameters(), maker.parameters(), strict=True):
                mean.assign(0.9 * mean + 0.1 * each)
            return {"losses": (doubt, loss), "total": [doubt + loss]}

        step = wrap(step)
        for index in range(4):
            yield step(X * index, real=Y)
        yield maker.state(), critic.state(), average.state(), average.predict(X)

    agree(program, static)


@both_modes
def test_gradients_add_up_across_calls_until_they_are_zeroed(static):
    def program(wrap):
        model, optimizer = net(), lm.optim.SGD(0.1)
        add = wrap(lambda x: ops.mse(model(x, training=True), Y).backward())
        apply = wrap(lambda: optimizer.step(model.parameters()))
        for index in range(9):
            if index != 3:
                add(X + index)
            yield model.gradients()
            if index % 3 != 1:
                apply()
                optimizer.zero_grad(model.parameters())
        yield model.state(), optimizer.steps

    agree(program, static)


@both_modes
def test_a_forward_pass_can_go_backward_outside(static):
    def program(wrap):
        model = net()
        forward = wrap(lambda x: model(x, training=True))
        for _ in range(3):
            first, second = forward(X), forward(2 * X)
            (first * second).sum().backward()
            yield model.gradients()

    agree(program, static)


@both_modes
def test_a_model_that_is_built_by_the_first_call(static):
    def program(wrap):
        model = nn.Sequential(nn.Dense(3), nn.Tanh(), nn.Dense(2)).astype("float64")
        step = wrap(step_of(model, lm.optim.Adam(0.1)))
        yield [step(X, Y) for _ in range(4)], model.state()

    agree(program, static)


@both_modes
def test_labels_masks_and_carried_state(static):
    def program(wrap):
        layers = nn.GRU(3, stateful=True), nn.LastStep(), nn.Dense(3)
        model = nn.Sequential(nn.Input((2, None)), *layers).astype("float64")
        optimizer, rng = lm.optim.SGD(0.1), np.random.default_rng(1)

        def step(x, mask, labels):
            loss = ops.cross_entropy(model(x, mask=mask, training=True), labels)
            loss.backward()
            optimizer.step(model.parameters())
            optimizer.zero_grad(model.parameters())
            return loss

        step = wrap(step)
        for index in range(5):
            if index == 3:
                model.reset_state()
            yield step(rng.normal(size=(4, 2, 5)), rng.random((4, 5)) < 0.7, rng.integers(0, 3, 4))

    agree(program, static)


# The ways of going stale.


def test_an_attribute_a_captured_number_and_an_argument_change():
    def program(wrap):
        w, settings, gain = weight(4), SimpleNamespace(shift=0.0, power=2), 1.0
        function = wrap(
            lambda x, axis: ((w * x * gain + settings.shift) ** settings.power).sum(axis)
        )
        for index in range(6):
            gain, settings.shift, settings.power = index / 2, -index, 2 + index % 3
            yield function(X, index % 2)

    agree(program)


def test_changing_numbers_share_one_plan():
    w = weight(4)
    function = lm.compile(lambda gain: (w * gain).sum().detach())
    assert [float(function(gain)) for gain in (1.0, 2.5, 3)] == [2, 5, 6]
    assert len(function.planner.plans) == 1


def test_numpy_noise_indices_and_branches():
    def program(wrap):
        w, rng = weight(6, 4), np.random.default_rng(2)

        def function():
            y = w[rng.permutation(6)[:3]] + rng.normal(size=4)
            return ops.tanh(y) if rng.random() < 0.5 else ops.exp(y)

        function = wrap(function)
        yield [function() for _ in range(8)]

    agree(program)


def test_an_array_is_changed_between_its_uses_and_before_backward():
    def program(wrap):
        w, buffer = weight(4), np.ones(4)
        shared = lm.Variable(buffer)

        def function():
            total = (w * shared).sum()
            buffer[...] *= 2
            total = total + (w * w * shared * buffer).sum()
            buffer[...] += 1
            total.backward()
            return total

        function = wrap(function)
        yield [function() for _ in range(3)], w.grad

    agree(program)


def test_numpy_sees_a_write_to_memory_that_it_shares():
    def program(wrap):
        memory, seen, optimizer = np.ones(4), [], lm.optim.SGD(0.1, momentum=0.5)
        w = lm.Variable(memory, requires_grad=True)

        def step():
            (w * w).sum().backward()
            optimizer.step([w])
            seen.append(memory.copy())
            w.assign(w + 1)
            seen.append(memory.copy())
            memory[0] = 5
            return w * 2

        step = wrap(step)
        yield [step() for _ in range(3)], seen

    agree(program)


@both_modes
@pytest.mark.parametrize(
    "read", [float, lambda x: x.item(), lambda x: x.numpy(), lambda x: float(f"{x:.15e}")]
)
def test_a_read_of_a_value_decides_what_follows(read, static):
    def program(wrap):
        model, optimizer = net(), lm.optim.SGD(0.1)

        def step(x):
            loss = ops.mse(model(x, training=True), Y)
            if read(loss) > 1.2:
                loss.backward()
                optimizer.step(model.parameters())
                optimizer.zero_grad(model.parameters())
            return read(loss), model.parameters()[0].numpy()

        step = wrap(step)
        yield [step(X * (1 + index % 2)) for index in range(8)]

    agree(program, static)


def test_layers_are_frozen_replaced_converted_and_loaded():
    def program(wrap):
        model, optimizer = net(), lm.optim.SGD(0.1)
        holder = SimpleNamespace(model=model)
        step = wrap(lambda: step_of(holder.model, optimizer)(X, Y))
        changes = [
            model.layers[0].freeze,
            lambda: setattr(model.layers[3], "p", 0.6),
            model.unfreeze,
            model.reinitialize,
            lambda: setattr(optimizer, "clip_norm", 0.01),
            lambda: model.parameters()[0].data.write().fill(0.3),
            lambda: setattr(holder, "model", net()),
            lambda: setattr(holder, "model", model),
        ]
        for change in changes:
            yield step(), step()
            change()
        yield step(), model.state()

    agree(program)


def test_no_grad_around_a_call():
    w = weight(4)
    for static in (False, True):
        function = lm.compile(lambda: w * 2, static=static)
        for _ in range(3):
            with lm.no_grad():
                assert not function().requires_grad
            assert function().requires_grad


def test_values_that_leave_by_other_ways_than_the_result():
    def program(wrap):
        w, kept = weight(4), SimpleNamespace(log=[], state=lm.Variable(np.zeros(4)))

        def function(x):
            kept.state = ops.tanh(kept.state + w * x).detach()
            kept.log.append(kept.state.sum())

        function = wrap(function)
        for row in X:
            function(row)
        yield kept.log, kept.state

    agree(program)


@both_modes
def test_a_value_from_before_a_write_stays_as_it_was(static):
    def program(wrap):
        a, b = lm.Variable(X[:4].copy()), lm.Variable(X[2:].copy())
        w, optimizer = weight(4, 4), lm.optim.SGD(0.5)

        def function():
            old = a + 0
            a.assign(b)
            b.assign(old)
            turned, row = w.T.detach(), w[1].detach()
            (w * a).sum().backward()
            optimizer.step([w])
            optimizer.zero_grad([w])
            with lm.no_grad():
                return turned, row, turned @ w, w.reshape(-1) * 1

        function = wrap(function)
        for _ in range(4):
            yield function(), a, b

    agree(program, static)


@both_modes
def test_weights_that_change_between_calls(static):
    def program(wrap):
        model = net()
        infer = wrap(lm.no_grad()(model))
        for _ in range(4):
            yield infer(X)
            lm.Trainer(model, "mse", lm.optim.SGD(0.1), plan=False).step(X, Y)

    agree(program, static)


def test_predict_and_a_trainer_within_a_compiled_function():
    def program(wrap):
        model = net()
        step, trainer = step_of(model, lm.optim.SGD(0.1)), lm.Trainer(model, "mse")
        inner = wrap(step)
        function = wrap(
            lambda: [model.predict(X), inner(X, Y), model.predict(X), trainer.step(X, Y)]
        )
        yield [function() for _ in range(3)]

    agree(program)


def test_another_thread_reads_a_value_that_is_not_computed_yet():
    w, seen = weight(4), []

    @lm.compile
    def function():
        y = w * 2
        thread = threading.Thread(target=lambda: seen.append((y + 1).numpy()))
        thread.start()
        thread.join()
        return y + 2

    np.testing.assert_array_equal([function().numpy(), *seen], [[0, 2, 4, 6], [-1, 1, 3, 5]])


@both_modes
def test_a_value_is_filled_before_it_has_been_computed(static):
    def program(wrap):
        w = weight(4)

        def function(x):
            y = (w * x).detach()
            before = y + 1
            y.data.fill(2)
            return y, before

        function = wrap(function)
        yield [function(row) for row in X]

    agree(program, static)


# The tape, and errors.


def test_ctrl_c_during_a_plan_comes_once_the_step_is_whole():
    w, optimizer, kept = weight(4), lm.optim.SGD(0.5), []

    @lm.compile
    def step():
        w.sum().backward()
        kept.append((2 * w).detach())
        optimizer.step([w])

    step.planner.observer = lambda *_: signal.raise_signal(signal.SIGINT)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            step()
    finally:
        assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler
    np.testing.assert_array_equal([*kept, w.numpy()], [[-2, 0, 2, 4], [-1.5, -0.5, 0.5, 1.5]])
    assert optimizer.steps == 1


class Centred(nn.Layer):
    def build(self, shape):
        self.mean = lm.Variable(shape=shape)

    def forward(self, x):
        self.mean = (0.9 * self.mean + 0.1 * x.mean(0)).detach()
        return x - self.mean


def test_a_trainer_puts_back_state_that_a_failed_step_had_replaced():
    model = nn.Sequential(nn.Input(1), nn.Embedding(5, 2), nn.Flatten(), Centred())
    trainer, ids = lm.Trainer(model, "mse"), np.ones((6, 1), int)
    trainer.step(ids, Y)
    before = model.state()
    with pytest.raises(IndexingError, match="7"):
        trainer.step(7 * ids, Y)
    np.testing.assert_equal(model.state(), before)
    assert np.isfinite(trainer.step(ids, Y))


def test_a_second_backward_pass_after_a_read_and_after_the_call():
    def program(wrap):
        model = net()

        def function():
            y = model(X, training=True)
            first, second = (y * y).sum(), ops.exp(y).sum()
            first.backward()
            float(first)
            second.backward()
            return second

        function = wrap(function)
        for _ in range(3):
            function().backward()
            yield model.gradients()

    agree(program)


def test_backward_refuses_a_weight_that_was_overwritten():
    w = weight(4)

    @lm.compile
    def function():
        loss = (w * w).sum()
        w.assign(w + 1)
        loss.backward()

    with pytest.raises(StateError, match="overwritten"):
        function()
    np.testing.assert_array_equal(w, [0, 1, 2, 3])
    model = net()
    loss = lm.compile(step_of(model, lm.optim.SGD(0.1)))(X, Y)
    with pytest.raises(StateError, match="overwritten"):
        loss.backward()


@both_modes
def test_a_bad_index_changes_no_weight_and_counts_no_step(static):
    model = nn.Sequential(nn.Input(3), nn.Embedding(5, 2), nn.Flatten(), nn.Dense(2))
    optimizer = lm.optim.Adam(0.1)
    step, ids = lm.compile(step_of(model, optimizer), static=static), np.ones((6, 3), int)
    for _ in range(3):
        step(ids, Y)
    before = model.state()
    with pytest.raises(IndexingError, match="7"):
        step(7 * ids, Y)
    np.testing.assert_equal((model.state(), optimizer.steps), (before, 3))
    assert np.isfinite(float(step(ids, Y)))


@both_modes
@pytest.mark.parametrize("plain", [lambda x: x**3, lambda x: np.linalg.inv(x[:4])])
def test_a_custom_op_is_one_line_of_a_plan(plain, static):
    op = lm.custom_op(plain, lambda delta, y, x: x * delta.sum())

    def program(wrap):
        w = weight(6, 4)

        def function(x):
            loss = ops.tanh(op(w * x)).sum()
            loss.backward()
            return loss

        function = wrap(function)
        yield [function(X + index) for index in range(4)], w.grad

    agree(program, static)
    w = lm.Variable(X.astype("float32"))
    text = lm.compile(lambda: op(w * 2) + 1, static=static).explain()
    assert [line for line in text.splitlines() if "numpy" in line and "custom op" in line]
    assert text.count("numpy") == 1


def test_a_custom_op_whose_shape_depends_on_the_data():
    positive = lm.custom_op(lambda x: x[x > 0], lambda *_: None)
    w = weight(4)
    function = lm.compile(lambda shift: positive(w + shift) * 2)
    assert [function(shift).shape for shift in (0, 2, -1, 0)] == [(2,), (4,), (1,), (2,)]


# Plans.


def test_graphs_of_changing_sizes_are_not_planned_at_every_step(monkeypatch):
    made = plans_made(monkeypatch)

    def program(wrap):
        w, optimizer, rng = weight(4, 4), lm.optim.SGD(0.01), np.random.default_rng(3)

        def step(x, senders, receivers):
            messages = ops.tanh((x @ w)[senders])
            loss = (ops.segment_sum(messages, receivers, len(x)) ** 2).mean()
            loss.backward()
            optimizer.step([w])
            optimizer.zero_grad([w])
            return loss

        step = wrap(step)
        for nodes in range(5, 45):
            yield step(rng.normal(size=(nodes, 4)), *rng.integers(0, nodes, (2, 3 * nodes)))

    agree(program)
    assert len(made) == 4


def test_a_shape_that_keeps_coming_gets_a_plan_however_many_came_before():
    w = weight(1)
    function = lm.compile(lambda x: w * x)
    for size in [*range(1, 20), 30, 30]:
        function(np.ones(size))
    assert len(function.planner.plans) == 5


def test_nor_are_those_of_a_custom_layer_in_predict_and_single_steps(monkeypatch):
    model = nn.Sequential(nn.Input(4), nn.Dense(4), Scaled())
    made, trainer = plans_made(monkeypatch), lm.Trainer(model, "mse")
    for rows in range(1, 12):
        x = np.ones((rows, 4))
        trainer.step(x, model.predict(x))
    assert len(made) == 4 + 4


def test_a_function_with_many_reads_is_planned_once(monkeypatch):
    made, w = plans_made(monkeypatch), weight(80)
    function = lm.compile(lambda: [float(w[:end].sum()) for end in range(80)])
    for _ in range(4):
        np.testing.assert_allclose(function()[1:], np.cumsum(w.numpy())[:-1], atol=1e-12)
        assert len(made) == 16


def test_a_step_with_custom_ops_rounds_alike_whatever_steps_came_before():
    squash = lm.custom_op(np.tanh, lambda delta, y, x: delta * (1 - y * y))

    class Squash(nn.Layer):
        def forward(self, x):
            return squash(1.1 * x + 0.1) * x

    def trained(new_trainers):
        lm.seed(0)
        layers = [kind() for _ in range(3) for kind in (nn.BatchNorm, nn.ReLU, Squash)]
        model = nn.Sequential(nn.Input(4), nn.Dense(16), *layers, nn.Dense(2))
        trainers = [lm.Trainer(model, "mse", lm.optim.SGD(0.1)) for _ in range(3)]
        for index in range(3):
            trainers[index * new_trainers].step(X, Y)
        return model.state()

    np.testing.assert_equal(trained(False), trained(True))


@both_modes
def test_explain_leaves_everything_as_it_was(static):
    def run(explaining):
        lm.seed(2)
        model, optimizer = net().astype("float32"), lm.optim.Adam(0.1)
        step, texts = lm.compile(step_of(model, optimizer), static=static), []
        for _ in range(2):
            texts += [step.explain(X, Y)] if explaining else []
            step(X, Y)
        return texts, (model.state(), optimizer.state(model.variables()))

    (texts, state), (_, expected) = run(True), run(False)
    np.testing.assert_equal(state, expected)
    assert all("AdamUpdate" in text and "dense_1" in text and "numpy" not in text for text in texts)
    assert "numpy" in lm.compile(lambda: ops.exp(lm.Variable(X))).explain()


class Scaled(nn.Layer):
    def build(self, shape):
        self.gain = lm.Variable(np.ones(shape, "float32"), requires_grad=True)

    @lm.compile
    def forward(self, x, training):
        return x * self.gain * (2 if training else 1)


def test_a_compiled_method_and_its_copies():
    layer = Scaled()
    np.testing.assert_array_equal(layer(X, training=True), 2 * X)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        other.gain.assign(3)
        np.testing.assert_array_equal([other(X), layer(X)], [3 * X, X])


@both_modes
def test_threads_share_a_compiled_function(static):
    model = net()
    infer = lm.compile(lm.no_grad()(model), static=static)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda gain: infer(X * gain).numpy(), range(40)))
    np.testing.assert_allclose(results, [model.predict(X * gain) for gain in range(40)])


@both_modes
def test_a_call_leaves_no_cycle_behind(static):
    step = lm.compile(step_of(net(), lm.optim.SGD(0.1)), static=static)
    gc.disable()
    try:
        gone = [weakref.ref(step(X, Y).data.storage) for _ in range(4)]
        assert [each() for each in gone] == [None] * 4
    finally:
        gc.enable()


def test_compile_refuses_what_is_no_function():
    with pytest.raises(lm.LamellaError, match="takes a function"):
        lm.compile(3)


def test_a_large_batch_is_copied_in_the_layout_of_its_plan_and_may_then_change():
    model = nn.Sequential(nn.Input((4, 64, 64)), nn.Conv(3, 3))
    x = np.random.default_rng(0).normal(size=(4, 4, 64, 64)).astype("float32")

    @lm.compile
    def function():
        first = model(x)
        x[...] += 1
        return first.detach(), model(x).detach()

    for _ in range(3):
        expected = model.predict(x), model.predict(x + 1)
        np.testing.assert_allclose([y.numpy() for y in function()], expected, atol=1e-5)
    assert list(function.planner.input_layouts.values()) == [(0, 2, 3, 1)]


def test_a_bad_index_in_an_unused_value_is_refused_with_a_plan_and_without():
    w = weight(4)

    @lm.compile
    def function(x, index):
        (x * w)[index]
        return w * 2

    for rows in range(1, 9):
        with pytest.raises(IndexingError, match="70"):
            function(np.ones((rows, 4)), np.array([70]))
    assert len(function.planner.plans) == 4
