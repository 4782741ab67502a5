"""What a planned step asks of the GPU, as the stand-in counts it."""

from pathlib import Path

import nets
import numpy as np
import pytest
from cuda_double import device
from support import assert_all_close, assert_close, normal

import lamella as lm
from lamella import nn
from lamella.backends import cuda
from lamella.compiler.explain import explain
from lamella.train.step.batch import Batch, with_prefetch
from lamella.train.step.forward_backward import StepRequest


def warmed(model, loss, x, y, **options):
    trainer = lm.Trainer(model, loss, lm.optim.SGD(0.01, momentum=0.9), **options)
    trainer.step(x, y), trainer.step(x, y)
    device.current.counts.clear()
    return trainer


def latest_plan(trainer):
    return list(trainer.stepper.planner.plans.values())[-1]


@pytest.mark.parametrize("name", nets.NETS)
def test_a_step_is_one_graph_and_moves_only_the_batch_and_a_few_numbers(name, double):
    model, loss = nets.build(name, np.float32)
    x, y, _ = next(nets.batches(model, loss))
    trainer = warmed(model, loss, x, y, device="cuda")
    trainer.step(x, y)
    # The two copies are from where the batch lands into the arena.
    # The rate and the limit go up, and the loss and the verdict come down.
    assert double.counts == {"graph": 1, "pinned": 2, "cupy": 2, "upload": 2, "download": 2}


def test_the_benchmark_networks_need_neither_the_host_nor_a_plain_kernel(double, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.frameworks import Task
    from benchmarks.frameworks.lamella import training
    from benchmarks.workloads import WORKLOADS

    for name in WORKLOADS:
        trainer, x, y = training(Task(name, True, 2, 1, device="cuda"))
        stepper = trainer.stepper
        request = StepRequest(stepper.checked(x, y, None), train=True)
        plan = stepper.planner.prepare(*stepper.planner_arguments(request))
        assert {step.algorithm for step in explain(plan)} <= {"cuda", "cupy", "cudnn", "cublas"}
        assert set(plan.placement.sizes) == {"cuda"}


def test_norm_residual_and_relu_are_one_kernel(double):
    model, loss = nets.build("residual", np.float32)
    x, y, _ = next(nets.batches(model, loss))
    steps = explain(latest_plan(warmed(model, loss, x, y, device="cuda")))
    assert ["Normalize", "Add", "ReLU"] in [[name for name, _ in step.parts] for step in steps]


def test_host_steps_split_the_graph_and_show_in_the_profile(double):
    names = ("before", "between", "after")
    model = nn.Sequential(nn.Input(4), *(nn.Dense(4, name=name) for name in names)).to("cuda")
    model["between"].to("cpu")
    x = normal(3, 4)
    for _ in range(2):
        model.predict(x)
    double.counts.clear()
    model.predict(x)
    assert (double.counts["graph"], double.counts["upload"], double.counts["download"]) == (2, 1, 2)
    rows = {
        row.name: row.algorithms for row in lm.Trainer(model, "mse").profile(x, x, seconds=0).layers
    }
    assert {"download", "Conv on the host"} <= set(rows["between"])
    assert set(rows["before"]) <= {"cublas", "upload"}


def test_large_ends_on_the_host_go_by_pointer_around_steps_on_the_gpu(double):
    names = ("before", "between", "after")
    model = nn.Sequential(nn.Input(256), *(nn.Dense(256, name=name) for name in names))
    batches = [normal(300, 256, seed=seed) for seed in range(3)]
    expected = [model.predict(x, batch_size=300) for x in batches]
    model["between"].to("cuda")
    assert_close(np.array([model.predict(x, batch_size=300) for x in batches]), np.array(expected))
    plan = list(model.predict_planner.plans.values())[-1]
    assert plan.lowered.uses_gpu
    assert {"input", "result"} <= {block.kind for block in plan.executable.blocks}


def test_an_op_without_a_kernel_shows_in_the_profile(double):
    model = nn.Sequential(nn.Input((1, 3, 3, 3, 3)), nn.Conv(2, 2), nn.Dense(1))
    trainer = lm.Trainer(model, "mse", device="cuda")
    assert "Conv on the host" in str(
        trainer.profile(normal(2, 1, 3, 3, 3, 3), normal(2, 1), seconds=0)
    )


def test_fit_uploads_the_next_batch_before_it_waits_for_this_one(double):
    x, y, states = normal(24, 13), normal(24, 3), []
    for place in ("cpu", "cuda"):
        model, loss = nets.build("mlp", np.float64)
        lm.Trainer(model, loss, device=place).fit(x, y, batch_size=4, metrics=[])
        states.append(model.state())
    assert_all_close(*states, 1e-10)
    after_graphs = [double.log[n + 1] for n, kind in enumerate(double.log) if kind == "graph"]
    assert after_graphs == ["pinned"] * 4 + ["download"]
    assert double.counts["pinned"] == 2 * 6


def test_prefetch_keeps_an_error_for_its_own_turn():
    def batches():
        yield Batch([np.zeros(1)], [], None)
        raise lm.LamellaError("damaged")

    prefetched = with_prefetch(batches())
    assert len(next(prefetched)) == 1
    with pytest.raises(lm.LamellaError, match="damaged"):
        next(prefetched)


def test_new_weights_reach_a_captured_graph_without_another_capture(double):
    model, _ = nets.build("residual", np.float32)
    x = normal(2, 3, 9, 10)
    for gain in (1, 1, 1, 0.5):
        model.load_state({name: values * gain for name, values in model.state().items()})
        assert_close(model.predict(x, device="cuda"), model.predict(x))
    assert double.counts["capture"] == 1
    assert model.device == "cpu"


def test_a_grown_arena_leaves_no_graph_on_freed_memory(double):
    model, _ = nets.build("lenet", np.float32)
    twin = model.clone().to("cuda")
    for size in (2, 2, 2, 9, 2, 2, 9, 2):
        x = normal(size, 1, 14, 14)
        assert_close(twin.predict(x), model.predict(x))


def test_an_allocation_during_a_capture_is_refused(double):
    replay = cuda.capture([lambda: cuda.allocate_bytes(8)])
    replay()
    with pytest.raises(lm.LamellaError, match="8 bytes while a CUDA graph"):
        replay()


def test_cudnn_plans_are_cached_and_follow_the_settings(double):
    model, x = (
        nn.Sequential(nn.Input((2, 5)), nn.Conv(2, 3), nn.Pad(1), nn.Conv(2, 3)),
        normal(1, 2, 5),
    )
    expected = model.predict(x)
    model.to("cuda").predict(x), model(x)
    (graph,) = double.cudnn_graphs
    assert {"NONDETERMINISTIC", "WINOGRAD", "TENSOR_CORE"} <= graph._barred
    lm.configure_cuda(deterministic=False)
    model.predict(x)
    assert "NONDETERMINISTIC" not in double.cudnn_graphs[1]._barred
    lm.configure_cuda(workspace_bytes=0)
    with pytest.warns(RuntimeWarning, match="much slower kernel"):
        assert_close(model.predict(x), expected)
    assert double.counts["plain_conv"] == 2
