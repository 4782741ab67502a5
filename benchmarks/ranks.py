"""Lamella on several MPI ranks: speed, memory, and a projection to 1,024 of them."""

import argparse
import math
import statistics
from dataclasses import replace
from functools import partial

import numpy as np

import lamella as lm
from benchmarks.compare import compare
from benchmarks.frameworks import MOMENTUM, Task
from benchmarks.frameworks.lamella import build
from benchmarks.worker import timed
from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.variable import Variable
from lamella.compiler.planner import make_plan
from lamella.compiler.tracing import record
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, INT64
from lamella.core.layout import allocate_bytes
from lamella.ops.losses import loss_terms, mean_of
from lamella.parallel import messages
from lamella.parallel.distribute import distribute
from lamella.parallel.layout import Layout
from lamella.parallel.sharding import Shards
from lamella.primitives.loss import Formula

RESNET = Task("resnet20", True, 128, 1)
UNET = Task("unet3d", True, 2, 1, (1, 64, 64, 64), by_space=True)
# The projection's network, for each rank: a 100 Gbit/s link that 16 ranks share.
LATENCY, BANDWIDTH = 5e-6, 12.5e9 / 16


def speed(turns):
    """Milliseconds for a training step, with one thread a rank."""
    yield "| Net | Split | 1 rank | 2 ranks | Speed-up | PyTorch DDP, 2 ranks | Ratio |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for task in (RESNET, UNET):
        two = replace(task, ranks=2)
        peers = (
            [] if task.by_space else [(f"torch:{way}", two) for way in ("channels-last", "compile")]
        )
        alone, split, *others = compare([("lamella", task), ("lamella", two), *peers], turns, 1)
        best = min(others, key=lambda timing: timing.median, default=None)
        peer = f"{best} ({best.runner[6:]}) | {best.median / split.median:.2f}" if best else " | "
        way = "space" if task.by_space else "sample"
        gain = alone.median / split.median
        yield f"| {task.name} | by {way} | {alone} | {split} | {gain:.2f} | {peer} |"


def memory(_):
    """The arena of the fullest rank, in MB and as a share of one process's."""
    yield "| Net | Split | 1 rank | 2 ranks | 4 ranks |"
    yield "|---|---|--:|--:|--:|"
    for task in (RESNET, UNET):
        sizes = [
            max(
                rank_plan(
                    task, lm.Parallel(spatial=[count] * task.by_space), count, rank
                ).placement.nbytes
                for rank in range(count)
            )
            for count in (1, 2, 4)
        ]
        cells = " | ".join(f"{size / 1e6:.1f} ({size / sizes[0]:.2f})" for size in sizes)
        yield f"| {task.name} | by {'space' if task.by_space else 'sample'} | {cells} |"


def projection(_):
    """PROJECTED, not measured: one rank's own compute, plus its messages with no overlap."""
    yield "| Net | Ranks | Compute, ms | Sent, MB | Waits | Network, ms | Efficiency |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name, grids in (
        ("resnet20", [(1,), (64,), (1024,)]),
        ("unet3d", [(1, 1, 1, 1), (1, 4, 4, 4), (2, 8, 8, 8)]),
    ):
        plans = []
        for sample, *space in grids:
            count = sample * math.prod(space)
            task = replace(RESNET, batch=64 * sample)
            if space:
                task = replace(UNET, batch=sample, sample=(1, *(64 * n for n in space)))
            # A rank with neighbours on all sides.
            inner = int(np.ravel_multi_index([n // 2 for n in space], space)) if space else 0
            plans.append((count, rank_plan(task, lm.Parallel(spatial=space), count, inner)))
        steps = [_without_messages(plan) for _, plan in plans]
        times = [
            statistics.median(each)
            for each in zip(*([*map(timed, steps)] for _ in range(9)), strict=True)
        ]
        for (count, plan), compute in zip(plans, times, strict=True):
            sent, waits, hops = _traffic(plan)
            network = sent / BANDWIDTH + hops * LATENCY
            figures = f"{1e3 * compute:.0f} | {sent / 1e6:.1f} | {waits} | {1e3 * network:.1f}"
            yield f"| {name} | {count:,} | {figures} | {times[0] / (compute + network):.0%} |"


def rank_plan(task, parallel, count, rank):
    """The training step of one rank of `count`, which needs no other process to be planned."""
    model = build(task.shape, task.net)

    def step(arrays):
        x, labels = map(Variable, arrays)
        logits = model(x, training=True)
        loss = mean_of(*loss_terms(Formula("cross_entropy"), logits, labels, None, None))
        gradients = leaf_gradients([(loss, None)], model.parameters())
        pairs = [(weight, gradients[weight.grad.storage]) for weight in model.parameters()]
        lm.optim.SGD(0, momentum=MOMENTUM).apply_gradients(pairs)
        return [loss.data]

    labels = (task.batch, *model.graph.outputs[0].shape[1:])
    program = record(step, [Spec((task.batch, *task.shape), FLOAT32), Spec(labels, INT64)])
    if count > 1:
        layout, axes = (
            Layout(parallel, model, count),
            [range(2, 1 + len(task.shape)), range(1, len(labels))],
        )
        program = distribute(program, layout, rank, axes, [], Shards(layout.everyone, rank)).program
    return make_plan(program, lm.PlanOptions())


def _without_messages(plan):
    """A step in which ones stand for all that would arrive."""
    plan.bind({"cpu": allocate_bytes(plan.placement.nbytes)})
    plan.refresh_constants()
    launches = []
    for launch in plan.executable.launches:
        if isinstance(launch.settings, messages.Message):
            outputs = launch.operands[len(plan.lowered.steps[launch.step].inputs) :]
            launches += [partial(plan.view(out).fill, 1) for out in outputs]
        else:
            launches += plan.bound([launch])
    x, labels = (tensor.spec.shape for tensor in plan.lowered.inputs)
    inputs = [np.random.default_rng(0).standard_normal(x, np.float32), np.zeros(labels, INT64)]

    def run():
        plan.load(inputs)
        for launch in launches:
            launch()

    return run


def _traffic(plan):
    """The bytes that the rank sends, how often it waits, and the hops that those waits take."""
    sent = waits = hops = 0
    for step in plan.lowered.steps:
        op, nbytes = step.op, sum(tensor.spec.nbytes for tensor in step.reads[1:])
        if isinstance(op, messages.StartSum | messages.JoinMoments):
            rounds = 1 if isinstance(op, messages.StartSum) else 2
            # What each rank sends for a sum around a ring, or by halving and doubling.
            sent += 2 * (1 - 1 / len(op.ranks)) * nbytes
            waits += rounds
            hops += 2 * rounds * math.ceil(math.log2(len(op.ranks)))
        elif isinstance(op, messages.StartExchange):
            sent, waits, hops = sent + nbytes, waits + 1, hops + len(op.receivers)
    return sent, waits, hops


def main():
    sections = {section.__name__: section for section in (speed, memory, projection)}
    parser = argparse.ArgumentParser("python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--turns", type=int, default=11, help="how often each runner has a turn")
    given = parser.parse_args()
    lm.set_threads(1)
    for name in given.sections:
        print(f"\n{sections[name].__doc__}\n")
        for line in sections[name](given.turns):
            print(line, flush=True)


if __name__ == "__main__":
    main()
