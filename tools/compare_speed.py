"""Times this commit against another, in alternating turns. Run nothing beside it.

    python -m tools.compare_speed OTHER_PYTHON [NET ...]

`OTHER_PYTHON` has the other commit installed. A ratio above 1 means that this one is slower.
"""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

from benchmarks.workloads import WORKLOADS
from tools.compare_commits import prepared

TURN_SECONDS = 0.3
IMPORT = "import time; t = time.perf_counter(); import lamella; print(time.perf_counter() - t)"


def serve(name):
    """Answers each line that names a call with the median seconds of that call over one turn."""
    trainer, x, y = prepared(name)
    calls = {"step": lambda: trainer.step(x, y), "predict": lambda: trainer.model.predict(x[:1])}
    for line in sys.stdin:
        call, marks = calls[line.strip()], [time.perf_counter()]
        while len(marks) < 3 or marks[-1] - marks[0] < TURN_SECONDS:
            call()
            marks.append(time.perf_counter())
        print(np.median(np.diff(marks)), flush=True)


def report(title, turn, runners, turns):
    """`turn(runner)` gives seconds. The first round only warms up, and the order keeps changing."""
    rounds = []
    for number in range(turns + 1):
        order = -1 if number % 2 else 1
        rounds.append([turn(runner) for runner in runners[::order]][::order])
    ours, theirs = zip(*rounds[1:], strict=True)
    low, middle, high = statistics.quantiles(np.divide(ours, theirs))
    print(
        f"| {title} | {np.median(ours) * 1e3:.3f} | {np.median(theirs) * 1e3:.3f} "
        f"| {middle:.3f} | {low:.2f} to {high:.2f} |",
        flush=True,
    )


def ask(server, call):
    print(call, file=server.stdin, flush=True)
    seconds = float(server.stdout.readline())
    time.sleep(0.02)  # Its threads spin for a moment, and must not slow the other's turn.
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other")
    parser.add_argument("nets", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    pythons, turns = [sys.executable, options.other], options.turns
    print("| | This, ms | Other, ms | Median ratio | Quartiles |\n|---|--:|--:|--:|--:|")
    report("import", lambda x: float(subprocess.check_output([x, "-c", IMPORT])), pythons, turns)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for name in options.nets:
        program = f"from tools.compare_speed import serve; serve({name!r})"
        with ExitStack() as stack:
            servers = [
                stack.enter_context(subprocess.Popen([python, "-c", program], **pipes))
                for python in pythons
            ]
            for call in ("step", "predict"):
                report(f"{name} {call}", lambda x, call=call: ask(x, call), servers, turns)


if __name__ == "__main__":
    main()
