"""A scan as the net sees it, which is the same in training and in prediction."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer
from lamella.core.errors import ArgumentError
from lamella.core.notices import log_notice
from lamella.data.scans import Case, Scan
from lamella.segmentation.plan import RANGE, ROBUST, STANDARD, Plan, Window

#: The class number of a voxel that does not count.
IGNORED = -1

# A scan's mean and spread are measured on about so many voxels.
_SAMPLED = 2**18
# Even a narrow window holds more than this share of a scan.
_LEAST_INSIDE = 0.01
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
    return list(map(_windows_of, _sampled(image)))


def _sampled(image: Scan) -> Buffer:
    """(channels, voxels) on a coarser grid, which is the same however the file is turned."""
    grid = image.grid.canonical()
    step, parts = math.ceil((math.prod(grid.shape) / _SAMPLED) ** (1 / grid.dims)), []
    for box, block in image.on(grid, labels=True).blocks():
        part = block[:, *(slice(-each.start % step, None, step) for each in box)]
        parts.append(part.reshape(image.channels, -1).astype(FLOAT64))
    return np.concatenate(parts, axis=1)


def check_units(image: Scan, plan: Plan) -> None:
    """Tells of a scan that lies outside a fixed window, in which the net would see nothing."""
    scalings: Any = plan.scaling
    fixed = {channel: x for channel, x in enumerate(scalings) if isinstance(x, Window)}
    values = _sampled(image) if fixed else np.empty(0)
    for channel, window in fixed.items():
        inside = (values[channel] >= window.low) & (values[channel] <= window.high)
        if inside.mean() < _LEAST_INSIDE:
            log_notice(
                f"Nearly all of {image.origin} lies outside {window.low:g} to {window.high:g}, "
                "where the training scans' structures were. If its units differ, its labels are "
                'wrong; convert it, or train with scaling = "standard".'
            )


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
    labels, origin = plan.labels, case.label.origin
    numbers = {label: number for number, label in enumerate(labels)}
    numbers |= {} if plan.ignore is None else {plan.ignore: IGNORED}
    values = np.array(sorted(numbers))
    table = np.array(
        [numbers[value] for value in values.tolist()], np.min_scalar_type(-len(values))
    )

    def numbered(block: Buffer) -> Buffer:
        result = np.zeros(block.shape, table.dtype)
        given = block[others := block != labels[0]]  # Most of a map is background.
        places = np.searchsorted(values, given).clip(max=len(values) - 1)
        known = values[places] == given
        if (unknown := ~known & (given == given)).any():
            raise ArgumentError(
                f"{origin} has the label {given[unknown][0]:g}, which is not among {labels}; "
                "if it marks voxels that were not labelled, train with it as `ignore`"
            )
        result[others] = np.where(known, table[places], IGNORED)
        return result

    return case.label.mapped(numbered, dtype=table.dtype)
