"""Planned steps give what eager ones do, whichever passes are on."""

import dataclasses

import nets
import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.compiler import lowering
from lamella.core.backend import Request, numpy_kernel
from lamella.core.execute import call
from lamella.core.op import Op
from lamella.primitives.fused import Fused, GatedConv, GatedSums, SummedGradient

POISONED = lm.PlanOptions(poison=True)
PASSES = ("fuse", "early_updates", "in_place", "reuse_memory")


def train(make, dtype, plan, sizes=(6, 6, 4, 6)):
    model, loss = make()
    trainer = lm.Trainer(model.astype(dtype), loss, lm.optim.SGD(0.02, momentum=0.9), plan=plan)
    losses = []
    for x, y, weights in nets.batches(model, loss, sizes):
        losses += [trainer.step(x, y, weights=weights), trainer.evaluate(x, y)["loss"]]
    assert_close(model.predict(x, raw=True), model(x), 1e-10 if dtype == np.float64 else 1e-5)
    state = np.concatenate([values.ravel() for values in model.state().values()])
    return {"losses": losses, "state": state}


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_agree_with_eager_runs_in_float64(seed):
    expected = train(lambda: nets.random_net(seed), np.float64, plan=False)
    actual = train(lambda: nets.random_net(seed), np.float64, POISONED)
    assert_all_close(actual, expected, FLOAT64_TOLERANCE)


@pytest.mark.parametrize("switched_off", PASSES)
@pytest.mark.parametrize("name", nets.NETS)
def test_each_pass_can_be_switched_off(name, switched_off):
    def make():
        return nets.build(name, np.float64)

    options = dataclasses.replace(POISONED, **{switched_off: False})
    expected = train(make, np.float64, plan=False)
    assert_all_close(train(make, np.float64, options), expected, FLOAT64_TOLERANCE)


@pytest.mark.parametrize("seed", range(20))
def test_memory_passes_change_no_bit_in_float32(seed, isa):
    spacious = lm.PlanOptions(early_updates=False, in_place=False, reuse_memory=False)
    expected = train(lambda: nets.random_net(seed), np.float32, spacious)
    for name, values in train(lambda: nets.random_net(seed), np.float32, POISONED).items():
        assert_equal(values, expected[name])


@pytest.mark.parametrize("seed", range(40))
def test_fused_kernels_agree_with_their_definitions_op_by_op(seed, isa, monkeypatch):
    """Each native kernel of a plan is run beside its NumPy meaning, on the same inputs."""
    select, checked = lowering.select_kernel, []

    def checking(request):
        kernel = select(request)
        if not isinstance(request.op, Fused):
            return kernel
        assert kernel.name != "numpy"
        # The meaning needs weights that are not packed, so those come in as they are.
        packings = [form if isinstance(form, Op) else None for form in kernel.forms]

        def bind(inputs, outputs, scratch):
            def run():
                # Behind a norm the true sums are zero, and have no relative error. So move them.
                if isinstance(request.op, GatedSums | GatedConv):
                    np.abs(inputs[0], out=inputs[0])
                if isinstance(request.op, SummedGradient) and inputs[5] is not None:
                    inputs[5][...] += 1
                expected = meaning(request, inputs)
                packed = [
                    x if op is None else call(op, lm.Variable(x).data).read()
                    for x, op in zip(inputs, packings, strict=True)
                ]
                for launch in kernel.bind(packed, outputs, scratch):
                    launch()
                for actual, wanted in zip(outputs, expected, strict=True):
                    assert_close(actual, wanted, what=request.op.name)
                checked.append(request.op)

            return [run]

        forms = tuple(None if op else form for form, op in zip(kernel.forms, packings, strict=True))
        return dataclasses.replace(kernel, forms=forms, bind=bind, routines=())

    monkeypatch.setattr(lowering, "select_kernel", checking)
    train(lambda: nets.random_net(seed), np.float32, POISONED, sizes=(6,))
    assert checked


def meaning(request: Request, inputs):
    outputs = [np.empty(*spec) for spec in request.outputs]
    for launch in numpy_kernel(request).bind(inputs, outputs, None):
        launch()
    return outputs


def test_a_frozen_norm_in_training_is_folded_and_still_passes_gradients():
    def make():
        lm.seed(0)
        block = nn.Sequential(nn.ConvTranspose(6, 2, groups=2), nn.BatchNorm(), nn.ReLU())
        model = nn.Sequential(nn.Input((4, 7)), block, nn.Conv(5, 3), nn.Dense(2))
        block[1].running_mean.assign(normal(6))
        block[1].running_variance.assign(normal(6) ** 2 + 0.5)
        block.freeze()
        return model, "mse"

    expected = train(make, np.float64, plan=False)
    assert_all_close(train(make, np.float64, POISONED), expected, FLOAT64_TOLERANCE)


@pytest.mark.parametrize("seed", range(24))
def test_a_depthwise_and_a_pointwise_layer_predict_as_one(seed, isa):
    rng = np.random.default_rng(seed)
    rank, (channels, outputs) = 1 + seed % 3, rng.choice((2, 16, 21, 64, 100), 2).tolist()
    first = nn.Input((channels, *rng.integers(5, (900, 40, 12)[rank - 1], rank).tolist()))
    options = {name: int(rng.choice((1, 1, 2, 3))) for name in ("stride", "dilation")}
    kernel = rng.integers(1, 6, rank).tolist()
    x = nn.Conv(channels, kernel, padding="same", groups=channels, bias=seed % 2 == 0, **options)(
        first
    )
    x = nn.Conv(outputs, 1, bias=seed % 3 > 0)(nn.ReLU()(x) if seed % 4 else x)
    if seed % 5 < 2:
        x = nn.Add()(x, nn.Conv(outputs, 1, stride=options["stride"])(first))
    model = nn.Model(first, nn.ReLU()(x) if seed % 7 else x)
    model.load_state({name: normal(*values.shape) for name, values in model.state().items()})
    batch = normal(3, *first.shape)
    found = model.predict(batch)
    (plan,) = model.predict_planner.plans.values()
    assert "depthwise and pointwise" in [step.kernel.name for step in plan.lowered.steps]
    assert_close(found, model.astype("float64")(batch))
    assert_close(model.predict(batch), model(batch), FLOAT64_TOLERANCE)
