"""Training on files four times larger than a memory cap, against training in memory.

    python -m benchmarks.streaming

Each source trains `lenet` in a process of its own, whose memory RLIMIT_DATA caps. The processes
take turns. The others are stopped meanwhile, so that no reader gets ahead in another's time.
"""

import argparse
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lamella as lm
from benchmarks.frameworks import MOMENTUM, RATE
from benchmarks.frameworks.lamella import build
from benchmarks.worker import peak_memory
from benchmarks.workloads import WORKLOADS

BATCH, SHAPE, NET = WORKLOADS["lenet"]
CLASSES = 10
SAMPLE_BYTES = 4 * int(np.prod(SHAPE))
#: Samples in one ROOT basket.
BLOCK = 256
IN_MEMORY = "in memory"
IN_MEMORY_BLOCKS = 100
# The reference gets turns and samples in this proportion, which saves time.
IN_MEMORY_SHARE = 1 / 3
TURN_SECONDS = 1.5
MEBIBYTE = 2**20


def blocks(count):
    """Noisy images with a fifth of the cells lit, sorted by class."""
    random = np.random.default_rng(0)
    chances = random.uniform(0.1, 0.3, (CLASSES, *SHAPE)).astype("f4")
    for index in range(count):
        label = index * CLASSES // count
        noise = random.random((BLOCK, *SHAPE), "f4") / chances[label]
        yield {"x": np.where(noise < 1, noise, 0), "y": np.full(BLOCK, label, "i4")}


def make_files(folder, count):
    """Each library's defaults: HDF5 is contiguous, and ROOT is compressed with zlib."""
    import h5py
    import uproot

    paths = {"HDF5": folder / "images.h5", "ROOT": folder / "images.root"}
    with h5py.File(paths["HDF5"], "w") as hdf5, uproot.recreate(paths["ROOT"]) as root:
        hdf5.create_dataset("x", (count * BLOCK, *SHAPE), "f4")
        hdf5.create_dataset("y", count * BLOCK, "i4")
        tree = root.mktree("images", {"x": np.dtype(("f4", SHAPE)), "y": "i4"})
        for index, block in enumerate(blocks(count)):
            tree.extend(block)
            for name, values in block.items():
                hdf5[name][index * BLOCK : (index + 1) * BLOCK] = values
    for path in paths.values():  # Or the system would write them out during the measurement.
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return paths


def train(source, count, cap, threads):
    """The child's part: gets ready, stops until its first turn, and trains for one epoch."""
    lm.seed(0)
    lm.set_threads(threads)
    if source == IN_MEMORY:
        made = list(blocks(IN_MEMORY_BLOCKS))
        data = lm.data.Dataset(*(np.concatenate([block[name] for block in made]) for name in "xy"))
        epochs = max(round(count * IN_MEMORY_SHARE / IN_MEMORY_BLOCKS), 1)
    else:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        data, epochs = lm.data.load(source), 1
    trainer = lm.Trainer(build(SHAPE, NET), "cross_entropy", lm.optim.SGD(RATE, momentum=MOMENTUM))
    trainer.step(np.ones((BATCH, *SHAPE), "f4"), np.zeros(BATCH, int))
    os.kill(os.getpid(), signal.SIGSTOP)
    trainer.fit(data, epochs=epochs, batch_size=BATCH)
    print(json.dumps({"samples": epochs * len(data), "peak": peak_memory()}), flush=True)


class Child:
    def __init__(self, source, count, cap, threads):
        arguments = json.dumps([str(source), count, cap, threads])
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.streaming", "--child", arguments],
            stdout=subprocess.PIPE,
            # Each of the BLAS's threads would reserve a buffer that counts against the cap.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.seconds, self.report = 0, None

    def turn(self, seconds):
        start = time.perf_counter()
        self._process.send_signal(signal.SIGCONT)
        finished = select.select([self._process.stdout], [], [], seconds)[0]
        self.seconds += time.perf_counter() - start
        if not finished:
            self._process.send_signal(signal.SIGSTOP)
        elif line := self._process.communicate()[0]:
            self.report = json.loads(line)
        else:
            raise SystemExit("training failed; its error is above")

    def close(self):
        self._process.kill()
        self._process.wait()


def compare(cap, threads, folder):
    count = -(-4 * cap // (BLOCK * SAMPLE_BYTES))
    sources = {IN_MEMORY: IN_MEMORY, **make_files(folder, count)}
    children = {}
    try:
        for name, source in sources.items():
            children[name] = Child(source, count, cap, threads)
        while running := [name for name, child in children.items() if child.report is None]:
            for name in running:
                children[name].turn(TURN_SECONDS * (IN_MEMORY_SHARE if name == IN_MEMORY else 1))
    finally:
        for child in children.values():
            child.close()
    size = count * BLOCK * SAMPLE_BYTES // MEBIBYTE
    print(f"{count * BLOCK:,} samples, {size} MiB; cap {cap // MEBIBYTE} MiB; {threads} threads\n")
    print("| Source | Samples a second | Of the speed in memory | Peak resident MiB |")
    print("|---|---|---|---|")
    speeds = {name: child.report["samples"] / child.seconds for name, child in children.items()}
    for name, speed in speeds.items():
        peak = children[name].report["peak"] // MEBIBYTE
        print(f"| {name} | {speed:,.0f} | {speed / speeds[IN_MEMORY]:.0%} | {peak} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cap", type=int, default=320, help="the memory cap, in MiB")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        train(*json.loads(options.child))
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(options.cap * MEBIBYTE, options.threads, Path(folder))


if __name__ == "__main__":
    main()
