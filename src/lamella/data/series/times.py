"""The times of a series: their order, their step, and those that come after the last."""

from dataclasses import dataclass

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.data.columns import Place

#: Steps this close to each other are the same rate, as months of 28 and of 31 days are.
_SAME_RATE = 1.15
_DAY = 86_400
_SHORTEST_MONTH = 28 * _DAY
_UNITS = {"days": _DAY, "h": 3600, "min": 60, "s": 1}
#: Microseconds in each of the units that dates are given in.
_TICKS = {"D": _DAY * 10**6, "s": 10**6, "ms": 10**3, "us": 1}


@dataclass(frozen=True, eq=False)
class Times:
    #: float64 or int64. Dates are seconds since 1970.
    values: Buffer
    are_dates: bool = False

    def check_order(self, name: object, place: Place) -> None:
        values, remedy = self.values, "or give 'none' as the time to take the rows as they come"
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise FormatError(f"{place(row)}: the time {name!r} is missing; cut the row, {remedy}")
        steps = np.diff(values)
        for row in np.flatnonzero(steps <= 0)[:1] + 1:
            before, now = self.shown(values[row - 1 : row + 1])
            if (steps < 0).all():
                cause = "the newest row comes first; sort the rows by time"
            elif before == now:
                cause = f"it is {now} twice; keep one row for each time, {remedy}"
            else:
                cause = (
                    f"it goes back from {before} to {now}; sort the rows by time. If they are "
                    "several series, give each a file of its own, or pick one with a cut"
                )
            raise FormatError(f"{place(row)}: the time {name!r} must increase, but {cause}")

    def step(self) -> float | None:
        """The usual one, which is the lower median."""
        if len(self.values) < 2:
            return None
        step = float(np.quantile(np.diff(self.values), 0.5, method="lower"))
        return (round(step, 6) or step) if self.are_dates else step  # Dates have microseconds.

    def are_regular(self, step: float) -> Buffer:
        """For each row but the first, whether it comes one step after the row before."""
        regular: Buffer = abs(np.diff(self.values) - step) < step / 2
        return regular

    def after(self, rows: Buffer, count: int, step: float) -> Buffer:
        """The `count` times that would follow each of these rows."""
        last, ahead = self.values[rows, None], np.arange(1, count + 1)
        if self.are_dates and step >= _SHORTEST_MONTH:
            later = _months_later(self.values, last, ahead * round(step / (30.44 * _DAY)))
            if later is not None:
                return later
        if last.dtype.kind == "i":
            return np.asarray(last + ahead * round(step))
        # Without this rounding, 0.3 and a step of 0.1 would give 0.39999999999999997.
        return np.round(last + ahead * step, 6 - int(np.floor(np.log10(step))))

    def shown(self, values: Buffer) -> Buffer:
        """Dates become NumPy's, in the coarsest unit that holds them all."""
        if not self.are_dates:
            return values
        ticks = np.round(values * 1e6).astype(np.int64)
        unit = next(unit for unit, size in _TICKS.items() if not (ticks % size).any())
        return ticks.astype("M8[us]").astype(f"M8[{unit}]")

    def in_words(self, step: float) -> str:
        for unit, size in _UNITS.items() if self.are_dates else ():
            if step % size == 0:
                return "1 day" if step == _DAY else f"{step / size:g} {unit}"
        return f"{step:g}{' s' * self.are_dates}"


def is_same_rate(step: float, other: float) -> bool:
    return max(step, other) <= _SAME_RATE * min(step, other)


def _months_later(every: Buffer, last: Buffer, months: Buffer) -> Buffer | None:
    """None unless `every` time is as far from the start of its month, or from the end."""

    def month(seconds: Buffer, later: Buffer | int) -> Buffer:
        start = seconds.astype(np.int64).astype("M8[s]").astype("M8[M]") + later
        return start.astype("M8[s]").astype(np.int64)

    for side in (0, 1):
        if len(offsets := np.unique(every - month(every, side))) == 1:
            return np.asarray(month(last, months + side) + offsets[0])
    return None
