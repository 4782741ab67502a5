"""What plans consist of, when they are made again, and what they tell about themselves."""

import copy
import gc
import itertools
import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from nets import random_net
from support import (
    assert_all_close,
    assert_close,
    assert_equal,
    is_one_native_call,
    normal,
)

import lamella as lm
from lamella import nn
from lamella.cli import main
from lamella.compiler import planner
from lamella.compiler.explain import explain
from lamella.compiler.plan import Plan

X, Y = normal(8, 3, 16, 16), np.arange(8) % 4


def block(channels=16):
    return [nn.Conv(channels, 3, padding=1, bias=False), nn.BatchNorm(), nn.ReLU()]


def small_net(*middle):
    return nn.Sequential(nn.Input((3, 16, 16)), *block(), *middle, nn.MaxPool(2), nn.Dense(4))


def stepped(model, **options):
    trainer = lm.Trainer(model, "cross_entropy", lm.optim.SGD(0.01, momentum=0.9), **options)
    trainer.step(X, Y)
    return trainer


def plans(owner):
    cache = owner.stepper.planner if isinstance(owner, lm.Trainer) else owner.predict_planner
    return list(cache.plans.values())


def steps_of(owner):
    return [tuple(name for name, _ in step.parts) for step in explain(plans(owner)[-1])]


def test_a_block_takes_two_passes_forward_and_a_training_step_is_one_native_call():
    trainer = stepped(small_net())
    steps = steps_of(trainer)
    assert ("Conv", "Moments") in steps
    assert ("Normalize", "ReLU", "MaxPool") in steps
    assert ("MaxPoolGradient", "NormalizeGradient") in steps
    assert ("LossSum", "LossGradient") in steps
    assert is_one_native_call(plans(trainer)[0])


def test_a_norms_sums_join_an_input_gradient_that_a_skip_connection_shares(isa):
    def stack():
        lm.seed(0)
        first = nn.Input((3, 16, 16))
        x = nn.Conv(12, 1)(first)
        for _ in range(3):
            x = nn.Add()(nn.Sequential(*block(12))(x), x)
        return nn.Model(first, nn.Dense(4)(x))

    trainer = stepped(stack())
    assert steps_of(trainer).count(("ConvTranspose", "Add", "NormalizeSums", "ReLUGradient")) == 2
    exact = stepped(stack().astype(np.float64), plan=False)
    assert_all_close(trainer.model.state(), exact.model.state())


def test_one_layout_is_kept_up_to_the_flatten():
    steps = explain(plans(stepped(small_net(*block(), nn.Dropout(0.1), *block(5))))[0])
    relayouts = [step.origin for step in steps if step.parts[0][0] == "Relayout"]
    assert [(*origin.path, origin.phase) for origin in relayouts] == [
        ("conv_1", "forward"),  # The input, which comes channels first.
        ("dense_1", "forward"),
        ("batch_norm_3", "backward"),
    ]


def test_inference_folds_the_norm_and_follows_later_changes():
    model = small_net()
    trainer = stepped(model)
    for change in (
        lambda: trainer.step(X, Y),
        lambda: model["batch_norm_1"].running_mean.assign(1),
        lambda: model["conv_1"].weight.data.fill(0.1),
        lambda: np.from_dlpack(model["dense_1"].weight).fill(0.5),
        lambda: np.from_dlpack(model["dense_1"].weight).fill(-0.5),
    ):
        before = model.predict(X, raw=True)
        change()
        assert_close(model.predict(X, raw=True), model(X))
        assert not np.allclose(before, model(X))
    assert ("Conv", "Normalize", "ReLU") in steps_of(model)
    assert len(plans(model)) == 1


def test_gradients_that_nobody_needs_are_skipped():
    model = small_net(*block())
    assert Counter(itertools.chain(*steps_of(stepped(model))))["ConvTranspose"] == 2
    for layer in model.layers[:-1]:
        layer.freeze()
    used = Counter(itertools.chain(*steps_of(stepped(model))))
    assert (used["ConvTranspose"], used["ConvWeightGradient"], used["SGDUpdate"]) == (0, 1, 2)


@pytest.mark.parametrize("seed", range(10))
def test_memory_that_is_alive_at_the_same_time_never_overlaps(seed):
    model, loss = random_net(seed)
    trainer = lm.Trainer(model, loss)
    trainer.step(normal(4, *model.input_shapes[0]), np.zeros(4))
    placement = plans(trainer)[0].placement
    leases = set(placement.leases.values())
    for a, b in itertools.combinations(leases, 2):
        apart = a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset
        assert apart or a.last < b.first or b.last < a.first
    assert placement.nbytes < sum(lease.nbytes for lease in leases)


