"""What one pass over a labelled scan finds out about its structures."""

import math
from dataclasses import dataclass, field

import numpy as np

from lamella.core.dtypes import FLOAT64, Buffer
from lamella.data.scans import Case, Grid
from lamella.segmentation.plan import Plan, Window
from lamella.segmentation.preparation import class_numbers, own_windows

# The intensities that are kept of each class in a scan, and of all scans together.
_MOST_OF_A_CLASS, _MOST_IN_ALL = 2000, 2_000_000
# The surroundings of a structure reach this many voxels from it.
_REACH = 6


@dataclass
class Survey:
    """Axes are in canonical order, and intensities are (channels, samples)."""

    grid: Grid
    #: By class, the number of voxels, and by class and axis that of the runs of them.
    voxels: Buffer
    runs: Buffer
    #: By channel and by kind, the scalings that follow from this scan alone.
    own: list[dict[str, Window]]
    #: Those of each structure that occurs, and under 0 those of the background around them.
    intensities: dict[int, Buffer] = field(default_factory=dict)


def survey(case: Case, plan: Plan, scans: int) -> Survey:
    """`scans` is the number of all that are surveyed, which share the memory for samples."""
    grid, classes = case.image.grid.canonical(), len(plan.labels or ())
    image, labels = (x.on(grid, labels=True) for x in (case.image, class_numbers(case, plan)))
    found = Survey(grid, np.zeros(classes), np.zeros((classes, grid.dims)), own_windows(case.image))
    most = min(max(_MOST_IN_ALL // (scans * classes * image.channels), 16), _MOST_OF_A_CLASS)
    counts = [(case.label_counts or {}).get(label, 0) for label in plan.labels or ()]
    generator, parts = np.random.default_rng(0), {number: [] for number in range(classes)}  # type: ignore[var-annotated]
    for box, (block,) in labels.blocks():
        inside = np.flatnonzero(block > 0)
        if not len(inside):
            continue
        members, places = block.ravel()[inside], np.array(np.unravel_index(inside, block.shape))
        found.voxels += np.bincount(members, minlength=classes)
        for axis in range(grid.dims):
            before = (
                block.ravel()[inside - math.prod(block.shape[axis + 1 :])]
                if block.shape[axis] > 1
                else -1
            )
            starts = (places[axis] == 0) | (before != members)
            found.runs[:, axis] += np.bincount(members[starts], minlength=classes)
        values = image.read(box)
        for number in np.unique(members).tolist():
            own = places[:, members == number]
            wanted = math.ceil(most * own.shape[1] / counts[number])
            own = own[:, generator.integers(own.shape[1], size=wanted)]
            near = own + generator.integers(-_REACH, _REACH + 1, own.shape)
            near = near.clip(0, np.array(block.shape)[:, None] - 1)
            parts[number].append(values[:, *own])
            parts[0].append(values[:, *near[:, block[*near] == 0]])
    for number, each in parts.items():
        if each and (values := np.concatenate(each, axis=1, dtype=FLOAT64)).size:
            found.intensities[number] = values
    return found
