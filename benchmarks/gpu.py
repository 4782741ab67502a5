"""Training steps on a GPU, beside PyTorch's at the same precision, in ms."""

import argparse

import lamella as lm
from benchmarks.compare import compare
from benchmarks.frameworks import Task
from benchmarks.sections import heading, row, speed_up
from benchmarks.workloads import WORKLOADS
from lamella.backends import cuda

PRECISIONS = ("float32", "tf32", "bfloat16")


def table(nets, precision, turns, seconds):
    runners = ("lamella", "torch_cuda:eager", "torch_cuda:graphs")
    yield from heading(
        f"net, {precision}", "Lamella", "PyTorch eager", "compiled", "over eager", "over the best"
    )
    for net in nets:
        task = Task(net, True, WORKLOADS[net][0], lm.get_threads(), device="cuda")
        timings = compare([(f"{name}:{precision}", task) for name in runners], turns, seconds)
        yield row(net, *timings, f"{speed_up(timings[:2]):.2f}x", f"**{speed_up(timings):.2f}x**")


def main():
    nets = list(WORKLOADS)
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--nets", nargs="+", choices=nets, default=nets)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--turns", type=int, default=7, help="how often each runner has a turn")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    given = parser.parse_args()
    if given.turns < 2:
        parser.error("a spread needs at least 2 turns")
    try:
        cuda.start()
    except lm.LamellaError as error:
        parser.exit(1, f"{error}\n")
    for precision in given.precisions:
        for line in (*table(given.nets, precision, given.turns, given.seconds), ""):
            print(line, flush=True)


if __name__ == "__main__":
    main()
