"""Recognising the numbers that stand for "missing" in a column, such as -999."""

import itertools
import re

import numpy as np

from lamella.core.dtypes import Buffer

MOST_MARKERS = 3

_NINES = re.compile(r"99+(\.\d{1,2})?|9{2,}\.9+")
_INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63)
# Such as 9, 9.9, 888, 998 and 1000, which are picked by hand more often than they are measured.
_HAND_PICKED = re.compile(r"9(\.9+)?|99+\d|7{2,}|8{2,}|10+|1e\+\d+")
# No code or count is this large, but the fill values of files are.
_HUGE = 1e15
# A column with fewer different values may hold codes, which can lie any way apart.
_FEWEST_MEASURED = 20
_FEWEST_IN_A_SPIKE = 3
# How many times as common as its neighbours a marker must be, if it lies among the real values.
_PEAK = 10


def markers_in(column: Buffer) -> list[float]:
    """Of finite values. Where there is doubt, a value is taken for real."""
    values, counts = np.unique(column, return_counts=True)
    marked = _at_the_ends(values, counts)
    for index in np.flatnonzero((values <= -99) & (counts >= _PEAK) & ~marked).tolist():
        neighbours = np.delete(counts[max(index - 2, 0) : index + 3], min(index, 2))
        if len(values) >= _FEWEST_MEASURED and counts[index] >= _PEAK * neighbours.max():
            # Not the limit of an integer type, where a sensor that saturates has a peak too.
            marked[index] = _reads(_NINES, values[index])
    return [float(value) for value in values[marked][:MOST_MARKERS]]


def _at_the_ends(values: Buffer, counts: Buffer) -> Buffer:
    """The most of the smallest and largest values that all stand apart from the others."""
    marked = np.zeros(len(values), bool)
    for below, above in itertools.product(range(MOST_MARKERS + 1), repeat=2):
        if not marked.sum() < below + above <= min(MOST_MARKERS, len(values) - 1):
            continue
        ends = [*range(below), *range(len(values) - above, len(values))]
        rest = values[below : len(values) - above]
        # Markers share one flag, so codes that merely lie far out must not be merged.
        distinct = len(ends) > 1 and len(rest) < _FEWEST_MEASURED
        if distinct and not all(map(_is_customary, values[ends])):
            continue
        if all(_stands_apart(float(values[end]), int(counts[end]), rest) for end in ends):
            marked[:] = False
            marked[ends] = True
    return marked


def _stands_apart(value: float, count: int, rest: Buffer) -> bool:
    """`rest` holds the column's other values in rising order, each once."""
    if abs(value) <= 1:  # A common 0, or a charge.
        return False
    least, most = float(rest[0]), float(rest[-1])
    gap, width, size = max(least - value, value - most), most - least, max(-least, most, 1)
    measured, repeated = len(rest) >= _FEWEST_MEASURED, count >= _FEWEST_IN_A_SPIKE
    if _is_customary(value):
        if value < 0:
            return value < 2 * min(least, 0)
        # 99 and 999 are also prices, and the last bin of a scale.
        return len(rest) > 1 and value > most and gap > (0.5 if measured else 3) * width
    picked = _reads(_HAND_PICKED, value)
    if gap > 1e6 * size:
        return picked or abs(value) > _HUGE
    # What is not hand-picked may be a particle's code or mass, a full scale or a time limit.
    if not (repeated and measured):
        return repeated and picked and value < 0 and gap > 30 * size
    if gap > 5 * width:
        return picked or value < 0
    return (picked or _is_round(value)) and value <= min(-9, 2 * least)


def _is_customary(value: float) -> bool:
    return abs(value) in _INTEGER_LIMITS or _reads(_NINES, value)


def _is_round(value: float) -> bool:
    return value == float(f"{value:.1g}")


def _reads(digits: re.Pattern[str], value: float) -> bool:
    return bool(digits.fullmatch(f"{abs(value):.7g}"))
