"""What a layout makes of a model, which needs no second process."""

import numpy as np
import pytest
from support import assert_equal, normal

import lamella as lm
from lamella import models, nn
from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.variable import Variable
from lamella.compiler.planner import make_plan
from lamella.compiler.tracing import record
from lamella.core.array import Spec
from lamella.parallel import values
from lamella.parallel.distribute import distribute
from lamella.parallel.layout import Layout
from lamella.parallel.sharding import Shards

P = lm.Parallel


def training_plan(model, parallel, ranks, batch, rank=0):
    def step(arrays):
        y = model(Variable(arrays[0]), training=True)
        loss, parameters = (y * y).sum(), model.parameters()
        gradients = leaf_gradients([(loss, None)], parameters)
        lm.optim.SGD(0.1).apply_gradients((p, gradients[p.grad.storage]) for p in parameters)
        return [loss.data]

    shape, layout = (batch, *model.input_shapes[0]), Layout(parallel, model, ranks)
    whole = record(step, [Spec(shape, model.dtype)])
    own = distribute(whole, layout, rank, [range(2, len(shape))], [], Shards(layout.everyone, rank))
    return make_plan(own.program, lm.PlanOptions())


def steps_of(plan):
    return [(step.op.name, step.call.origin) for step in plan.lowered.steps]


def test_no_rank_holds_a_whole_sample():
    model = models.unet((1, 32, 16, 16), 2, width=4, depth=2)
    plan = training_plan(model, P(spatial=(4,)), 4, 1, rank=1)
    tensors = [tensor for step in plan.lowered.steps for tensor in step.outputs]
    assert max(t.spec.shape[2] for t in tensors if t.spec.shape[3:] == (16, 16)) == 8


def test_the_interior_is_computed_while_halos_travel():
    model = nn.Sequential(nn.Input((4, 16, 16)), nn.Conv(4, 3, padding=1))
    names = [name for name, _ in steps_of(training_plan(model, P(spatial=(2,)), 2, 1))]
    assert "FusedConv" in names[names.index("StartExchange") : names.index("FinishExchange")]


def test_mpi_gets_a_turn_before_each_kernel_while_a_sum_is_under_way(monkeypatch):
    monkeypatch.setattr(values, "BUCKET_BYTES", 1)
    model = nn.Sequential(nn.Input(8), *(nn.Dense(8, bias=False) for _ in range(4)))
    names = [name for name, _ in steps_of(training_plan(model, P(), 2, 4))]
    during = names[names.index("StartSum") : names.index("FinishSum")]
    kernels = [position for position, name in enumerate(during) if "Conv" in name]
    assert len(kernels) >= 5
    assert {during[position - 1] for position in kernels} == {"Poll"}


def test_gradients_are_summed_in_buckets_while_backward_runs(monkeypatch):
    monkeypatch.setattr(values, "BUCKET_BYTES", 2 * 4 * 8 * 8)
    model = nn.Sequential(nn.Input(8), *(nn.Dense(8, bias=False) for _ in range(6)))
    names = [name for name, _ in steps_of(training_plan(model, P(), 2, 4))]
    order = [name for name in names if name in ("ConvWeightGradient", "StartSum", "FinishSum")]
    assert order[:10] == ["ConvWeightGradient", "ConvWeightGradient", "StartSum"] * 3 + [
        "FinishSum"
    ]


def test_a_branch_waits_for_no_other():
    x = nn.Input((2, 8))
    arms = [nn.BatchNorm()(nn.Conv(2, 3, name=name)(nn.ReLU()(x))) for name in "ab"]
    model = nn.Model(x, nn.Add()(*arms))
    for rank, own in enumerate("ab"):
        steps = steps_of(training_plan(model, P(branches=["a", "b"]), 2, 4, rank))
        assert {origin.path for name, origin in steps if "Conv" in name} == {(own,)}
        first = next(n for n, (name, _) in enumerate(steps) if "Conv" in name)
        # All that it has waited for by then is its input.
        assert {origin.path[0] for name, origin in steps[:first] if "Finish" in name} <= {"a", "b"}


def test_the_summary_shows_where_space_is_gathered():
    model = nn.Sequential(
        nn.Input((1, 16, 16)), nn.Conv(2, 3, padding=1), nn.MaxPool(4), nn.MaxPool(2), nn.Dense(3)
    )
    lines = model.summary(2, parallel=P(spatial=(4,)), ranks=8).splitlines()
    assert [line.split()[0] for line in lines if "gathered here" in line] == ["max_pool_2"]
    assert any("2 by sample, 4 by space 1  (1, 2, 4, 16)" in line for line in lines)


def test_the_shards_of_a_layer_tile_it():
    model = nn.Sequential(nn.Input((2, 7, 5)), nn.Conv(3, 2, name="c"))
    seen = np.zeros((3, 3, 6, 4), int)
    for rank in range(12):
        shard = model.shards(P(spatial=(1, 3), filter=2), 3, ranks=12, rank=rank)["c"]
        seen[np.ix_(*shard.region)] += 1
    assert (seen == 1).all()


@pytest.mark.parametrize(
    ("parallel", "message"),
    [
        (P(spatial=(3,)), r"spatial=\(3,\)\) needs a multiple of 3 ranks, and has 4"),
        (P(sample=3), "needs 3 ranks, and has 4"),
        (P(spatial=(1, 1, 2)), "at most 2 spatial axes"),
        (P(layers={"cnov_1": P()}), "did you mean 'conv_1'"),
        (P(layers={"conv_1": P(filter=8)}), "layer 'conv_1'.*multiple of 8"),
        (P(branches=["conv_1", "conv_*"]), "in two branches"),
        (P(branches=["conv_1", "dense_1", "flatten_1"]), "3 branches need a multiple of 3"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(parallel, message):
    model = nn.Sequential(nn.Input((1, 8, 8)), nn.Conv(2, 3), nn.Dense(1))
    with pytest.raises(lm.LamellaError, match=message):
        model.summary(parallel=parallel, ranks=4)


def test_layers_are_named_by_strings():
    with pytest.raises(lm.LamellaError, match="a dict from names"):
        P(layers={1: P()})


def test_one_process_is_a_group_of_one(tmp_path):
    model, x = nn.Sequential(nn.Input((1, 8)), nn.Conv(2, 3)), normal(5, 1, 8)
    with pytest.raises(lm.LamellaError, match="multiple of 2 ranks, and has 1"):
        lm.Trainer(model, "mse", parallel=P(spatial=2))
    assert lm.Trainer(model, "mse", parallel=P(shard=True)).step(x, normal(5, 2, 6)) > 0
    model.predict(x, out=tmp_path / "y.npy", batch_size=2, parallel=P())
    assert_equal(np.load(tmp_path / "y.npy"), model.predict(x, batch_size=2))
    assert (lm.rank(), lm.ranks()) == (0, 1)


def test_the_fingerprint_of_large_samples_sees_every_slab(tmp_path):
    x = normal(2, 1, 50, 40, 40)
    np.save(tmp_path / "x.npy", x)
    before = lm.data.Dataset(x).fingerprint()
    assert lm.data.Dataset(np.load(tmp_path / "x.npy", "r")).fingerprint() == before
    x[-1, 0, -1, -1, -1] += 1
    assert lm.data.Dataset(x).fingerprint() != before
