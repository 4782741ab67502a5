"""Dice and IoU on whole scans, on their own grids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.data.scans import Scans
from lamella.nn import Model
from lamella.segmentation.label_maps import check_alike, class_map, opened
from lamella.segmentation.plan import Plan
from lamella.segmentation.preparation import IGNORED, class_numbers, scaled
from lamella.segmentation.progress import Meter
from lamella.segmentation.slices import Slice, telling_slices
from lamella.train.history import Record
from lamella.train.metrics import Dice, IoU
from lamella.train.metrics.metric import counts_by_class, mean_of_known

_SCORES = {"dice": Dice.scores, "iou": IoU.scores}
# Slices are kept of so many scans, from which the report picks a few.
_MOST_PICTURED = 24


@dataclass(frozen=True)
class Scored:
    """One scan."""

    name: str
    #: (3, classes): the voxels that are predicted and true, true, and predicted.
    counts: Buffer
    slices: Sequence[Slice] = ()

    def scores(self, metric: str) -> list[float]:
        """For each class but the background. NaN if it is neither there nor predicted."""
        both, true, predicted = self.counts[:, 1:]
        return _SCORES[metric](both, true + predicted)


def evaluate(
    model: Model,
    images: Any,
    labels: Any = None,
    *,
    progress: bool = False,
    memory: float | str | None = None,
    device: str | None = None,
) -> Record:
    """Dice and IoU as means over the scans: "dice_4" for the label 4, and "dice" for all.

    "scans" has the same for each scan, by its name. The background is left out.
    """
    plan = Plan.of(model)
    found = list(scored(model, opened(model, images, labels), progress, memory, device))
    return figures(found, plan) | {"scans": {x.name: figures([x], plan) for x in found}}


def scored(
    model: Model, scans: Scans, progress: bool, memory: Any, device: Any, *, pictured: bool = False
) -> Iterator[Scored]:
    plan = Plan.of(model)
    if not scans.labelled or scans[0].label.channels > 1:  # type: ignore[union-attr]
        raise ArgumentError("a score needs a label map with one channel for each scan")
    check_alike(scans, plan)
    classes, every = len(plan.labels or ()), -(-len(scans) // _MOST_PICTURED)
    with Meter("scoring", len(scans), progress) as meter:
        for number, case in enumerate(scans):
            predicted = class_map(model, case.image, memory, device, meter.part)
            true = class_numbers(case, plan).on(predicted.grid, labels=True)
            counts = np.zeros((3, classes))
            for box, actual in true.blocks():
                counts += counts_by_class(actual, predicted.values(box), classes, actual != IGNORED)
            slices: Sequence[Slice] = ()
            if pictured and not number % every:  # In the net's window, or air would hide all else.
                slices = telling_slices(scaled(case.image, plan), true, predicted, counts)
            case.release()
            meter.done()
            yield Scored(case.name, counts, slices)


def figures(found: Sequence[Scored], plan: Plan) -> Record:
    record: Record = {"samples": len(found)}
    for metric in _SCORES:
        means = list(map(mean_of_known, zip(*(x.scores(metric) for x in found), strict=True)))
        record[metric] = mean_of_known(means)
        record |= {f"{metric}_{k}": x for k, x in zip((plan.labels or ())[1:], means, strict=True)}
    return record
