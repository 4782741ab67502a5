"""Training on augmented patches of compressed scans, against training on arrays in memory.

    python -m benchmarks.scans

The same U-Net is trained on each source in turns. A turn is one call of `fit`. Unpacking and
resampling the scans, which is done once for a run, is timed apart.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np

import lamella as lm

BATCH, PATCH, CLASSES = 2, (64, 64, 64), 3
IN_MEMORY = "arrays in memory"


def write_scans(folder, count):
    """Of other sizes and spacings each: noise, with a large and a small ball."""
    random = np.random.default_rng(0)
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for index in range(count):
        shape, spacing = random.integers(120, 180, 3), random.uniform(0.8, 1.25, 3)
        label = np.zeros(shape, "uint8")
        for number, radius in ((1, 30), (2, 5)):
            centre = random.uniform(0.3, 0.7, 3) * shape
            each = zip(np.indices(shape, sparse=True), centre, spacing, strict=True)
            label[sum(((at - mid) * step) ** 2 for at, mid, step in each) < radius**2] = number
        image = (100.0 * label + random.normal(0, 60, shape)).astype("int16")
        for name, values in (("images", image), ("labels", label)):
            scan = nibabel.Nifti1Image(values, np.diag([*spacing, 1]))
            nibabel.save(scan, folder / name / f"case_{index}.nii.gz")


def sources(folder, steps):
    """By name, and the seconds until the scans were ready."""
    start = time.perf_counter()
    scans = lm.data.load_scans(folder / "images", folder / "labels")
    patches = lm.data.Patches(scans, size=PATCH, count=steps * BATCH)
    for case in patches.scans:
        case.image.read((slice(0, 1),))
    (fixed,) = patches.batches(len(patches))
    seconds = time.perf_counter() - start
    found = {
        IN_MEMORY: lm.data.Dataset(fixed.x, fixed.y.clip(min=0).astype("uint8")),
        ".nii.gz": patches,
        ".nii.gz, augmented": patches.augmented(),
        ".nii.gz, every change to every patch": patches.augmented(chance=1),
    }
    return found, seconds


def compare(folder, options):
    found, seconds = sources(folder, options.steps)
    print(f"Unpacking and resampling {options.scans} scans took {seconds:.1f} s.")
    trainers, times = {}, {name: [] for name in found}
    for name in found:
        model = lm.models.unet((1, *PATCH), CLASSES, width=options.width)
        trainers[name] = lm.Trainer(model, "dice_cross_entropy", lm.optim.Adam(1e-3))
    for _ in range(1 + options.turns):  # The first makes the plans.
        for name, data in found.items():
            start = time.perf_counter()
            trainers[name].fit(data, batch_size=BATCH)
            times[name].append((time.perf_counter() - start) / options.steps)
    print(f"{'':38}{'ms a step':>10}{'speed':>8}")
    for name, own in times.items():
        pairs = zip(times[IN_MEMORY][1:], own[1:], strict=True)
        speed = statistics.median(plain / mine for plain, mine in pairs)
        print(f"{name:38}{1e3 * statistics.median(own[1:]):10.1f}{speed:8.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scans", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20, help="in a turn")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--width", type=int, default=8, help="of the U-Net's first level")
    parser.add_argument("--threads", type=int, default=lm.get_threads())
    options = parser.parse_args()
    lm.seed(0)
    lm.set_threads(options.threads)
    print(f"Steps on {BATCH} patches of {PATCH}, with {options.threads} threads.")
    with tempfile.TemporaryDirectory() as folder:
        write_scans(Path(folder), options.scans)
        compare(Path(folder), options)


if __name__ == "__main__":
    main()
