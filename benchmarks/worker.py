"""One framework on one task, in a process of its own, which runs only when it is told to."""

import importlib
import json
import os
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.frameworks import Task
from lamella.parallel.world import communicator

# Without this, glibc gives large blocks back after every step, which can halve a peer's speed.
TUNED_ALLOCATOR = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1"
)
_AVX2_ONLY = {
    "LAMELLA_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


class Worker:
    """`runner` is a module of `frameworks`, with a variant after a colon."""

    def __init__(self, runner, task, *, avx2=False, tuned=True):
        self.runner = runner
        environment = {k: v for k, v in os.environ.items() if k != "GLIBC_TUNABLES"}
        if tuned and "lamella" not in runner:
            environment["GLIBC_TUNABLES"] = TUNED_ALLOCATOR
        launcher = []
        if task.ranks > 1:  # MPICH's, with all traffic kept on this machine.
            launcher = [
                Path(sys.executable).with_name("mpiexec"),
                "-iface",
                "lo",
                "-n",
                str(task.ranks),
            ]
            environment["UCX_TLS"] = "self,sm"
        self._process = subprocess.Popen(
            [
                *launcher,
                sys.executable,
                "-m",
                "benchmarks.worker",
                runner,
                json.dumps(asdict(task)),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment | (_AVX2_ONLY if avx2 else {}),
        )
        #: `first_step` in seconds; `imported` and `peak`, the process's memory in bytes; `losses`
        #: of the first training steps; `numpy`, the lines of a compiled step that are not native;
        #: `plans`, the seconds that making them took, where that is done before the first step.
        self.report = self._answer()

    def times(self, seconds):
        """The time of each step that it runs in about this long."""
        print(seconds, file=self._process.stdin, flush=True)
        return self._answer()

    def close(self):
        self._process.communicate()

    def _answer(self):
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"{self.runner} failed; its error is above")
        return json.loads(line)


def peak_memory():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def timed(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def _serve(runner, task):
    answers, sys.stdout = sys.stdout, sys.stderr
    framework, _, variant = runner.partition(":")
    module = importlib.import_module(f"benchmarks.frameworks.{framework}")
    imported = peak_memory()
    step = module.prepare(task, variant)
    losses = []

    def noted_step():
        if isinstance(result := step(), float):
            losses.append(result)

    first = timed(noted_step)
    ranks = communicator()
    for _ in range(ranks.broadcast(3 if first < 2 else 1)):
        noted_step()
    answer = {"first_step": first, "imported": imported, "peak": peak_memory()}
    answer["losses"], answer["plans"] = losses, getattr(step, "planning", None)
    kernels = step.explain().splitlines() if hasattr(step, "explain") else []
    answer["numpy"] = [" ".join(line.split()) for line in kernels if "numpy" in line]
    while True:
        if ranks.leads:
            print(json.dumps(answer), file=answers, flush=True)
        if not (line := ranks.broadcast(ranks.leads and sys.stdin.readline())):
            return
        # The first step brings the caches back after another process's turn.
        times = [timed(step)]
        while ranks.broadcast(len(times) < 2 or sum(times) < float(line)):
            times.append(timed(step))
        answer = times[1:]


if __name__ == "__main__":
    _serve(sys.argv[1], Task(**json.loads(sys.argv[2])))
