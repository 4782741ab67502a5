"""The chart of training speed."""

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.sections import speed_up


def draw(trained, path):
    figure = Figure(figsize=(6.4, 0.9 + 0.3 * len(trained)), layout="constrained")
    axes = figure.subplots()
    ratios = [speed_up(timings) for timings in trained.values()]
    peers = [min(timings[1:], key=lambda peer: peer.median).runner for timings in trained.values()]
    bars = axes.barh(list(trained), ratios, color="#2a6f97")
    labels = [f"{ratio:.1f}x  {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlim=(0, 1.45 * max(ratios)), xlabel="training speed, as a multiple of the fastest peer's"
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=120)
