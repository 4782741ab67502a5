"""The measurements. Each section yields the lines of its tables, in Markdown, as they are ready."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks.blocks import BLOCKS
from benchmarks.compare import check_alike, compare, compare_threads
from benchmarks.frameworks import Task, lamella, lamella_sets
from benchmarks.worker import Worker
from benchmarks.workloads import WORKLOADS
from lamella.backends.cpu import machine

PEERS = ("torch:plain", "torch:channels-last", "torch:compile", "jax")
_EAGER_PYTORCH = PEERS[:2]
_MODERN_PEERS = ("plain", "channels-last", "inductor", "compile")
_PYTORCH_BLOCKS = ("torch_blocks:eager", "torch_blocks:compile")
_COSTS = ("first step, s", "peak MB", "eager's MB")
# Nets whose working set is beyond any last-level cache here, and the same at ten times the size.
_GROWN = {
    "resnet20": ({}, {"batch": 1280}),
    "unet3d": ({"sample": (1, 64, 64, 64)}, {"sample": (1, 128, 128, 160)}),
}


@dataclass
class Bench:
    nets: list[str]
    #: Of `BLOCKS`, which have sections of their own.
    by_hand: list[str]
    #: Of modern_workloads.py, which exist only in PyTorch.
    modules: list[str]
    threads: int
    turns: int
    seconds: float
    avx2: bool
    #: From `training`: each net's timings, Lamella's first.
    trained: dict = field(default_factory=dict)

    def has_nets_for(self, section):
        if section in ("pinn", "blocks"):
            return any((net == "pinn") == (section == "pinn") for net in self.by_hand)
        if section == "sets":
            return any(net in lamella_sets.NETS for net in self.modules)
        return bool(self.modules if section.startswith("modern") else self.nets)

    def task(self, net, training=True):
        return Task(net, training, WORKLOADS[net][0], self.threads)

    def compare(self, entries, **options):
        return compare(entries, self.turns, self.seconds, avx2=self.avx2, **options)

    def training(self):
        """Training steps in float32, in ms."""
        yield from heading("net", "Lamella", *PEERS, "speed-up")
        for net in self.nets:
            self.trained[net] = self.compare(
                [(name, self.task(net)) for name in ("lamella", *PEERS)]
            )
            yield row(net, *self.trained[net], f"**{speed_up(self.trained[net]):.2f}x**")
        mean = geometric_mean(map(speed_up, self.trained.values()))
        yield row("geometric mean", *[""] * (1 + len(PEERS)), f"**{mean:.2f}x**")

        peak, bandwidth = _roofline(self.threads)
        yield f"\nThe machine's peak is {peak:.0f} GFLOP/s, and it copies {bandwidth:.0f} GB/s.\n"
        yield from heading("net", "GFLOP", "of the peak", "MB", "of the bandwidth", "first step, s")
        for net, (ours, *_) in self.trained.items():
            trainer, x, y = lamella.training(self.task(net))
            layers = trainer.profile(x, y, seconds=0).layers
            flops, traffic = (
                sum(getattr(it, name) for it in layers) for name in ("flops", "traffic")
            )
            yield row(
                net,
                f"{flops / 1e9:.1f}",
                f"{flops / 1e9 / ours.median / peak:.0%}",
                f"{traffic / 1e6:.0f}",
                f"{traffic / 1e9 / ours.median / bandwidth:.0%}",
                f"{ours.report['first_step']:.2f}",
            )

    def modern(self):
        """PyTorch's training steps in ms, with our back end and without."""
        yield from self._modern(training=True)

    def modern_inference(self):
        """PyTorch's inference on a batch in ms, with our back end and in eager mode."""
        yield from self._modern(training=False)

    def _modern(self, *, training):
        peers = _MODERN_PEERS if training else _MODERN_PEERS[:2]
        yield from heading("net", "lamella", *peers, "speed-up", *_COSTS)
        gains = []
        for net in self.modules:
            task = Task(net, training, 0, self.threads)
            entries = [(f"torch_modern:{name}", task) for name in ("lamella", *peers)]
            timings = self.compare(entries, alike=training)
            gains.append(speed_up(timings))
            yield row(net, *timings, f"**{gains[-1]:.2f}x**", *_costs(timings, task))
        mean = f"**{geometric_mean(gains):.2f}x**"
        yield row("geometric mean", *[""] * (1 + len(peers)), mean, *[""] * len(_COSTS))

    def sets(self):
        """Training steps on padded sets in ms: the Trainer's with new masks each, and PyTorch's."""
        yield from heading("net", "Lamella", *_MODERN_PEERS, "speed-up", "all plans, s")
        gains = []
        for net in (net for net in self.modules if net in lamella_sets.NETS):
            task = Task(net, True, 0, self.threads)
            runners = ("lamella_sets", *(f"torch_modern:{name}" for name in _MODERN_PEERS))
            timings = self.compare([(runner, task) for runner in runners])
            gains.append(speed_up(timings))
            yield row(net, *timings, f"**{gains[-1]:.2f}x**", f"{timings[0].report['plans']:.1f}")
        mean = f"**{geometric_mean(gains):.2f}x**"
        yield row("geometric mean", *[""] * (1 + len(_MODERN_PEERS)), mean, "")

    def backend(self):
        """PyTorch's training steps in ms, and the back end's speed as a share of the Trainer's."""
        peers = PEERS[:3]
        names = (peer.partition(":")[2] for peer in peers)
        yield from heading("net", "lamella", *names, "speed-up", "of the Trainer", *_COSTS)
        for net in self.nets:
            task = self.task(net)
            entries = [(name, task) for name in ("torch:lamella", *peers, "lamella")]
            *timings, trainer = self.compare(entries)
            # Some of these nets learn their batch by heart at once, which magnifies a flipped ReLU.
            check_alike(*timings[:2], steps=2)
            gains = f"**{speed_up(timings):.2f}x**", f"{trainer.median / timings[0].median:.0%}"
            yield row(net, *timings, *gains, *_costs(timings, task))

    def loop(self):
        """Training steps in ms: the Trainer's, and a compiled loop's with its share of that."""
        yield from heading("net", "Trainer", "lm.compile", "ratio", "static=True", "ratio")
        runners, ours = ("lamella", "lamella:loop", "lamella:static"), {}
        for net in self.nets:
            trainer, *loops = self.compare([(name, self.task(net)) for name in runners], alike=True)
            pairs = [(loop, f"**{loop.median / trainer.median:.2f}**") for loop in loops]
            yield row(net, trainer, *pairs[0], *pairs[1])
            ours[net] = loops[0]
        yield from _not_native(ours)

    def pinn(self):
        """Training steps of a physics-informed net, with second derivatives, in ms."""
        nets = [net for net in self.by_hand if net == "pinn"]
        yield from self._against(nets, (*_PYTORCH_BLOCKS, "jax_pinn:reverse", "jax_pinn:forward"))

    def blocks(self):
        """Training steps of blocks that are written by hand, in ms."""
        yield from self._against([net for net in self.by_hand if net != "pinn"], _PYTORCH_BLOCKS)

    def _against(self, nets, peers):
        names = (re.sub("_[a-z]+", "", peer) for peer in peers)
        yield from heading("net", "lm.compile", "static=True", *names, "speed-up", "static")
        ours = {}
        for net in nets:
            task = Task(net, True, BLOCKS[net][0], self.threads)
            entries = [(name, task) for name in ("lamella_blocks", "lamella_blocks:static", *peers)]
            timings = self.compare(entries, alike=True)
            gains = (f"**{speed_up([timing, *timings[2:]]):.2f}x**" for timing in timings[:2])
            yield row(net, *timings, *gains)
            ours[net] = timings[0]
        yield from _not_native(ours)

    def memory(self):
        """Peak process memory in training, in MB, and its growth since the import."""
        yield from heading("net", "Lamella", "PyTorch", "ratio", "Lamella's growth", "PyTorch's")
        ratios = []
        for net in self.nets:
            ours, *theirs = (_report(name, self.task(net)) for name in ("lamella", *_EAGER_PYTORCH))
            pair = (ours, min(theirs, key=lambda report: report["peak"]))
            ratios.append(ours["peak"] / pair[1]["peak"])
            peaks = [f"{report['peak'] / 1e6:.0f}" for report in pair]
            growths = [f"{(report['peak'] - report['imported']) / 1e6:.0f}" for report in pair]
            yield row(net, *peaks, f"{ratios[-1]:.2f}", *growths)
        yield row("geometric mean", "", "", f"**{geometric_mean(ratios):.2f}**", "", "")

    def inference(self):
        """Inference in ms, at batch 1 and at the training batch."""
        columns = ("onnxruntime", "speed-up")
        yield from heading("net", "Lamella, 1", *columns, "Lamella, batch", *columns)
        for net in self.nets:
            cells, task = [], self.task(net, training=False)
            for sized in (replace(task, batch=1), task):
                timings = self.compare([("lamella", sized), ("onnxruntime", sized)])
                cells += [*timings, f"**{speed_up(timings):.2f}x**"]
            yield row(net, *cells)

    def cores(self):
        """Training steps in ms on more and more threads, taking turns step by step."""
        counts = sorted({self.threads, *(2**n for n in range(self.threads.bit_length()))})
        yield from heading("net", *counts, "speed-up")
        for net in self.nets:
            step = lamella.prepare(self.task(net), "")
            timings = compare_threads(step, counts, 3 * self.turns * self.seconds)
            yield row(net, *timings, f"{timings[0].median / timings[-1].median:.2f}x")

    def scaling(self):
        """The cost of ten times the work."""
        yield from heading("net", "from", "to", "time", "memory growth")
        for net in (net for net in _GROWN if net in self.nets):
            tasks = [replace(self.task(net), **change) for change in _GROWN[net]]
            small, large = self.compare([("lamella", task) for task in tasks])
            growth = [it.report["peak"] - it.report["imported"] for it in (small, large)]
            sizes = ("x".join(map(str, (task.batch, *task.shape))) for task in tasks)
            yield row(
                net, *sizes, f"{speed_up([small, large]):.1f}x", f"{growth[1] / growth[0]:.1f}x"
            )

    def bfloat16(self):
        """Training steps in bfloat16, in ms."""
        if self.avx2 or not machine.has_bfloat16():
            yield "Not measured: there are no bfloat16 instructions."
            return
        runners = ("lamella:bfloat16", "torch:autocast")
        yield from heading("net", *runners, "speed-up")
        for net in self.nets:
            timings = self.compare([(name, self.task(net)) for name in runners])
            yield row(net, *timings, f"**{speed_up(timings):.2f}x**")


def speed_up(timings):
    """Of the first over the fastest of the others."""
    return min(other.median for other in timings[1:]) / timings[0].median


def _not_native(timings):
    lines = [f"- {net}: `{line}`" for net, it in timings.items() for line in it.report["numpy"]]
    yield "\nThese calls run in NumPy:\n" if lines else "\nAll of Lamella's kernels are native."
    yield from lines


def _costs(timings, task):
    """Those of the back end, which is the first, beside plain PyTorch, which is the second."""
    ours, eager = timings[0].report, _report(timings[1].runner, task)
    return f"{ours['first_step']:.1f}", *(f"{it['peak'] / 1e6:.0f}" for it in (ours, eager))


def _report(runner, task):
    # The tuned allocator never gives memory back, which would count against PyTorch here.
    worker = Worker(runner, task, tuned=False)
    worker.close()
    return worker.report


def _roofline(threads):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("roofline.cpp"), Path(folder, "roofline")
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        return map(float, subprocess.check_output([program, str(threads)]).split())


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def heading(*names):
    yield row(*names)
    yield "|---|" + "--:|" * (len(names) - 1)
