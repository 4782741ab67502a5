"""The choice of how to scale a channel: in fixed units, as in CT, or scan by scan, as in MRI.

Files do not say which they are. So the scaling is taken under which each structure looks most
alike from one scan to the next.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.segmentation.plan import BY_EACH_SCAN, FIXED, STANDARD, Scaling, Window
from lamella.segmentation.survey import Survey

# Scaling each scan forgives another scanner, but depends on what is in view. So it is chosen if it
# is better by this factor, and if the scans differ by more than this share of their contrast.
_ADVANTAGE, _NEGLIGIBLE = 1.2, 0.05
# In Hounsfield units.
_NEAR_AIR = -500
# The window holds all but this share at each end of each class, and is then widened on both sides.
# With a narrower margin, bone would be clipped to nearly the value of a bright organ.
_TAIL, _MARGIN = 0.005, 1
# Of the surroundings more is left out, or some bone or air would set the window.
_TAIL_AROUND = 0.05


def scaling_for(surveys: Sequence[Survey], channel: int, wanted: Scaling | None) -> Scaling:
    wanted = wanted or _kind(surveys, channel)
    return _window(surveys, channel) if wanted == FIXED else wanted


def _kind(surveys: Sequence[Survey], channel: int) -> Any:
    if len(surveys) < 2:  # With nothing to compare, only CT is known, by its air.
        window = surveys[0].own[channel][STANDARD]
        return FIXED if window.center - 2 * window.scale < _NEAR_AIR else STANDARD
    samples = [{k: _finite(x[channel]) for k, x in each.intensities.items()} for each in surveys]

    def after(kind: str) -> float:
        windows = [each.own[channel][kind] for each in surveys]
        return _disagreement(
            [
                {number: (values - window.center) / window.scale for number, values in own.items()}
                for own, window in zip(samples, windows, strict=True)
            ]
        )

    least, best = min((after(kind), kind) for kind in BY_EACH_SCAN)
    return best if _disagreement(samples) > max(_ADVANTAGE * least, _NEGLIGIBLE) else FIXED


def _disagreement(samples: Sequence[dict[int, Buffer]]) -> float:
    """How far a class's median differs between scans, in units of the contrast within a scan."""
    medians: dict[int, list[float]] = {}
    contrasts = []
    for own in samples:
        if present := {number: values for number, values in own.items() if len(values)}:
            middles = {number: float(np.median(values)) for number, values in present.items()}
            noise = np.mean([values.var() for values in present.values()])
            contrasts.append(math.sqrt(np.var(list(middles.values())) + noise))
            for number, middle in middles.items():
                medians.setdefault(number, []).append(middle)
    spreads = [np.std(each) for each in medians.values() if len(each) > 1]
    contrast = float(np.median(contrasts)) if contrasts else 0
    return float(np.mean(spreads)) / contrast if spreads and contrast else 0


def _window(surveys: Sequence[Survey], channel: int) -> Window:
    """For the structures and their surroundings. Those become zero, as what is padded is."""
    classes: dict[int, list[Buffer]] = {}
    for each in surveys:
        for number, values in each.intensities.items():
            if len(finite := _finite(values[channel])):
                classes.setdefault(number, []).append(finite)
    pooled = [np.concatenate(classes[number]) for number in sorted(classes)] or [np.zeros(1)]
    tails = [_TAIL if number else _TAIL_AROUND for number in sorted(classes)] or [0]
    ends = np.array([np.quantile(x, [t, 1 - t]) for x, t in zip(pooled, tails, strict=True)])
    low, high = ends[:, 0].min(), ends[:, 1].max()
    margin = _MARGIN * (high - low) or 1
    scale = np.concatenate(pooled).clip(low, high).std() or 1
    digits = 3 - math.floor(math.log10(scale))
    numbers = (low - margin, high + margin, np.median(pooled[0]), scale)
    return Window(*(round(float(number), digits) for number in numbers))


def _finite(values: Buffer) -> Buffer:
    return values[np.isfinite(values)]
