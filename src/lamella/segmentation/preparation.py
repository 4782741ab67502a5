"""A scan as the net sees it, which is the same in training and in prediction."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer
from lamella.core.errors import ArgumentError
from lamella.data.scans import Case, Scan
from lamella.segmentation.plan import RANGE, ROBUST, STANDARD, Plan, Window

#: The class number of a voxel that does not count.
IGNORED = -1

# A scan's mean and spread are measured on about so many voxels.
_SAMPLED = 2**18
# With more zeros than this, a scan has been masked, as a brain's often is.
_MASKED_SHARE = 0.25
# The share of the voxels at each end that is clipped before the spread is measured, and how many
# spreads from the mean a value may lie. Hot pixels would otherwise set the scale.
_OUTLIERS, _FARTHEST = 1e-4, 100
# The range leaves out this share at each end, and counts as so many spreads.
_TAIL, _SPREADS = 0.005, 5
# The standard deviations of a normal distribution.
_BETWEEN_QUARTILES = 1.349


def scaled(image: Scan, plan: Plan) -> Scan:
    """On its own grid. What is not a number counts as the usual value."""
    given: Any = plan.scaling
    own = [] if all(isinstance(each, Window) for each in given) else own_windows(image)
    windows = [x if isinstance(x, Window) else own[channel][x] for channel, x in enumerate(given)]
    return image.mapped(partial(apply_windows, windows), dtype=FLOAT32)


def apply_windows(windows: Sequence[Window], values: Buffer) -> Buffer:
    result = np.empty(values.shape, FLOAT32)
    for window, given, out in zip(windows, values, result, strict=True):
        wide = np.result_type(given.dtype, FLOAT32)
        np.subtract(given, window.center, out=out, dtype=wide, casting="same_kind")
        np.clip(out, window.low - window.center, window.high - window.center, out=out)
        out *= 1 / window.scale
    return np.nan_to_num(result, copy=False) if values.dtype.kind == "f" else result


def own_windows(image: Scan) -> list[dict[str, Window]]:
    """By channel and by kind of scaling, those that follow from this scan's own values."""
    grid = image.grid.canonical()  # So that the same voxels count, however the file is turned.
    step = math.ceil((math.prod(grid.shape) / _SAMPLED) ** (1 / grid.dims))
    upright, parts = image.on(grid, labels=True), []
    for first in range(0, grid.shape[0], step):
        plane = upright.values((slice(first, first + 1), *(slice(0, n) for n in grid.shape[1:])))
        parts.append(plane[:, 0, *[slice(None, None, step)] * (grid.dims - 1)].astype(FLOAT64))
    return [_windows_of(values) for values in np.stack(parts, 1).reshape(image.channels, -1)]


def _windows_of(values: Buffer) -> dict[str, Window]:
    values = values[np.isfinite(values)]
    inside = values[values != 0]
    if len(inside) < (1 - _MASKED_SHARE) * len(values) and len(inside) and _fills(inside):
        values = inside
    values = values if len(values) else np.zeros(1)
    shares = [_OUTLIERS, _TAIL, 0.25, 0.5, 0.75, 1 - _TAIL, 1 - _OUTLIERS]
    least, low, lower, median, upper, high, most = np.quantile(values, shares).tolist()
    clipped = values.clip(least, most)
    spread = float(clipped.std() or values.std() or 1)
    found = {
        STANDARD: (float(clipped.mean()), spread),
        ROBUST: (median, (upper - lower) / _BETWEEN_QUARTILES or spread),
        RANGE: (median, (high - low) / _SPREADS or spread),
    }
    return {
        kind: Window(center - _FARTHEST * scale, center + _FARTHEST * scale, center, scale)
        for kind, (center, scale) in found.items()
    }


def _fills(inside: Buffer) -> bool:
    """Whether zero lies apart from the other values. Clipped noise or counts run down to it."""
    low, middle = np.quantile(np.abs(inside), [0.1, 0.5])
    return bool(low > 0.3 * middle and inside.std() > 0.02 * middle)


def class_numbers(case: Case, plan: Plan) -> Scan:
    """Its label map with 0, 1, ... for the plan's labels, and IGNORED for `ignore` and NaN."""
    assert case.label is not None and plan.labels is not None
    values = np.array([*plan.labels, *[plan.ignore] * (plan.ignore is not None)])
    dtype = np.min_scalar_type(-len(values))
    numbers = np.where(np.arange(len(values)) < len(plan.labels), np.arange(len(values)), IGNORED)
    numbers, origin = numbers.astype(dtype), case.label.origin

    def numbered(block: Buffer) -> Buffer:
        result, found = np.full(block.shape, IGNORED, dtype), block != block
        for value, number in zip(values.tolist(), numbers, strict=True):
            members = block == value
            found |= members
            np.copyto(result, number, where=members)
        if not found.all():
            raise ArgumentError(
                f"{origin} has the label {block[~found][0]:g}, which is not among {plan.labels}; "
                "if it marks voxels that were not labelled, give it as `ignore`"
            )
        return result

    return case.label.mapped(numbered, dtype=dtype)
