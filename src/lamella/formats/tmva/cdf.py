"""The cumulative distributions of the Gauss transformation, as the Reader evaluates them."""

import numpy as np

from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer
from lamella.formats.tmva.vocabulary import CURVE_SAMPLES

#: The samples, and a point beyond each end.
POINTS = CURVE_SAMPLES + 2
_TINY = 1e-12
# How far below zero the line of an inverse is followed.
_FAR = 1e3


def sampled(edges: Buffer, contents: Buffer) -> tuple[Buffer, Buffer]:
    """The (knots, levels) that the Reader makes of a histogram."""
    contents = contents.astype(FLOAT32).astype(FLOAT64)
    knots = edges[0] + (np.arange(CURVE_SAMPLES) + 0.5) * (edges[-1] - edges[0]) / CURVE_SAMPLES
    centres = (edges[:-1] + edges[1:]) / 2
    levels = np.full(CURVE_SAMPLES, contents[0])
    if len(centres) > 1:
        left = np.clip(np.searchsorted(centres, knots) - 1, 0, len(centres) - 2)
        levels = contents[left] + (knots - centres[left]) * _slopes(centres, contents)[left]
    own_bin = np.clip(np.searchsorted(edges, knots, "right") - 1, 0, len(contents) - 1)
    levels = np.maximum(np.where(levels <= _TINY, contents[own_bin], levels), _TINY)
    return knots, np.minimum(levels, _FAR).astype(FLOAT32).astype(FLOAT64)


def extended(knots: Buffer, levels: Buffer) -> tuple[Buffer, Buffer]:
    """With the first and the last line drawn on until they have left the range from 0 to 1."""
    slopes = _slopes(knots, levels)[[0, -1]]
    reach = np.array([-1, 1]) * (2 + levels[[0, -1]]) / np.where(slopes == 0, 1, abs(slopes))
    return _with_ends(knots, reach), _with_ends(levels, reach * slopes)


def extended_for_inverse(knots: Buffer, levels: Buffer) -> tuple[Buffer, Buffer]:
    """For targets. The Reader's search takes the level before the first sample to be zero, and
    gives one answer for all from the last but one on.
    """
    step = knots[1] - knots[0]
    top = knots[-2] + step * min(levels[-2], 2)
    levels = np.maximum.accumulate(np.append(levels[:-1], levels[-2]))
    start = knots[0] - step * (1 + _FAR / levels[0])
    return np.r_[start, knots[:-1], top, top], np.r_[-_FAR, levels, levels[-1]]


def _slopes(x: Buffer, y: Buffer) -> Buffer:
    widths = np.diff(x)
    return np.asarray(np.diff(y) / np.where(widths > 0, widths, np.inf))


def _with_ends(values: Buffer, offsets: Buffer) -> Buffer:
    return np.concatenate([values[:1] + offsets[0], values, values[-1:] + offsets[1]])
