"""`lamella train` with no config on simulated events, beside scikit-learn's boosted trees.

    python -m benchmarks.events [SAMPLE ...] [--seeds N] [--scale FACTOR] [--folder DIR]

Both are scored by the weighted ROC area on files that they never saw. Lamella's time is that of
the whole command. The trees get the leading objects of each collection, and balanced weights.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np
import uproot
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks import event_samples

WEIGHT = "genWeight"
#: The number of events and the seed of each file.
FILES = {
    "signal": (20_000, 1),
    "background": (40_000, 2),
    "signal_test": (10_000, 3),
    "background_test": (20_000, 4),
}


def around_the_axis(events):
    """Trees make nothing of momenta in the laboratory, so they get what a physicist would give."""
    x, y, z = events.part_px, events.part_py, events.part_pz
    total_x, total_y, total_z = (ak.sum(values, 1) for values in (x, y, z))
    pt = np.hypot(x, y)
    events["part_px"] = pt
    events["part_py"] = np.arctan2(total_x * y - total_y * x, total_x * x + total_y * y)
    events["part_pz"] = np.arcsinh(z / pt) - np.arcsinh(total_z / np.hypot(total_x, total_y))
    return events


def two_central_jets(events):
    central = (events.Jet_pt > 30) & (abs(events.Jet_eta) < 2.4)
    return events[events.HLT_IsoMu24 & (ak.sum(central, 1) >= 2)]


class Sample(NamedTuple):
    simulate: Callable
    #: How many objects of each collection the trees get.
    leading: dict[str, int]
    #: The cut as Lamella takes it, and what is done to the events for the trees.
    cut: str | None = None
    for_trees: Callable = lambda events: events


SAMPLES = {
    "resonance": Sample(
        event_samples.resonance,
        {"Jet": 6, "Muon": 2},
        "HLT_IsoMu24 && sum(Jet_pt > 30 && abs(Jet_eta) < 2.4) >= 2",
        two_central_jets,
    ),
    "leptons": Sample(event_samples.leptons, {"Jet": 4, "Muon": 2, "Electron": 2}),
    "constituents": Sample(event_samples.constituents, {"part": 16}, None, around_the_axis),
    "hits": Sample(event_samples.hits, {"hit": 12}),
}


def write(sample, folder, scale):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (count, seed) in FILES.items():
        n = round(count * scale)
        branches = {"run": np.ones(n, "u4"), "event": np.arange(n, dtype="u8") + seed * 10**9}
        branches |= sample.simulate(np.random.default_rng(seed), n, name.startswith("signal"))
        types = {
            key: v.type.content if isinstance(v, ak.Array) else v.dtype
            for key, v in branches.items()
        }
        with uproot.recreate(folder / f"{name}.root") as file:
            file.mktree("Events", types).extend(branches)


def flat(sample, path):
    """A row of features for each event, and the weights."""
    with uproot.open(path) as file:
        events = sample.for_trees(file["Events"].arrays())
    columns = [ak.to_numpy(events[name]) for name in events.fields if name.startswith("MET_")]
    for name in events.fields:
        if slots := sample.leading.get(name.partition("_")[0]):
            padded = ak.pad_none(events[name], slots, clip=True)
            columns.append(ak.to_numpy(ak.fill_none(padded, np.nan)))
    weights = ak.to_numpy(events[WEIGHT]) if WEIGHT in events.fields else np.ones(len(events))
    return np.column_stack(columns), weights.astype(float)


def boosted_trees(sample, folder):
    (x1, w1), (x0, w0), (t1, v1), (t0, v0) = (flat(sample, folder / f"{n}.root") for n in FILES)
    balanced = np.r_[abs(w1) / abs(w1).sum(), abs(w0) / abs(w0).sum()]
    trees = HistGradientBoostingClassifier(random_state=0)
    trees.fit(np.vstack([x1, x0]), np.arange(len(balanced)) < len(x1), balanced / balanced.mean())
    order = np.argsort(trees.decision_function(np.vstack([t1, t0])))
    signal, background = np.r_[v1, 0 * v0][order], np.r_[0 * v1, v0][order]
    return (np.cumsum(background) * signal).sum() / signal.sum() / background.sum()


def lamella(sample, folder, seed):
    """The ROC area, and the seconds that the command took."""
    out = folder / f"run-{seed}"
    words = [
        sys.executable,
        "-m",
        "lamella",
        "train",
        f"--seed={seed}",
        f"--out={out}",
        "--restart",
    ]
    for name in ("signal", "background"):
        words += [
            f"--class={name}={folder / name}.root",
            f"--test={name}={folder / name}_test.root",
        ]
    with uproot.open(folder / "signal.root") as file:
        words += [f"--weight={WEIGHT}"] * (WEIGHT in file["Events"])
    words += [f"--cut={sample.cut}"] * bool(sample.cut)
    start = time.perf_counter()
    with (folder / f"run-{seed}.log").open("w") as log:
        subprocess.run(words, check=True, stdout=log)
    seconds = time.perf_counter() - start
    return json.loads((out / "results.json").read_text())["test"]["roc_auc"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("samples", nargs="*", help=f"of {', '.join(SAMPLES)}; by default all")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs of each")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of events")
    parser.add_argument("--folder", type=Path, help="keeps the data, the runs and what they print")
    options = parser.parse_args()
    if unknown := set(options.samples) - set(SAMPLES):
        parser.error(f"there is no sample {unknown.pop()!r}")
    print("| Sample | Seed | Lamella | Boosted trees | Seconds |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.samples or SAMPLES:
            sample, folder = SAMPLES[name], (options.folder or Path(scratch)).absolute() / name
            write(sample, folder, options.scale)
            trees = boosted_trees(sample, folder)
            for seed in range(options.seeds):
                ours, seconds = lamella(sample, folder, seed)
                print(f"| {name} | {seed} | {ours:.3f} | {trees:.3f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
