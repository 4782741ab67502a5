"""The report of a segmentation: scores on whole scans, slices to look at, and the choices."""

import html
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from lamella.core.atomic import write_atomically
from lamella.nn import Model
from lamella.segmentation.plan import Plan
from lamella.segmentation.preparation import IGNORED
from lamella.segmentation.scoring import Scored, figures
from lamella.segmentation.slices import WRONG, Slice, colour_of, picture
from lamella.train.history import Record
from lamella.train.metrics.metric import mean_of_known
from lamella.train.report import learning, page

_MEANING = (
    "Each scan is scored whole and on its own grid, and the scores are averaged over the scans. A "
    "structure that is neither in a scan nor predicted there has no score in it."
)
_NOT_HELD_OUT = "No scan was held out, so these are scores on what the model has been trained on."
_ON_PATCHES = "These are measured on patches, most of which are centred on a structure."


def write_report(
    path: Path,
    model: Model,
    history: Sequence[Record],
    results: Mapping[str, Sequence[Scored]],
    choices: Sequence[str],
) -> None:
    """`results` are by part of the data, of which the last is shown in detail."""
    plan, (part, last) = Plan.of(model), list(results.items())[-1]
    labels = (plan.labels or [])[1:]
    ranked = sorted(last, key=lambda each: np.nan_to_num(_mean_dice(each), nan=1))
    means = {name: figures(found, plan) for name, found in results.items()}
    columns = [(name, metric) for name in means for metric in ("dice", "iou")]
    headings = [f"{'Dice' if metric == 'dice' else 'IoU'}, {name}" for name, metric in columns]
    rows = [[str(k), *(means[name][f"{x}_{k}"] for name, x in columns)] for k in labels]
    rows.append(["mean", *(means[name][metric] for name, metric in columns)])
    summary = [page.text("h2", "Results"), page.table(["label", *headings], rows)]
    summary.append(page.text("p", page.Alarm(_NOT_HELD_OUT) if part == "training" else _MEANING))
    each_scan: list[list[str | float]] = [[each.name, *each.scores("dice")] for each in ranked]
    by_scan = [
        page.text("h2", f"Dice in each {part} scan"),
        page.block([page.table(["scan", *(f"label {k}" for k in labels)], each_scan)], "long"),
    ]
    parts = [
        page.block([page.block(summary), page.block(by_scan)], "columns"),
        *_slices([each for each in ranked if each.slices], labels),
        page.text("h2", "Learning curves"),
        page.block(learning.curves(history, {}), "plots"),
        page.text("p", _ON_PATCHES),
        page.text("h2", "What was chosen"),
        *(page.text("p", line) for line in choices),
    ]
    write_atomically(path, page.document("Segmentation report", parts).encode(errors="replace"))


def _mean_dice(scan: Scored) -> float:
    return mean_of_known(scan.scores("dice"))


def _slices(ranked: Sequence[Scored], labels: Sequence[int]) -> Iterator[str]:
    yield page.text("h2", "Slices")
    keys = (
        f'<span class="key" style="border-color: {colour_of(number)}">label {label}</span>'
        for number, label in enumerate(labels, start=1)
    )
    yield f"<p>{' '.join(keys)}</p>"
    places = {len(ranked) // 2: "A middling", len(ranked) - 1: "The best", 0: "The worst"}
    for place in sorted(places):
        scan, which = ranked[place], places[place] if len(ranked) > 1 else "The"
        yield page.text("h3", f"{which} scan: {scan.name}, Dice {page.cell(_mean_dice(scan))}")
        for cut in scan.slices:
            yield page.block(_panels(cut), "slices")


def _panels(cut: Slice) -> Iterator[str]:
    wrong = (cut.true != cut.predicted) & (cut.true != IGNORED)
    for caption, address in (
        (cut.place or "Image", picture(cut)),
        ("Truth", picture(cut, cut.true)),
        ("Prediction", picture(cut, cut.predicted)),
        ("Where they differ", picture(cut, wrong, [WRONG])),
    ):
        image = f'<img alt="{html.escape(caption)}" src="{address}">'
        yield f"<figure>{image}{page.text('figcaption', caption)}</figure>"
