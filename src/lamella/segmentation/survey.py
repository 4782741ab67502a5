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
    generator = np.random.default_rng(0)
    parts: dict[int, list[Buffer]] = {}
    for box, (block,) in labels.blocks():
        if not len(inside := np.flatnonzero(block > 0)):
            continue
        members, values = block.ravel()[inside], image.read(box)
        sizes = np.bincount(members, minlength=classes)
        found.voxels += sizes
        for axis in range(grid.dims):
            found.runs[:, axis] += np.bincount(_starts_of_runs(block, axis), minlength=classes)
        by_class = np.split(inside[np.argsort(members, kind="stable")], sizes.cumsum())
        for number in np.flatnonzero(sizes).tolist():
            chosen = generator.choice(
                by_class[number], math.ceil(most * sizes[number] / counts[number])
            )
            places = np.array(np.unravel_index(chosen, block.shape))
            near = places + generator.integers(-_REACH, _REACH + 1, places.shape)
            near = near.clip(0, np.array(block.shape)[:, None] - 1)
            parts.setdefault(number, []).append(values[:, *places])
            parts.setdefault(0, []).append(values[:, *near[:, block[*near] == 0]])
    found.intensities = {k: np.concatenate(each, 1, dtype=FLOAT64) for k, each in parts.items()}
    return found


def _starts_of_runs(block: Buffer, axis: int) -> Buffer:
    """The class of each voxel at which a line along this axis enters a structure."""
    lines = np.moveaxis(block, axis, 0)
    starts = lines > 0
    starts[1:] &= lines[1:] != lines[:-1]
    return np.asarray(lines[starts])
