"""Prediction of a volume in tiles, against MONAI's sliding window on the same net.

    python -m benchmarks.tiles

MONAI has its default overlap of 0.25, channels last, the tuned allocator and its best number of
windows in a batch. Each side has a process of its own, and they take turns.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

import lamella as lm
from benchmarks.worker import TUNED_ALLOCATOR

NETS = [(kind, norm) for kind in ("DynUNet", "UNet") for norm in ("batch", "instance")]
FILTERS, CLASSES = (16, 32, 64, 128), 3
WINDOW_BATCHES = (1, 2, 4)
#: Here only the first window counts, and its far edge is beyond the local net's halo.
CORNER = (..., *[slice(16)] * 3)


@cache
def module(kind, norm):
    """MONAI's DynUNet is nnU-Net's net. Its UNet starts with a stride, and is far lighter."""
    import torch
    from monai.networks.nets import DynUNet, UNet

    torch.manual_seed(0)
    strides = [1, *[2] * (len(FILTERS) - 1)]
    if kind == "UNet":
        return UNet(3, 1, CLASSES, FILTERS, strides[1:], num_res_units=2, norm=norm).eval()
    net = DynUNet(3, 1, CLASSES, [3] * len(FILTERS), strides, strides[1:], FILTERS, norm_name=norm)
    return net.eval()


@cache
def volume(size):
    return np.random.default_rng(0).standard_normal((1, 1, *size), "f4")


def convert(net, path):
    import torch

    lm.save(lm.from_torch(module(*net), torch.zeros(1, 1, 32, 32, 32)), path)


def with_monai(net, size, window, batch):
    import torch
    from monai.inferers import sliding_window_inference

    last = torch.channels_last_3d
    run, x = module(*net).to(memory_format=last), torch.from_numpy(volume(size))

    def predictor(windows):
        return run(windows.contiguous(memory_format=last))

    with torch.inference_mode():
        start = time.perf_counter()
        y = sliding_window_inference(x, window, batch, predictor, mode="gaussian")
        return time.perf_counter() - start, y[CORNER].numpy()


loaded = cache(lm.load)


def with_lamella(path, size, window):
    model, x = loaded(path), volume(size)
    start = time.perf_counter()
    y = model.predict(x, tile=window, raw=True)
    return time.perf_counter() - start, y[CORNER]


def process(tunables):
    """The allocator's settings are read as a process starts, which is at its first job."""
    os.environ["GLIBC_TUNABLES"] = tunables
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()
    return pool


def compare(net, size, window, turns, path):
    with process(TUNED_ALLOCATOR) as peer, process("") as own:
        peer.submit(convert, net, path).result()

        def monai(batch, size=size):
            return peer.submit(with_monai, net, size, window, batch).result()

        # Four windows are enough to choose by. The first run of each shape makes its kernels.
        four = (window[0], *(int(1.75 * n) for n in window[1:]))
        monai(max(WINDOW_BATCHES), four)
        batch = min(WINDOW_BATCHES, key=lambda batch: monai(batch, four)[0])
        first, found = own.submit(with_lamella, path, size, window).result()
        theirs, ours = [], []
        for _ in range(turns):
            seconds, expected = monai(batch)
            theirs.append(seconds)
            ours.append(own.submit(with_lamella, path, size, window).result()[0])
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    ratio = statistics.median(a / b for a, b in zip(theirs, ours, strict=True))
    times = (statistics.median(theirs), statistics.median(ours), first)
    return [str(batch), *(f"{seconds:.2f}" for seconds in times), f"{ratio:.1f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=3, default=(160, 160, 128))
    parser.add_argument("--window", type=int, nargs=3, default=(96, 96, 96))
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    size, window = tuple(given.size), tuple(given.window)
    print(f"A volume of {size} in windows or tiles of {window}. Times are in seconds.\n")
    print("| Net | Norm | MONAI's batch | MONAI | Lamella | Its first call | Speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for net in NETS:
            cells = compare(
                net, size, window, given.turns, Path(folder, "_".join(net) + ".lamella")
            )
            print(f"| {' | '.join([*net, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
