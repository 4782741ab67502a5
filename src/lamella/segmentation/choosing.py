"""Completes a plan from the data and the memory, as nnU-Net does, but at a size that suits CPUs.

All follows from arithmetic and nothing from the clock, so the same data gives the same run.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.data.memory import budget
from lamella.data.scans import Scans
from lamella.models.unets import levels_for, strides_of
from lamella.segmentation.intensities import scaling_for
from lamella.segmentation.plan import Plan
from lamella.segmentation.survey import Survey

#: The length of a run, unless it is given.
EPOCHS = 30
#: From so many epochs on, the net is larger.
LONG_RUN = 100


class _Size(NamedTuple):
    """Of the net and its batches. A longer run can afford a larger one."""

    from_epochs: int
    width: int
    depth: int
    patch_voxels: int
    batch_size: int


_SIZES = {
    3: (_Size(0, 8, 3, 40**3, 2), _Size(LONG_RUN, 16, 4, 64**3, 2), _Size(500, 32, 4, 96**3, 2)),
    2: (_Size(0, 8, 4, 128**2, 8), _Size(LONG_RUN, 16, 5, 256**2, 8), _Size(500, 32, 5, 384**2, 8)),
}
_STEPS, _LEARNING_RATE, _FOREGROUND = {3: 250, 2: 200}, 0.005, 0.67
_AUGMENTATION = {"rotate": 30, "scale": 0.2, "intensity": 0.5, "chance": 0.3}
# An update's time grows as this power of the width. Small batches gain little from more updates.
_WORK_OF_WIDTH, _LEAST_WORK = 1.3, 0.8
_MOST_LABELS = 250
# What a step holds for each voxel and each channel of the first level.
_BYTES_FOR_EACH = 40
# Large scans are coarsened until the thinnest structure is this many voxels thick, or until they
# have only so many voxels.
_THICK_ENOUGH, _SMALL_ENOUGH = 12, {3: 128**3, 2: 512**2}
# For a structure that is thinner than this, the spacing goes towards that of the finest scans.
_THIN, _FINEST_SCANS = 6, 0.05


def with_labels(plan: Plan, scans: Scans) -> Plan:
    """The background is 0, or else the commonest value."""
    if not scans.labelled:
        raise ArgumentError("the scans come with no label maps; name them with `label`")
    for case in scans:
        assert case.label is not None
        if case.label.channels > 1 or case.label_counts is None:
            held = "several channels" if case.label.channels > 1 else "fractions or many values"
            raise ArgumentError(
                f"{case.label.origin} holds {held}, and is no map with a whole number for each "
                "class; to learn such targets, train on lm.data.Patches with a loss such as mse"
            )
    counts = {k: n for k, n in (scans.label_counts() or {}).items() if k != plan.ignore}
    labels = plan.labels or sorted(counts, key=lambda k: (k != _background(counts), k))
    if len(labels) > _MOST_LABELS or (not labels and scans.label_counts() is None):
        raise ArgumentError(
            f"the label maps hold more than {_MOST_LABELS} values, so they seem to number objects "
            "and not classes; give all objects of a kind one value"
        )
    if len(set(labels)) < len(labels) or plan.ignore in labels:
        raise ArgumentError(f"labels must differ from each other and from ignore, got {labels}")
    if len(labels) < 2 or not set(labels[1:]) & set(counts):
        raise ArgumentError(
            f"the label maps hold only {abridged(map(str, counts), 5) or 'ignored voxels'}, so "
            "there is nothing to learn"
        )
    return replace(plan, labels=labels)


def _background(counts: dict[int, int]) -> int:
    return 0 if 0 in counts else max(counts, key=counts.__getitem__)


def completed(plan: Plan, surveys: Sequence[Survey], channels: int, memory: Any) -> Plan:
    """From the surveys of the training scans. What the plan has already is kept."""
    dims, classes, epochs = surveys[0].grid.dims, len(plan.labels or ()), plan.epochs or EPOCHS
    size = [each for each in _SIZES[dims] if each.from_epochs <= epochs][-1]
    # Each class needs a channel or so to reach the head.
    width = plan.width or max(size.width, min(8 * math.ceil(classes / 8), 32))
    usual = size.patch_voxels * size.batch_size
    voxels = min(usual, budget(memory) // (_BYTES_FOR_EACH * width + 12 * (channels + classes)))
    spacing = _spacing(plan, surveys)
    shape = np.median([each.grid.canonical(spacing).shape for each in surveys], axis=0)
    in_a_patch = min(voxels // (plan.batch_size or size.batch_size), size.patch_voxels)
    patch, depth = _patch(plan, shape, spacing or [1.0] * dims, in_a_patch, size.depth)
    batch_size = plan.batch_size or min(max(round(voxels / math.prod(patch)), 2), 32)
    # An epoch is about the same work, whatever the rounding and the number of labels have chosen.
    work = 1.0 if plan.width else (width / size.width) ** _WORK_OF_WIDTH
    if plan.patch is None and plan.batch_size is None:
        work *= max(batch_size * math.prod(patch) / usual, _LEAST_WORK)
    scalings = _for_each(plan.scaling, channels, "scaling", "channels")
    augmentation = plan.augmentation
    if augmentation is None or augmentation is True:
        augmentation = {"flip": list(range(-dims, 0))} | _AUGMENTATION
    return replace(
        plan,
        spacing=spacing,
        scaling=[scaling_for(surveys, *pair) for pair in enumerate(scalings)],
        width=width,
        depth=depth,
        patch=patch,
        batch_size=batch_size,
        foreground=_FOREGROUND if plan.foreground is None else plan.foreground,
        augmentation=augmentation,
        epochs=epochs,
        steps=plan.steps or 10 * round(_STEPS[dims] / work / 10),
        learning_rate=plan.learning_rate or _LEARNING_RATE,
    )


def _patch(
    plan: Plan, shape: Buffer, spacing: Sequence[float], voxels: int, most_depth: int
) -> tuple[list[int], int]:
    """With the depth of the net, whose strides divide it. `shape` is that of a usual scan."""
    rounded: Any
    if plan.patch is None:
        extents, rounded = _extents(shape, spacing, voxels), np.round
    else:
        extents, rounded = np.array(_for_each(plan.patch, len(shape), "patch", "axes")), np.ceil
    depth = _depth(extents, spacing, most_depth) if plan.depth is None else plan.depth
    strides = np.array(strides_of(levels_for(spacing, depth)))
    return (np.maximum(rounded(extents / strides), 1) * strides).astype(int).tolist(), depth


def _for_each(given: Any, count: int, name: str, what: str) -> list[Any]:
    values = given if isinstance(given, list) else [given]
    if len(values) not in (1, count):
        raise ArgumentError(f"{name} takes one value, or one for each of {count} {what}: {given}")
    return values * (count // len(values))


def _spacing(plan: Plan, surveys: Sequence[Survey]) -> list[float] | None:
    dims = surveys[0].grid.dims
    known = [each for each in surveys if each.grid.has_spacing]
    if plan.spacing is not None and not known:
        raise ArgumentError("a spacing is given, but the files have none from which to resample")
    if plan.spacing is not None:
        return _for_each(plan.spacing, dims, "spacing", "axes")
    if not known:
        return None
    spacings = np.array([each.grid.spacing for each in known])
    spacing, thickness = np.median(spacings, axis=0), _thickness(known)
    fine = np.maximum(np.quantile(spacings, _FINEST_SCANS, axis=0), spacing / 2)
    spacing = np.clip(thickness / _THIN, fine, spacing)
    extent = np.median([each.grid.shape for each in known] * spacings, axis=0)
    coarsest, finest = np.maximum(spacing, thickness / _THICK_ENOUGH), spacing.min()
    while np.prod(extent / spacing) > _SMALL_ENOUGH[dims] and (spacing < coarsest).any():
        finest *= 1.05
        spacing = np.clip(finest, spacing, coarsest)
    return [float(f"{step:.4g}") for step in spacing]


def _thickness(surveys: Sequence[Survey]) -> Buffer:
    """Along each axis, the mean length of a line through the thinnest structure."""
    lengths = sum(each.voxels[:, None] * np.array(each.grid.spacing) for each in surveys)
    runs: Any = sum(each.runs for each in surveys)
    return np.asarray(np.where(runs > 0, lengths / np.maximum(runs, 1), np.inf).min(axis=0))


def _extents(shape: Buffer, spacing: Sequence[float], voxels: int) -> Buffer:
    """Of a patch that is about as long in space along each axis, and lies within a usual scan."""
    length = float(min(spacing))
    while True:
        extents = np.clip(length / np.array(spacing), np.minimum(shape, 4), shape)
        if extents.prod() >= voxels or (extents == shape).all():
            return np.asarray(extents)
        length *= 1.02


def _depth(extents: Buffer, spacing: Sequence[float], most: int) -> int:
    """The coarsest level keeps 4 cells along the longest axis."""
    for depth in range(most, 0, -1):
        if (extents / strides_of(levels_for(spacing, depth))).max() >= 4:
            return depth
    return 0
