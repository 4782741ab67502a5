"""Times Lamella beside its peers, and prints tables in Markdown."""

import argparse
import platform
import re
from importlib.metadata import version
from pathlib import Path

import lamella as lm
from benchmarks.blocks import BLOCKS
from benchmarks.modern_workloads import NETS as MODERN
from benchmarks.sections import Bench
from benchmarks.workloads import WORKLOADS
from lamella.backends.cpu import machine

SECTIONS = (
    *("modern", "modern_inference", "sets", "backend"),
    *("training", "loop", "pinn", "blocks"),
    *("memory", "inference", "cores", "scaling", "bfloat16"),
)


def main():
    nets = [*MODERN, *WORKLOADS, *BLOCKS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--nets", nargs="+", choices=nets, default=nets)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--threads", type=int, default=lm.get_threads())
    parser.add_argument("--turns", type=int, default=7, help="how often each runner has a turn")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    parser.add_argument("--avx2", action="store_true", help="hold Lamella, PyTorch and JAX to AVX2")
    parser.add_argument("--chart", metavar="FILE", help="draw the training section")
    given = parser.parse_args()
    if given.turns < 2:
        parser.error("a spread needs at least 2 turns")

    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "onnxruntime"))
    isa = "avx2" if given.avx2 else machine.current_isa()
    print(f"{_processor()}, {isa}, {given.threads} threads; {packages}", flush=True)
    chosen = ([net for net in given.nets if net in known] for known in (WORKLOADS, BLOCKS, MODERN))
    bench = Bench(*chosen, given.threads, given.turns, given.seconds, given.avx2)
    for name in filter(bench.has_nets_for, given.sections):
        section = getattr(bench, name)
        print(f"\n{section.__doc__}\n")
        for line in section():
            print(line, flush=True)
    if given.chart and bench.trained:
        from benchmarks.chart import draw

        draw(bench.trained, given.chart)


def _processor():
    path = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", path.read_text()) if path.exists() else None
    return found[1] if found else platform.machine()


if __name__ == "__main__":
    main()