def test_a_steady_step_allocates_no_array():
    trainer = stepped(small_net(*block()))
    tracemalloc.start()
    try:
        trainer.step(X, Y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_the_rate_and_the_dropout_probability_change_without_a_new_plan():
    def run(plan):
        lm.seed(0)
        model = small_net(nn.Dropout(0.1)).astype("float64")
        trainer = stepped(model, plan=plan)
        for rate, p in ((0.002, 0.6), (0.0, 0.0), (0.03, 0.2)):
            trainer.optimizer.lr, model["dropout_1"].p = rate, p
            trainer.step(X, Y)
        return trainer, model.state()

    trainer, state = run(plan=True)
    assert len(plans(trainer)) == 1
    assert_all_close(state, run(plan=False)[1], 1e-10)


def test_changing_lengths_stay_in_a_bounded_cache():
    model = nn.Sequential(nn.Input((3, None)), *block(), nn.GlobalAvgPool(), nn.Dense(2))
    for length in [*range(5, 10 + 2 * planner.CAPACITY), 5, 400, 6]:
        x = normal(2, 3, length)
        assert_close(model.predict(x), model(x))
    assert len(plans(model)) == planner.CAPACITY


def test_dropping_a_trainer_frees_its_arena_without_the_cycle_collector():
    model = small_net()
    gc.disable()
    tracemalloc.start()
    try:
        trainer = stepped(model)
        arena, held = plans(trainer)[0].placement.nbytes, tracemalloc.get_traced_memory()[0]
        del trainer
        assert held - tracemalloc.get_traced_memory()[0] > arena
    finally:
        tracemalloc.stop()
        gc.enable()


def test_recomputing_saves_memory_and_changes_no_bit(restored_threads):
    # The arena also holds scratch that grows with the threads, which recomputing cannot save.
    lm.set_threads(1)

    def run(recompute):
        lm.seed(0)
        blocks = [nn.Sequential(*block(), nn.Dropout(0.1), *block(), *block()) for _ in range(6)]
        for each in blocks:
            each.recompute = recompute
        model = nn.Sequential(nn.Input((3, 64, 64)), *blocks, nn.GlobalAvgPool(), nn.Dense(4))
        trainer = lm.Trainer(model, "cross_entropy")
        for _ in range(2):
            trainer.step(normal(8, 3, 64, 64), Y)
        return plans(trainer)[0].placement.nbytes, model.state()

    (plain, expected), (lean, state) = run(False), run(True)
    assert lean < 0.45 * plain
    for name in expected:
        assert_equal(state[name], expected[name])


def test_the_summary_tells_the_memory_that_training_then_takes():
    model = nn.Sequential(nn.Input((3, 64, 64)), *block(), *block(), nn.MaxPool(4), nn.Dense(40))
    before, x, y = model.state(), normal(24, 3, 64, 64), np.zeros(24)
    told = [float(n) * 1e6 for n in re.findall(r"([\d.]+) MB", model.summary(batch_size=24))]
    assert_all_close(model.state(), before, 0)
    weights = sum(values.nbytes for values in before.values())
    for expected, run in zip(
        told,
        (lambda: lm.Trainer(model, "cross_entropy").step(x, y), lambda: model.predict(x)),
        strict=True,
    ):
        tracemalloc.start()
        try:
            run()
            assert weights + tracemalloc.get_traced_memory()[1] == pytest.approx(expected, rel=0.05)
        finally:
            tracemalloc.stop()


def test_the_summary_says_when_it_cannot_tell():
    assert "free length" in nn.Sequential(nn.Input((3, None)), nn.ReLU()).summary()


def test_a_profile_covers_each_layer_and_trains_nothing():
    def next_loss(profiled):
        lm.seed(0)
        trainer = stepped(small_net(nn.Dropout(0.3), *block()))
        found = trainer.profile(X, Y, seconds=0) if profiled else None
        return found, [trainer.step(X, Y) for _ in range(2)]

    found, losses = next_loss(profiled=True)
    assert losses == next_loss(profiled=False)[1]
    layers = {layer.name: layer for layer in found.layers}
    assert all(seconds > 0 for seconds in layers["conv_2"].seconds.values())
    assert layers["conv_2"].flops == 3 * 2 * 8 * 16 * 16 * 16 * 16 * 9
    assert len(layers["conv_2"].algorithms) == 3
    assert "batch_norm_2" in layers["max_pool_1"].fused_into
    assert "backward" in layers["dropout_1"].in_place


def test_the_profile_command(tmp_path, capsys):
    lm.save(small_net(), tmp_path / "net.lamella")
    with pytest.raises(SystemExit, match="0"):
        main(["profile", str(tmp_path / "net.lamella"), "--seconds", "0", "--batch-size", "4"])
    printed = capsys.readouterr().out
    assert re.search(r"relu_1 +fused into batch_norm_1", printed)
    assert "a step of 4 samples" in printed


def test_an_eager_step_cannot_be_profiled():
    with pytest.raises(lm.LamellaError, match="runs eagerly"):
        stepped(small_net(), plan=False).profile(X, Y)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model["dense_1"].bias.assign(3),
        lambda model: model["dense_1"].weight.data.write().fill(0.1),
        lambda model: np.from_dlpack(model["conv_1"].weight).fill(0.1),
        lambda model: setattr(model["batch_norm_1"], "eps", 5.0),
        lambda model: setattr(model, "output_activation", "sigmoid"),
        lambda model: model.astype("float64"),
        lambda model: model.reinitialize(),
        lambda model: model["dense_1"].bias.data.fill(2),
        lambda model: setattr(model["dense_1"], "bias", lm.Variable(normal(4), True)),
        lambda model: (model.predict(np.concatenate([X] * 9)), stepped(model)),
    ],
)
def test_a_repeated_prediction_sees_every_change(change):
    model = small_net()
    first = model.predict(X)
    assert repeats(model)
    assert_equal(model.predict(X), first)
    change(model)
    found = model.predict(X)
    assert not np.array_equal(found, first)
    assert_equal(found, model.predict(X.tolist()))


