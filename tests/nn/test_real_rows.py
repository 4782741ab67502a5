"""A plan that computes only the real steps gives what an eager step gives on all of them."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import models, nn
from lamella.nn import rows
from lamella.primitives.real_rows import RealPairs, RealSteps, SumRows

BATCH, LENGTH = 4, 8
X, Y = normal(BATCH, 4, LENGTH), normal(BATCH, 2)


@pytest.fixture(autouse=True)
def _even_for_small_layers(monkeypatch):
    monkeypatch.setattr(rows, "LEAST_COST", 1)
    monkeypatch.setattr(rows, "LEAST_WORK", 1)


def mask_with(*lengths):
    return np.random.default_rng(0).permuted(np.arange(LENGTH) < np.c_[list(lengths)], axis=1)


def sequential(*layers):
    return nn.Sequential(nn.Input((4, None), kind="sequence"), *layers)


def calls_of(trainer, kind):
    (plan,) = trainer.stepper.planner.plans.values()
    return [step for step in plan.lowered.steps if isinstance(step.op, kind)]


def branches():
    x = nn.Input((4, None), kind="sequence")
    h = nn.Add()(x, nn.Tanh()(nn.Dense(4)(x)))
    h = nn.Concat()(h, nn.Divide()(h, nn.Exp()(nn.Conv(4, 1)(h))))
    return nn.Model(x, nn.Dense(2)(nn.GlobalAvgPool()(h)))


def joined():
    x = nn.Input((4, None), kind="sequence")
    h = nn.Concat(2)(nn.Dense(4)(x), nn.Conv(4, 1, stride=2)(x))
    return nn.Model(x, nn.Dense(2)(nn.AttentionPool(2)(nn.Attention(2)(h))))


class InnerGradient(nn.Layer):
    """It needs the very Variable that it was given to be what its sublayer reads."""

    plannable = True

    def __init__(self):
        super().__init__()
        self.energy = nn.Dense(1)

    def output_shape(self, shape):
        return shape

    def forward(self, x, mask=None):
        if mask is None or not x.requires_grad:
            return self.energy(x) * x
        (force,) = lm.grad((mask.apply(self.energy(x)) ** 2).sum(), [x], create_graph=True)
        return force


NETS = {
    "stack": lambda: sequential(
        *(nn.Dense(5), nn.BatchNorm(), nn.PReLU(), nn.Conv(3, 1), nn.LayerNorm(), nn.Dropout()),
        *(nn.Sequential(nn.Input((3, None), kind="sequence"), nn.Dense(3), nn.Sigmoid()), nn.Log()),
        *(nn.Conv(3, 3, padding=1), nn.Dense(2), nn.GlobalSumPool()),
    ),
    "branches": branches,
    "joined": joined,
    "gradient": lambda: sequential(nn.Dense(2), InnerGradient(), nn.GlobalMaxPool()),
    "particle_net": lambda: models.particle_net(4, 2, widths=(3,), k=3),
    "few edges": lambda: sequential(nn.EdgeConv((3, 2), 20), nn.GlobalSumPool()),
    "particle_transformer": lambda: models.particle_transformer(
        4, 2, four_vectors=range(4), width=4, heads=2, depth=1, dropout=0.25
    ),
}


@pytest.mark.parametrize("name", NETS)
def test_it_trains_as_an_eager_step_does(name):
    start, mask = NETS[name](), mask_with(8, 0, 2, 5)
    for weight in start.parameters():  # A bias with no gradient would hold only rounding errors.
        weight.assign(weight.numpy() + 0.2 * normal(*weight.shape))
    x, results = np.where(mask[:, None], X, np.nan), {}
    for dtype, plan in (("float64", False), ("float64", True), ("float32", True)):
        model = start.clone().astype(dtype)
        lm.seed(1)
        options = plan and lm.PlanOptions(poison=True)
        trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.01), plan=options)
        losses = [trainer.step(x, Y, mask=mask) for _ in range(2)]
        results[dtype, plan] = {"losses": losses, "y": model.predict(x, mask=mask), **model.state()}
    assert len(calls_of(trainer, RealSteps)) == 1 + (name in ("few edges", "joined"))
    if name.startswith("particle"):
        assert all(step.kernel.routines for step in calls_of(trainer, object))  # None is NumPy's.
    assert bool(calls_of(trainer, RealPairs)) == (name == "particle_transformer")
    assert_all_close(results["float64", True], results["float64", False], FLOAT64_TOLERANCE)
    assert_all_close(results["float32", True], results["float64", False], 1e-4)


def test_a_stack_stays_on_its_rows():
    model = sequential(nn.Dense(5), nn.ReLU(), nn.BatchNorm(), nn.Conv(2, 1), nn.GlobalSumPool())
    trainer = lm.Trainer(model, "mse")
    trainer.step(X, Y, mask=mask_with(3, 0, 2, 4))
    moves = [step.outputs[0].spec.shape for step in calls_of(trainer, SumRows)]
    assert moves == [(12, 4), (BATCH, 2), (12, 2)]  # In, pooled, and the pool's gradient.


def test_each_batch_gets_the_plan_for_its_own_count():
    model = sequential(nn.Dense(3), nn.Tanh(), nn.Dense(2))
    masks = [mask_with(*[min(max(n - 8 * at, 0), 8) for at in range(4)]) for n in range(33)]
    for mask in masks:
        assert_close(model.predict(X, mask=mask), model(X, mask=mask))
    plans = list(model.predict_planner.plans.values())
    assert len(plans) == 11  # Two each time that the count doubles.
    # Earlier batches have no say, so a resumed run rounds as the first one did.
    assert_equal(model.predict(X, mask=masks[5]), model.clone().predict(X, mask=masks[5]))
    model.predict(X[:2], mask=masks[9][:2])
    assert set(plans) < set(model.predict_planner.plans.values())


@pytest.mark.parametrize(
    ("parts", "batch", "factor", "sizes"),
    [(4, 16, 1.25, 30), (8, 16, 1.25, 30), (32, 64, 1.25, 49), (16, 15, 1.5, 16)],
)
def test_there_are_rows_enough_and_few_to_spare(parts, batch, factor, sizes):
    counts = np.arange(5001)
    made = np.array([rows.rows_in(rows.share_of(int(n), 5000, parts, batch), 5000) for n in counts])
    assert (counts <= made).all()
    assert (made <= np.minimum(factor * counts + 21, 5000)).all()
    assert len(set(made)) <= sizes


def test_a_large_batch_has_finer_sizes():
    model, x = sequential(nn.Dense(3)), normal(64, 4, 2)
    for count, rows_made in ((65, [68]), (120, [120]), (121, [])):
        mask = (np.arange(128) < count).reshape(64, 2)
        assert_close(model.predict(x, mask=mask), model(x, mask=mask))
        steps = [*model.predict_planner.plans.values()][-1].lowered.steps
        assert [step.op.count for step in steps if isinstance(step.op, RealSteps)] == rows_made


def test_many_collections_do_not_multiply_the_plans():
    sets = [nn.Input((4, None), kind="sequence", name=name) for name in "abcd"]
    model = nn.Model(sets, nn.Concat()([nn.GlobalSumPool()(nn.Dense(2)(x)) for x in sets]))
    x, masks = dict.fromkeys("abcd", X), (mask_with(1, 2, 0, 1), mask_with(5, 2, 4, 3))
    for chosen in itertools.product(masks, repeat=4):
        mask = dict(zip("abcd", chosen, strict=True))
        assert_close(model.predict(x, mask=mask), model(x, mask=mask))
    assert len(model.predict_planner.plans) == 4


def test_plans_share_their_packed_weights_and_see_them_change():
    model = sequential(nn.Dense(512), nn.Dense(512), nn.GlobalSumPool())
    masks = [mask_with(count, count, count, count) for count in (6, 4, 3)]
    model.predict(X, mask=masks[0])
    (first,) = model.predict_planner.plans.values()
    tracemalloc.start()
    for mask in masks[1:]:
        model.predict(X, mask=mask)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 2**20 <= first.constant_bytes
    for weight in model.parameters():
        weight.assign(-weight.numpy())
        for mask in masks:
            assert_close(model.predict(X, mask=mask), model(X, mask=mask))
        masks.reverse()


@pytest.mark.parametrize("make", [nn.Tanh, partial(nn.Conv, 3, 1), partial(nn.Attention, 1)])
def test_a_watched_layer_sees_the_sequence(make):
    start, seen = sequential(nn.Dense(3), make(), nn.Dense(2), nn.GlobalSumPool()), []
    for plan in (False, True):
        model = start.clone()
        watch = model.layers[1].watch(keep=True)
        lm.Trainer(model, "mse", plan=plan).step(X, Y, mask=mask_with(3, 0, 2, 4))
        real = (np.arange(LENGTH) < np.c_[[3, 0, 2, 4]])[:, None]
        found = (watch.activations, watch.output_gradient, *watch.error_signals)
        seen.append({str(slot): values * real for slot, values in enumerate(found)})
    assert_all_close(*seen, 1e-5)


def test_a_layer_that_cuts_the_tape_is_not_passed_by():
    class Cut(nn.Layer):
        plannable = stepwise = True

        def forward(self, x):
            return lm.Variable(x, requires_grad=True)

    model = sequential(first := nn.Dense(3), Cut(), nn.Dense(2), nn.GlobalSumPool())
    before = first.weight.numpy()
    lm.Trainer(model, "mse").step(X, Y, mask=mask_with(3, 0, 2, 4))
    assert_equal(first.weight.numpy(), before)


def test_a_mask_that_a_layer_makes_is_counted_in_every_call():
    class Positive(nn.Layer):
        plannable = True

        def __init__(self):
            super().__init__()
            self.net = sequential(nn.Dense(2), nn.GlobalSumPool())

        def forward(self, x):
            return self.net(x, mask=nn.Mask(x[:, 0] > 0).pack(x)[1])

    model = sequential(Positive())
    for x in (X - 1, X - 1, X + 1):
        assert_close(model.predict(x), model(x))
    assert len(model.predict_planner.plans) == 2


class Unplanned(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(3), nn.Attention(1)

    def forward(self, x):
        return self.second(lm.ops.tanh(self.first(x)))


@pytest.mark.parametrize("how", ["Trainer", "compile"])
def test_code_that_is_traced_at_every_step_skips_the_padding_too(how):
    model = sequential(Unplanned(), nn.Dense(2), nn.GlobalSumPool()).astype("float64")
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0))
    compiled = lm.compile(lambda mask: lm.ops.mse(model(X, mask=mask), Y))
    for count in range(1, 7):
        mask = mask_with(count, 0, count, 1)
        loss = trainer.step(X, Y, mask=mask) if how == "Trainer" else compiled(mask)
        assert_close(loss, lm.ops.mse(model(X, mask=mask), Y), FLOAT64_TOLERANCE)
    plans = (trainer.stepper if how == "Trainer" else compiled).planner.plans.values()
    ops = {step.op for plan in plans for step in plan.lowered.steps}
    assert {op.count for op in ops if isinstance(op, RealSteps)} == {3, 6, 8, 12, 16}


def test_small_layers_get_one_plan(monkeypatch):
    monkeypatch.undo()
    trainer = lm.Trainer(sequential(nn.Dense(2), nn.GlobalSumPool()), "mse")
    for mask in (mask_with(1, 1, 1, 1), mask_with(7, 7, 7, 7)):
        trainer.step(X, Y, mask=mask)
    assert not calls_of(trainer, RealSteps)
