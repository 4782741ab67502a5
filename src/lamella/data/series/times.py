"""The times of a series: their order, their step, and those that come after the last."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.data.columns import Place
from lamella.data.series import calendars
from lamella.data.series.calendars import DAY

#: Steps this close to each other are the same rate, as months of 28 and of 31 days are.
_SAME_RATE = 1.15
_SHORTEST_MONTH = 28 * DAY
_UNITS = {"days": DAY, "h": 3600, "min": 60, "s": 1}
#: Microseconds in each of the units that dates are given in.
_TICKS = {"D": DAY * 10**6, "s": 10**6, "ms": 10**3, "us": 1}
_SEVERAL = "If they are several series, give each a file of its own, or pick one with a cut"


@dataclass(frozen=True, eq=False)
class Times:
    #: float64 or int64. Dates are seconds since 1970.
    values: Buffer
    are_dates: bool = False
    #: The days of the week that have rows, as `calendars` spells them, unless that is all.
    week: str | None = None

    def check_order(self, name: object, place: Place) -> None:
        values, remedy = self.values, "or give 'none' as the time to take the rows as they come"
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise FormatError(f"{place(row)}: the time {name!r} is missing; cut the row, {remedy}")
        steps = np.diff(values)
        for row in np.flatnonzero(steps <= 0)[:1] + 1:
            before, now = self.shown(values[row - 1 : row + 1])
            if (steps < 0).all():
                cause = "the newest row comes first; sort the rows by time"
            elif self._ends_summer_time(row):
                cause = (
                    f"{now} comes again, as when daylight saving ends; save the times in UTC or "
                    f"with their zone, {remedy}"
                )
            elif before == now:
                cause = f"it is {now} twice; keep one row for each time. {_SEVERAL}"
            else:
                cause = f"it goes back from {before} to {now}; sort the rows by time. {_SEVERAL}"
            raise FormatError(f"{place(row)}: the time {name!r} must increase, but {cause}")

    def _ends_summer_time(self, row: int) -> bool:
        """Whether the clock is put back by an hour, early on a Sunday."""
        if not self.are_dates or row < 2:
            return False
        earlier, before, now = self.values[row - 2 : row + 1]
        return bool(2 * before - earlier - now == 3600 and (now - 3 * DAY) % (7 * DAY) <= 3 * 3600)

    def step(self) -> float | None:
        """The usual one, which is the lower median."""
        if len(self.values) < 2:
            return None
        step = float(np.quantile(np.diff(self.values), 0.5, method="lower"))
        return (round(step, 6) or step) if self.are_dates else step  # Dates have microseconds.

    def are_regular(self, step: float) -> Buffer:
        """For each row but the first, whether it comes one step after the row before."""
        if self.week is not None:
            return calendars.follow_in_week(self.values, self.week)
        regular: Buffer = abs(np.diff(self.values) - step) < step / 2
        return regular

    def after(self, rows: Buffer, count: int, step: float) -> Buffer:
        """The `count` times that would follow each of these rows."""
        last, ahead = self.values[rows, None], np.arange(1, count + 1)
        if self.week is not None:
            return calendars.days_later(last, ahead, self.week)
        if self.are_dates and step >= _SHORTEST_MONTH:
            later = calendars.months_later(self.values, last, ahead * round(step / (30.44 * DAY)))
            if later is not None:
                return later
        if last.dtype.kind == "i":
            return np.asarray(last + ahead * round(step))
        # Without this rounding, 0.3 and a step of 0.1 would give 0.39999999999999997.
        return np.asarray(np.round(last + ahead * step, 6 - int(np.floor(np.log10(step)))))

    def shown(self, values: Buffer) -> Buffer:
        """Dates become NumPy's, in the coarsest unit that holds them and the series."""
        if not self.are_dates:
            return values
        unit = min(self._unit, _unit(values), key=_TICKS.__getitem__)
        return _ticks(values).astype("M8[us]").astype(f"M8[{unit}]")

    @cached_property
    def _unit(self) -> str:
        return _unit(self.values)

    def in_words(self, step: float) -> str:
        for unit, size in _UNITS.items() if self.are_dates else ():
            if step % size == 0:
                return "1 day" if step == DAY else f"{step / size:g} {unit}"
        return f"{step:g}{' s' * self.are_dates}"


def _ticks(seconds: Buffer) -> Buffer:
    return np.round(seconds * 1e6).astype(np.int64)


def _unit(seconds: Buffer) -> str:
    ticks = _ticks(seconds)
    return next(unit for unit, size in _TICKS.items() if not (ticks % size).any())


def is_same_rate(step: float, other: float) -> bool:
    return max(step, other) <= _SAME_RATE * min(step, other)