def repeats(model):
    return model.predict_planner.repeat((X.shape, X.dtype, False, None, None), X) is not None


def test_other_models_leave_a_prediction_and_a_step_their_shortcuts():
    model, trainer = small_net(), stepped(small_net())
    model.predict(X)
    stepped(model.clone()).model.predict(X)
    nn.Dense(3)(lm.Variable(normal(2, 5))).close()
    trainer.model.predict(X)
    trainer.step(X, Y)
    assert repeats(model)
    assert plans(trainer)[0].token.valid
    assert not repeats(trainer.model)


def test_a_new_thread_count_ends_a_shortcut(restored_threads):
    model = small_net()
    model.predict(X)
    lm.set_threads(lm.get_threads() + 1)
    assert not repeats(model)


def test_a_shared_weight_that_another_model_converts_ends_a_shortcut():
    model, other = small_net(), small_net()
    other.share_weights(model)
    model.predict(X)
    other.astype("float64")
    assert not repeats(model)


def test_a_weight_forgets_the_plans_that_have_gone():
    model = small_net()
    notifier, part = model["dense_1"].weight.data.storage.notifier, model.cut("dense_1")
    part.predict(X)
    assert notifier
    del part
    gc.collect()
    assert not notifier


def test_what_is_cached_during_a_step_is_dropped_after_it():
    model = small_net()
    trainer = stepped(model)
    plan = plans(trainer)[0]
    plan.replay.insert(0, lambda: (model.predict(X), model(X)))  # As another thread might.
    trainer.step(X, Y)
    fresh = copy.deepcopy(model)
    assert_equal(model.predict(X), fresh.predict(X))
    assert_equal(model(X), fresh(X))


def test_an_interrupt_while_a_plan_is_bound_does_no_harm(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    model = small_net()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Plan, "bound", interrupted)
        model.predict(X)
    assert_close(model.predict(X), model(X))


def test_weights_that_wrap_the_same_memory_are_updated_after_backward():
    def trained(plan):
        lm.seed(0)
        model = nn.Sequential(nn.Input(6), nn.Dense(6), nn.Dense(6), nn.Dense(6)).astype("float64")
        tied = normal(6, 6, dtype=np.float64) / 3
        model[1].weight, model[2].weight = (lm.Variable(w, True) for w in (tied, tied.T))
        lm.Trainer(model, "mse", lm.optim.SGD(0.1), plan=plan).step(normal(4, 6), normal(4, 6))
        return model.state()

    assert_all_close(trained(plan=True), trained(plan=False), 1e-10)


def test_a_plan_follows_a_layers_private_variable():
    class Shift(nn.Layer):
        plannable = True

        def build(self, shape):
            self._offset = lm.Variable(np.ones(shape, np.float32))

        def forward(self, x):
            return x + self._offset

    model, x = nn.Sequential(nn.Input(3), Shift()), normal(2, 3)
    assert_equal(model.predict(x), x + 1)
    model[0]._offset.resize((1,), force=True)
    assert_equal(model.predict(x), x)


def test_input_that_overflows_float32_is_infinite_without_a_warning():
    assert_equal(nn.Sequential(nn.Input(1), nn.ReLU()).predict(np.array([[1e300]])), [[np.inf]])
