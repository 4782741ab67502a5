"""Times exported C++ beside onnxruntime and OpenVINO, on one sample and one thread."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import torch

import lamella as lm
from benchmarks import modern_workloads
from benchmarks.compare import Timing
from benchmarks.frameworks import lamella, lamella_sets
from benchmarks.frameworks.torch import build, onnx_file
from benchmarks.runtimes import RUNTIMES
from benchmarks.sections import heading, row
from benchmarks.worker import TUNED_ALLOCATOR
from benchmarks.workloads import WORKLOADS

#: The C++ takes any number of particles up to the most. The peers are compiled for this one.
PARTICLES, MOST_PARTICLES = 50, 128
COMPILER = (os.environ.get("CXX", "g++"), "-std=c++17", "-O2", "-march=native")

_CALLER = """#include "net.h"
extern "C" size_t workspace_bytes() {{ return net_workspace_bytes(); }}
extern "C" int repeat(int calls, const float* const* x, float* y, void* workspace) {{
  int error = 0;
  while (calls--) error |= net_predict({inputs}, y, workspace);
  return error;
}}
"""


class Net:
    """One net as Lamella's model and as PyTorch's module, and a sample for it."""

    def __init__(self, name):
        lm.seed(0)
        self.name, self.is_tagger = name, name in lamella_sets.NETS
        if self.is_tagger:
            self.model = lamella_sets.NETS[name][0]()
            self.module = _Unpadded(modern_workloads.NETS[name]())
        else:
            self.model = lamella.build(*WORKLOADS[name][1:])
            self.module = build(*WORKLOADS[name][1:])
        draw = partial(np.random.default_rng(0).random, dtype=np.float32)
        graph = self.model.graph
        self.sample = {
            name: draw((1, *(extent or PARTICLES for extent in item.shape)))
            for name, item in zip(graph.input_names, graph.inputs, strict=True)
        }
        self.answer = self.model.predict(self.sample)

    def check(self, output):
        scale = np.abs(self.answer).max()
        np.testing.assert_allclose(output, self.answer, atol=1e-4 * scale, err_msg=self.name)

    def own_onnx(self, folder):
        lm.save(self.model, folder / "net.onnx", mask=False)
        exported = onnx.load(folder / "net.onnx")
        for item in exported.graph.input:
            for axis, extent in zip(
                item.type.tensor_type.shape.dim, self.sample[item.name].shape, strict=True
            ):
                axis.dim_value = extent
        return exported.SerializeToString(), self.sample

    def pytorch_onnx(self):
        given = self.module.sample() if self.is_tagger else self.sample.values()
        sample = {f"x{number}": np.asarray(x) for number, x in enumerate(given)}
        return onnx_file(self.module, sample), sample


class _Unpadded(torch.nn.Module):
    """A tagger whose mask is a constant, which the peers can fold away."""

    def __init__(self, tagger):
        super().__init__()
        self.tagger = tagger

    def sample(self):
        *inputs, _ = self.tagger.batch()[0]
        return [x[:1, :PARTICLES].contiguous() for x in inputs]

    def forward(self, *inputs):
        return self.tagger(*inputs, torch.ones(1, PARTICLES, dtype=torch.bool))


def write(net, folder):
    folder.mkdir(parents=True, exist_ok=True)
    lm.save(net.model, folder / "net.cpp", max_length=MOST_PARTICLES if net.is_tagger else None)
    length = f", {PARTICLES}" * net.is_tagger
    inputs = ", ".join(f"x[{number}]{length}" for number in range(len(net.sample)))
    (folder / "caller.cpp").write_text(_CALLER.format(inputs=inputs))


def compile_in(folder):
    """The seconds that it took."""
    start = time.perf_counter()
    files = ("-fPIC", "-shared", "net.cpp", "caller.cpp", "-o", "net.so")
    subprocess.run([*COMPILER, *files], cwd=folder, check=True)
    return time.perf_counter() - start


def cpp_calls(net, folder):
    """A function that makes so many calls, in a loop in C++."""
    library, output = ctypes.CDLL(str(folder / "net.so")), np.empty_like(net.answer)
    library.workspace_bytes.restype = ctypes.c_size_t
    workspace = ctypes.create_string_buffer(library.workspace_bytes())
    inputs = (ctypes.c_void_p * len(net.sample))(*(x.ctypes.data for x in net.sample.values()))

    def calls(count):
        if error := library.repeat(count, inputs, output.ctypes, workspace):
            raise RuntimeError(f"{net.name} gave the error code {error}")

    calls(1)
    net.check(output)
    return calls


def _python_calls(step):
    def calls(count):
        for _ in range(count):
            step()

    return calls


def _idle_onnx(sample):
    """It takes these inputs and does next to nothing, so its time is the cost of calling."""
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    inputs = [make.make_tensor_value_info(name, floats, x.shape) for name, x in sample.items()]
    output = make.make_tensor_value_info("y", onnx.TensorProto.INT64, None)
    graph = make.make_graph(
        [make.make_node("Shape", [inputs[0].name], ["y"])], "idle", inputs, [output]
    )
    return make.make_model_gen_version(
        graph, opset_imports=[make.make_opsetid("", 17)]
    ).SerializeToString()


def _turn(calls, seconds):
    """The median time of a call, from ten or so bursts."""

    def burst(count):
        start = time.perf_counter()
        calls(count)
        return (time.perf_counter() - start) / count

    burst(1)  # This brings the caches back after another runner's turn.
    each = burst(1)
    count = max(1, int(seconds / 10 / each))
    return statistics.median(burst(count) for _ in range(max(3, int(seconds / count / each))))


def measure(net, folder, turns, seconds):
    """The Timing of the C++, and for each peer that of its faster file and of its overhead."""
    runners = {"C++": cpp_calls(net, folder)}
    files = {"own": net.own_onnx(folder), "pytorch": net.pytorch_onnx()}
    files["idle"] = _idle_onnx(net.sample), net.sample
    for peer, bound in RUNTIMES.items():
        for source, (file, sample) in files.items():
            step, output = bound(file, sample)
            if source == "own":
                net.check(output)
            runners[peer, source] = _python_calls(step)
    times = {name: [] for name in runners}
    for _ in range(turns):
        for name, calls in runners.items():
            times[name].append(_turn(calls, seconds / 10 if "idle" in name else seconds))
    peers, overheads = [], []
    for peer in RUNTIMES:
        overhead = statistics.median(times[peer, "idle"])
        best = min(times[peer, "own"], times[peer, "pytorch"], key=statistics.median)
        peers.append(Timing(peer, {}, [turn - overhead for turn in best]))
        overheads.append(overhead)
    return Timing("C++", {}, times["C++"]), peers, overheads


def main():
    known = [*WORKLOADS, *lamella_sets.NETS]
    parser = argparse.ArgumentParser("python -m benchmarks.deployed", description=__doc__)
    parser.add_argument("--nets", nargs="+", choices=known, default=known)
    parser.add_argument("--turns", type=int, default=7, help="how often each runner has a turn")
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn")
    given = parser.parse_args()
    if os.environ.get("GLIBC_TUNABLES") != TUNED_ALLOCATOR:  # It is read as a process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": TUNED_ALLOCATOR})
    lm.set_threads(1)
    torch.set_num_threads(1)
    packages = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino"))
    print(f"{' '.join(COMPILER)}; {packages}. Milliseconds a call.\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        nets = {Net(name): Path(scratch, name) for name in given.nets}
        for net, folder in nets.items():
            write(net, folder)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            compiling = dict(zip(nets, pool.map(compile_in, nets.values()), strict=True))
        print(*heading("net", "C++", *RUNTIMES, "speed-up", "compiling, s"), sep="\n")
        ratios, overheads = [], []
        for net, folder in nets.items():
            ours, peers, overhead = measure(net, folder, given.turns, given.seconds)
            ratios.append(min(peer.median for peer in peers) / ours.median)
            overheads.append(overhead)
            cells = ours, *peers, f"**{ratios[-1]:.2f}x**", f"{compiling[net]:.0f}"
            print(row(net.name, *cells), flush=True)
    print(row("geometric mean", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}x**", ""))
    for peer, seconds in zip(RUNTIMES, zip(*overheads, strict=True), strict=True):
        print(
            f"\nTaken off {peer}: {min(seconds) * 1e6:.0f} to {max(seconds) * 1e6:.0f} µs a call."
        )


if __name__ == "__main__":
    main()
